"""A request as its differences from an earlier one, since each repeats most of its conversation's history."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

Delta = list[str | tuple[int, int]]
"""In order, new text and stretches of the earlier text, each as its start and end."""

KEPT_CHARACTERS = 64 << 20
BASES_TRIED, PLACES_TRIED = 3, 32
SHORTEST_COPY = 16  # a start and an end take about as much room
LEAST_SAVING = 256  # A short request stays whole, and easy to read.
SUPERSEDED = 0.9
# In JSON, a piece ends with an escaped newline, a sentence, an object or a nested list.
_PIECE_ENDS = "\\n", ". ", "! ", "? ", "}, ", "]], "


class Texts(NamedTuple):
    body: str
    real: str  # as JSON

    @property
    def size(self) -> int:
        return len(self.body) + len(self.real)


@lru_cache(8)  # A request is cut up for its own line, and again as the base of the next.
def _pieces(text: str) -> list[str]:
    """JSON never holds a null character as itself."""
    for end in _PIECE_ENDS:
        text = text.replace(end, end + "\0")
    return text.split("\0")


def difference(earlier: str, text: str) -> Delta:
    old, new, places = _pieces(earlier), _pieces(text), defaultdict[str, list[int]](list)
    old_at, new_at = (list(accumulate(map(len, pieces), initial=0)) for pieces in (old, new))
    for place, piece in enumerate(old):
        places[piece].append(place)

    def run(place: int, at: int) -> int:
        length = 1
        while place + length < len(old) and at + length < len(new) and old[place + length] == new[at + length]:
            length += 1
        return length

    delta: Delta = []
    at = copied = 0
    while at < len(new):
        length, place = max(((run(each, at), each) for each in places[new[at]][:PLACES_TRIED]), default=(0, 0))
        if old_at[place + length] - old_at[place] < SHORTEST_COPY:
            at += 1
            continue
        delta += [text[new_at[copied] : new_at[at]], (old_at[place], old_at[place + length])]
        at = copied = at + length
    return [part for part in [*delta, text[new_at[copied] :]] if part]


def applied(earlier: str, delta: Delta) -> str:
    return "".join(part if isinstance(part, str) else earlier[part[0] : part[1]] for part in delta)


def _cost(deltas: Sequence[Delta]) -> int:
    return sum(len(part) if isinstance(part, str) else SHORTEST_COPY for delta in deltas for part in delta)


class Bases:
    """Recent requests, by id. One is found by what it holds, since a trimmed history may come under another name."""

    def __init__(self) -> None:
        self.texts: dict[str, Texts] = {}
        self._size = 0
        self._unindexed: dict[str, None] = {}
        self._holders: dict[int, str] = {}  # of each piece's hash, the latest request
        self._hashes: dict[str, list[int]] = {}

    def add(self, name: str, texts: Texts, base: str | None = None, deltas: Sequence[Delta] = ()) -> None:
        """A base that lives on almost whole in this request is of no more use."""
        copied = sum(part[1] - part[0] for delta in deltas for part in delta if not isinstance(part, str))
        if base in self.texts and copied > SUPERSEDED * self.texts[base].size:
            self._drop(base)
        if name in self.texts:
            self._drop(name)
        self.texts[name], self._unindexed[name] = texts, None
        self._size += texts.size
        while self._size > KEPT_CHARACTERS and len(self.texts) > 1:
            self._drop(next(iter(self.texts)))

    def best(self, texts: Texts) -> tuple[str, list[Delta]] | None:
        """Gives the base that leaves the least to write, and the differences from it."""
        for name in self._unindexed:
            self._hashes[name] = list(map(hash, _pieces(self.texts[name].body)))
            self._holders |= dict.fromkeys(self._hashes[name], name)
        self._unindexed.clear()
        client_model = Counter[str]()
        for piece in _pieces(texts.body):
            if (holder := self._holders.get(hash(piece))) is not None:
                client_model[holder] += len(piece)
        tried = [
            (name, list(map(difference, self.texts[name], texts))) for name, _ in client_model.most_common(BASES_TRIED)
        ]
        best = min(tried, key=lambda each: _cost(each[1]), default=None)
        return best if best and _cost(best[1]) + LEAST_SAVING < texts.size else None

    def _drop(self, name: str) -> None:
        self._size -= self.texts.pop(name).size
        self._unindexed.pop(name, None)
        for piece in self._hashes.pop(name, ()):
            if self._holders.get(piece) == name:
                del self._holders[piece]
