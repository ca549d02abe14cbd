"""A message on its way out: the text as written, and the stand-ins chosen for it so far."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from user_node.marks import Span
from user_node.standin.kinds import WORDED, Found
from user_node.standin.shape import kind_of
from user_node.standin.spelling import core, folded_atoms
from user_node.standin.wordlists import KEPT_WORDS
from user_node.text import Swap


class Replacement(NamedTuple):
    place: Found
    stand_in: str


def gaps(within: Span, covered: Iterable[Span | Found]) -> list[Span]:
    """What is left of `within` without the `covered` spans."""
    left, cursor = [], within.start
    for start, end in sorted((span.start, span.end) for span in covered):
        if min(start, within.end) > cursor:
            left.append(Span(cursor, min(start, within.end)))
        cursor = max(cursor, end)
    return [*left, Span(cursor, within.end)] if cursor < within.end else left


def overlapping(ordered: list[Span], start: int, end: int) -> list[Span]:
    """`ordered` is sorted and has no overlaps of its own."""
    first = bisect_right(ordered, start, key=lambda span: span.end)
    return ordered[first : bisect_left(ordered, end, key=lambda span: span.start)]


def remainder(text: str, place: Found, taken: list[Span]) -> list[Found]:
    """What is left to hide of `place` outside the `taken` spans, which are sorted."""
    touched = overlapping(taken, place.start, place.end)
    if not touched:
        return [place]
    left = []
    for start, end in gaps(Span(place.start, place.end), touched):
        inner = core(text[start:end])
        value = text[start:end][inner]
        if not KEPT_WORDS.get(place.kind, frozenset()).issuperset(folded_atoms(value)):
            kind = place.kind if place.kind in WORDED else kind_of(value)
            left.append(Found(start + inner.start, start + inner.stop, kind))
    return left


def merged(found: Iterable[Found]) -> list[Found]:
    """Overlapping spans become one, of the kind of the longest, and of the first given among equals."""
    result: list[Found] = []
    longest = 0
    for span in sorted(found, key=lambda span: span.start):
        if result and span.start < result[-1].end:
            kind = span.kind if span.end - span.start > longest else result[-1].kind
            result[-1] = Found(result[-1].start, max(result[-1].end, span.end), kind)
            longest = max(longest, span.end - span.start)
        else:
            result.append(span)
            longest = span.end - span.start
    return result


class Draft:
    def __init__(self, written: str, replacements: Iterable[Replacement]) -> None:
        parts, swaps, cursor, length = [], [], 0, 0
        for place, stand_in in sorted(replacements):
            start = length + place.start - cursor
            parts += [written[cursor : place.start], stand_in]
            cursor, length = place.end, start + len(stand_in)
            swaps.append(Swap(place.kind.value, Span(place.start, place.end), Span(start, length)))
        self.text = "".join(parts) + written[cursor:]
        self.swaps = tuple(swaps)

    def as_written(self, span: Span | Found) -> Span:
        """Where a span of the draft lies in the written text. A stand-in that it touches counts whole."""
        pairs = self.swaps
        before = bisect_right(pairs, span.start, key=lambda swap: swap.sent.start) - 1
        last = bisect_left(pairs, span.end, key=lambda swap: swap.sent.start) - 1
        start, end = span.start, span.end
        if before >= 0:
            real, sent = pairs[before].real, pairs[before].sent
            start = real.start if start < sent.end else real.end + start - sent.end
        if last >= 0:
            end = pairs[last].real.end + max(0, end - pairs[last].sent.end)
        return Span(start, end)

    def as_drafted(self, span: Span) -> Span:
        """Where a span of the written text that holds no swap lies in the draft."""
        before = bisect_right(self.swaps, span.start, key=lambda swap: swap.real.end) - 1
        shift = self.swaps[before].sent.end - self.swaps[before].real.end if before >= 0 else 0
        return Span(span.start + shift, span.end + shift)
