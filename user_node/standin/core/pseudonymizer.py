"""Choosing the stand-ins of a request's messages. The order of the steps in `run` is what the guarantee rests on."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from user_node.messages.spans import Edited, Span, overlapping
from user_node.pacing import paced
from user_node.standin.core.draft import Draft, State
from user_node.standin.core.earlier import Earlier, learn_dates, note_year, watch_as_written
from user_node.standin.core.found import merged, remainder
from user_node.standin.core.generator import StandInGenerator
from user_node.standin.core.index import WordIndex
from user_node.standin.core.originals import Originals
from user_node.standin.core.shape import CUE_WIDTH, kind_of
from user_node.standin.core.substitutes import Context, Substitutes
from user_node.standin.core.watchlist import Watchlist
from user_node.standin.kinds import DATES, OPAQUE, WORDED, Found, Kind
from user_node.standin.text.calendar import Calendar
from user_node.standin.text.spelling import core, joined

ALREADY_SENT = "a marked value, or part of one, has also been sent unhidden in this conversation; the provider has it"
SHORT_NUMBER = (
    "an unmarked number equals a hidden one and was swapped too; if it means something else, mark it <public>"
)
PUBLIC_SECRET = "a <public> span holds what looks like a contact, an account number or a key, and it is sent as written"
_EXTENSION = re.compile(r"(?:x|ext)(?=\.? ?\d+$)")
_OPENING_TAG = re.compile(r"<\s*secret\s*>\s*\Z", re.IGNORECASE)
_SWAPPING = "Drawing stand-ins"
_CONTEXT_AFTER = 160  # A pronoun that refers to a name is seldom further from it.
_STRUCTURE = re.compile(r"""[\[\]{}()<>"';`?&]|://""")


class Detector(Protocol):
    """This is all that this package knows of the detectors. They are shown no marked value."""

    def find(self, text: str, not_prose: list[Span], calendar: Calendar) -> list[Found]: ...

    def find_verbatim(self, text: str) -> list[Found]: ...

    def language(self, text: str) -> str: ...

    def is_everyday(self, word: str) -> bool: ...

    def is_allowed(self, text: str) -> bool: ...


class Elsewhere:
    """This is what other requests have hidden. A conversation outside the endpoint has no others."""

    def recall(self, pseudonymizer: "Pseudonymizer") -> None:
        """Adds to the watchlist and the substitutes those of their values that may occur in the drafts."""

    def catch_up(self, pseudonymizer: "Pseudonymizer") -> None:
        """Does the same for what they have hidden since."""

    def has_marked(self, value: str) -> bool:
        return False


