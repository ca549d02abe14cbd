"""The real value behind each stand-in of one request. It is built from that request's own swaps alone."""

import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from os.path import commonprefix
from typing import NamedTuple

from wordfreq import zipf_frequency

from user_node.messages.spans import Span, overlapping
from user_node.messages.view import Encoding, View
from user_node.pacing import paced
from user_node.standin.core.draft import Draft, State
from user_node.standin.core.index import WordIndex
from user_node.standin.core.parts import pairs_in
from user_node.standin.core.readings import readings
from user_node.standin.kinds import DATES, OPAQUE, WORDED, Kind
from user_node.standin.text.calendar import Calendar
from user_node.standin.text.matcher import Entry, Match, PhraseMatcher, is_inside_a_number
from user_node.standin.text.spelling import UNSPACED, atoms, core, joined

_CONTEXT, _ENOUGH_CONTEXT = 80, 8  # characters
_GLUED = re.compile(rf"[^\W_{UNSPACED}]{{0,40}}")
_JSON_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?")
_JSON_KEY = re.compile(r'"\s*:\s*\Z')


class _Occurrence(NamedTuple):
    """This is one place where a stand-in was sent."""

    before: str  # This text was sent before it, and is given backwards.
    encoding: Encoding
    source: str  # This is the real value as it was written there.
    value: str  # This is the same without its escapes.
    is_cell: bool = False  # It was sent right beside other digits.


class _Swaps:
    """These are the swaps of one message. They depend on no other, so each request can take them as they are."""

    def __init__(self, draft: Draft, day_first: bool) -> None:
        self.matcher = PhraseMatcher()
        self.occurrences: dict[str, list[_Occurrence]] = defaultdict(list)
        self.values: dict[str, str] = {}  # A value's own characters, by its text in the view.
        self.short: dict[str, bool] = {}  # Each stand-in that could match by chance, and whether it is a number.
        self.addresses: dict[str, str] = {}  # The real address that each name can be read out of.
        self.clashes: list[tuple[Entry, Entry]] = []
        self._draft, self._sent = draft.again(draft.state), draft.sent()
        self._echo, read, added = View(self._sent.text), draft.with_stand_ins(), set[tuple[str, str]]()
        swaps = [(span, choice.stand_in, choice.kind) for span, choice in sorted(draft.chosen.items())]
        for span, stand_in, kind in paced([*swaps, *((*name, Kind.PERSON) for name in draft.full_names())]):
            if (pair := (draft.at(span), stand_in)) not in added:
                added.add(pair)
                self._add_pairs(*pair, kind, day_first)
            self._add_occurrence(span, stand_in, kind)
        # A mark inside a word puts a stand-in inside one, which is restored only if that word is known.
        for start, end in read.new:
            before, after = _GLUED.match(read.text[max(0, start - 40) : start][::-1]), _GLUED.match(read.text, end)
            if before and after and (word := Span(start - before.end(), after.end())) != (start, end):
                real = read.back(word)
                self.matcher.add(Entry(read.text[slice(*read.forward(real))], Kind.CODE, draft.at(real)))

    def quotations(self, written: str) -> Iterator[_Occurrence]:
        """A stand-in may run on into its neighbour, and a reply that quotes both gets both."""
        sent, echo, draft = self._sent, self._echo, self._draft
        start = -1
        while (start := echo.text.find(written, start + 1)) >= 0:
            place = echo.in_source(span := Span(start, start + len(written)))
            if any(_is_inside_a_word(echo.text, at) for at in span):
                continue
            touched = overlapping(sent.new, *place)
            if touched and touched != [place] and sent.forward(source := sent.back(place)) == place:
                value = draft.view.value(draft.view.from_source(source))
                as_written = draft.message.text[slice(*source)]
                yield _Occurrence(_before(echo.text, span.start), echo.encoding(span), as_written, value)

    def _add_occurrence(self, span: Span, stand_in: str, kind: Kind) -> None:
        draft, echo = self._draft, self._echo
        inner, whole = core(stand_in), draft.chosen.get(span)
        real = Span(span.start + inner.start, span.end - len(stand_in) + inner.stop)
        source = Span(whole.start, whole.end) if whole and real == span else draft.view.in_source(real)
        start = echo.from_source(self._sent.forward(source)).start + inner.start
        value = draft.view.value(real, verbatim=kind == Kind.CODE)
        encoding = echo.encoding(Span(start, start + len(stand_in[inner])))
        is_cell = is_inside_a_number(echo.text, start, start + len(stand_in[inner]))
        occurrence = _Occurrence(
            _before(echo.text, start), encoding, draft.message.text[slice(*source)], value, is_cell
        )
        self.occurrences[stand_in[inner]].append(occurrence)
        self.values.setdefault(draft.at(real), value)

    def _add_pairs(self, real: str, stand_in: str, kind: Kind, day_first: bool) -> None:
        for number, pair in enumerate(pairs_in(real, stand_in, kind, day_first)):
            entry, key = pair._replace(source=pair.target, target=pair.source), joined(pair.target)
            # An initial or a house number would match by chance, unless it was hidden by itself.
            if len(key) < (4 if key.isdecimal() else 2):
                if number:
                    continue
                self.short[entry.source] = kind == Kind.NUMBER or self.short.get(entry.source, False)
            if (other := self.matcher.exact(entry.source)) and other != entry and not entry.in_runs:
                self.clashes.append((other, entry._replace(kind=kind)))
            self.matcher.add(entry)
        for entry in readings(real, stand_in):
            self.matcher.add(entry)
            self.addresses[entry.source] = real


