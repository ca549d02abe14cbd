"""The decode steps of several conversations are encoded in one pass, recorded in one write and sent as one tensor."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import grpc
import torch

from splitveil.batching import Arrivals
from splitveil.model.fast.runner import Step
from splitveil.v1 import provider_pb2 as wire
from splitveil.wire.codec import CHUNK_BYTES, DTYPES, pack
from splitveil.wire.steps import FAILED, joined, steps_in
from user_node.remote.connection import Connection
from user_node.remote.decoding import Encoding, Run, Unencoded

# Where the batcher's own work is this share of a step, so many conversations go in two halves, and it prepares one
# while the provider has the other. Where the model takes the time, halves would only have its weights read twice.
OVERLAP_SHARE, OVERLAP_FROM = 0.2, 32


class _Call(NamedTuple):
    runs: Sequence[Run] = ()
    reply: Callable[[], wire.DecodeReply] = wire.DecodeReply


class Batcher:
    def __init__(self, remote: Connection) -> None:
        self._remote, self._arrivals = remote, Arrivals[Run](lambda run: (run.conversation,))
        self._most_rows = 3 * CHUNK_BYTES // (4 * remote.model_info.width + 64)  # gRPC takes messages of up to 4 MiB.
        self.leave = self._arrivals.leave
        threading.Thread(target=self._serve, name="batcher", daemon=True).start()

    def close(self) -> None:
        self._arrivals.close()

    def start(self, run: Run) -> None:
        run.held.acquire()
        if not self._arrivals.put(run):
            run.end()

    def _serve(self) -> None:
        later, away, share = list[Run](), _Call(), 0.0
        while runs := self._arrivals.take([*away.runs, *later]):
            began, worked = time.perf_counter(), time.thread_time()
            overlaps = len(runs) >= OVERLAP_FROM and share >= OVERLAP_SHARE
            batch, later = self._divided(runs[len(away.runs) :], -(-len(runs) // 2) if overlaps else len(runs))
            calls = [away, self._send(batch, overlaps)]
            away = calls.pop() if overlaps else _Call()
            later += [run for call in calls if call.runs for run in self._receive(call)]
            share += ((time.thread_time() - worked) / (time.perf_counter() - began) - share) / 5
            del runs, batch, calls  # An idle batcher must not keep a conversation alive.

    def _divided(self, runs: list[Run], most: int) -> tuple[list[Run], list[Run]]:
        """Gives the first run and those whose states fit in one tensor with its own, and then the rest."""
        batch, later, room = list[Run](), list[Run](), self._most_rows
        dtype = runs and runs[0].step.states.dtype
        for run in runs:
            if not batch or (len(batch) < most and run.step.size <= room and run.step.states.dtype == dtype):
                batch.append(run)
                room -= run.step.size
            else:
                later.append(run)
        return batch, later

    def _send(self, batch: list[Run], at_once: bool) -> _Call:
        """Unless it is to leave `at_once`, the call is made when its reply is asked for, which is cheaper."""
        batch, states = _encoded(batch)
        if not batch:
            return _Call()
        try:
            request, decode = _recorded(batch, joined(states)), self._remote.stub.Decode
            call = _Call(batch, decode.future(request).result if at_once else partial(decode, request))
        except Exception as error:  # It belongs to the readers, and the batcher goes on.
            _fail(batch, error)
            return _Call()
        # The readers are woken only now, so that they work while the provider does.
        now = time.monotonic()
        for run in batch:
            run.sent(now)
        return call

    def _receive(self, call: _Call) -> list[Run]:
        """Gives the runs that go on."""
        edges = list(accumulate((run.step.size for run in call.runs), initial=0))
        try:
            tokens = list(call.reply().tokens)
            with self._remote.distrusted():
                self._remote.check_picks(tokens, edges[-1])
        except grpc.RpcError:
            tokens = [FAILED] * edges[-1]
        except Exception as error:
            _fail(call.runs, error)
            return []
        self._arrivals.ran(call.runs)
        now, spans = time.monotonic(), zip(call.runs, pairwise(edges), strict=True)
        return [run for run, (first, end) in spans if run.goes_on(tokens[first:end], now)]


def _fail(runs: Sequence[Run], error: Exception) -> None:
    for run in runs:
        run.end(error)


def _recorded(batch: list[Run], states: wire.Tensor) -> wire.DecodeRequest:
    """Makes the request, and writes each of its steps to the ledger."""
    starts, sizes, taken, samplings, _ = zip(*(run.step for run in batch), strict=True)
    names, guesses = [run.conversation for run in batch], [size - 1 for size in sizes]
    columns = wire.DecodeBatch(
        conversations=names, starts=starts, guesses=guesses, taken=taken, samplings=samplings, states=states
    )
    rows = [(run.ledger, run.keep(step)) for run, step in zip(batch, steps_in(columns), strict=True)]
    batch[0].ledger.add_together(rows)
    return wire.DecodeRequest(batch=columns)


def _encoded(batch: list[Run]) -> tuple[list[Run], list[wire.Tensor]]:
    """Gives the runs that now have states, in the states' order. The others end, and get their own errors alone."""
    alike: dict[Encoding, dict[Run, Unencoded]] = {}
    runs, parts = [], []
    for run in batch:
        if not isinstance(states := run.step.states, Unencoded):
            runs.append(run)
            parts.append(states)
        elif not (run.left or states.kv_cache.closed):
            alike.setdefault(states.encoding, {})[run] = states
    for (engine, route, dtype), group in alike.items():
        steps = [Step(each.kv_cache, len(each.tokens)) for each in group.values()]
        with suppress(Exception):
            tokens = torch.tensor([token for each in group.values() for token in each.tokens])
            parts.append(pack(engine.run(route, steps, tokens).to(DTYPES[dtype])))
            runs += group
    for run in set(batch).difference(runs):
        run.end()
    return runs, parts
