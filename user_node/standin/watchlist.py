"""Values that were hidden, and their parts, so that they are hidden wherever they come up again."""

import re
from collections.abc import Callable, Iterator

from wordfreq import zipf_frequency

from user_node.marks import Span
from user_node.standin.dates import as_date, common_spellings
from user_node.standin.kinds import WORDED, Found, Kind
from user_node.standin.phrasebook import LONGEST_KEY, Entry, Phrasebook
from user_node.standin.quantities import is_quantity
from user_node.standin.shape import kind_of, pieces
from user_node.standin.spelling import LETTERS, atoms, core, fold, joined
from user_node.standin.wordlists import STOP_WORDS, TITLES, listed, word_set

_NEVER_ALONE = STOP_WORDS | TITLES | word_set("com org net edu gov www http https")
_ALSO_VERBS = word_set("will may")


def number_parts(number: str) -> Iterator[slice]:
    """Where a number's parts lie among its digits: the last four, groups of four or more, any six or more in a row."""
    count, position = len(joined(number)), 0
    if count > 4:
        yield slice(count - 4, count)
    for group in atoms(number):
        if 4 <= len(group.folded) < count:
            yield slice(position, position + len(group.folded))
        position += len(group.folded)
    if count <= 20:
        yield from (slice(start, end) for start in range(count) for end in range(start + 6, count + 1))


class Watchlist:
    def __init__(self) -> None:
        self._book = Phrasebook()
        self._literals: dict[str, Kind] = {}  # found character for character, even inside a longer word

    def copy(self) -> "Watchlist":
        other = Watchlist()
        other._book, other._literals = self._book.copy(), dict(self._literals)
        return other

    def add_marked(self, value: str, kind: Kind) -> None:
        self._add(value, kind, _ALSO_VERBS.__contains__ if kind in WORDED else _is_frequent)
        if kind == Kind.DATE:
            for year in re.findall(r"\d{4}", value):
                self._book.add(Entry(year, Kind.NUMBER, only=_is_no_quantity))

    def add_detected(self, value: str, kind: Kind, is_everyday: Callable[[str], bool]) -> None:
        """An everyday word of it counts only with a capital: Bill's bill stays a bill."""
        if len(joined(value)) >= (4 if kind == Kind.NUMBER else 2):
            self._add(value, kind, is_everyday)

    def find(self, text: str, within: Span) -> list[Found]:
        """Matches may overlap."""
        found = [Found(m.start, m.end, m.entry.kind) for m in self._book.scan(text, *within, humps=True)[0]]
        for literal, kind in self._literals.items():
            start = text.find(literal, *within)
            while start >= 0:
                found.append(Found(start, start + len(literal), kind))
                start = text.find(literal, start + len(literal), within.end)
        return found

    def _add(self, value: str, kind: Kind, is_everyday: Callable[[str], bool]) -> None:
        inner, key = value[core(value)], joined(value)
        if kind == Kind.NUMBER:
            self._book.add(Entry(inner, kind))
            for part in number_parts(inner):
                self._book.add(Entry(key[part], kind, only=_is_no_quantity))
            if len(key) >= 6:
                self._literals.setdefault(inner, kind)
        elif kind == Kind.DATE:
            self._add_date(value)
        elif kind in WORDED and inner.isalpha():
            self._add_word(inner, kind, is_everyday)
        else:
            if len(key) > LONGEST_KEY or (kind not in WORDED and (inner != value or len(value) >= 8)):
                self._literals.setdefault(value, kind)
            if len(key) > 1:
                self._book.add(Entry(inner, kind))
            self._add_parts(value, kind, is_everyday)

    def _add_parts(self, value: str, kind: Kind, is_everyday: Callable[[str], bool]) -> None:
        for group in re.findall(r"(?<![^\W_])\d{4,40}(?![^\W_])|\d{4}$", value):
            self._book.add(Entry(group, Kind.NUMBER, only=_is_no_quantity))
        parts = [value[piece.start : piece.end] for piece in pieces(value) if piece.form != "initials"]
        for part in parts:
            if part != value and len(part) >= 4 and kind_of(part) not in WORDED:
                self._add(part, kind_of(part), is_everyday)
        if kind == Kind.CODE:
            for part in re.findall(r"[^\W_]{8,}", value):
                self._book.add(Entry(part, kind, only=_is_capitalised if is_everyday(fold(part)) else None))
            return
        for word in re.findall(LETTERS, value):
            if len(word) > 2 or (kind in WORDED and word in parts):
                self._add_word(word, kind if kind in WORDED else Kind.PERSON, is_everyday)

    def _add_word(self, word: str, kind: Kind, is_everyday: Callable[[str], bool]) -> None:
        if fold(word) not in _NEVER_ALONE and not (len(word) == 1 and word.isascii()):
            self._book.add(Entry(word, kind, only=_is_capitalised if is_everyday(fold(word)) else None))

    def _add_date(self, value: str) -> None:
        self._book.add(Entry(value, Kind.DATE))
        written = as_date(value)
        for day_first in (False, True):
            if written and written.has_day and (day := written.read(day_first)):
                for spelling in common_spellings(day, with_year="year" in written.fields, day_first=day_first):
                    self._book.add(Entry(spelling, Kind.DATE))


def _is_frequent(word: str) -> bool:
    return zipf_frequency(word, "en") >= 4.5 and not listed(word, "given_names", "surnames")


def _is_capitalised(text: str, start: int, end: int) -> bool:
    return not text[start].islower()


def _is_no_quantity(text: str, start: int, end: int) -> bool:
    return not is_quantity(text, start, end)
