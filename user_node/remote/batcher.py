"""Decode steps of several conversations travel in one call, since a message costs about as much as a step."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple

import grpc

from splitveil.batching import Arrivals
from splitveil.v1 import provider_pb2 as wire
from splitveil.v1.provider_pb2_grpc import ProviderStub
from splitveil.wire.codec import CHUNK_BYTES

if TYPE_CHECKING:
    from user_node.records.ledger import ConversationLedger, RequestRow


class _Step(NamedTuple):
    step: wire.DecodeRequest.Step
    ledger: ConversationLedger
    row: RequestRow
    reply: Future[wire.ConverseReply | None]


class Batcher:
    def __init__(self, stub: ProviderStub) -> None:
        self._stub, self._arrivals = stub, Arrivals[_Step](lambda each: each.step.conversation)
        threading.Thread(target=self._serve, name="batcher", daemon=True).start()

    def close(self) -> None:
        self._arrivals.close()

    def exchange(
        self, step: wire.DecodeRequest.Step, ledger: ConversationLedger, row: RequestRow
    ) -> wire.ConverseReply | None:
        """Writes the row, and sends the step. None says that it failed, and the conversation's own call says why."""
        reply = Future[wire.ConverseReply | None]()
        return reply.result() if self._arrivals.put([_Step(step, ledger, row, reply)]) else None

    def _serve(self) -> None:
        later: list[_Step] = []
        while waiting := self._arrivals.take(later):
            # gRPC takes messages of up to 4 MiB.
            count = max(3 * CHUNK_BYTES // max(each.step.ByteSize() + 16 for each in waiting), 1)
            batch, later = waiting[:count], waiting[count:]
            try:
                replies = self._send(batch)
            except Exception as error:  # It belongs to the callers, and the batcher goes on.
                for each in batch:
                    each.reply.set_exception(error)
                continue
            self._arrivals.ran(batch)
            for each in batch:
                each.reply.set_result(replies.get(each.step.conversation))

    def _send(self, batch: list[_Step]) -> dict[int, wire.ConverseReply]:
        with ExitStack() as written:
            for each in batch:
                written.enter_context(each.ledger.together())
                each.ledger.add_request(each.row)
        try:
            return dict(self._stub.Decode(wire.DecodeRequest(steps=[each.step for each in batch])).replies)
        except grpc.RpcError:
            return {}
