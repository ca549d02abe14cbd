"""Choosing the stand-ins of one message."""

import re
from collections.abc import Sequence

from user_node.marks import Marked, Span
from user_node.standin.dates import find_dates
from user_node.standin.detect import Detector
from user_node.standin.draft import Draft, Replacement, gaps, merged, overlapping, remainder
from user_node.standin.kinds import OPAQUE, WORDED, Found, Kind
from user_node.standin.phrasebook import Entry
from user_node.standin.shape import CUE_WIDTH, kind_of
from user_node.standin.spelling import joined
from user_node.standin.vault import Vault
from user_node.standin.watchlist import Watchlist

SHORT_NUMBER = (
    "an unmarked number equals a hidden one and was swapped too; if it means something else, mark it <public>"
)
PUBLIC_SECRET = "a <public> span holds what looks like a contact, an account number or a key, and it is sent as written"
_GLUED = re.compile(r"[A-Za-z\d]{1,40}")
_EXTENSION = re.compile(r"(?:x|ext)(?=\.? ?\d+$)")


class Hiding:
    def __init__(self, message: Marked, vault: Vault, watchlist: Watchlist) -> None:
        self.vault, self.watchlist = vault, watchlist
        self.warnings: dict[str, None] = {}
        self._text, self._public = message.text, sorted(message.public)
        self._marked: list[Found] = []
        self._chosen: dict[Span, Replacement] = {}
        self._secret = [span for span in map(self._stripped, message.secret) if span.start < span.end]

    def swap_marked_and_recurring(self) -> None:
        cues, previous_end = [], 0
        for start, end in self._secret:
            cues.append(self._text[max(previous_end, start - CUE_WIDTH) : start])
            self._marked.append(Found(start, end, kind_of(self._text[start:end], cues[-1])))
            self.watchlist.add_marked(self._text[start:end], self._marked[-1].kind)
            previous_end = end
        recurring = self._recurring(self._secret)
        # The rest may still turn out to be secret, and a draw that avoided it would say something about it.
        for span in gaps(self._whole(), [*self._marked, *recurring]):
            self.vault.inventor.avoid(re.findall(r"(?<!\d)\d{1,4}(?!\d)", self._at(span)))
        self.vault.inventor.avoid(map(self._at, self._public))
        for place, cue in zip(self._marked, cues, strict=True):
            self._choose(place, self.vault.for_marked(self._at(place), place.kind, cue))
        self._swap_recurring(recurring)

    def swap_detected(self, detector: Detector) -> None:
        """The detectors read the draft, so none of their verdicts can depend on a marked value."""
        draft = self.draft()
        found = detector.find(draft, [*map(draft.as_drafted, self._public)], self.vault.moved_year is not None)
        detected = self._outside_swaps(merged(Found(*draft.as_written(span), span.kind) for span in found))
        detected += self._mistakable_for_stand_ins([*self._chosen, *detected])
        taken: list[Span | Found] = [*self._chosen, *detected]
        for place in detected:
            self.watchlist.add_detected(self._at(place), place.kind, detector.is_everyday, detector.is_allowed)
        recurring = self._recurring(taken)
        self.vault.inventor.avoid(map(self._at, gaps(self._whole(), [*taken, *recurring])))
        orders = [date.day_first for date in find_dates(draft.text) if date.day_first is not None]
        self.vault.day_first = orders[0] if orders else self.vault.day_first
        # Full names go first, so that a surname which also stands alone is swapped for a surname.
        for place in sorted(detected, key=lambda place: place.kind not in WORDED or " " not in self._at(place)):
            cue = self._text[max(0, place.start - CUE_WIDTH) : place.start]
            cue = "" if overlapping(self._secret, place.start - CUE_WIDTH, place.start) else cue
            self._choose(place, self.vault.for_detected(self._at(place), place.kind, cue))
        self._swap_recurring(recurring)

    def remember_glued(self, draft: Draft) -> None:
        """A mark inside a word puts a stand-in inside one, which is restored only if that word is known."""
        for swap in draft.swaps:
            start, end = swap.sent
            before = _GLUED.match(draft.text[max(0, start - 40) : start][::-1])
            after = _GLUED.match(draft.text, end)
            if before or after:
                word = Span(start - (before.end() if before else 0), after.end() if after else end)
                real = self._at(draft.as_written(word))
                self.vault.real_of.add(Entry(draft.text[word.start : word.end], Kind.CODE, real))

    def draft(self) -> Draft:
        return Draft(self._text, self._chosen.values())

    def unswapped(self) -> list[str]:
        return [self._at(span) for span in gaps(self._whole(), self._chosen)]

    def marks_any_of(self, text: str) -> bool:
        marks = Watchlist()
        for place in self._marked:
            marks.add_marked(self._at(place), place.kind)
        return bool(marks.find(text, Span(0, len(text))))

    def _recurring(self, taken: Sequence[Span | Found]) -> list[Found]:
        free = gaps(self._whole(), [*taken, *self._public])
        return merged(place for span in free for place in self.watchlist.find(self._text, span))

    def _swap_recurring(self, recurring: list[Found]) -> None:
        for place in map(self._retyped, recurring):
            self._choose(place, self.vault.for_recurrence(self._at(place), place.kind))
            if place.kind == Kind.NUMBER and place.end - place.start < 4:
                self.warnings[SHORT_NUMBER] = None

    def _outside_swaps(self, found: list[Found]) -> list[Found]:
        """What is still to hide of each span. A link, key or e-mail address with a known name in it goes whole."""
        swapped, fixed = sorted(self._chosen), sorted([*self._secret, *self._public])
        for place in found:
            span = Span(place.start, place.end)
            inside = overlapping(swapped, *span)
            if place.kind in OPAQUE and inside != [span] and not overlapping(fixed, *span):
                for swap in inside:
                    del self._chosen[swap]
            if place.kind not in (*WORDED, Kind.DATE) and overlapping(self._public, *span):
                self.warnings[PUBLIC_SECRET] = None
        taken = sorted([*self._chosen, *self._public])
        return [self._retyped(rest) for place in found for rest in remainder(self._text, place, taken)]

    def _retyped(self, place: Found) -> Found:
        """A number's stand-in keeps all but its digits, so a span that was merged with letters is no longer one."""
        has_letters = place.kind == Kind.NUMBER and re.search(r"[^\W\d]", _EXTENSION.sub("", self._at(place)))
        return place._replace(kind=Kind.CODE) if has_letters else place

    def _mistakable_for_stand_ins(self, taken: list[Span | Found]) -> list[Found]:
        """Text that equals a stand-in is hidden, or the reply's use of it would be restored to something else."""
        found = []
        for span in gaps(self._whole(), taken):
            for start, end, entry in self.vault.real_of.scan(self._text, *span)[0]:
                key = joined(self._text[start:end])
                # A short number may be a dose, which must not be swapped. The restorer flags it instead.
                if (entry.kind == Kind.NUMBER and len(key) <= 4) or overlapping(self._public, start, end):
                    self.vault.ambiguous.add(key)
                else:
                    found.append(Found(start, end, entry.kind))
        return found

    def _choose(self, place: Found, stand_in: str) -> None:
        self._chosen[Span(place.start, place.end)] = Replacement(place, stand_in)

    def _stripped(self, span: Span) -> Span:
        value = self._at(span)
        return Span(span.end - len(value.lstrip()), span.start + len(value.rstrip()))

    def _at(self, span: Span | Found) -> str:
        return self._text[span.start : span.end]

    def _whole(self) -> Span:
        return Span(0, len(self._text))
