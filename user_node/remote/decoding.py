"""One reply's decode steps, which the batcher takes while the reply's reader works on the tokens so far."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import TYPE_CHECKING, NamedTuple

from splitveil.model.engine import Engine, Route
from splitveil.model.kv_cache import KVCache
from splitveil.v1 import provider_pb2 as wire

if TYPE_CHECKING:
    from user_node.records.ledger import ConversationLedger, RequestRow

WAKE_SECONDS = 0.1  # Waking a reader costs more than a token does, so it gets its tokens only this often.


class Encoding(NamedTuple):
    """Says how tokens become the states that are sent."""

    engine: Engine
    route: Route
    dtype: str


class Unencoded(NamedTuple):
    encoding: Encoding
    kv_cache: KVCache
    tokens: list[int]

    @property
    def dtype(self) -> str:
        return self.encoding.dtype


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

    def sent(self, now: float) -> None:
        self.unanswered = True
        if self.due <= now and not self.reading:
            self.due, self.reading = now + WAKE_SECONDS, True
            self.wakes.put(True)

    def goes_on(self, picks: list[int], now: float) -> bool:
        """Takes the reply in the batcher's thread, and ends the run unless its next step is to be sent."""
        try:
            if min(picks) >= 0 and self.advance(picks) and not (self.reading and self.due <= now):
                return True
            self.end()
        except Exception as error:
            self.end(error)
        return False

    def end(self, error: Exception | None = None) -> None:
        self.error = error
        self.held.release()
        self.wakes.put(False)
