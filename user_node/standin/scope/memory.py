"""What the endpoint holds in memory beside the vault: messages that it has read, and the requests that it is hiding.

Everything is named by a digest under its scope's key, so no request is quicker for what another scope has sent.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from cachetools import TTLCache

from user_node.messages.marks import Marked
from user_node.pacing import checkpoint
from user_node.standin.core.draft import Draft
from user_node.standin.core.substitutes import Substitutes
from user_node.standin.core.watchlist import Watched
from user_node.standin.kinds import Found

MOST_BYTES, KEPT_SECONDS = 512 << 20, 3600
_BYTES_A_MESSAGE, _BYTES_A_CHARACTER, _BYTES_A_SWAP = 16_000, 30, 10_000  # These were measured, and rounded up.
_MOST_MARKED, _MOST_NEWS = 16 << 20, 20_000  # characters, and values


@dataclass
class Verdict:
    """This is what the detectors found in one text."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    found: list[Found] | None = None

    def get(self, detect: Callable[[], list[Found]]) -> list[Found]:
        """Of the requests that ask at once, one runs the detectors and the others wait for it."""
        while not self.lock.acquire(timeout=0.05):
            checkpoint()
        try:
            self.found = detect() if self.found is None else self.found
            return self.found
        finally:
            self.lock.release()


class Shared:
    """This is what the requests of one scope share."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._drawing: list[Substitutes] = []
        self._verdicts = WeakValueDictionary[bytes, Verdict]()
        self._news = deque[Watched](maxlen=_MOST_NEWS)
        self.count = 0  # of the values that have been added to the vault

    @contextmanager
    def drawing(self, own: Substitutes) -> Iterator[None]:
        """Enter before reading the vault and leave after writing it, so that no other request's draw is missed."""
        with self._lock:
            own.lock, own.peers = self._lock, list(self._drawing)
            for other in self._drawing:
                other.peers.append(own)
            self._drawing.append(own)
        try:
            yield
        finally:
            with self._lock:
                self._drawing.remove(own)
                own.peers = []

    def verdict(self, name: bytes) -> Verdict:
        """It lasts while a request holds it."""
        with self._lock:
            return self._verdicts.setdefault(name, Verdict())

    def announce(self, added: Iterable[Watched]) -> None:
        with self._lock:
            for item in added:
                self._news.append(item)
                self.count += 1

    def added_since(self, count: int) -> list[Watched] | None:
        """None says that there are too many to tell."""
        with self._lock:
            return None if self.count - count > _MOST_NEWS else list(islice(reversed(self._news), self.count - count))


class Seen(NamedTuple):
    """This is a message as it was last sent."""

    row: dict[str, Any]  # The draft holds only while the vault has this for the message.
    draft: Draft
    kept: tuple[int, bool]  # the day on which its values were written to the vault, and whether to the disk
    searched: int | None  # It holds none of the values that the vault had at this `count`.
    shared: Shared  # That count means something only while this lasts.


class Memory:
    """The messages that were used longest ago make room."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seen: TTLCache[bytes, Seen] = TTLCache(MOST_BYTES, KEPT_SECONDS, getsizeof=_size)
        self._marked: TTLCache[bytes, Marked] = TTLCache(
            _MOST_MARKED, KEPT_SECONDS, getsizeof=lambda each: len(each.text) + 500
        )
        self._shared = WeakValueDictionary[bytes, Shared]()

    def shared(self, scope: bytes) -> Shared:
        with self._lock:
            return self._shared.setdefault(scope, Shared())

    def get(self, name: bytes) -> Seen | None:
        with self._lock:
            return self._seen.get(name)

    def put(self, name: bytes, seen: Seen) -> None:
        with self._lock:
            if _size(seen) <= MOST_BYTES:
                self._seen[name] = seen

    def marked(self, name: bytes, read: Callable[[], Marked]) -> Marked:
        """Looking for a text's marks means decoding all of it."""
        with self._lock:
            marked = self._marked.get(name)
        marked = marked or read()
        with self._lock:
            self._marked[name] = marked
        return marked

    def clear(self) -> None:
        with self._lock:
            self._marked.clear()
            self._seen.clear()


def _size(seen: Seen) -> int:
    return _BYTES_A_MESSAGE + _BYTES_A_CHARACTER * len(seen.draft.text) + _BYTES_A_SWAP * len(seen.draft.chosen)