class Pseudonymizer:
    """It swaps the secrets of one request's messages, and leaves the tables from which the reply is restored."""

    def __init__(
        self,
        drafts: Sequence[Draft],
        detector: Detector,
        generator: StandInGenerator,
        calendar: Calendar,
        elsewhere: Elsewhere = Elsewhere(),  # noqa: B008
    ) -> None:
        self.drafts, self.calendar = drafts, calendar
        self._detector, self._generator, self._elsewhere = detector, generator, elsewhere
        self.watchlist = watchlist = self._new_watchlist()
        self.substitutes = Substitutes(generator, calendar)
        self.originals = Originals(
            calendar, lambda value: joined(value) in watchlist.marked or elsewhere.has_marked(value)
        )

    def run(self) -> None:
        marks = {draft: list(self._watch_marked(draft)) for draft in self.drafts}
        self._elsewhere.recall(self)
        for draft in paced(self.drafts):
            self._adopt_earlier(draft)
        new, seen = ([each for each in self.drafts if each.state == state] for state in (State.NEW, State.SEEN))
        for draft in paced(new):
            self._swap_marked_and_recurring(draft, marks[draft])
            self._swap_detected(draft)
        self._elsewhere.catch_up(self)
        changed = [draft for draft in paced(seen) if draft.secret or self._may_recur(draft)]
        for draft in changed:
            self._swap_marked_and_recurring(draft, marks[draft])
        # A later message may have shown that something in an earlier one is secret.
        for draft in [*new, *filter(self._may_recur, seen if changed else ())]:
            self._swap_recurring(draft, self._recurring(draft))
        for draft in paced(self.drafts):
            self.originals.add(draft)
        for draft in paced(self.drafts):
            self._swap_mistakable(draft)
        for draft in [*new, *changed]:
            self._warn_if_already_sent(draft)
        # The next request would otherwise be the one to wait for these.
        for draft in paced([*new, *changed]):
            self.earlier(draft).read_dates(replace(self.calendar))
            self.earlier(draft).substitutes(self.calendar)
            _as_written(draft)

    def earlier(self, draft: Draft) -> Earlier:
        return draft.remember("earlier", lambda: Earlier(draft, self._new_watchlist))

    def _new_watchlist(self) -> Watchlist:
        return Watchlist(self._detector.is_everyday, self._detector.is_allowed)

    def _watch_marked(self, draft: Draft) -> Iterator[Kind]:
        """Gives the kind of each value that is still to be swapped."""
        if draft.chosen:
            self.watchlist.absorb(self.earlier(draft).marked)
        previous_end = 0
        for span in paced(list(draft.secret)):
            cue = _OPENING_TAG.sub("", draft.text[max(previous_end, span.start - CUE_WIDTH) : span.start])
            kind, previous_end = kind_of(draft.at(span), cue), span.end
            self.watchlist.add_marked(draft.at(span), kind)
            watch_as_written(self.watchlist, draft, span)
            yield kind

    def _adopt_earlier(self, draft: Draft) -> None:
        if draft.state < State.NEW:
            earlier = self.earlier(draft)
            self.watchlist.absorb(earlier.detected)
            earlier.read_dates(self.calendar)
            self.substitutes.absorb(earlier.substitutes(self.calendar))

    def _may_recur(self, draft: Draft) -> bool:
        return self.watchlist.is_in(draft.index()) or self.watchlist.is_in(_as_written(draft))

    def _swap_marked_and_recurring(self, draft: Draft, marks: list[Kind]) -> None:
        recurring = self._recurring(draft)
        if any(_STRUCTURE.search(draft.at(place)) for place in recurring):
            # A quotation mark in a marked value that recurs must not change how the text after it is read.
            sources = [(draft.view.in_source(place), place.kind) for place in recurring]
            draft.decode(also_opaque=[span for span, _ in sources])
            recurring = [Found(*draft.view.from_source(span), kind) for span, kind in sources]
        # The rest may still turn out to be secret, and a draw that avoided it would say something about it.
        for span in draft.gaps(recurring) if draft.state == State.NEW else ():
            self._generator.avoid(re.findall(r"(?<!\d)\d{1,4}(?!\d)", draft.at(span)))
        self._generator.avoid(map(draft.at, draft.public))
        unmarked = draft.gaps(recurring)
        for span, kind in paced(list(zip(draft.secret, marks, strict=True)), _SWAPPING):
            context = self._context(draft, Found(*span, kind), unmarked)
            draft.choose(Found(*span, kind), self.substitutes.for_marked(draft.at(span), kind, context), "marked")
        self._swap_recurring(draft, recurring)

    def _swap_detected(self, draft: Draft) -> None:
        """The detectors read the text with its stand-ins, so none of their verdicts can depend on a marked value."""
        learn_dates(self.calendar, draft)
        swapped, unmarked = sorted(draft.chosen), draft.gaps()
        detected = self._outside_swaps(draft, merged(self._detections(draft)))
        for place in paced(detected):
            self.watchlist.add_detected(draft.at(place), place.kind)
            if place.kind == Kind.CODE:
                watch_as_written(self.watchlist, draft, place)
        recurring = self._recurring(draft, detected)
        self._generator.avoid(map(draft.at, draft.gaps([*detected, *recurring])))
        # Full names go first, so that a surname which also stands alone is swapped for a surname.
        detected.sort(key=lambda place: place.kind not in WORDED or " " not in draft.at(place))
        for place in paced(detected, _SWAPPING):
            # A span that took in an earlier swap may hold a marked value, whose length its stand-in must not show.
            is_mixed = overlapping(swapped, place.start, place.end)
            draw, value = self.substitutes.for_marked if is_mixed else self.substitutes.for_detected, draft.at(place)
            draft.choose(place, draw(value, place.kind, self._context(draft, place, unmarked)), "detected")
            note_year(self.calendar, value, place.kind)
        self._swap_recurring(draft, recurring)

    def _context(self, draft: Draft, place: Found, unmarked: list[Span]) -> Context:
        """Only the `unmarked` spans that touch the place are read, so no marked value can show through."""
        if place.kind not in WORDED:
            return Context()
        before = after = ""
        for gap in overlapping(unmarked, place.start - 1, place.start):
            before = _OPENING_TAG.sub("", draft.text[max(gap.start, place.start - 2 * CUE_WIDTH) : place.start])
        for gap in overlapping(unmarked, place.end, place.end + 1):
            after = draft.text[place.end : min(gap.end, place.end + _CONTEXT_AFTER)]
        return Context(before, after, self._detector.language(f"{before} {after[:CUE_WIDTH]}"))

    def _detections(self, draft: Draft) -> Iterator[Found]:
        view, read = draft.view, draft.with_stand_ins()
        found = self._detector.find(read.text, [*read.new, *map(read.forward, draft.kept())], self.calendar)
        for place in found:
            span = read.back(place)
            yield Found(*(view.whole_literal(span) if place.kind == Kind.CODE else span), place.kind)
        verbatim = Edited(view.unquoted, [(*view.in_unquoted(s), each.stand_in) for s, each in draft.chosen.items()])
        if verbatim.text != read.text:
            for place in self._detector.find_verbatim(verbatim.text):
                yield Found(*view.from_unquoted(verbatim.back(place)), place.kind)

    def _outside_swaps(self, draft: Draft, found: list[Found]) -> list[Found]:
        """Gives what is still to hide of each span.

        A link, key or e-mail address with a known name in it goes whole.
        """
        found = [piece for place in paced(found) for piece in _replaceable(draft, place)]
        swapped, fixed = sorted(draft.chosen), sorted([*draft.secret, *draft.kept()])
        for place in found:
            inside = overlapping(swapped, place.start, place.end)
            is_larger = inside != [(place.start, place.end)] and all(
                place.start <= a and b <= place.end for a, b in inside
            )
            if place.kind in OPAQUE and is_larger and not overlapping(fixed, place.start, place.end):
                for swap in inside:
                    draft.unchoose(swap)
            if place.kind not in WORDED | DATES and overlapping(draft.public, place.start, place.end):
                draft.warnings[PUBLIC_SECRET] = None
        taken = sorted([*draft.chosen, *draft.kept()])
        return [_retyped(draft, rest) for place in found for rest in remainder(draft.text, place, taken)]

    def _recurring(self, draft: Draft, also_taken: Sequence[Found] = ()) -> list[Found]:
        view, found = draft.view, list[Found]()
        for span in paced(draft.gaps([*also_taken, *draft.kept()])):
            found += self.watchlist.find(draft.text, span)
            found += [place for place in draft.restored if span.start <= place.start and place.end <= span.end]
            if (source := view.in_source(span)) and view.source[slice(*source)] != draft.at(span):
                as_written = self.watchlist.find(view.source, source)
                found += [Found(*view.from_source(place), place.kind) for place in as_written if place.kind in OPAQUE]
        return [_retyped(draft, piece) for place in merged(found) for piece in _replaceable(draft, place)]

    def _swap_recurring(self, draft: Draft, recurring: list[Found]) -> None:
        for place in paced(recurring):
            value = draft.at(place)
            draft.choose(place, self.substitutes.for_recurrence(value, place.kind), "recurring")
            self.watchlist.add_detected(value, place.kind, recurring=True)
            note_year(self.calendar, value, place.kind)
            if place.kind == Kind.NUMBER and len(value) < 4:
                draft.warnings[SHORT_NUMBER] = None

    def _swap_mistakable(self, draft: Draft) -> None:
        """Text that equals a stand-in is hidden, or the reply's use of it would be restored to something else."""
        found: list[Found] = []
        for start, end, entry in self.originals.find_in(draft.index()) if draft.state != State.REPLY else ():
            if self.originals.needs_context(draft.text[start:end]):
                continue
            key = joined(draft.text[start:end])
            # A short number may be a dose and a date a deadline, which must not be swapped.
            is_needed = entry.kind in DATES or (entry.kind == Kind.NUMBER and len(key) <= 4)
            if is_needed or draft.state == State.FINAL or overlapping(draft.public, start, end):
                self.originals.ambiguous.add(key)
            else:
                found += _replaceable(draft, Found(start, end, entry.kind))
        for place in found:
            draft.choose(place, self.substitutes.for_marked(draft.at(place), place.kind), "look-alike")
        if found:
            self.originals.add(draft)

    def _warn_if_already_sent(self, draft: Draft) -> None:
        marks = self._new_watchlist()
        for span in draft.secret:
            marks.add_marked(draft.at(span), draft.chosen[span].kind)
        others = (each for each in paced(self.drafts) if each.state != State.REPLY) if draft.secret else ()
        if any(marks.is_in(other.index()) for other in others):
            draft.warnings = {ALREADY_SENT: None} | draft.warnings


