"""Values that were hidden, and their parts, so that they are hidden wherever they come up again."""

import re
from collections.abc import Callable, Iterator

from wordfreq import zipf_frequency

from user_node.marks import Span
from user_node.standin.dates import as_date, common_spellings
from user_node.standin.kinds import OPAQUE, WORDED, Found, Kind
from user_node.standin.phrasebook import LONGEST_KEY, Entry, Phrasebook
from user_node.standin.quantities import is_quantity
from user_node.standin.shape import kind_of, pieces
from user_node.standin.spelling import LETTERS, atoms, core, fold, joined
from user_node.standin.wordlists import KEPT_WORDS, STOP_WORDS, TITLES, listed, word_set

WordTest = Callable[[str], bool]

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
        """A word of a passage or an e-mail address that is frequent anyway counts only with a capital."""
        is_everyday = _ALSO_VERBS.__contains__ if kind in WORDED else is_frequent
        self._add(value, kind, is_everyday, _NEVER_ALONE.__contains__)
        if kind == Kind.DATE:
            self._add_date_parts(value)

    def add_detected(self, value: str, kind: Kind, is_everyday: WordTest, is_allowed: WordTest) -> None:
        """An everyday word of a person's name counts only with a capital, so Bill's bill stays a bill."""

        def says_nothing(word: str) -> bool:
            if word in _NEVER_ALONE | _ALSO_VERBS or word in KEPT_WORDS.get(kind, ()) or is_allowed(word):
                return True
            is_service = kind in OPAQUE and listed(word, "known_terms", "known_organisations")
            is_its_city = kind == Kind.ORGANISATION and listed(word, "known_places", "countries")
            return kind != Kind.PERSON and word != fold(value) and (is_service or is_its_city or is_everyday(word))

        if len(joined(value)) >= (3 if kind == Kind.NUMBER else 2):
            self._add(value, kind, is_everyday, says_nothing)

    def find(self, text: str, within: Span) -> list[Found]:
        """Matches may overlap."""
        found = [Found(m.start, m.end, m.entry.kind) for m in self._book.scan(text, *within, humps=True)[0]]
        for literal, kind in self._literals.items():
            end = within.start
            while (start := text.find(literal, end, within.end)) >= 0:
                # The rest of the word goes with it, since a stand-in inside a word is not restored.
                sticks = str.isdecimal if kind == Kind.NUMBER else _is_plain_character
                floor, end = end, start + len(literal)
                while start > floor and sticks(text[start - 1]):
                    start -= 1
                while end < within.end and sticks(text[end]):
                    end += 1
                found.append(Found(start, end, kind))
        return found

    def _add(self, value: str, kind: Kind, is_everyday: WordTest, is_ignored: WordTest) -> None:
        inner, key = value[core(value)], joined(value)
        if kind == Kind.NUMBER:
            self._add_number(inner)
            return
        is_one_word = kind in WORDED and inner.isalpha() and inner.isascii()
        if key and not is_one_word and not (len(key) == 1 and key.isascii()):
            self._book.add(Entry(inner, kind))
        if kind == Kind.DATE:
            return
        if len(key) > LONGEST_KEY or (kind in OPAQUE and (inner != value or (len(key) >= 8 and not key.isdecimal()))):
            self._literals.setdefault(value, kind)
        for group in re.findall(r"(?<![^\W_])\d{4,40}(?![^\W_])|\d{4}$", value):
            self._book.add(Entry(group, Kind.NUMBER, only=_is_no_quantity))
        parts = {value[piece.start : piece.end]: None for piece in pieces(value) if piece.form != "initials"}
        for part in parts:
            if part != value and len(part) >= 4 and kind_of(part) not in WORDED:
                self._add(part, kind_of(part), is_everyday, is_ignored)
        # A short word in a key is there by chance, and hiding it elsewhere would point to it.
        for word in re.findall(r"[^\W_]{8,}" if kind == Kind.CODE else LETTERS, value):
            is_long_enough = len(word) > 2 or (kind in WORDED and len(word) == 2 and word in (inner, *parts))
            if is_long_enough and not is_ignored(fold(word)):
                only = _is_capitalised if is_everyday(fold(word)) else None
                self._book.add(Entry(word, kind if kind in WORDED or kind == Kind.CODE else Kind.PERSON, only=only))

    def _add_number(self, number: str) -> None:
        digits = joined(number)
        self._book.add(Entry(number, Kind.NUMBER))
        for part in number_parts(number):
            self._book.add(Entry(digits[part], Kind.NUMBER, only=_is_no_quantity))
        if len(digits) >= 7:
            self._literals.setdefault(digits, Kind.NUMBER)

    def _add_date_parts(self, value: str) -> None:
        for year in re.findall(r"\d{4}", value):
            self._book.add(Entry(year, Kind.NUMBER, only=_is_no_quantity))
        written = as_date(value)
        for day_first in (False, True):
            if written and written.has_day and (day := written.read(day_first)):
                for spelling in common_spellings(day, with_year="year" in written.fields, day_first=day_first):
                    self._book.add(Entry(spelling, Kind.DATE))


def is_frequent(word: str) -> bool:
    return zipf_frequency(word, "en") >= 4.5 and not listed(word, "given_names", "surnames")


def _is_plain_character(character: str) -> bool:
    return character.isascii() and character.isalnum()


def _is_capitalised(text: str, start: int, end: int) -> bool:
    return not text[start].islower()


def _is_no_quantity(text: str, start: int, end: int) -> bool:
    return not is_quantity(text, start, end)