class Originals:
    def __init__(self, calendar: Calendar, is_marked: Callable[[str], bool]) -> None:
        """`is_marked` says whether a value has been marked."""
        self._calendar, self._is_marked, self._matcher = calendar, is_marked, PhraseMatcher(inside_numbers=True)
        self._messages: dict[Draft, _Swaps] = {}
        self._values: dict[str, str] = {}
        self._short: dict[str, bool] = {}
        self._addresses: dict[str, str] = {}
        self._occurrences: dict[str, tuple[list[_Occurrence], list[_Occurrence]]] = {}
        self.ambiguous: set[str] = set()  # These stand-ins were also sent with another meaning.

    def __bool__(self) -> bool:
        return bool(self._matcher)

    def add(self, draft: Draft) -> None:
        if not draft.chosen:
            return
        day_first = self._calendar.day_first
        self._messages[draft] = swaps = draft.remember(("originals", day_first), lambda: _Swaps(draft, day_first))
        self._short |= {each: is_number or self._short.get(each, False) for each, is_number in swaps.short.items()}
        clashes = [*swaps.clashes, *self._matcher.shared_with(swaps.matcher)] if draft.state != State.REPLY else []
        for first, later in clashes:
            is_spelling = later.kind in DATES or first.kind in DATES | OPAQUE or self.needs_context(later.source)
            if not is_spelling and joined(first.target) != joined(later.target):
                self.ambiguous.add(joined(later.source))
        self._matcher.absorb(swaps.matcher)
        self._values |= swaps.values | {each: self._values[each] for each in self._values.keys() & swaps.values.keys()}
        self._addresses |= swaps.addresses
        self._occurrences = {}

    def find(self, text: str, start: int, end: int, *, more_to_come: bool = False) -> tuple[list[Match], int]:
        """Gives the stand-ins in a view, and the position up to which later text cannot change them."""
        matches, decided = self._matcher.scan(text, start, end, humps=True, more_to_come=more_to_come)
        return [match for match in matches if self._is_stand_in(text, match)], decided

    def find_in(self, index: WordIndex) -> list[Match]:
        starts = index.starts(self._matcher.heads)
        matches = (match for span in starts for match in self._matcher.scan_at(index.text, starts[span], span.end))
        return [match for match in matches if self._is_stand_in(index.text, match)]

    def restore(self, reply: View, match: Match) -> str | None:
        """Gives the real value in the encoding of the match's place. None says that it may be no stand-in there."""
        written, encoding = reply.text[match.start : match.end], reply.encoding(match)
        best, is_quoted = self._likeliest(written, _before(reply.text, match.start))
        if not is_quoted and (self._has_two_meanings(match.entry, joined(written)) or self.needs_context(written)):
            return None
        # What a reply is given comes back in the history, where it would show how a marked address is made up.
        address = match.entry.only and self._addresses.get(match.entry.source)
        if address and (not match.entry.target or self._is_marked(address)):
            return None
        is_number = _is_bare_json_number(reply.text, match)
        if best and best.encoding == encoding and (is_quoted or (any(encoding) and not is_number)):
            return best.source
        real = match.entry.translate(written)
        value = best.value if best else self._values.get(real, real)
        if match.entry.kind in WORDED and _is_in_identifier(reply.text, match):
            value = "".join(filter(str.isalnum, value))
        elif is_number and not _JSON_NUMBER.fullmatch(value):
            value = json.dumps(value)
        return encoding.write(value, reply.unquoted[slice(*reply.in_unquoted(match))])

    def needs_context(self, written: str) -> bool:
        return not self._short.get(written, True)

    def _is_stand_in(self, text: str, match: Match) -> bool:
        """A table's cell looks like a part of a longer number, and is told from one by what was sent before it."""
        if not is_inside_a_number(text, match.start, match.end):
            return _stands_apart(text, match)
        best, is_quoted = self._likeliest(text[match.start : match.end], _before(text, match.start))
        return is_quoted and best is not None and best.is_cell

    def _has_two_meanings(self, entry: Entry, key: str) -> bool:
        others = self._matcher.runs(key) if entry.kind == Kind.NUMBER else ()
        return key in self.ambiguous or any(each.target != joined(entry.target) for each in others)

    def _likeliest(self, written: str, before: str) -> tuple[_Occurrence | None, bool]:
        """Where one stand-in was sent for several spellings, the words before it show which of them is being quoted."""
        if written not in self._occurrences:
            messages = self._messages.values()
            found = [each for swaps in messages for each in swaps.occurrences.get(written, ())]
            found = found or [each for swaps in messages for each in swaps.quotations(written)]
            self._occurrences[written] = found[:1], sorted(found, key=lambda each: each.before)
        first, ordered = self._occurrences[written]
        at = bisect_left(ordered, before, key=lambda each: each.before)
        nearest = [*first, *ordered[max(0, at - 1) : at + 1]]
        likeness = {each: len(commonprefix([before, each.before])) for each in nearest}  # noqa: RUF071
        best = max(likeness, key=likeness.__getitem__, default=None)
        return best, best is not None and likeness[best] >= min(_ENOUGH_CONTEXT, len(best.before))


