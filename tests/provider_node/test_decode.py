"""Steps of several conversations in one Decode call are logged, answered and refused as they would be alone."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import grpc
import pytest
import torch
from nodes import provider
from tiny import WIDTH

from provider_node.evidence.streams import digests_of
from provider_node.log.methods import CallKind
from provider_node.service.config import ProviderConfig
from splitveil.errors import BadInput
from splitveil.storage.limits import LOG
from splitveil.v1 import provider_pb2 as wire
from splitveil.wire.codec import pack
from user_node.remote.link import ConverseStream
from user_node.remote.provider import Provider

GREEDY = wire.Sampling()


def opened(remote, states):
    stream = ConverseStream(remote, 2)
    stream.exchange(0, states, GREEDY)
    return stream


def step(stream, start, states):
    return wire.DecodeRequest.Step(
        conversation=stream._handle, request=wire.ConverseRequest(start=start, states=pack(states))
    )


def test_conversations_at_once_share_calls_and_get_their_own_replies_and_their_own_rows(client, log):
    def say(number, together=None):
        with client.conversation(scheme="plain", max_new_tokens=20, temperature=1, seed=number) as chat:
            pieces = chat.stream(f"Count from {number}.")
            next(pieces)
            if together:
                together.wait()
            list(pieces)
            return chat.turns[0].reply

    sizes, decode = [], client.remote.stub.Decode
    client.remote.stub.Decode = lambda request: sizes.append(len(request.steps)) or decode(request)
    alone, together = list(map(say, range(6))), Barrier(6)
    assert not sizes
    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(say, range(6), [together] * 6)) == alone
    assert max(sizes) > 1
    recorded = {tuple(each.digests[0]) for each in client._ledger}
    assert {tuple(digests_of(log, call)) for call in log.calls(CallKind.CONVERSATION)} == recorded
    for call in log.calls(CallKind.CONVERSATION):
        directions = [row.direction for row in log.rows(call)]
        assert directions == ["request", "reply"] * (len(directions) // 2)


def test_a_step_that_fails_gives_its_own_error_and_leaves_the_others_alone(client, log):
    states = torch.randn(4, WIDTH)
    sound, broken, reference = (opened(client.remote, states[:3]) for _ in range(3))
    expected = reference.exchange(3, states[3:], GREEDY)
    client.remote.replying |= {sound, broken}
    with ThreadPoolExecutor(2) as threads:
        failed = threads.submit(broken.exchange, 3, torch.full((1, WIDTH), torch.nan), GREEDY)
        assert threads.submit(sound.exchange, 3, states[3:], GREEDY).result() == expected
        with pytest.raises(BadInput, match="must be finite"):
            failed.result()
    rows = log.records(log.calls(CallKind.CONVERSATION)[1])
    assert [row.direction for row in rows] == ["request", "reply", "request", "failure"]


def test_a_step_that_is_lost_on_its_way_is_sent_again(client):
    states = torch.randn(4, WIDTH)
    lost, reference = (opened(client.remote, states[:3]) for _ in range(2))
    expected, lost._handle = reference.exchange(3, states[3:], GREEDY), 12345
    client.remote.replying |= {lost, reference}
    assert lost.exchange(3, states[3:], GREEDY) == expected


def test_another_clients_conversation_a_second_step_and_a_rewind_get_no_reply_and_are_logged(tiny, tmp_path):
    with (
        provider(tmp_path, tiny, ProviderConfig(2)) as served,
        closing(Provider(served.address, served.enrol("owner"))) as owner,
        closing(Provider(served.address, served.enrol("other"))) as other,
    ):
        stream, state = opened(owner, torch.randn(3, WIDTH)), torch.randn(1, WIDTH)

        def decode(remote, *steps):
            return remote.stub.Decode(wire.DecodeRequest(steps=steps)).replies

        assert not decode(other, step(stream, 3, state))
        assert list(decode(owner, step(stream, 3, state), step(stream, 4, state))) == [stream._handle]
        assert not decode(owner, step(stream, 1, state))
        logged = [
            (row.call.client, row.message().start)
            for row in served.log
            if row.call.rpc.conversation and row.direction == "request"
        ]
        assert sorted(logged) == [("other", 3), ("owner", 0), ("owner", 1), ("owner", 3), ("owner", 4)]


def test_at_the_logs_limit_a_reply_goes_on_and_a_refused_call_adds_no_row(client, log):
    stream, state = opened(client.remote, torch.randn(3, WIDTH)), torch.randn(1, WIDTH)
    LOG.set_limit(log.path.parent, 1)
    assert client.remote.stub.Decode(wire.DecodeRequest(steps=[step(stream, 3, state)])).replies
    rows, stray = len(list(log)), wire.DecodeRequest.Step(conversation=1)
    for steps in ([stray], [stray] * 300):
        with pytest.raises(grpc.RpcError):
            client.remote.stub.Decode(wire.DecodeRequest(steps=steps))
    assert len(list(log)) == rows
