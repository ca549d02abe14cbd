"""Long work calls `checkpoint` often, and so reports its progress, can be cancelled, and lets short requests go first.

Python runs one thread at a time. A short request would otherwise wait for a long one after each call that blocks.
"""

import functools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import monotonic
from typing import TYPE_CHECKING, TypeVar

from splitveil.progress import Progress, silent

_HEAD_START = 0.3  # For so many seconds a job goes before those that are past theirs.
_MOST_PAUSED = 0.75  # A stream of short requests leaves a long one the rest of the time.
_BETWEEN_REPORTS = 0.05  # seconds

Item = TypeVar("Item")


@dataclass(eq=False)
class _Job:
    progress: Progress
    started: float
    reported: dict[str, float] = field(default_factory=dict)  # when each task last was
    paused: float = 0
    ended: threading.Event = field(default_factory=threading.Event)


_current: ContextVar[_Job | None] = ContextVar("job", default=None)
_running: set[_Job] = set()


@contextmanager
def job(progress: Progress = silent) -> Iterator[None]:
    """The checkpoints that this thread passes inside it call `progress`, which may raise to cancel the work."""
    token = _current.set(own := _Job(progress, monotonic()))
    _running.add(own)
    try:
        yield
    finally:
        _running.discard(own)
        own.ended.set()
        _current.reset(token)


def checkpoint(task: str = "", done: int = 0, total: int = 0) -> None:
    """It may pause or raise, so call it with no lock held. Without a `task` there is nothing to show."""
    if not (own := _current.get()):
        return
    now = monotonic()
    ends_a_shown_task = task and done == total and task in own.reported
    if ends_a_shown_task or now - own.reported.get(task, own.started) > _BETWEEN_REPORTS:
        own.reported[task] = now
        own.progress(task, done, total)
    if len(_running) > 1 and now - own.started > _HEAD_START and own.paused < _MOST_PAUSED * (now - own.started):
        for other in tuple(_running):
            if (left := other.started + _HEAD_START - monotonic()) > 0:
                other.ended.wait(left)
        own.paused += monotonic() - now


def paced(items: Sequence[Item], task: str = "") -> Iterator[Item]:
    """Passes a checkpoint before each item."""
    for done, item in enumerate(items):
        checkpoint(task, done, len(items))
        yield item
    checkpoint(task, len(items), len(items))


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Python 3.11's own has one lock for all instances, so a short text would wait while a long one is read."""

        def __init__(self, work):
            super().__init__(work)
            self.lock = nullcontext()
