"""The real value behind each stand-in of one request. It is built from that request's own swaps alone.

A coined word, a code or a long number is restored wherever it stands. Anything that a model could write by itself,
such as a few digits or a date, needs evidence.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from user_node.messages.spans import Span
from user_node.pacing import cached_property
from user_node.standin.core.draft import Sent
from user_node.standin.core.generator import COINED
from user_node.standin.core.parts import (
    DAY,
    GROUP,
    LAST_DIGITS,
    OWNER,
    RUNS,
    SHORT_FORM,
    SUBNET,
    is_short_form,
    pairs_in,
)
from user_node.standin.kinds import DATES, WORDED, Kind
from user_node.standin.restore.context import Context, Sight, words_in
from user_node.standin.text.dates import as_date
from user_node.standin.text.layout import heading_of
from user_node.standin.text.matcher import Entry, Matcher, longest
from user_node.standin.text.numbers import SHORTEST_LONG, is_inside_a_number, names_last_digits
from user_node.standin.text.spelling import core, joined, stands_apart
from user_node.standin.text.wordlists import word_set

SMALL_CHANCE = 0.02
DAYS_A_YEAR, YEARS_WRITTEN = 365, 10  # Most of the dates that a model writes lie within some ten years.
DIALLED = re.compile(r"(?:(?:\+|(?<!\d)00)\d{1,3}[ .-]?|(?<!\d)[01])\Z")
_TOUCHING = re.compile(r"\A(?:[.,:]\d|\w|)")
_SUBNETS_WRITTEN = 10_000
_ENOUGH_EVIDENCE = 5  # A digit counts for one, and a word that is quoted with it for two.
_POSTAL = word_set("zip zipcode postcode postal plz code number house apt unit suite")


class Original(NamedTuple):
    entry: Entry  # It leads from a stand-in, or from a part of one, to the real value.
    space: int  # A model that wrote such a text by itself would pick among so many. It is 0 if none would.
    message: Sent
    spans: list[Span]  # These are the swaps in the message's view.

    def quoted_words(self, context: Context) -> Iterator[tuple[Span, int]]:
        """Gives each swap with the number of its neighbouring words that a reply repeats."""
        read = self.message.read
        for span in self.spans:
            start = read.text.find(self.entry.source, read.forward(span).start)
            own = Context.at(read.text, Span(start, start + len(self.entry.source)))
            labels = _POSTAL if self.entry.only == GROUP else words_in(heading_of(read.text, start))
            is_labelled = any(word in labels for word in context.before[:2])
            # A message that is little but the value is quoted whole.
            yield span, _ENOUGH_EVIDENCE if own == context else max(context.shared_with(own), is_labelled)


class Match(NamedTuple):
    start: int
    end: int
    originals: list[Original]


class Originals:
    def __init__(self, messages: Sequence[Sent]) -> None:
        self._messages = messages
        self.keyed = [each for message in messages if message.choices for each in message.once(_originals)]
        self.matcher = Matcher(self.keyed)

    def __bool__(self) -> bool:
        return bool(self.matcher)

    def find(self, text: str, start: int) -> list[Match]:
        """Gives what may be stand-ins in a view."""
        matches = (
            Match(first, last, [each for each in originals if self._fits(each, text, Span(first, last))])
            for first, last, originals in self.matcher.hits(text, start)
        )
        return longest(match for match in matches if match.originals)

    def meant(self, text: str, match: Match, sight: Sight) -> Original | None:
        """None says that the evidence does not show which value is meant, or that any is."""
        span, written = Span(match.start, match.end), text[match.start : match.end]
        likely = [each for each in match.originals if self._is_likely(each, text, span, sight)]
        if len({joined(each.entry.target) for each in likely if not each.entry.is_part} or _targets(likely)) > 1:
            likely = [each for each in likely if self._is_quoted(each, text, span, sight)] or likely
            if len(_targets(likely)) > 1:
                return None
        return min(likely, key=lambda each: (each.entry.source != written, each.entry.is_part), default=None)

    def chance(self, original: Original) -> float:
        """Gives the chance that a text of this sort, which the model wrote by itself, equals some stand-in."""
        return self._counts[original.space] / original.space if original.space else 0

    @cached_property
    def _counts(self) -> Counter[int]:
        return Counter(space for _, space in {(key, each.space) for key, each in self.keyed if each.space})

    def _fits(self, original: Original, text: str, span: Span) -> bool:
        entry, written = original.entry, text[span.start : span.end]
        is_mailbox = entry.is_part and entry.kind == Kind.EMAIL
        if not (written.lower() == entry.source if is_mailbox else entry.is_spelt_as(written)):
            return False
        is_apart = stands_apart(text, *span)
        if entry.only == SHORT_FORM:
            return is_apart and is_short_form(text, *span)
        if entry.only == LAST_DIGITS:
            return is_apart and names_last_digits(text, span.start)
        if entry.only == OWNER:  # In an address that the model has changed, it must stay, so that this is noticed.
            return not text.endswith("@", 0, span.start) and not re.match(r"\.\w", text[span.end : span.end + 2])
        if entry.kind != Kind.NUMBER:
            is_unmistakable = not original.space and (written == entry.source or bool(COINED.search(written)))
            fits = is_apart or (is_unmistakable and len(written) >= 8)
        elif is_apart:
            fits = not is_inside_a_number(text, *span) and not re.fullmatch(r"\d\.", text[span.start - 2 : span.start])
        else:
            is_dialled = bool(DIALLED.search(text, max(0, span.start - 6), span.start)) and len(written) >= 8
            fits = is_dialled and not text[span.end : span.end + 1].isdecimal()
        if fits or entry.is_part:
            return fits
        # A stand-in may have been sent right beside other digits, as a table's cell is.
        left = _TOUCHING.findall(text[max(0, span.start - 2) : span.start][::-1])[0][::-1]
        touching = left + written + _TOUCHING.findall(text[span.end : span.end + 2])[0]
        return touching in original.message.read.text and self._is_quoted(original, text, span, Sight())

    def _is_likely(self, original: Original, text: str, span: Span, sight: Sight) -> bool:
        entry = original.entry
        if not original.space:
            return not self._was_also_sent(entry.source) or self._is_quoted(original, text, span, sight)
        if entry.only in (LAST_DIGITS, SUBNET):
            return self.chance(original) <= SMALL_CHANCE or is_near(original, sight)
        is_a_day = entry.kind in DATES and original.space in (DAYS_A_YEAR, DAYS_A_YEAR * YEARS_WRITTEN)
        is_likely = is_a_day and (bool(sight) or self.chance(original) <= SMALL_CHANCE)
        return is_likely or self._is_quoted(original, text, span, sight)

    def _is_quoted(self, original: Original, text: str, span: Span, sight: Sight) -> bool:
        size = min(len(joined(original.entry.source)), SHORTEST_LONG - 2)
        is_crowded = self._counts[original.space] > 1 and self.chance(original) > SMALL_CHANCE / 4
        for place, words in original.quoted_words(Context.at(text, span)):
            bonus = 1 if sight.is_near(original.message, place) else -2 if is_crowded else 0
            if words and size + 2 * words + bonus >= _ENOUGH_EVIDENCE:
                return True
        return False

    def _was_also_sent(self, stand_in: str) -> bool:
        """A vault may hold stand-ins that are ordinary names, and the user may write one of those too."""
        if not stand_in.isalpha() or COINED.fullmatch(stand_in):
            return False
        word = re.compile(rf"\b{stand_in}\b", re.IGNORECASE)
        return any(word.search(text) for message in self._messages for text in message.unswapped)


def is_near(original: Original, sight: Sight) -> bool:
    return any(sight.is_near(original.message, span) for span in original.spans)


def _targets(originals: list[Original]) -> set[str]:
    return {joined(each.entry.target) for each in originals}


def _originals(message: Sent) -> list[tuple[str, Original]]:
    swaps = defaultdict[tuple[str, str, Kind], list[Span]](list)
    for span, choice in message.chosen.items():
        swaps[message.at(span), choice.stand_in, choice.kind].append(span)
    spans = defaultdict[Entry, list[Span]](list)
    for (real, stand_in, kind), places in swaps.items():
        whole, *parts = pairs_in(real, stand_in, kind)
        own = message.view.value(inside(places[0], stand_in), verbatim=kind == Kind.CODE)
        # A number's groups are not restored, since any other number would share one with some stand-in.
        unused = (RUNS, DAY, GROUP) if kind == Kind.NUMBER else (RUNS, DAY)
        for pair in (whole._replace(source=own), *(each for each in parts if each.only not in unused)):
            spans[pair._replace(source=pair.target, target=pair.source)] += places
    return [
        (key, Original(each, _space(each, key), message, at))
        for each, at in spans.items()
        if (key := joined(each.source))
    ]


def inside(span: Span, stand_in: str) -> Span:
    """Gives a swap without the punctuation that its stand-in copied from around the value."""
    inner = core(stand_in)
    return Span(span.start + inner.start, span.end - len(stand_in) + inner.stop)


def _space(entry: Entry, key: str) -> int:
    if entry.only == SUBNET:
        return _SUBNETS_WRITTEN
    if entry.kind in DATES and (day := as_date(entry.source, loosely=True)) and day.has_day:
        return DAYS_A_YEAR * (YEARS_WRITTEN if "year" in day.fields else 1)
    is_a_name = entry.kind in WORDED and len(key) > 1 and not any(map(str.isdecimal, key))
    is_long = len(entry.source) >= SHORTEST_LONG and (entry.kind not in DATES or " to " in entry.source)
    return 0 if is_a_name or is_long else int(9 ** min(len(key), SHORTEST_LONG))
