"""What each role sees, the audit's checks on it, and messages that break the protocol."""

from itertools import count

import numpy as np
import pytest
from sealed_faults import reuse_masks, skip_mask
from sealed_kit import each_role, plain, tiny_llama
from sealed_views import input_states, raw_states, repeats, replay, uniformity, view_of

from splitveil.errors import Fault
from splitveil.sealed import local, messages
from splitveil.sealed.linear import AHEAD, Drawn, Part
from splitveil.sealed.local import End, Simulation, together
from splitveil.sealed.party import Role
from splitveil.sealed.plan import Ending, Step
from splitveil.sealed.weights import Weights

UNLIKELY = 1e-6  # Masks come from the operating system, so this is how often a sound build fails a test.


def talk(ending=Ending.NORMED, seed=0):
    """A prompt, a token, and the same token again after a rewind."""
    model, weights = tiny_llama(ending)
    states, sealed, sent = plain(model, 7, seed)[0][1], Simulation(weights), []
    for start, end in [(0, 6), (6, 7), (6, 7)]:
        sealed.run(start, states[start:end])
        sent.append(sealed.sent)
    return sealed, np.concatenate([states, states[-1:]]), sent


def received(sealed, part="received"):
    passes = replay(sealed.plan, tiny_llama(sealed.plan.ending)[1].matrices, view_of(sealed))
    return [words for seen in passes for words in getattr(seen, part)]


def octets(message):
    return np.frombuffer(message, np.uint8)[:, None]


@pytest.mark.parametrize("ending", Ending)
def test_two_prompts_of_one_length_give_the_same_sizes(ending):
    first, second = ([[list(map(len, role)) for role in step] for step in talk(ending, seed)[2]] for seed in (1, 2))
    assert first == second
    assert all(len(requests) == len(replies) for requests, replies, _ in first)


def test_the_dealers_seed_rebuilds_the_states_and_nothing_else_does():
    sealed, states, _ = talk()
    assert (
        np.abs(np.concatenate(input_states(sealed.plan, view_of(sealed), sealed.dealer_seed)) - states).max() < 2**-16
    )
    for blind in (input_states(sealed.plan, view_of(sealed)), raw_states(sealed.plan, view_of(sealed))):
        assert abs(np.corrcoef(np.concatenate(blind).ravel(), states.ravel())[0, 1]) < 0.25


@pytest.mark.parametrize("ending", Ending)
def test_the_providers_replies_follow_from_its_view(ending):
    sealed, _, sent = talk(ending)
    passes = list(replay(sealed.plan, tiny_llama(ending)[1].matrices, view_of(sealed)))
    assert [seen.replies for seen in passes] == [replies for _, replies, _ in sent]
    for seen, (requests, _, _) in zip(passes, sent, strict=True):
        assert b"".join(words.tobytes() for words in seen.received) == b"".join(requests)


@pytest.mark.parametrize("ending", [Ending.NORMED, Ending.TOKEN])
@pytest.mark.parametrize("part", ["received", "sums"])
def test_what_the_provider_gets_or_can_add_up_is_uniform_and_never_repeats(ending, part):
    openings = received(talk(ending)[0], part) + received(talk(ending)[0], part)
    assert uniformity(openings) > UNLIKELY
    assert repeats(openings) == 0


@pytest.mark.parametrize(
    ("send", "senders"),
    [
        (lambda party, zeros: party.open(zeros, 18, 46), (0, 1)),
        (lambda party, zeros: party.open(zeros, 0, 7), (0, 1)),
        (lambda party, zeros: party.open_bits(zeros, 4), (0, 1)),
        (lambda party, zeros: party.open_bits(zeros, 1), (0, 1)),
        (lambda party, zeros: party.deal(zeros, zeros.shape, 21), (2,)),
        (lambda party, zeros: party.deal(zeros, zeros.shape, 16, np.bitwise_xor), (2,)),
        (lambda party, zeros: party.to_user(zeros, 0, 32), (1, 2)),
    ],
)
def test_a_share_of_zero_leaves_as_uniform_bytes(send, senders):
    """In a pass most shares look random already, so only this test would notice a pad that was left off one."""
    _, sent = each_role(lambda party: [send(party, np.zeros(4001, np.int64)) for _ in range(2)])
    for sender in senders:
        stream = [octets(b"".join(sent[sender]))]
        assert uniformity(stream) > UNLIKELY
        assert repeats(stream) == 0


