"""Putting the real values back into a streamed reply."""

import re
from collections.abc import Iterator

from user_node.messages.json_text import opens_json, unescaped
from user_node.messages.literals import Quoting, is_json
from user_node.messages.spans import Located, Span, overlapping
from user_node.messages.view import View
from user_node.standin.kinds import Choice, Kind
from user_node.standin.restore.derived import has_figures
from user_node.standin.restore.sent import SentTexts
from user_node.standin.text.dates import MONTHS, WrittenDate, find_dates
from user_node.standin.text.matcher import Match
from user_node.text import Restorer

# No word, number or escape goes on across these, so the text up to one can be judged.
_UP_TO_LAST_BREAK = re.compile(r".*[ \t\n，。、！？]", re.DOTALL)
_LONGEST_STAND_IN, _LONGEST_DATE = 80, 32
_DATE_OPENING = re.compile(rf"\b(?:\d|{'|'.join(month[:3] for month in MONTHS)})", re.IGNORECASE)
_LIST_MARKER_BEFORE = re.compile(r"(?:\A|\n) {0,4}\Z")
_LIST_MARKER_AFTER = re.compile(r"[.)] ")


class StandInRestorer(Restorer):
    def __init__(self, sent: SentTexts) -> None:
        self._sent, self._originals, self._dates = sent, sent.originals, sent.dates.copy()
        self.written, self._read, self._shown = "", 0, 0
        self._known: list[Span] = []  # These spans of the decoded reply were stand-ins.
        self._unrestored: list[str] = []
        self._ambiguous: dict[str, None] = {}
        self.restored = ""
        self.choices: list[Choice] = []  # They turn the restored text back into the model's own.

    def feed(self, piece: str) -> str:
        self.written += piece
        if not self._originals:
            self._shown, self.restored = len(self.written), self.written
            return piece
        settled = _UP_TO_LAST_BREAK.match(self.written, len(self.written) - len(piece))
        # The whole reply is decoded each time, so a long one is taken in steps that grow with it.
        if not settled or settled.end() - self._read < self._read >> 7:
            return ""
        self._read = settled.end()
        return self._restore(View(self.written[: self._read]), more_to_come=True)

    def finish(self) -> str:
        return self._restore(View(self.written), more_to_come=False) if self._originals else ""

    def warnings(self) -> list[str]:
        left = [
            f"{text} in the reply was left as it is, but may be a stand-in for a hidden value"
            for text in self._ambiguous
        ]
        if self._ends_inside_a_stand_in():
            left.append("the reply ends in what may be part of a stand-in, which could not be restored")
        unrestored = "".join(self._unrestored)
        return left + (self._sent.numbers.flags(unrestored) if has_figures(unrestored) else [])

    def _restore(self, view: View, *, more_to_come: bool) -> str:
        before, cursor = len(self.restored), view.from_source(Span(self._shown, self._shown)).start
        matches, decided = self._originals.find(view.text, cursor, len(view.text), more_to_come=more_to_come)
        recent = find_dates(view.text, max(0, cursor - 2 * _LONGEST_DATE)) if self._dates else ()
        dates = [each for each in recent if each.start >= cursor]
        if more_to_come and self._dates:
            decided = _clear_of_dates(view.text, cursor, decided, [*matches, *dates])
        matches, dates = (
            [each for each in matches if each.end <= decided],
            [each for each in dates if each.end <= decided],
        )
        for span, kind, real in sorted(self._real_values(view, matches, dates)):
            source = view.in_source(span)
            self._unrestored += [view.text[cursor : span.start], "_"]
            self._known.append(span)
            self.restored += self.written[self._shown : source.start]
            place = len(self.restored), len(self.restored) + len(real)
            self.choices.append(
                Choice(*place, kind, view.text[slice(*span)], self.written[slice(*source)], "recurring")
            )
            self.restored, self._shown, cursor = self.restored + real, source.end, span.end
        end = len(view.source) if decided == len(view.text) else view.in_source(Span(decided, decided)).start
        self._unrestored.append(view.text[cursor:decided])
        self.restored, self._shown = self.restored + self.written[self._shown : end], end
        return self.restored[before:]

    def _real_values(
        self, view: View, matches: list[Match], dates: list[WrittenDate]
    ) -> Iterator[tuple[Span, Kind, str]]:
        """A whole date beats a stand-in that is only a part of it, such as its day and month."""
        spans, settled = [Span(match.start, match.end) for match in matches], []
        spelt = {(start, end) for start, end, entry in matches if view.text[start:end] == entry.source}
        for written in dates:
            span = Span(written.start, written.end)
            is_known = any(a <= span.start and span.end <= b and (a, b) in spelt for a, b in overlapping(spans, *span))
            if not is_known and (real := self._dates.restore(written, view.text)):
                settled.append(span)
                if real != view.text[slice(*span)]:
                    yield (
                        span,
                        Kind.PAST_DATE,
                        view.encoding(span).write(real, view.source[slice(*view.in_source(span))]),
                    )
        for match, span in zip(matches, spans, strict=True):
            written_text = view.text[slice(*span)]
            if overlapping(settled, *span):
                continue
            if not _may_number_a_list(view.text, match) and (real := self._real_value(view, match)):
                yield span, match.entry.kind, real
            elif not self._originals.needs_context(written_text):
                self._ambiguous[written_text] = None

    def _real_value(self, view: View, match: Match) -> str | None:
        real = self._originals.restore(view, match)
        # A value keeps the escapes that it was written with, and JSON lacks some that code has, such as \xe9.
        if real and "\\" in real and opens_json(self.written) and not is_json(f'"{real}"'):
            return Quoting.DOUBLE.escape(unescaped(real).text)
        return real

    def _ends_inside_a_stand_in(self) -> bool:
        tail = "".join(self._unrestored)[-_LONGEST_STAND_IN:].casefold()
        endings = tuple(tail[word.start() :] for word in re.finditer(r"\b\w", tail) if len(tail) - word.start() > 2)
        return any(each.casefold().startswith(endings) for _, each in self._sent.stand_ins)


def _clear_of_dates(text: str, cursor: int, decided: int, found: list[Located]) -> int:
    """The position, at most `decided`, up to which no date can still be growing."""
    if opening := _DATE_OPENING.search(text, max(cursor, len(text) - _LONGEST_DATE)):
        decided = min(decided, opening.start())
    for each in sorted(found, key=lambda each: -each.start):
        decided = each.start if each.start < decided < each.end else decided
    return decided


def _may_number_a_list(text: str, match: Match) -> bool:
    start, end = match.start, match.end
    is_digit = end - start == 1 and match.entry.kind == Kind.NUMBER
    return bool(
        is_digit and _LIST_MARKER_BEFORE.search(text, max(0, start - 5), start) and _LIST_MARKER_AFTER.match(text, end)
    )
