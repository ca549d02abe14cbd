"""Guesses at the next tokens save round trips, and change neither the reply nor what the audit reads."""

import json

import pytest
import torch
from nodes import provider
from tiny import WIDTH

from provider_node.evidence.streams import read_streams
from provider_node.log.methods import CallKind
from provider_node.service.config import Limits, ProviderConfig
from splitveil.errors import BadInput
from splitveil.files import write_private
from splitveil.v1.provider_pb2 import Sampling
from user_node.client import Client
from user_node.remote.link import ConverseStream
from user_node.split import speculation
from user_node.split.speculation import ALONE, IN_A_BATCH, MOST_GUESSES

TURNS = ["Say it again: one, two, three, one, two, three.", "And again.", "Once more."]


def guess(tokens, least_chance):
    return speculation.guess("".join(map(chr, tokens)), least_chance)


def requests(log):
    return [
        row.message()
        for call in log.calls(CallKind.CONVERSATION)
        for row in log.rows(call)
        if row.direction == "request"
    ]


def talk(home, tiny, guesses, **settings):
    with provider(home, tiny, ProviderConfig(2, limits=Limits(guesses=guesses))) as served:
        served.enrol("user")
        write_private(home / "user" / "secret", bytes(32))  # A seed repeats a reply only under one secret.
        with Client(home / "user", served.address, "cpu") as client:
            chat = client.conversation(scheme="plain", max_new_tokens=50, seed=1, **settings)
            replies = [chat.say(turn).reply for turn in TURNS]
            chat.close()
        return replies, requests(served.log), read_streams(served.log, tiny.fingerprint, WIDTH)


def test_a_guess_goes_on_from_the_longest_earlier_copy_and_further_the_longer_that_is():
    assert guess([1, 2, 3, 9, 9, 8, 3, 7, 1, 2, 3], ALONE)[:3] == [9, 9, 8]
    assert guess([1, 2, 3, 4], ALONE) == guess([5], ALONE) == []
    assert guess([*range(99), *range(60)], ALONE) == list(range(60, 60 + MOST_GUESSES))
    assert guess([7, 200_000] * 20, ALONE) == [7, 200_000] * 5 + [7]
    assert guess([1, 2, 3, 1], ALONE) == [2, 3] and guess([1, 2, 3, 1], IN_A_BATCH) == []


@pytest.mark.parametrize("settings", [{"temperature": 0}, {"temperature": 0.05}])
def test_replies_and_the_audits_streams_are_as_they_are_with_no_guesses(tiny, tmp_path, settings):
    replies, sent, streams = talk(tmp_path / "on", tiny, 15, **settings)
    plain_replies, plain_sent, plain_streams = talk(tmp_path / "off", tiny, 0, **settings)
    assert replies == plain_replies and not any(each.guesses for each in plain_sent)
    taken, guessed = sum(each.taken for each in sent), sum(each.guesses for each in sent[:-1])
    assert 0 < taken < guessed and len(sent) <= len(plain_sent) - taken

    assert sum(len(each.rejected) - 1 for each in streams if each.rejected) == guessed - taken
    for stream, plain in zip(streams, plain_streams, strict=True):
        assert torch.equal(stream.states[: len(plain)], plain.states) and stream.prompts == plain.prompts
        assert plain.returned.items() <= stream.returned.items() and stream.fed_back.items() <= plain.fed_back.items()


def test_no_guess_is_sent_under_a_scheme_that_hides_its_states(client, log):
    client.train("noise")
    for scheme in ("noise", "standin+noise"):
        with client.conversation(scheme=scheme, policy="marked", max_new_tokens=40, temperature=0) as chat:
            chat.say(TURNS[0])
    assert len(sent := requests(log)) > 10 and not any(each.guesses for each in sent)


def test_a_guess_holds_a_stand_in_and_never_the_value_behind_it(client):
    with client.conversation(scheme="standin", policy="marked", max_new_tokens=60, temperature=0) as chat:
        chat.say("The code is <secret>zq7 kx9 vv2</secret>. Say that the code is")
    rows = client._ledger._database.execute("SELECT tokens FROM requests ORDER BY id").fetchall()
    prompt, *steps = (json.loads(tokens) for (tokens,) in rows)
    said = {*prompt, *(each.token for each in next(iter(client._ledger)).messages[-1].tokens)}
    assert any(len(step) > 1 for step in steps) and all(set(step) <= said for step in steps)


def test_the_provider_refuses_more_guesses_than_it_announced(client):
    with pytest.raises(BadInput, match="at most 15 guesses"):
        ConverseStream(client.remote, 2).check_guesses(0, torch.ones(17, WIDTH), Sampling(), 0)