def _as_written(draft: Draft) -> WordIndex:
    """It covers the unswapped stretches that have escapes, as they are written."""

    def index() -> WordIndex:
        view = draft.view
        sources = {view.in_source(span): span for span in draft.gaps()} if view.source != view.text else {}
        return WordIndex(view.source, [at for at, span in sources.items() if view.source[slice(*at)] != draft.at(span)])

    return draft.remember("as written", index)


def _replaceable(draft: Draft, place: Found) -> Iterator[Found]:
    for span, is_number in draft.view.replaceable(place):
        inner = core(draft.at(span))
        if span == (place.start, place.end) and not is_number:
            yield place
        elif inner.stop:
            kind = Kind.NUMBER if is_number else place.kind if place.kind in WORDED else kind_of(draft.at(span)[inner])
            yield Found(span.start + inner.start, span.start + inner.stop, kind)


def _retyped(draft: Draft, place: Found) -> Found:
    """A number's stand-in keeps all but its digits, so a span is a number only if it has no letters."""
    value = draft.at(place)
    if place.kind == Kind.NUMBER and re.search(r"[^\W\d]", _EXTENSION.sub("", value)):
        return place._replace(kind=Kind.CODE)
    return place._replace(kind=Kind.NUMBER) if place.kind == Kind.CODE and value.isdecimal() else place
