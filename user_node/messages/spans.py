"""Stretches of text, and how they move when a text is edited."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol


class Span(NamedTuple):
    start: int
    end: int


class Located(Protocol):
    @property
    def start(self) -> int: ...

    @property
    def end(self) -> int: ...


Edit = tuple[int, int, str]
"""The start and end of a stretch, and the text that takes its place."""


class Edited:
    """Holds a text with some stretches replaced. It maps spans both ways, and one that touches an edit takes it all."""

    def __init__(self, source: str, edits: Iterable[Edit]) -> None:
        self.old: list[Span] = []
        self.new: list[Span] = []
        parts, cursor, length = [], 0, 0
        for start, end, text in sorted(edits):
            length += start - cursor
            parts += [source[cursor:start], text]
            self.old.append(Span(start, end))
            self.new.append(Span(length, length + len(text)))
            cursor, length = end, length + len(text)
        self.text = "".join(parts) + source[cursor:]

    def back(self, span: Located) -> Span:
        return _across(span, self.new, self.old)

    def forward(self, span: Located) -> Span:
        return _across(span, self.old, self.new)


def gaps(within: Located, covered: Iterable[Located]) -> list[Span]:
    """Gives what is left of `within` without the `covered` spans."""
    left, cursor = [], within.start
    for start, end in sorted((span.start, span.end) for span in covered):
        if min(start, within.end) > cursor:
            left.append(Span(cursor, min(start, within.end)))
        cursor = max(cursor, end)
    return [*left, Span(cursor, within.end)] if cursor < within.end else left


def blanked(text: str, spans: Iterable[Located]) -> str:
    """Puts spaces in their place, so that positions hold."""
    kept = gaps(whole := Span(0, len(text)), spans)
    return Edited(text, [(*gap, " " * (gap.end - gap.start)) for gap in gaps(whole, kept)]).text


def overlapping(ordered: Sequence[Span], start: int, end: int) -> Sequence[Span]:
    """`ordered` is sorted and has no overlaps of its own."""
    first = bisect_right(ordered, start, key=lambda span: span.end)
    return ordered[first : bisect_left(ordered, end, key=lambda span: span.start)]


def _across(span: Located, here: list[Span], there: list[Span]) -> Span:
    start, end = span.start, span.end
    if (first := bisect_right(here, start, key=lambda edit: edit.start) - 1) >= 0:
        start = there[first].start if start < here[first].end else there[first].end + start - here[first].end
    if (last := bisect_left(here, end, key=lambda edit: edit.start) - 1) >= 0:
        end = there[last].end + max(0, end - here[last].end)
    return Span(start, max(start, end))
