"""Steps of several conversations in one Decode call are logged, answered and refused as they would be alone."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import pytest
import torch
from nodes import provider
from tiny import WIDTH

from orchestration.audit.scoring.ground_truth import align
from provider_node.evidence.streams import digests_of, read_streams
from provider_node.log.methods import CallKind
from provider_node.service.config import ProviderConfig
from splitveil.errors import BadInput, Fault
from splitveil.model.engine import Engine
from splitveil.storage.limits import LOG
from splitveil.v1 import provider_pb2 as wire
from splitveil.wire.codec import pack
from splitveil.wire.steps import FAILED
from splitveil.wire.transport import OverLimit
from user_node.backend import ReplyOptions, SentMessage
from user_node.messages.marks import Marked
from user_node.remote import batcher, decoding
from user_node.remote.link import ConverseStream
from user_node.remote.provider import Provider
from user_node.split import speculation
from user_node.split.loops import LoopWatch
from user_node.text import Outgoing, Restorer

GREEDY = wire.Sampling()


def opened(remote, states):
    stream = ConverseStream(remote, 2)
    stream.exchange(0, states, GREEDY)
    return stream


def step(stream, start, states):
    return wire.DecodeRequest.Step(
        conversation=stream.handle, request=wire.ConverseRequest(start=start, states=pack(states))
    )


def batch_of(streams, start, states, **others):
    zeros = [0] * len(streams)
    columns = {"starts": [start] * len(streams), "guesses": zeros, "taken": zeros, "samplings": [GREEDY] * len(streams)}
    columns |= {"conversations": [each.handle for each in streams], "states": states}
    return wire.DecodeRequest(batch=wire.DecodeBatch(**columns | others))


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
    client.remote.stub.Decode = lambda request: sizes.append(len(request.batch.conversations)) or decode(request)
    alone, together = list(map(say, range(6))), threading.Barrier(6)
    assert not sizes
    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(say, range(6), [together] * 6)) == alone
    assert max(sizes) > 1
    recorded = {tuple(each.digests[0]) for each in client._ledger}
    assert {tuple(digests_of(log, call)) for call in log.calls(CallKind.CONVERSATION)} == recorded
    for call in log.calls(CallKind.CONVERSATION):
        directions = [row.direction for row in log.rows(call)]
        assert directions == ["request", "reply"] * (len(directions) // 2)


@pytest.fixture
def crowded(client, monkeypatch):
    """Each reply goes through the batcher, which runs ahead to its end."""
    monkeypatch.setattr(decoding, "WAKE_SECONDS", 1000)

    def crowd():
        client.remote.replying |= set(range(speculation.AHEAD_FROM))

    return crowd


def talk(client, **choices):
    with client.conversation(scheme="plain", max_new_tokens=40, seed=1, **choices) as chat:
        return [list(chat.stream(turn)) for turn in ("Say it again: one, two, one, two.", "And again.")]


def joined(turns):
    return ["".join(pieces) for pieces in turns]


def requests(log):
    return [list(log.requests(call)) for call in log.calls(CallKind.CONVERSATION)]


@pytest.mark.parametrize("choices", [{}, {"temperature": 0.05}, {"temperature": 1}, {"wire": "bfloat16"}])
def test_a_batcher_that_runs_ahead_sends_the_very_same_requests(client, log, crowded, monkeypatch, choices):
    monkeypatch.setattr(speculation, "IN_A_BATCH", speculation.ALONE)
    alone = talk(client, **choices)
    crowded()
    ahead, (first, second) = talk(client, **choices), requests(log)
    assert joined(ahead) == joined(alone) and first == second
    assert all(len(pieces) <= 3 for pieces in ahead) and len(alone[0]) > 10
    assert choices or any(wire.ConverseRequest.FromString(body).taken for body in second)
    assert list(client._ledger.requests(1)) == list(client._ledger.requests(2))


@pytest.mark.parametrize("wake_seconds", [0, 0.002])
def test_requests_in_mixed_dtypes_are_the_same_however_often_readers_are_woken(
    client, log, crowded, monkeypatch, wake_seconds
):
    monkeypatch.setattr(speculation, "IN_A_BATCH", speculation.ALONE)
    choices = [{"temperature": heat, "wire": dtype} for heat in (0, 1) for dtype in (None, "bfloat16", "float16")]
    alone, sent = [joined(talk(client, **each)) for each in choices], requests(log)
    crowded()
    monkeypatch.setattr(decoding, "WAKE_SECONDS", wake_seconds)
    with ThreadPoolExecutor(len(choices)) as threads:
        assert list(threads.map(lambda each: joined(talk(client, **each)), choices)) == alone
    assert sorted(requests(log)[len(sent) :]) == sorted(sent)


def test_a_reader_gets_its_text_while_the_provider_has_the_next_step(client, crowded, monkeypatch):
    crowded()
    monkeypatch.setattr(decoding, "WAKE_SECONDS", 0)
    decode, read = client.remote.stub.Decode, []

    def held_until_the_last_token_is_read(request):
        deadline = time.monotonic() + 20
        while len(chat.backend._tokens) <= len(read) and time.monotonic() < deadline:
            time.sleep(0.001)
        time.sleep(0.05)  # The reader comes back for more, so the batcher goes on.
        read.append(len(chat.backend._tokens))
        return decode(request)

    client.remote.stub.Decode = held_until_the_last_token_is_read
    with client.conversation(scheme="plain", max_new_tokens=6, temperature=1, seed=1) as chat:
        chat.say("Hello")
    assert read == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("scheme", ["plain", "noise"])
def test_two_halves_overlap_and_send_what_each_conversation_would_alone(client, log, crowded, monkeypatch, scheme):
    def say(seed):
        with client.conversation(scheme=scheme, max_new_tokens=30, temperature=1, seed=seed) as chat:
            return [chat.say(turn).reply for turn in ("Hello", "Go on.")]

    def noted(request):
        call = future(request)
        overlapped.append(bool(last) and not last.pop().done())
        last.append(call)
        return call

    monkeypatch.setattr(speculation, "IN_A_BATCH", speculation.ALONE)
    alone, sent = list(map(say, range(8))), requests(log)
    future, last, overlapped = client.remote.stub.Decode.future, [], []
    crowded()
    monkeypatch.setattr(client.remote.stub.Decode, "future", noted)
    monkeypatch.setattr(batcher, "OVERLAP_SHARE", 0)
    monkeypatch.setattr(batcher, "OVERLAP_FROM", 2)
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(say, range(8))) == alone
    assert any(overlapped) and sorted(requests(log)[len(sent) :]) == sorted(sent)


def test_the_batcher_stops_if_a_reader_stays_away(client, crowded, monkeypatch):
    crowded()
    monkeypatch.setattr(decoding, "WAKE_SECONDS", 0.05)
    decode, calls = client.remote.stub.Decode, []
    client.remote.stub.Decode = lambda request: calls.append(time.sleep(0.005)) or decode(request)
    with client.conversation(scheme="plain", max_new_tokens=90, temperature=1, seed=1) as chat:
        pieces = chat.stream("Hello")
        next(pieces), next(pieces)
        run = chat.backend._link._stream._run
        assert run.held.acquire(timeout=30)
        run.held.release()
        assert len(calls) <= 24
        list(pieces)
        assert chat.turns[0].reply_tokens > 24


def test_a_reply_that_loops_is_cut_at_the_same_token_and_the_conversation_goes_on(client, log, crowded, monkeypatch):
    monkeypatch.setattr(LoopWatch, "loops_with", lambda watch, token: next(counted) % 10 == 9)
    counted = iter(range(1000))
    alone = talk(client, temperature=1)
    crowded()
    monkeypatch.setattr(decoding, "WAKE_SECONDS", 0.005)
    assert joined(talk(client, temperature=1)) == joined(alone)
    for recorded, call in zip(client._ledger, log.calls(CallKind.CONVERSATION), strict=True):
        assert [*recorded.digests[0], *recorded.digests[1]] == list(digests_of(log, call))


def test_a_provider_that_takes_no_batches_gets_each_step_in_its_conversations_call(client, crowded):
    alone = talk(client, temperature=1)
    crowded()
    client.remote.model_info.takes_batches, client.remote.stub.Decode = False, None
    assert joined(talk(client, temperature=1)) == joined(alone)


@pytest.mark.parametrize("tokens", [[], [1, 2], [1 << 30]])
def test_a_malformed_reply_to_a_batch_is_refused(client, crowded, tokens):
    crowded()
    client.remote.stub.Decode = lambda request: wire.DecodeReply(tokens=tokens)
    with pytest.raises(Fault, match="sent a malformed reply"):
        talk(client, temperature=1)


def test_nothing_is_sent_past_a_stop_string(client, log, crowded):
    def reply(stop):
        with client.conversation(scheme="plain") as chat:
            history = [SentMessage("user", Marked("Hello"), Outgoing("Hello"))]
            return list(chat.answer(history, Restorer, ReplyOptions(40, stop)))

    stop = reply([])[5:6]
    alone = reply(stop)
    crowded()
    assert reply(stop) == alone
    whole, first, second = requests(log)
    assert len(first) == len(second) < len(whole)


def test_a_reply_that_is_left_after_the_batcher_ran_ahead_is_all_in_the_ledger(client, log, crowded, tiny):
    crowded()
    with client.conversation(scheme="plain", max_new_tokens=40) as chat, closing(chat.stream("Hello")) as pieces:
        next(pieces), next(pieces)
    (recorded,), (stream,) = client._ledger, read_streams(log, tiny.fingerprint, WIDTH)
    assert recorded.digests[0] == list(stream.digests)
    assert not align(recorded, dict.fromkeys(stream.digests, stream), tiny.chat).missing_turns


@pytest.mark.parametrize("fault", ["call", "cache"])
def test_a_reply_that_runs_ahead_outlasts_a_lost_call_and_a_full_cache(client, crowded, monkeypatch, fault):
    def failing(method, error):
        calls = iter(range(1000))

        def sometimes(*arguments):
            if threading.current_thread().name == "batcher" and next(calls) % 7 == 3:
                raise error
            return method(*arguments)

        return sometimes

    alone = talk(client, temperature=1)
    crowded()
    if fault == "call":
        client.remote.stub.Decode = failing(client.remote.stub.Decode, grpc.RpcError())
    else:
        monkeypatch.setattr(Engine, "run", failing(Engine.run, OverLimit()))
    assert joined(talk(client, temperature=1)) == joined(alone)


ROW = torch.ones(1, WIDTH)
BAD_STEPS = {
    "must be finite": {"states": pack(ROW * torch.nan)},
    "overflow": {"states": pack(ROW)},
    "must have shape": {"states": pack(torch.ones(1, WIDTH + 1))},
    "does not fit": {"states": wire.Tensor(dtype="float32", shape=[1, WIDTH], chunks=[bytes(8 * WIDTH)])},
    "cannot be int64": {"states": pack(ROW.long())},
    "temperature": {"states": pack(ROW), "sampling": wire.Sampling(temperature=-1)},
    "only the next steps": {"states": pack(ROW), "top": 3},
}


@pytest.mark.parametrize("cause", BAD_STEPS)
def test_one_bad_step_in_a_call_fails_only_its_conversation(client, tiny, cause):
    states = torch.randn(3, 4, WIDTH)
    alone = [opened(client.remote, each[:3]) for each in states]
    expected = [stream.exchange(3, each[3:], GREEDY) for stream, each in zip(alone, states, strict=True)]
    first, broken, last = streams = [opened(client.remote, each[:3]) for each in states]
    steps = [step(stream, 3, each[3:]) for stream, each in zip(streams, states, strict=True)]
    if cause == "overflow":  # No finite state makes this model overflow, so the second conversation's keys are spoilt.
        (runner,) = tiny.stack.runners.values()
        runner.pool.cache[:, :, sorted(each.start for each in runner.pool._extents.values())[-2]] = torch.nan
    steps[1].request.CopyFrom(wire.ConverseRequest(start=3, **BAD_STEPS[cause]))
    replies = client.remote.stub.Decode(wire.DecodeRequest(steps=steps)).replies
    assert {own: reply.token for own, reply in replies.items()} == {first.handle: expected[0], last.handle: expected[2]}
    with pytest.raises(BadInput, match=cause):
        broken.exchange(4, ROW, GREEDY)


@pytest.mark.parametrize("cause", ["must be finite", "temperature", "only the next steps"])
def test_one_bad_step_in_a_batch_fails_only_its_conversation(client, cause):
    states = torch.randn(3, 4, WIDTH)
    expected = [opened(client.remote, each[:3]).exchange(3, each[3:], GREEDY) for each in states]
    streams = [opened(client.remote, each[:3]) for each in states]
    if cause == "must be finite":
        states[1, 3, 0] = torch.inf
    request = batch_of(streams, 3, pack(states[:, 3]))
    if cause == "temperature":
        request.batch.samplings[1].temperature = -1
    if cause == "only the next steps":
        request.batch.starts[1] = 1
    assert client.remote.stub.Decode(request).tokens == [expected[0], FAILED, expected[2]]
    with pytest.raises(BadInput, match=cause):
        streams[1].exchange(4, ROW, GREEDY)


MALFORMED = [
    {"starts": [1]},
    {"guesses": [0, 1 << 31]},
    {"states": wire.Tensor()},
    {"states": pack(torch.ones(3, WIDTH))},
    {"states": pack(torch.ones(2, 0))},
    {"states": pack(torch.ones(2, 1, WIDTH))},
    {"states": wire.Tensor(dtype="float32", shape=[2, WIDTH], chunks=[bytes(4 * WIDTH)])},
    {"states": wire.Tensor(dtype="complex", shape=[2, WIDTH], chunks=[bytes(8 * WIDTH)])},
]


def test_a_malformed_batch_is_refused_and_its_states_are_logged(client, log):
    streams, sound = [opened(client.remote, ROW) for _ in range(2)], pack(torch.ones(2, WIDTH))
    for flaw in MALFORMED:
        request = batch_of(streams, 1, **{"states": sound} | flaw)
        with pytest.raises(grpc.RpcError, match="a batch's"):
            client.remote.stub.Decode(request)
        seen, failure = log.records(log.calls()[-1])
        assert seen.message().states == request.batch.states and failure.direction == "failure"
    assert min(client.remote.stub.Decode(batch_of(streams, 1, sound)).tokens) >= 0


def test_a_step_cannot_make_up_for_its_missing_bytes_with_anothers(client):
    steps = [step(opened(client.remote, ROW), 1, ROW) for _ in range(2)]
    steps[0].request.states.chunks[:], steps[1].request.states.chunks[:] = [bytes(8 * WIDTH)], []
    assert not client.remote.stub.Decode(wire.DecodeRequest(steps=steps)).replies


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
    expected, lost.handle = reference.exchange(3, states[3:], GREEDY), 12345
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
        assert list(decode(owner, step(stream, 3, state), step(stream, 4, state))) == [stream.handle]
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
