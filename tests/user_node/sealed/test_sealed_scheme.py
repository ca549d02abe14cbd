"""`sealed` as a Python user meets it, between three parties in this process."""

from contextlib import closing
from functools import partial

import numpy as np
import pytest
from nodes import provider
from sealed_views import repeats
from tiny import CONTEXT, DEPTH, FAMILIES, REWRITING_TEMPLATE, TEMPLATE, save_model
from trio import SPLIT, records, replies, steps, trio

from dealer_node.config import Role
from orchestration.scratch_dealer import ScratchDealer
from provider_node.log.methods import CallKind
from provider_node.service.config import ProviderConfig
from provider_node.service.model import Model
from provider_node.service.quotas import Quotas
from splitveil.errors import BadInput, Fault
from splitveil.model.chat import Message
from splitveil.sealed.plan import Ending, Step
from splitveil.sealed.wire import DealerAccess
from user_node.backend import ReplyOptions, SentMessage
from user_node.client import Client
from user_node.messages.marks import Marked
from user_node.text import Outgoing, TextStep

TURNS = "Where does the river go?", "And after that?"


def load(folder, family="llama", **more):
    return Model.load(save_model(folder, family, **more), "cpu")


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    return load(tmp_path_factory.mktemp("tied"), config=FAMILIES["llama"] | {"tie_word_embeddings": True})


@pytest.fixture(scope="module")
def three(tmp_path_factory, tiny):
    with trio(tmp_path_factory.mktemp("home"), tiny) as three:
        yield three


def shape(log):
    """All that the provider could tell apart in the latest conversation, bar the times."""
    return [(each.step, list(map(len, each.requests)), each.sizes) for each in records(log)[-1].passes()]


@pytest.mark.parametrize(
    ("head", "terms", "ending"),
    [
        ("tied", {}, Ending.NORMED),
        ("tied", {"withheld": ("gradients",)}, Ending.NORMED),
        ("tied", {"withheld": ("logprobs",)}, Ending.TOKEN),
        ("tied", {"withheld": ("states",)}, Ending.TOKEN),
        ("tiny", {"split": 0}, Ending.TOKEN),
        ("tiny", {"split": 2, "tail": 1}, Ending.STATES),
        ("tiny", {"split": 2, "tail": 1, "withheld": ("states",)}, Ending.TOKEN),
    ],
)
def test_the_replies_are_plains_and_the_user_gets_only_what_the_terms_allow(request, tmp_path, head, terms, ending):
    with trio(tmp_path, request.getfixturevalue(head), **terms) as three:
        assert replies(three.client, *TURNS) == replies(three.client, *TURNS, scheme="plain")
        (record,) = records(three.log)
        assert record.plan.ending is ending
        assert [step.start for step in steps(record)].count(0) == 1  # The second turn used the cache.


@pytest.mark.parametrize("family", ["qwen2", "qwen3"])
def test_other_families_run_with_a_pinned_template_that_rewrites_earlier_turns(tmp_path, family, splitveil):
    with trio(tmp_path, load(tmp_path / "model", family, template=REWRITING_TEMPLATE)) as three:
        plain, digest = (
            replies(three.client, *TURNS, scheme="plain"),
            splitveil("pin", tmp_path / "model").stdout.strip(),
        )
        with pytest.raises(BadInput, match=f"--pin {digest}"):
            replies(three.client, *TURNS)
        pinned = three.other("pinned", pin=digest)
        assert replies(pinned, *TURNS) == plain == replies(pinned, *TURNS, pad=4)
        with pytest.raises(BadInput, match=f"have the hash {digest}, not 00"):
            three.other("wary", pin="00")


def test_a_template_that_pads_by_a_digit_is_refused_before_any_pass(tmp_path):
    template = TEMPLATE.replace("{{ m.content }}", "{{ m.content }}{{ ' and' * 8 * (m.content[-4:-3] | int) }}")
    with trio(tmp_path, load(tmp_path / "model", template=template)) as three:
        with pytest.raises(BadInput, match="depends on what a message says"):
            replies(three.client, "My PIN is 3160", pad=4)
        assert not records(three.log) and replies(three.client, "My PIN is 3160", scheme="plain")


