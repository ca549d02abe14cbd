"""One conversation's calls to the provider. Each request gets its row in the ledger here, just before it leaves."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any

import grpc
from torch import Tensor

from splitveil.errors import Fault
from splitveil.progress import Progress, silent
from splitveil.v1 import provider_pb2 as wire
from splitveil.wire.codec import chain, pack, pieces, reassembled, unpack_as
from splitveil.wire.steps import continues, end_of
from splitveil.wire.transport import calling
from user_node.records.ledger import ConversationLedger, RequestRow
from user_node.remote.connection import next_reply
from user_node.remote.decoding import DecodeStep, Run, Steps
from user_node.remote.provider import Provider
from user_node.remote.resend import resend_after

CLOSE_SECONDS = 2


class Link:
    """Both calls send the same bytes again after a lost connection. A protocol that cannot must make its own."""

    def __init__(self, provider: Provider, ledger: ConversationLedger | None = None) -> None:
        self.provider, self.ledger = provider, ledger or ConversationLedger()
        self.progress: Progress = silent  # for a protocol whose prefill takes long
        self.taken_guesses = 0  # of the last request's, which the next one reports
        self._stream: ConverseStream | None = None

    def close(self) -> None:
        if self._stream:
            self._stream.close()

    def converse(
        self, first_layer: int, end_layer: int | None, start: int, states: Tensor, sampling: wire.Sampling
    ) -> int | Tensor:
        """Continues the stream whose KV cache the provider keeps. The first call fixes the layers."""
        return self._stream_for(first_layer, end_layer).exchange(start, states, sampling, self._taken())

    def check_guesses(self, first_layer: int, start: int, states: Tensor, sampling: wire.Sampling) -> list[int]:
        """All states but the first are guesses. Gives the token that follows each state."""
        return self._stream_for(first_layer, None).check_guesses(start, states, sampling, self._taken())

    def with_others(self, steps: Steps) -> Iterator[bool]:
        """Runs as many of the steps as can share batches with other replies, which may be none.

        The batcher goes on while the caller works. Each item says that more steps may have been answered.
        """
        return self._stream.with_others(steps) if self._stream else iter(())

    @contextmanager
    def replying(self) -> Iterator[None]:
        self.provider.replying.add(self)
        try:
            yield
        finally:
            self.provider.replying.discard(self)
            if self._stream:
                self._stream.leave()

    def next_token(self, first_layer: int, states: Tensor, sampling: wire.Sampling) -> int:
        """Asks for the token that follows states [positions, width], by a call that names no conversation."""
        provider = self.provider
        request = wire.StepRequest(route=provider.route(first_layer), states=pack(states[None]), sampling=sampling)
        row = self.ledger.row(chain(b"", request.SerializeToString()))
        with provider.stateless(provider.stub.Step, request, lambda: self.ledger.add_request(row)) as reply:
            return provider.token_in(reply)

    def _stream_for(self, first_layer: int, end_layer: int | None) -> "ConverseStream":
        self._stream = self._stream or ConverseStream(self.provider, first_layer, end_layer, self.ledger)
        return self._stream

    def _taken(self) -> int:
        taken, self.taken_guesses = self.taken_guesses, 0
        return taken


class ConverseStream:
    """A Converse call keeps what it sent, so that it can rebuild the KV cache of a provider that was restarted."""

    def __init__(
        self,
        remote: Provider,
        first_layer: int,
        end_layer: int | None = None,
        ledger: ConversationLedger | None = None,
    ) -> None:
        self._remote, self._route = remote, remote.route(first_layer, end_layer)
        self._ledger = ledger or ConversationLedger()
        self._sent: list[tuple[bytes, RequestRow]] = []
        self._closed, self._end = False, 0
        self._run: Run | None = None
        self.handle = 0  # It names the conversation in a Decode call. A provider that gives none takes no such calls.
        self._open()

    def exchange(self, start: int, states: Tensor, sampling: wire.Sampling, taken: int = 0) -> int | Tensor:
        """Gives the next token or, if the route leaves before the head, the provider's states for these positions."""
        reply = self._send(wire.ConverseRequest(start=start, states=pack(states), sampling=sampling, taken=taken))
        with self._remote.distrusted():
            if self._route.HasField("leave"):
                return unpack_as(reply.states, "states", tuple(states.shape))
            return self._remote.token_in(reply)

    def check_guesses(self, start: int, states: Tensor, sampling: wire.Sampling, taken: int) -> list[int]:
        request = wire.ConverseRequest(start=start, sampling=sampling, guesses=len(states) - 1, taken=taken)
        request.states.CopyFrom(pack(states))
        return self._picks(len(states), self._send(request))

    def with_others(self, steps: Steps) -> Iterator[bool]:
        if not self._has_company() or (step := next(steps, None)) is None:
            return
        while True:
            run = self._run = Run(self.handle, self._ledger, self._keep, steps, step)
            self._remote.batcher.start(run)
            while run.wait():
                yield True
            if not run.unanswered:
                return
            if not run.advance(self._picks(run.step.size, self._resuming(self._after_no_reply))):
                return
            step = run.step

    def leave(self) -> None:
        """Ends the reply, once the step that the batcher may have under way is over."""
        if run := self._run:
            run.left, self._run = True, None
            run.held.acquire(timeout=CLOSE_SECONDS)
        self._remote.batcher.leave(self.handle)

    def _picks(self, states: int, reply: wire.ConverseReply) -> list[int]:
        with self._remote.distrusted():
            picks = [self._remote.token_in(reply), *reply.after_guesses]
            self._remote.check_picks(picks, states)
        return picks

    def _has_company(self) -> bool:
        return len(self._remote.replying) > 1 and bool(self.handle) and self._remote.model_info.takes_batches

    def _send(self, request: wire.ConverseRequest) -> wire.ConverseReply:
        if not self._sent:
            request.route.CopyFrom(self._route)
        self._remote.check_fits(request.ByteSize())
        if self._has_company() and self._fits_a_batch(request):
            picks: list[int] = []
            deque(self.with_others(_one_step(request, picks)))
            if picks:
                return wire.ConverseReply(token=picks[0], after_guesses=picks[1:])
        self._ledger.add_request(self._keep(request))
        for piece in pieces(request):
            self._outbox.put(piece)
        return self._resuming(self._next_reply)

    def _fits_a_batch(self, request: wire.ConverseRequest) -> bool:
        return continues(request, self._end) and request.states.shape[1:] == [self._remote.model_info.width]

    def _keep(self, request: wire.ConverseRequest) -> RequestRow:
        body = request.SerializeToString()
        row = self._ledger.row(chain(self._sent[-1][1].digest if self._sent else b"", body))
        self._sent.append((body, row))
        self._end = end_of(request)
        return row

    def _resuming(self, receive: Callable[[], wire.ConverseReply]) -> wire.ConverseReply:
        with calling(self._remote.name), self._remote.distrusted():
            try:
                return receive()
            except grpc.RpcError as failure:
                return resend_after(failure, self._remote, self._replay, len(self._sent) > 1)

    def _after_no_reply(self) -> wire.ConverseReply:
        """Once this side has closed, the call raises the step's error. If it has none, the step was lost on its way."""
        self._outbox.put(None)
        next(self._replies, None)
        return self._replay()

    def _next_reply(self) -> wire.ConverseReply:
        reply = next_reply(self._replies)
        if not self._route.HasField("leave"):
            self.handle = self.handle or reply.conversation
        return reply

    def close(self) -> None:
        """Let the provider finish the call, so that its log shows no failure and the conversation's place is free."""
        self._closed, self._sent = True, []
        self._outbox.put(None)
        with suppress(grpc.FutureTimeoutError, grpc.FutureCancelledError):
            self._call.exception(CLOSE_SECONDS)
        self._call.cancel()

    def _open(self) -> None:
        self.handle = 0
        self._outbox: SimpleQueue[wire.ConverseRequest | None] = SimpleQueue()
        self._call: Any = self._remote.stub.Converse(iter(self._outbox.get, None))
        self._replies: Iterator[wire.ConverseReply] = reassembled(self._call)

    def _replay(self) -> wire.ConverseReply:
        """Sends the very same bytes. States encoded afresh could carry fresh noise, which the provider averages."""
        if self._closed:
            raise Fault("this conversation has ended; start another")
        self._outbox.put(None)
        self._open()
        for _, row in self._sent:
            self._ledger.add_request(row)
        for body, _ in self._sent:
            for piece in pieces(wire.ConverseRequest.FromString(body)):
                self._outbox.put(piece)
        for _ in self._sent[1:]:
            self._next_reply()
        return self._next_reply()


def _one_step(request: wire.ConverseRequest, picks: list[int]) -> Steps:
    picks += yield DecodeStep(request.start, 1 + request.guesses, request.taken, request.sampling, request.states)