def _before(text: str, at: int) -> str:
    return ("\0" + text[max(0, at - _CONTEXT) : at])[-_CONTEXT:][::-1]


def _is_inside_a_word(text: str, at: int) -> bool:
    return any(word.start < at < word.end for word in atoms(text, max(0, at - 1), at + 2, humps=True))


def _is_in_identifier(text: str, match: Match) -> bool:
    before, after = text[max(0, match.start - 1) : match.start], text[match.end : match.end + 1]
    return (
        before == "_"
        or after == "_"
        or (before.isascii() and before.isalpha())
        or (after.isascii() and after.isupper())
    )


def _stands_apart(text: str, match: Match) -> bool:
    """A hump counts in an identifier that is made of words, but not in another name or in a random string."""
    before, after = text[max(0, match.start - 1) : match.start], text[match.end : match.end + 1]
    if not text[match.start].isalpha() or not (
        (before.isascii() and before.isalpha()) or (after.isascii() and after.isupper())
    ):
        return True
    left, right = _GLUED.match(text[max(0, match.start - 40) : match.start][::-1]), _GLUED.match(text, match.end)
    assert left and right
    others = [atom.folded for side in (left[0][::-1], right[0]) for atom in atoms(side, humps=True)]
    is_worded = all(word.isdecimal() or zipf_frequency(word, "en") > 1.5 for word in others)
    return is_worded and sum(len(word) < 3 for word in others) <= 2 and left[0][::-1] not in ("Mc", "Mac")


def _is_bare_json_number(text: str, match: Match) -> bool:
    is_whole = text[match.start : match.end].isdecimal() and text[match.end : match.end + 1] in ",}\n "
    return is_whole and bool(_JSON_KEY.search(text, max(0, match.start - 20), match.start))