def test_a_client_needs_a_grant_unless_it_is_the_homes_own(three, splitveil):
    home, stranger = ("--home", three.client.folder.parent), three.other("laptop", granted=False)
    assert replies(stranger, TURNS[0], scheme="plain") == replies(three.client, TURNS[0])
    with pytest.raises(Fault, match="splitveil grant laptop"):
        replies(stranger, TURNS[0])
    assert "with all of your weights" in splitveil("grant", "laptop", *home).stderr
    assert splitveil("clients", *home).stdout.count("granted sealed") == 1
    with stranger.conversation(scheme="sealed", max_new_tokens=8) as conversation:
        next(pieces := conversation.stream(TURNS[0]))
        splitveil("grant", "laptop", "--revoke", *home)
        with pytest.raises(Fault, match="has not granted"):
            list(pieces)
    # Another key under the name of the home's own client is not that client.
    three.provider.enrol("user", "namesake")
    with Client(
        home[1] / "namesake", three.provider.address, "cpu", find_dealer=stranger.remote.find_dealer
    ) as namesake:
        with pytest.raises(Fault, match="has not granted"):
            replies(namesake, TURNS[0])
        assert "2 keys in use" in splitveil("grant", "user", *home, status=2).stderr


def test_a_reply_streams(three):
    with three.client.conversation(scheme="sealed", max_new_tokens=6) as conversation:
        pieces = conversation.stream(TURNS[0])
        first, early = next(pieces), len(steps(records(three.log)[-1]))
        assert first + "".join(pieces) == conversation.turns[0].reply
    assert len(steps(records(three.log)[-1])) == early + 5


def test_standin_still_swaps_the_secrets(three):
    with three.client.conversation(scheme="standin+sealed", max_new_tokens=2) as conversation:
        turn = conversation.say("I am <secret>Marta</secret>.")
    assert turn.swaps and "Marta" not in turn.sent_prompt


def test_a_seed_repeats_the_sample_but_never_a_mask(three):
    sampled = [replies(three.client, TURNS[0], temperature=2, seed=seed) for seed in (1, 1, 2)]
    assert sampled[0] == sampled[1] != sampled[2]
    assert replies(three.client, TURNS[0], temperature=2, seed=1, pad=4) == sampled[0]
    sent = [request for record in records(three.log)[-4:-2] for each in record.passes() for request in each.requests]
    assert len(sent) > 100
    assert repeats(np.frombuffer(request, np.uint8)[:, None] for request in sent) == 0


def test_a_user_who_holds_the_head_may_use_top_p(tmp_path, tied):
    with trio(tmp_path, tied) as three:
        choices = {"temperature": 1, "top_p": 0.5, "seed": 3}
        assert replies(three.client, TURNS[0], **choices) == replies(three.client, TURNS[0], scheme="plain", **choices)


@pytest.mark.parametrize(
    ("choices", "cause"),
    [
        ({"temperature": 1, "top_p": 0.9}, "cannot apply top_p"),
        ({"wire": "bfloat16"}, "wire: bfloat16"),
        ({"scheme": "standin", "pad": 8}, "pad is for sealed"),
        ({"scheme": "sealed+noise"}, "cannot combine"),
    ],
)
def test_what_cannot_work_is_refused_by_name(three, choices, cause):
    with pytest.raises(BadInput, match=cause):
        three.client.conversation(**{"scheme": "sealed"} | choices)


def test_a_model_that_cannot_run_is_refused_at_the_start(tmp_path, tiny):
    huge = load(tmp_path / "huge")
    huge.stack.layers[-1].mlp.gate_proj.weight *= 3000
    for number, (model, split, cause) in enumerate(
        [
            (load(tmp_path / "gpt2", "gpt2"), SPLIT, "gpt2 model"),
            (huge, SPLIT, "sealed cannot run huge"),
            (tiny, DEPTH, "a layer at the provider"),
        ]
    ):
        with trio(tmp_path / str(number), model, split) as three:
            with pytest.raises(BadInput, match=cause):
                three.client.conversation(scheme="sealed")
            assert not three.log.calls(CallKind.SEALED)


def test_the_provider_spends_nothing_until_it_is_asked(tmp_path, tiny):
    with trio(tmp_path, tiny) as three:
        replies(three.client, TURNS[0], scheme="plain")
        assert not (tmp_path / "dealer").exists()
        three.client.prepare_sealed()
        assert (tmp_path / "dealer").exists() and not three.dealer.seeds


def test_a_dealer_is_needed_at_both_nodes_and_must_be_the_same_and_apart(tmp_path, tiny, three):
    def attempt(address, folder, find_dealer, error, cause):
        with Client(folder, address, "cpu", find_dealer=find_dealer) as client, pytest.raises(error, match=cause):
            replies(client, TURNS[0])

    address, folder, own = three.provider.address, three.client.folder, three.client.remote
    attempt(address, folder, None, BadInput, "sealed needs a dealer")
    attempt(address, folder, lambda: DealerAccess(address, own.identity), BadInput, "have one authority")
    with trio(tmp_path / "other", tiny) as other:
        attempt(address, folder, lambda: other.dealer.access(Role.USER), Fault, "the same dealer")
        elsewhere = other.dealer.access(Role.USER).address
        attempt(address, folder, lambda: own.find_dealer()._replace(address=elsewhere), Fault, "not from the authority")
    with provider(tmp_path, tiny, ProviderConfig(SPLIT)) as alone:
        alone.enrol("user")
        attempt(alone.address, tmp_path / "user", own.find_dealer, BadInput, "a provider with a dealer")