def test_the_provider_cannot_unmask_a_matrixs_input_with_its_own_stream():
    """With its own share added, the provider has x - r. Here x is zero, and r must never repeat."""
    part, seen = Drawn(bytes(32), 0, (2, 50)), []

    def apply(party):
        linear = Part(part)
        for rows in (1, 1, AHEAD, 3, 40):
            zeros = np.zeros((rows, 50), np.int64)
            if party.role is Role.PROVIDER:
                seen.append(octets(party.to_provider(zeros, None).tobytes()).reshape(-1, 8))
            else:
                linear(party, zeros)

    each_role(apply)
    assert uniformity(seen) > UNLIKELY
    assert repeats(seen) == 0


def test_what_the_user_and_the_dealer_get_is_uniform():
    _, _, sent = talk(Ending.TOKEN)
    for role in (1, 2):
        assert uniformity(octets(message) for step in sent for message in step[role]) > UNLIKELY
    model, weights = tiny_llama()
    upload = b"".join(weights.upload())
    assert uniformity([octets(upload).reshape(-1, 8)]) > UNLIKELY
    again = b"".join(Weights.read(model, "tiny", Ending.NORMED, enter=1).upload())
    assert repeats(octets(part).reshape(-1, 8) for part in (upload, again)) == 0


def test_a_build_that_reuses_masks_is_caught(monkeypatch):
    reuse_masks(monkeypatch)
    assert repeats(received(talk()[0])) > 0


def test_a_dealer_that_reuses_its_seed_is_caught_across_two_prompts(monkeypatch):
    monkeypatch.setattr(local, "draw_seed", lambda: bytes(32))
    first, second = (received(talk(seed=seed)[0]) for seed in (1, 2))
    assert repeats(first) == 0 < repeats(first + second)


def test_a_build_that_skips_a_mask_is_caught(monkeypatch):
    skip_mask(monkeypatch)
    sealed, states, _ = talk()
    assert uniformity(received(sealed)) < UNLIKELY
    assert np.abs(np.concatenate(raw_states(sealed.plan, view_of(sealed))) - states).max() < 2**-16


@pytest.mark.parametrize(
    "change", [lambda message: message[:-1], lambda message: message + b"\0"], ids=["short", "long"]
)
@pytest.mark.parametrize("place", [0, 1, -1])
@pytest.mark.parametrize("sender", range(3))
def test_a_message_of_the_wrong_size_ends_the_conversation(monkeypatch, sender, place, change):
    monkeypatch.setattr(messages, "FRAME", 4096)
    model, weights = tiny_llama()
    states, sealed, step = plain(model, 1)[0][1], Simulation(weights), Step(0, 1, True)
    twin = Simulation(weights)
    twin.step(step, states)
    numbers, spoilt = count(), place % len(twin.sent[sender])

    class Spoiling(End):
        def send(self, message):
            super().send(change(message) if next(numbers) == spoilt else message)

    def end(role, honest):
        return Spoiling(honest.inbox, honest.outbox) if role == sender else honest

    with pytest.raises(Fault, match=f"the {['user', 'provider', 'dealer'][sender]} sent a sealed message that is too"):
        together(
            lambda link, dealer: sealed.user.run(step, states, end(0, link), dealer),
            lambda link: sealed.provider.run(step, end(1, link)),
            lambda user: sealed.dealer.run(step, end(2, user)),
        )
    with pytest.raises(Fault, match="broke off"):
        sealed.user.run(step, states, link=None, dealer=None)
