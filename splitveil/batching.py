"""Gathering the steps of many conversations into batches that stay together."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

# A batch apart costs nearly as much again, so an absent conversation is given this fraction of the last batch's time.
PATIENCE = 0.25
SHORTEST_WAIT, LONGEST_WAIT = 0.003, 0.05  # seconds

Job = TypeVar("Job")


class Arrivals(Generic[Job]):
    """Any thread may `put`, and one thread takes. `conversation` gives a number that names a job's conversation."""

    def __init__(self, conversation: Callable[[Job], int]) -> None:
        self._conversation, self._changed = conversation, threading.Condition()
        self._jobs: list[Job] = []
        self._last, self._expected, self._absent = set[int](), set[int](), set[int]()
        self._patience = self._began = 0.0
        self._closed = False

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def put(self, jobs: Sequence[Job]) -> bool:
        """Says whether they were accepted, which after `close` they are not."""
        with self._changed:
            if self._closed:
                return False
            first = not self._jobs
            self._jobs += jobs
            self._absent -= self._names(jobs)
            if first or not self._absent:  # Waking the taker for each job would cost more than the job.
                self._changed.notify()
        return True

    def take(self, unfinished: Sequence[Job] = ()) -> list[Job]:
        """Waits for a job, and then for the last batch's other conversations for as long as some keep coming.

        The new jobs follow the `unfinished` ones. After `close`, it waits for none.
        """
        with self._changed:
            self._changed.wait_for(lambda: unfinished or self._jobs or self._closed)
            self._absent, seen = self._expected - self._names(unfinished) - self._names(self._jobs), -1
            while self._absent and not self._closed and seen < (seen := len(self._jobs)):
                self._changed.wait_for(lambda: not self._absent or self._closed, self._patience)
            jobs, self._jobs, self._began = [*unfinished, *self._jobs], [], time.monotonic()
        return jobs

    def ran(self, batch: Iterable[Job]) -> None:
        """Reports the batch that was run since `take`, whose conversations the next one should wait for."""
        running = self._names(batch)
        # Two batches that share no conversation are halves of one, which would otherwise stay apart.
        self._last, self._expected = running, running if running & self._last else running | self._last
        self._patience = min(max(PATIENCE * (time.monotonic() - self._began), SHORTEST_WAIT), LONGEST_WAIT)

    def _names(self, jobs: Iterable[Job]) -> set[int]:
        return set(map(self._conversation, jobs))
