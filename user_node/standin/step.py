"""One conversation's stand-ins. The order of the steps in `hide` is what the guarantee rests on."""

import re
from datetime import timedelta

from user_node.draws import Draws
from user_node.marks import Marked, Span
from user_node.standin.dates import find_dates
from user_node.standin.derived import Figures
from user_node.standin.detect import Detector
from user_node.standin.draft import Draft, Replacement, gaps, merged, overlapping
from user_node.standin.kinds import OPAQUE, WORDED, Found, Kind
from user_node.standin.ner import Tagger, run_model
from user_node.standin.policy import Policy
from user_node.standin.restore import StandInRestorer
from user_node.standin.shape import CUE_WIDTH, kind_of
from user_node.standin.spelling import core, joined
from user_node.standin.vault import Vault
from user_node.standin.watchlist import Watchlist
from user_node.text import Outgoing, Restorer, TextStep

ALREADY_SENT = "a marked value, or part of one, has also been sent unhidden in this conversation; the provider has it"
SHORT_NUMBER = (
    "an unmarked number equals a hidden one and was swapped too; if it means something else, mark it <public>"
)


class StandIns(TextStep):
    def __init__(self, policy: Policy, draws: Draws, tagger: Tagger = run_model) -> None:
        self._detector = Detector(policy, tagger)
        self._vault = Vault(draws, _date_offset(draws.child("date offset"), strict=policy.base == "strict"))
        self._watchlist = Watchlist()
        self._figures = Figures()
        self._sent_as_written = ""

    def hide(self, message: Marked) -> Outgoing:
        work = _Message(message, self._vault.copy(), self._watchlist.copy())
        work.swap_marked_and_recurring()
        work.swap_detected(self._detector)
        draft, unswapped = work.draft(), work.unswapped()
        sent_as_written = "\n.....\n".join([self._sent_as_written, *unswapped])  # too wide a gap for a match to span
        warnings = [ALREADY_SENT] * work.marks_any_of(sent_as_written) + [SHORT_NUMBER] * work.swapped_short_number
        outgoing = Outgoing(draft.text, draft.swaps, tuple(warnings))
        # Nothing is kept until here, so a message that is refused leaves no trace.
        self._figures = self._figures.after(outgoing, unswapped)
        self._vault, self._watchlist, self._sent_as_written = work.vault, work.watchlist, sent_as_written
        return outgoing

    def restorer(self) -> Restorer:
        return StandInRestorer(self._vault, self._figures)


class _Message:
    def __init__(self, message: Marked, vault: Vault, watchlist: Watchlist) -> None:
        self.vault, self.watchlist = vault, watchlist
        self.swapped_short_number = False
        self._text, self._public = message.text, list(message.public)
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
        for place in detected:
            self.watchlist.add_detected(self._at(place), place.kind, detector.is_everyday)
        recurring = self._recurring([*self._chosen, *detected])
        self.vault.inventor.avoid(map(self._at, gaps(self._whole(), [*self._chosen, *detected, *recurring])))
        orders = [date.day_first for date in find_dates(draft.text) if date.day_first is not None]
        self.vault.day_first = orders[0] if orders else self.vault.day_first
        # Full names go first, so that a surname which also stands alone is swapped for a surname.
        for place in sorted(detected, key=lambda place: place.kind not in WORDED or " " not in self._at(place)):
            cue = self._text[max(0, place.start - CUE_WIDTH) : place.start]
            cue = "" if overlapping(self._secret, place.start - CUE_WIDTH, place.start) else cue
            self._choose(place, self.vault.for_detected(self._at(place), place.kind, cue))
        self._swap_recurring(recurring)

    def draft(self) -> Draft:
        return Draft(self._text, self._chosen.values())

    def unswapped(self) -> list[str]:
        return [self._at(span) for span in gaps(self._whole(), self._chosen)]

    def marks_any_of(self, text: str) -> bool:
        marks = Watchlist()
        for place in self._marked:
            marks.add_marked(self._at(place), place.kind)
        return bool(marks.find(text, Span(0, len(text))))

    def _recurring(self, taken: list[Span] | list[Span | Found]) -> list[Found]:
        free = gaps(self._whole(), [*taken, *self._public])
        return merged(place for span in free for place in self.watchlist.find(self._text, span))

    def _swap_recurring(self, recurring: list[Found]) -> None:
        for place in recurring:
            value = self._at(place)
            kind = kind_of(value) if place.kind == Kind.NUMBER else place.kind  # a merge may have changed it
            self._choose(place._replace(kind=kind), self.vault.for_recurrence(value, kind))
            self.swapped_short_number |= kind == Kind.NUMBER and len(value) < 4

    def _outside_swaps(self, found: list[Found]) -> list[Found]:
        """What is still to hide of each span. An address or key that holds a known name is swapped whole."""
        swapped, public, left = sorted(self._chosen), sorted(self._public), []
        for place in found:
            span = Span(place.start, place.end)
            inside, allowed = overlapping(swapped, *span), overlapping(public, *span)
            if place.kind in OPAQUE and inside != [span] and not allowed and not overlapping(self._secret, *span):
                for swap in inside:
                    del self._chosen[swap]
                inside = []
            if not inside and not allowed:
                left.append(place)
                continue
            for rest in gaps(span, inside + allowed):
                inner = core(self._at(rest))
                if value := self._at(rest)[inner]:
                    kind = place.kind if place.kind in WORDED else kind_of(value)
                    left.append(Found(rest.start + inner.start, rest.start + inner.stop, kind))
        return left

    def _mistakable_for_stand_ins(self, taken: list[Span | Found]) -> list[Found]:
        """Text that equals a stand-in is hidden, or the reply's use of it would be restored to something else."""
        found, public = [], sorted(self._public)
        for span in gaps(self._whole(), taken):
            for start, end, entry in self.vault.real_of.scan(self._text, *span)[0]:
                key = joined(self._text[start:end])
                # A short number may be a dose, which must not be swapped. The restorer flags it instead.
                if (entry.kind == Kind.NUMBER and len(key) <= 4) or overlapping(public, start, end):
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


def _date_offset(draws: Draws, *, strict: bool) -> timedelta:
    days = draws.randint(-3650, 3650) if strict else draws.randint(-365, 364)
    return timedelta(days, seconds=draws.randrange(86_400))
