"""Values that were hidden, and their parts, so that they are hidden wherever they come up again."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from wordfreq import zipf_frequency

from user_node.messages.spans import Span
from user_node.standin.core.index import Stretches, WordIndex
from user_node.standin.core.parts import has_runs, is_short_form, number_parts, short_forms
from user_node.standin.core.shape import kind_of, pieces
from user_node.standin.kinds import DATES, OPAQUE, WORDED, Found, Kind
from user_node.standin.text.date_cues import is_public_by_its_words
from user_node.standin.text.dates import as_date, common_spellings
from user_node.standin.text.matcher import LONGEST_KEY, Condition, Entry, PhraseMatcher
from user_node.standin.text.people import is_common_name
from user_node.standin.text.places import is_country, is_known_place
from user_node.standin.text.quantities import is_quantity
from user_node.standin.text.spelling import LETTERS, core, fold, joined
from user_node.standin.text.wordlists import KEPT_WORDS, STOP_WORDS, TITLES, is_particle, listed, word_set

WordTest = Callable[[str], bool]

_NEVER_ALONE = STOP_WORDS | TITLES | word_set("com org net edu gov www http https")
_ALSO_VERBS = word_set("will may")
_NO_NAME = _NEVER_ALONE | _ALSO_VERBS
_LITERAL_HEAD = 6
_YEAR = re.compile(r"(?:19|20)\d\d")
_HAS_YEAR = re.compile(r"\d{4}|[/-]\w+[/-]")
_YEAR_FOLLOWS = re.compile(r"\.?,? ?[12]\d{3}(?!\d)")

# The vault stores these names.
RUNS = "runs"
CONDITIONS: dict[str, Condition] = {
    "capitalised": lambda text, start, end: not text[start].islower(),
    "no quantity": lambda text, start, end: not is_quantity(text, start, end),
    RUNS: lambda text, start, end: not is_quantity(text, start, end),
    "short form": is_short_form,
    "no other year": lambda text, start, end: not _YEAR_FOLLOWS.match(text, end),
    "personal date": lambda text, start, end: (
        not (_YEAR_FOLLOWS.match(text, end) or is_public_by_its_words(text, start, end))
    ),
}


class Watched(NamedTuple):
    text: str
    kind: Kind
    only: str = ""  # one of the conditions, or "literal" to be found character for character, even inside a word


class Watchlist:
    def __init__(self, is_everyday: WordTest, is_allowed: WordTest) -> None:
        self._is_everyday, self._is_allowed = is_everyday, is_allowed
        self._matcher = PhraseMatcher()
        self._literals: dict[str, Kind] = {}
        self._stretches = Stretches()
        self.marked: set[str] = set()  # These are the letters and digits of each marked value and of its parts.
        # What is hidden in other conversations of the scope too, and whether it comes from a marked value.
        self.lasting: dict[Watched, bool] = {}

    def absorb(self, other: "Watchlist") -> None:
        """Watches what the other does, which does not become `lasting` here."""
        self._matcher.absorb(other._matcher)
        self.marked |= other.marked
        for literal, kind in other._literals.items():
            self._watch_literal(literal, kind)

    def watch(self, item: Watched, *, marked: bool) -> None:
        if marked:
            self.marked.add(joined(item.text))
        if item.only == "literal":
            self._watch_literal(item.text, item.kind)
        else:
            self._matcher.add(Entry(item.text, item.kind, only=CONDITIONS.get(item.only), in_runs=item.only == RUNS))

    def add_marked(self, value: str, kind: Kind) -> None:
        """A word of a passage or an e-mail address that is frequent anyway counts only with a capital."""
        needs_capital = _ALSO_VERBS.__contains__ if kind in WORDED else is_frequent
        self._add(_watched(value, kind, needs_capital, _NEVER_ALONE.__contains__), value, marked=True)

    def add_detected(self, value: str, kind: Kind, *, recurring: bool = False) -> None:
        """An everyday word of a person's name counts only with a capital, so Bill's bill stays a bill."""
        folded, pieces = fold(value), set(value.split())

        def says_nothing(word: str) -> bool:
            if word in _NO_NAME or word in KEPT_WORDS.get(kind, ()) or self._is_allowed(word):
                return True
            if word != folded and word in pieces and is_particle(word, value):
                return True
            is_service = kind in OPAQUE and listed(word, "known_terms", "known_organisations")
            is_where_it_is = (kind == Kind.ORGANISATION and is_known_place(word)) or (
                kind == Kind.PLACE and is_country(word)
            )
            is_plain = is_service or is_where_it_is or self._is_everyday(word)
            return kind != Kind.PERSON and word != folded and is_plain

        if len(joined(value)) >= (3 if kind == Kind.NUMBER else 2):
            items = _watched(value, kind, self._is_everyday, says_nothing)
            if recurring:
                # It may be just a part of another value, and must not come to count in more places than that part.
                items = [each._replace(only=each.only or "no quantity" * (kind == Kind.NUMBER)) for each in items]
            self._add(items, "" if recurring else value, marked=False)

    def find(self, text: str, within: Span) -> list[Found]:
        """Matches may overlap. Nothing outside `within` is read, since a marked value may lie there."""
        text, at = text[within.start : within.end], within.start
        found = [
            Found(at + m.start, at + m.end, m.entry.kind) for m in self._matcher.scan(text, 0, len(text), humps=True)[0]
        ]
        ends: dict[str, int] = {}
        for start, literal in self._literals_in(text):
            if start >= (floor := ends.get(literal, 0)):
                # The rest of the word goes with it, since a stand-in inside a word is not restored.
                kind, end = self._literals[literal], start + len(literal)
                sticks = str.isdecimal if kind == Kind.NUMBER else _is_plain_character
                while start > floor and sticks(text[start - 1]):
                    start -= 1
                while end < len(text) and sticks(text[end]):
                    end += 1
                ends[literal] = end
                found.append(Found(at + start, at + end, kind))
        return found

    def is_in(self, index: WordIndex) -> bool:
        """This is a quicker way to tell whether `find` gives anything in any of its spans."""
        for (start, end), starts in index.starts(self._matcher.heads).items():
            if self._matcher.scan_at(index.text[start:end], (at - start for at in starts), end - start):
                return True
        return any(self._literals_in("\0".join(index.text[start:end] for start, end in index.spans)))

    def _watch_literal(self, literal: str, kind: Kind) -> None:
        if literal not in self._literals:
            self._literals[literal] = kind
            self._stretches.add(literal[:_LITERAL_HEAD], len(literal))

    def _literals_in(self, text: str) -> Iterator[tuple[int, str]]:
        return (each for each in self._stretches.within(text) if each[1] in self._literals)

    def _add(self, items: list[Watched], whole: str, *, marked: bool) -> None:
        key = joined(whole)
        for item in items:
            self.watch(item, marked=marked)
            if lasting := self._in_other_conversations(item, joined(item.text) == key and bool(whole)):
                self.lasting[lasting] = marked or self.lasting.get(lasting, False)

    def _in_other_conversations(self, item: Watched, is_whole: bool) -> Watched | None:
        """A whole value counts there too. A part does unless everybody writes it: an everyday word, a year or a day."""
        key = joined(item.text)
        if item.kind == Kind.NUMBER and len(key) < 4:
            return item._replace(only="no quantity") if is_whole else None
        if is_whole:
            return item
        if _YEAR.fullmatch(key) or (item.kind in DATES and not _HAS_YEAR.search(item.text)):
            return None
        if key.isalpha() and item.text.isalpha() and item.only != "literal":
            if self._is_everyday(key):
                return None
            if zipf_frequency(key, "en") >= 3.5 and not is_common_name(key):
                return item._replace(only="capitalised")
        return item


def is_frequent(word: str) -> bool:
    return zipf_frequency(word, "en") >= 4.5 and not is_common_name(word)


def _watched(value: str, kind: Kind, needs_capital: WordTest, is_ignored: WordTest) -> list[Watched]:
    inner, key = value[core(value)], joined(value)
    if kind == Kind.NUMBER:
        parts = [Watched(key[part], kind, "no quantity") for part in number_parts(inner)]
        parts += [Watched(key, kind, RUNS)] * has_runs(key)
        return [Watched(inner, kind), *parts, *[Watched(key, kind, "literal")] * (len(key) >= 7)]
    if kind in DATES:
        return _watched_date(inner, kind)
    items = []
    is_one_word = kind in WORDED and inner.isalpha() and inner.isascii()
    if key and not is_one_word and not (len(key) == 1 and key.isascii()):
        items.append(Watched(inner, kind))
    if len(key) > LONGEST_KEY or (kind in OPAQUE and (inner != value or (len(key) >= 8 and not key.isdecimal()))):
        items.append(Watched(value, kind, "literal"))
    if kind == Kind.PERSON:
        items += [Watched(form, kind, "short form") for form in short_forms(inner)]
    groups = re.findall(r"(?<![^\W_])\d{4,40}(?![^\W_])|\d{4}$", value)
    items += [Watched(group, Kind.NUMBER, "no quantity") for group in groups]
    words = {value[piece.start : piece.end]: None for piece in pieces(value) if piece.form != "initials"}
    for part in words:
        if part != value and len(part) >= 4 and kind_of(part) not in WORDED:
            items += _watched(part, kind_of(part), needs_capital, is_ignored)
    # A short word in a key is there by chance, and hiding it elsewhere would point to it.
    for word in re.findall(r"[^\W_]{8,}" if kind == Kind.CODE else LETTERS, value):
        is_long_enough = len(word) > 2 or (kind in WORDED and len(word) == 2 and word in (inner, *words))
        if is_long_enough and not is_ignored(fold(word)):
            word_kind = kind if kind in WORDED or kind == Kind.CODE else Kind.PERSON
            items.append(Watched(word, word_kind, "capitalised" * needs_capital(fold(word))))
    return items


def _watched_date(value: str, kind: Kind) -> list[Watched]:
    """A detected date is still sent where it is today's or a deadline, since hiding it there would give it away."""
    written, spellings = as_date(value), [value]
    for day_first in (False, True):
        is_meant = kind == Kind.DATE or (written and (written.day_first is not None or "one" not in written.fields))
        if written and written.has_day and is_meant and (day := written.read(day_first)):
            every = common_spellings(day, with_year="year" in written.fields, day_first=day_first)
            # Digits that could be read both ways may be another day.
            spellings += [each for each in every if kind == Kind.DATE or "/" not in each or day.day > 12]
    if kind != Kind.DATE:
        return [Watched(each, kind, "personal date") for each in spellings]
    years = [Watched(year, Kind.NUMBER, "no quantity") for year in re.findall(r"\d{4}", value)]
    return years + [Watched(each, kind, "" if _HAS_YEAR.search(each) else "no other year") for each in spellings]


def _is_plain_character(character: str) -> bool:
    return character.isascii() and character.isalnum()
