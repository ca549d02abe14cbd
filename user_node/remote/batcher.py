"""The decode steps of several conversations are encoded in one pass, recorded in one write and sent as one tensor."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from queue import SimpleQueue
from typing import TYPE_CHECKING, NamedTuple

import grpc
import torch

from splitveil.batching import Arrivals
from splitveil.errors import BadInput
from splitveil.model.engine import Engine, Route
from splitveil.model.fast.runner import Step
from splitveil.model.kv_cache import KVCache
from splitveil.v1 import provider_pb2 as wire
from splitveil.wire.codec import CHUNK_BYTES, DTYPES, pack
from splitveil.wire.steps import joined, steps_in
from user_node.remote.connection import Connection

if TYPE_CHECKING:
    from user_node.records.ledger import ConversationLedger, RequestRow

WAKE_SECONDS = 0.1  # Waking a reader costs more than a token does, so it gets its tokens only this often.


class Unencoded(NamedTuple):
    """Holds tokens, and what makes the states that are sent of them."""

    engine: Engine
    route: Route
    dtype: str
    kv_cache: KVCache
    tokens: list[int]


class DecodeStep(NamedTuple):
    start: int
    size: int  # one, and the guesses
    taken: int
    sampling: wire.Sampling
    states: wire.Tensor | Unencoded


Steps = Generator[DecodeStep, list[int], None]
"""Yields a reply's next steps, and is sent the token that follows each state."""


@dataclass(eq=False)
class Run:
    """The batcher takes one conversation's steps for as long as its reader keeps coming back for the tokens."""

    conversation: int
    ledger: ConversationLedger
    keep: Callable[[wire.ConverseRequest], RequestRow]  # It is called once a request is sure to be sent.
    steps: Steps
    step: DecodeStep
    unanswered: bool = False  # The step was sent.
    error: Exception | None = None
    reading: bool = False  # The reader has not come back since it was woken.
    left: bool = False
    due: float = field(default_factory=lambda: time.monotonic() + WAKE_SECONDS)
    wakes: SimpleQueue[bool] = field(default_factory=SimpleQueue)  # The last is False.
    held: threading.Lock = field(default_factory=threading.Lock)  # by the batcher

    def wait(self) -> bool:
        """Waits for more tokens, and says whether the run goes on."""
        self.reading = False
        if not (more := self.wakes.get()) and self.error:
            raise self.error
        return more

    def advance(self, picks: list[int]) -> bool:
        """Takes the reply to the step, and says whether another follows."""
        self.unanswered = False
        try:
            self.step = self.steps.send(picks)
        except StopIteration:
            return False
        return not self.left

    def end(self, error: Exception | None = None) -> None:
        self.error = error
        self.held.release()
        self.wakes.put(False)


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
        later: list[Run] = []
        while runs := self._arrivals.take(later):
            batch, later = self._divided(runs)
            later += self._answer(batch)
            del runs, batch  # An idle batcher must not keep a conversation alive.

    def _divided(self, runs: list[Run]) -> tuple[list[Run], list[Run]]:
        """Gives the runs whose states fit in one tensor with the first one's, and the rest."""
        (first, *others), later = runs, []
        batch, dtype, room = [first], first.step.states.dtype, self._most_rows - first.step.size
        for run in others:
            if run.step.states.dtype == dtype and (room := room - run.step.size) >= 0:
                batch.append(run)
            else:
                later.append(run)
        return batch, later

    def _answer(self, batch: list[Run]) -> list[Run]:
        """Gives the runs that go on."""
        batch, states = _encoded(batch)
        try:
            replies = self._send(batch, joined(states)) if batch else []
        except Exception as error:  # It belongs to the readers, and the batcher goes on.
            for run in batch:
                run.end(error)
            return []
        self._arrivals.ran(batch)
        now = time.monotonic()
        return [run for run, picks in zip(batch, replies, strict=True) if _goes_on(run, picks, now)]

    def _send(self, batch: list[Run], states: wire.Tensor) -> list[list[int]]:
        """Gives each step's picks, or none if it got no reply."""
        starts, sizes, taken, samplings, _ = zip(*(run.step for run in batch), strict=True)
        names, guesses = [run.conversation for run in batch], [size - 1 for size in sizes]
        columns = wire.DecodeBatch(
            conversations=names, starts=starts, guesses=guesses, taken=taken, samplings=samplings, states=states
        )
        rows = [(run.ledger, run.keep(step)) for run, step in zip(batch, steps_in(columns), strict=True)]
        batch[0].ledger.add_together(rows)
        # The readers are woken only now, so that they work while the provider does.
        now = time.monotonic()
        for run in batch:
            run.unanswered = True
            if run.due <= now and not run.reading:
                run.due, run.reading = now + WAKE_SECONDS, True
                run.wakes.put(True)
        try:
            tokens = list(self._remote.stub.Decode(wire.DecodeRequest(batch=columns)).tokens)
        except grpc.RpcError:
            return [[] for _ in batch]
        with self._remote.distrusted():
            if len(tokens) != sum(sizes) or max(tokens) >= self._remote.model_info.vocabulary:
                raise BadInput("it does not hold a token of this model for each state")
        parts = (tokens[first:end] for first, end in pairwise(accumulate(sizes, initial=0)))
        return [picks if min(picks) >= 0 else [] for picks in parts]


def _goes_on(run: Run, picks: list[int], now: float) -> bool:
    try:
        if picks and run.advance(picks) and not (run.reading and run.due <= now):
            return True
        run.end()
    except Exception as error:
        run.end(error)
    return False


def _encoded(batch: list[Run]) -> tuple[list[Run], list[wire.Tensor]]:
    """Gives the runs that now have states, in the states' order. The others end, and get their own errors alone."""
    alike: dict[tuple[Engine, Route, str], dict[Run, Unencoded]] = {}
    runs, parts = [], []
    for run in batch:
        if not isinstance(states := run.step.states, Unencoded):
            runs.append(run)
            parts.append(states)
        elif not states.kv_cache.closed:
            alike.setdefault(states[:3], {})[run] = states
    for (engine, route, dtype), group in alike.items():
        steps = [Step(each.kv_cache, len(each.tokens)) for each in group.values()]
        with suppress(Exception):
            tokens = torch.tensor([token for each in group.values() for token in each.tokens])
            parts.append(pack(engine.run(route, steps, tokens).to(DTYPES[dtype])))
            runs += group
    for run in set(batch).difference(runs):
        run.end()
    return runs, parts