def test_a_lost_dealer_gives_the_same_reply_under_new_seeds(three):
    whole, before = replies(three.client, TURNS[0], max_new_tokens=8), len(three.dealer.seeds)
    for pad in (None, 4):
        with three.client.conversation(scheme="sealed", max_new_tokens=8, pad=pad) as conversation:
            pieces = conversation.stream(TURNS[0])
            first = next(pieces)
            three.dealer.close()
            assert [first + "".join(pieces)] == whole
    assert len(set(three.dealer.seeds[before:])) == 4
    assert len({record.seed for record in records(three.log)[-4:]}) == 4


def test_a_provider_that_stays_away_gives_a_clear_error(tmp_path, tiny):
    with closing(ScratchDealer(tmp_path / "dealer")) as dealer:
        with provider(tmp_path, tiny, ProviderConfig(SPLIT, find_dealer=partial(dealer.access, Role.PROVIDER))) as up:
            up.enrol("user")
            client = Client(tmp_path / "user", up.address, "cpu", find_dealer=partial(dealer.access, Role.USER))
            pieces = client.conversation(scheme="sealed").stream(TURNS[0])
            next(pieces)
        client.remote.patience = 0.5
        with client, pytest.raises(Fault, match=r"the provider at .* was lost"):
            list(pieces)


def prompt_of(client, tokens, letter="z"):
    """A message that makes a first prompt of just so many tokens."""
    render = client.client_model.chat.render
    texts = (letter * size for size in range(1, 2 * CONTEXT))
    return next(text for text in texts if len(render([Message("user", text)]).tokens) == tokens)


def test_padding_tells_only_the_buckets(three):
    client, shapes = three.client, []
    for tokens, most in ((33, 1), (36, 4), (35, 3)):
        message = prompt_of(client, tokens)
        plain = replies(client, message, scheme="plain", max_new_tokens=most)
        assert replies(client, message, pad=4, max_new_tokens=most) == plain
        shapes.append(shape(three.log))
    assert shapes[0] == shapes[1] == shapes[2]
    assert [each[0] for each in shapes[0]] == [Step(0, 32, True), *(Step(at, 1, True) for at in range(32, 40))]
    for tokens, most in ((37, 4), (36, 5)):
        replies(client, prompt_of(client, tokens), pad=4, max_new_tokens=most)
        assert shape(three.log) != shapes[0]


def test_a_stop_string_and_an_interruption_tell_only_the_bucket(three):
    client, message = three.client, prompt_of(three.client, 34)
    (whole,) = replies(client, message, pad=4, max_new_tokens=4)
    expected, history = shape(three.log), [SentMessage("user", Marked(message), Outgoing(message))]
    with client.conversation(scheme="sealed", pad=4) as conversation:
        assert not "".join(conversation.answer(history, TextStep().restorer, ReplyOptions(40, [whole[0]])))
    assert shape(three.log) == expected
    with client.conversation(scheme="sealed", pad=4) as conversation:
        next(conversation.stream(message))
    assert shape(three.log) == expected


def test_the_next_turn_rewinds_to_a_place_that_the_provider_knew(three):
    client, shapes = three.client, []
    for tokens, most in ((33, 2), (40, 3)):
        turns = prompt_of(client, tokens), "So?"
        plain = replies(client, *turns, scheme="plain", max_new_tokens=most)
        assert replies(client, *turns, pad=8, max_new_tokens=most) == plain
        shapes.append(steps(records(three.log)[-1]))
    for each in shapes:
        assert each[:17] == shapes[0][:17]
        assert each[17].start == 32 and each[17].positions % 8 == 0
        assert len(each) == 18 + 16


def test_a_limit_inside_a_bucket_tells_nothing_of_where_a_prompt_ends(three, monkeypatch):
    monkeypatch.setattr(Quotas, "most_of", lambda *_: 46)
    shapes = []
    for tokens in 33, 37, 40:
        replies(three.client, prompt_of(three.client, tokens), pad=8, max_new_tokens=30)
        shapes.append(shape(three.log))
    assert shapes[0] == shapes[1] == shapes[2]
    for tokens in 41, 48:
        with pytest.raises(BadInput, match="past the 40 tokens"):
            replies(three.client, prompt_of(three.client, tokens), pad=8)


def test_padding_stops_at_the_end_of_the_context(three):
    message = prompt_of(three.client, CONTEXT - 2)
    assert replies(three.client, message, pad=4) == replies(three.client, message, scheme="plain")
    assert [step.start for step in steps(records(three.log)[-1])[-8:]] == [252, 253, 254, 255, 255, 255, 255, 255]
