"""One conversation's pairs of real value and stand-in."""

import copy
import re
from datetime import datetime, timedelta
from itertools import pairwise

from user_node.draws import Draws
from user_node.standin.dates import LEAP_YEAR, MONTHS, WrittenDate, as_date, common_spellings, ends_of_range
from user_node.standin.invent import Inventor
from user_node.standin.kinds import OPAQUE, WORDED, Kind
from user_node.standin.phrasebook import Entry, Phrasebook
from user_node.standin.shape import announces_surname, kind_of, pieces
from user_node.standin.spelling import IP_ADDRESS, case_form, core, fold, folded_atoms, in_case, joined, pour_digits
from user_node.standin.watchlist import number_parts
from user_node.standin.wordlists import KEPT_WORDS, listed

_FORM_KINDS = {"number": Kind.NUMBER, "email": Kind.EMAIL, "code": Kind.CODE}


class Vault:
    def __init__(self, draws: Draws, date_offset: timedelta) -> None:
        self.inventor = Inventor(draws)
        # Which sources this holds depends on the stand-ins alone, since later messages are searched for them.
        self.real_of = Phrasebook()
        self.ambiguous: set[str] = set()  # short stand-in numbers that were also sent with another meaning
        self.day_first: bool | None = None
        self.moved_year: int | None = None  # of the last date that was moved
        self._sent_for = Phrasebook()
        self._offset = date_offset

    def copy(self) -> "Vault":
        other = copy.copy(self)
        other.inventor, other.ambiguous = self.inventor.copy(), set(self.ambiguous)
        other.real_of, other._sent_for = self.real_of.copy(), self._sent_for.copy()
        return other

    def for_marked(self, value: str, kind: Kind, words_before: str = "") -> str:
        """Depends on the value only through its shape, and through which earlier values it equals."""
        return self._stand_in(value, kind, words_before, detected=False)

    def for_recurrence(self, value: str, kind: Kind) -> str:
        known = self._sent_for.get(value)
        return self._recall(known, value) if known else self.for_marked(value, kind)

    def for_detected(self, value: str, kind: Kind, words_before: str = "") -> str:
        return self._stand_in(value, kind, words_before, detected=True)

    def _stand_in(self, value: str, kind: Kind, words_before: str, *, detected: bool) -> str:
        if kind == Kind.NUMBER:
            return self._number(value, alone=not detected or len(value) > 2)
        # Two passwords that differ in case are two passwords, and a date is moved as it is written.
        is_exact = kind == Kind.CODE or (detected and kind == Kind.DATE)
        known = self._sent_for.exact(value) if is_exact else self._sent_for.get(value)
        if known:
            return self._recall(known, value)
        if kind in WORDED:
            return self._words(value, kind, words_before, detected=detected)
        if detected and IP_ADDRESS.fullmatch(value):
            return self._pair(value, self.inventor.ip_address(), kind)
        if kind in OPAQUE:
            draw = {Kind.EMAIL: self.inventor.email, Kind.URL: self.inventor.host}.get(kind, self.inventor.code)
            return self._pair(value, draw(), kind)
        return (self._moved_date(value) if detected else None) or self._random_date(value)

    def _words(self, value: str, kind: Kind, words_before: str, *, detected: bool) -> str:
        found = pieces(value)
        reals = [value[piece.start : piece.end] for piece in found]
        kept = KEPT_WORDS.get(kind, frozenset()) if detected else frozenset()
        kept = frozenset() if kept.issuperset(map(fold, reals)) else kept
        sents = []
        for index, (piece, real) in enumerate(zip(found, reals, strict=True)):
            if fold(real) in kept or (detected and not joined(real)):
                sents.append(real)
            elif piece.form == "initials":
                sents.append(self._initial(real))
            elif piece.form == "number":
                sents.append(self._number(real, alone=False))
            elif piece.form != "word":
                sents.append(self.for_marked(real, _FORM_KINDS[piece.form]))
            elif known := self._sent_for.get(real):
                sents.append(self._recall(known, real))
            else:
                is_country = detected and kind in (Kind.PLACE, Kind.ADDRESS) and listed(real, "countries")
                pool = "countries" if is_country else _pool(kind, index, len(found), words_before)
                sents.append(self._pair(real, in_case(self.inventor.word(pool), case_form(real)), kind))
        gaps = [value[one.end : two.start] for one, two in pairwise(found)] + [value[found[-1].end :]]
        for index, (one, two) in enumerate(pairwise(found)):
            # A house number or an initial is too short to restore alone, so it is restored with its neighbour.
            if {one.form, two.form} in ({"word", "number"}, {"word", "initials"}):
                self._pair(value[one.start : two.end], sents[index] + gaps[index] + sents[index + 1], kind)
        sent = "".join(text + gap for text, gap in zip(sents, gaps, strict=True))
        return self._pair(value, sent, kind) if len(found) > 1 or found[0].form == "initials" else sent

    def _initial(self, real: str) -> str:
        letter = self.inventor.initial()
        return letter.lower() if real.islower() else letter

    def _number(self, value: str, *, alone: bool) -> str:
        """Under four digits, it is restored only if it was hidden `alone`: else it would match by chance."""
        inner = core(value)
        real, digits = value[inner], joined(value)
        known = self._sent_for.get(real)
        sent = known.translate(real) if known else self.inventor.number(re.sub(r"\d", "0", real))
        if alone or len(digits) >= 4:
            self._pair(real, sent, Kind.NUMBER)
        if not known:
            self._sent_for.add(Entry(real, Kind.NUMBER, sent))
            for part in number_parts(real):
                self._pair(digits[part], joined(sent)[part], Kind.NUMBER)
        return value[: inner.start] + sent + value[inner.stop :]

    def _moved_date(self, value: str) -> str | None:
        if ends := ends_of_range(value):
            return self._pair(value, " to ".join(self.for_detected(end, Kind.DATE) for end in ends), Kind.DATE)
        written, day_first = as_date(value, lone_fields=True), bool(self.day_first)
        real = written and written.read(day_first, self.moved_year or LEAP_YEAR)
        if not written or not real:
            return None
        moved = real + (self._offset if "hour" in written.fields else timedelta(self._offset.days))
        sent = self._pair(value, written.write(moved, day_first), Kind.DATE)
        if written.has_day:
            self.moved_year = real.year
            self._pair_spellings(written, moved, real, value, day_first)
        return sent

    def _random_date(self, value: str) -> str:
        written = as_date(value)
        if written and "name" in written.fields:
            day = self.inventor.day(range(1, 29), range(1, 13))
            sent = MONTHS[day.month - 1] + (f" {day.day}" if written.has_day else "")
            sent += f"{',' * written.has_day} {day.year}" if "year" in written.fields else ""
        elif kind_of(value) == Kind.DATE:
            day, sent = self._random_digit_date(re.sub(r"\d", "0", value))
        else:
            return self.for_marked(value, kind_of(value))
        self._pair(value, sent, Kind.DATE)
        if (sent_as := as_date(sent)) and sent_as.has_day:
            for day_first in (bool(self.day_first), not self.day_first):
                real = written.read(day_first) if written else None
                self._pair_spellings(sent_as, sent_as.read(day_first) or day, real, value, day_first)
        for year in re.findall(r"\d{4}", value):
            self._pair(year, str(day.year), Kind.NUMBER)
        return sent

    def _random_digit_date(self, layout: str) -> tuple[datetime, str]:
        """Valid whichever of day and month comes first, since the real order would say something of the value."""
        widths = [len(group) for group in folded_atoms(layout)]
        year_first = widths[0] == 4
        one, two = widths[1:] if year_first else widths[:2]
        day = self.inventor.day(range(1, 10 if two == 1 else 13), range(1, 10 if one == 1 else 13))
        middle, year = f"{day.month:0{one}}{day.day:0{two}}", str(day.year)
        return day, pour_digits(year + middle if year_first else middle + year[-widths[2] :], layout)

    def _pair_spellings(
        self, written: WrittenDate, sent: datetime, real: datetime | None, value: str, day_first: bool
    ) -> None:
        with_year = "year" in written.fields
        sents = common_spellings(sent, with_year=with_year, day_first=day_first)
        reals = common_spellings(real, with_year=with_year, day_first=day_first) if real else [value] * len(sents)
        for real_spelling, sent_spelling in zip(reals, sents, strict=True):
            self._pair(real_spelling, sent_spelling, Kind.DATE)

    def _recall(self, known: Entry, value: str) -> str:
        if known.kind == Kind.NUMBER and kind_of(value) == Kind.NUMBER:
            return self._number(value, alone=False)
        return self._pair(value, known.translate(value), known.kind)

    def _pair(self, real: str, sent: str, kind: Kind) -> str:
        self._sent_for.add(Entry(real, kind, sent))
        inner = core(sent)  # What lies outside it was copied from the real value.
        entry = Entry(sent[inner], kind, real[inner.start : len(real) - len(sent) + inner.stop])
        if inner != slice(0, len(sent)):
            self._sent_for.add(Entry(entry.target, kind, entry.source))
        if kind == Kind.NUMBER and (other := self.real_of.exact(entry.source)) and other.target != entry.target:
            self.ambiguous.add(joined(sent))
        if kind == Kind.NUMBER or len(entry.source) > 1:
            self.real_of.add(entry)
        return sent


def _pool(kind: Kind, index: int, count: int, words_before: str) -> str:
    if kind == Kind.PERSON:
        is_given = index == 0 and (count > 1 or not announces_surname(words_before))
        return "given_names" if is_given else "surnames"
    if kind == Kind.ORGANISATION:
        return "companies" if count == 1 else "surnames"
    return "towns"
