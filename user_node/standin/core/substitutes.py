"""Which stand-in each real value has. A value that has none yet gets one drawn."""

import re
import threading
from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from user_node.standin.core.formats import code_format, number_format
from user_node.standin.core.generator import Pool, StandInGenerator, Style
from user_node.standin.core.parts import CHINESE_TITLES, FORM_KINDS, pairs_in
from user_node.standin.core.shape import announces_surname, kind_of, pieces
from user_node.standin.kinds import DATES, OPAQUE, WORDED, Kind
from user_node.standin.text.calendar import Calendar
from user_node.standin.text.dates import MONTHS, as_date, ends_of_range
from user_node.standin.text.matcher import Entry, PhraseMatcher
from user_node.standin.text.people import gender_by_context, gender_of, is_given_name, is_name
from user_node.standin.text.places import is_country
from user_node.standin.text.spelling import (
    HAN,
    IP_ADDRESS,
    case_form,
    core,
    fold,
    folded_atoms,
    in_case,
    joined,
    pour_digits,
)
from user_node.standin.text.wordlists import KEPT_WORDS, is_particle

_CHINESE_KEPT = rf"{CHINESE_TITLES}|有限公司|公司|集团|银行|医院|大学|学校|小区|大厦|单元|[省市区县镇村路街巷号室楼栋]"
_CHINESE_PIECE = re.compile(rf"(?P<name>[{HAN}]+?)(?P<kept>(?:{_CHINESE_KEPT})+|(?![{HAN}]))|[^\W_{HAN}]+")
_CHINESE_PERSON = re.compile(rf"(?P<name>[{HAN}]+?)(?P<kept>{CHINESE_TITLES}|(?![{HAN}]))|[^\W_{HAN}]+")


class Context(NamedTuple):
    """This is the unmarked text around a value."""

    before: str = ""
    after: str = ""
    language: str = "en"

    def style(self) -> Style:
        return Style(self.language, gender_by_context(self.before, self.after))


_NO_CONTEXT = Context()


class Substitutes:
    def __init__(self, generator: StandInGenerator, calendar: Calendar) -> None:
        self.generator, self._calendar = generator, calendar
        self.known = PhraseMatcher()
        self.lasting: dict[Entry, None] = {}  # The pairs that hold in other conversations of the scope too.
        # Requests of a scope that overlap in time share a lock and see each other's pairs, so a value has one stand-in.
        self.peers: list[Substitutes] = []
        self.lock = threading.RLock()

    def absorb(self, other: "Substitutes") -> None:
        """Takes on the other's pairs, which do not become `lasting` here."""
        with self.lock:
            self.known.absorb(other.known)
            self.generator.absorb(other.generator)

    def adopt(self, real: str, stand_in: str, kind: Kind) -> str:
        """Keep a pair, with all its parts."""
        whole, *parts = pairs_in(real, stand_in, kind, self._calendar.day_first)
        self.generator.reserve(stand_in)
        for entry in [Entry(real, kind, stand_in), whole, *parts]:
            self.known.add(entry := entry._replace(only=None))
            # A day without its year would stand for that day in every year.
            if entry.kind not in DATES or entry.source == real or re.search(r"\d{4}", entry.source):
                self.lasting[entry] = None
        return stand_in

    def for_marked(self, value: str, kind: Kind, context: Context = _NO_CONTEXT) -> str:
        """The stand-in depends on the value only through its shape, and through which earlier values it equals."""
        with self.lock:
            return self.adopt(value, self._stand_in(value, kind, context, detected=False), kind)

    def for_detected(self, value: str, kind: Kind, context: Context = _NO_CONTEXT) -> str:
        with self.lock:
            return self.adopt(value, self._stand_in(value, kind, context, detected=True), kind)

    def for_recurrence(self, value: str, kind: Kind) -> str:
        if kind in (Kind.PAST_DATE, Kind.BIRTH_DATE):
            return self.for_detected(value, kind)
        with self.lock:
            known = self._known(value)
            return self.adopt(value, self._recall(known, value), kind) if known else self.for_marked(value, kind)

    def _known(
        self, value: str, find: Callable[[PhraseMatcher, str], Entry | None] = PhraseMatcher.get
    ) -> Entry | None:
        others = (entry for peer in self.peers if (entry := find(peer.known, value)) and entry in peer.lasting)
        return find(self.known, value) or next(others, None)

    def _stand_in(self, value: str, kind: Kind, context: Context, *, detected: bool) -> str:
        if kind == Kind.NUMBER:
            return self._number(value, detected=detected)
        # Two passwords that differ in case are two passwords.
        if known := self._known(value, PhraseMatcher.exact if kind == Kind.CODE else PhraseMatcher.get):
            return self._recall(known, value)
        if detected and kind in WORDED and re.search(f"[{HAN}]", value):
            return self._chinese(value, kind, context)
        if kind in WORDED:
            return self._words(value, kind, context, detected=detected)
        if detected and IP_ADDRESS.fullmatch(value):
            return self.generator.ip_address()
        if detected and kind == Kind.CODE and (form := code_format(value)):
            return self.generator.formatted(form)
        if kind in OPAQUE:
            return {Kind.EMAIL: self.generator.email, Kind.URL: self.generator.host}.get(kind, self.generator.code)()
        return (self._detected_date(value, kind) if detected else None) or self._random_date(value)

    def _words(self, value: str, kind: Kind, context: Context, *, detected: bool) -> str:
        found = pieces(value)
        reals = [value[piece.start : piece.end] for piece in found]
        kept = KEPT_WORDS.get(kind, frozenset()) if detected else frozenset()
        kept = frozenset() if kept.issuperset(map(fold, reals)) else kept
        sents, style = [], context.style()
        has_given_name = not announces_surname(context.before) or len(found) > 1
        if detected and kind == Kind.PERSON:
            # A pronoun may be somebody else's, so only a title or a relation overrules the name itself.
            gender = gender_by_context(context.before, "") or gender_of(reals[0]) or style.gender
            style = style._replace(gender=gender)
            has_given_name = has_given_name and (len(found) > 1 or is_given_name(value) or not is_name(value))
        count = sum(fold(real) not in kept for real in reals)
        for index, (piece, real) in enumerate(zip(found, reals, strict=True)):
            if fold(real) in kept or (detected and not joined(real)):
                sents.append(real)
            elif detected and kind == Kind.PERSON and 0 < index < len(reals) - 1 and is_particle(real, value):
                particles = {"de": ("von", "der"), "nl": ("van", "der")}.get(style.language, ("de", "la"))
                sents.append(particles[sents[-1] in particles])
            elif piece.form == "initials":
                sents.append(in_case(self.generator.initial(), "lower" if real.islower() else "upper"))
            elif piece.form != "word":
                sents.append(self.for_marked(real, FORM_KINDS[piece.form]))
            elif known := self._known(real):
                sents.append(known.translate(real))
            else:
                names_country = detected and kind in (Kind.PLACE, Kind.ADDRESS) and is_country(real)
                pool = "countries" if names_country else _pool(kind, has_given_name and not index, count)
                sents.append(self.adopt(real, in_case(self.generator.word(pool, style), case_form(real)), kind))
        gaps = [value[one.end : two.start] for one, two in pairwise(found)] + [value[found[-1].end :]]
        return "".join(text + gap for text, gap in zip(sents, gaps, strict=True))

    def _chinese(self, value: str, kind: Kind, context: Context) -> str:
        """Titles stay, and so do the words for a street, a firm and the like."""

        def swap(piece: re.Match[str]) -> str:
            if not piece["name"]:
                return self.for_detected(piece[0], kind_of(piece[0]))
            if kind != Kind.PERSON:
                is_kept = re.fullmatch(f"(?:{_CHINESE_KEPT})+", piece[0]) and piece[0] != value
                return piece[0] if is_kept else self.generator.chinese_name(surname=False) + piece["kept"]
            title = piece["kept"]
            gender = gender_by_context(title or context.before, context.after)
            return self.generator.chinese_name(gender, given=not title) + title

        return (_CHINESE_PERSON if kind == Kind.PERSON else _CHINESE_PIECE).sub(swap, value)

    def _number(self, value: str, *, detected: bool = False) -> str:
        inner = core(value)
        real, known = value[inner], self._known(value[inner])
        if known and known.kind != Kind.NUMBER and not joined(known.target).isdecimal():
            known = None
        if known:
            sent = known.translate(real)
        elif detected:
            sent = self.generator.formatted(number_format(real, international="+" in value[: inner.start]))
        else:
            sent = self.generator.number(re.sub(r"\d", "0", real))
        return value[: inner.start] + sent + value[inner.stop :]

    def _detected_date(self, value: str, kind: Kind) -> str | None:
        if ends := ends_of_range(value):
            return " to ".join(self.for_detected(end, kind) for end in ends)
        written, calendar = as_date(value, loosely=True), self._calendar
        if not written or not (real := calendar.read(written)):
            return None
        known = self._known(real.date().isoformat(), PhraseMatcher.exact) if written.has_day else None
        if known and (known_date := as_date(known.target)) and (day := known_date.read()):
            sent = datetime.combine(day, real.time())
        elif kind == Kind.PAST_DATE:
            sent = real - calendar.offset
        elif kind == Kind.BIRTH_DATE and "year" in written.fields:
            sent = self.generator.day_between(*calendar.births_of_the_age_of(real.date()))
        else:
            sent = self.generator.day_between(real.date() - timedelta(3650), real.date() + timedelta(3650))
        return written.write(sent, calendar.day_first)

    def _random_date(self, value: str) -> str:
        written = as_date(value)
        if written and "name" in written.fields:
            day = self.generator.day(range(1, 29), range(1, 13))
            sent = MONTHS[day.month - 1] + (f" {day.day}" if written.has_day else "")
            return sent + (f"{',' * written.has_day} {day.year}" if "year" in written.fields else "")
        if kind_of(value) != Kind.DATE:
            return self.for_marked(value, kind_of(value))
        # It is valid whichever of day and month comes first, since the real order would say something of the value.
        widths = [len(group) for group in folded_atoms(value)]
        year_first = widths[0] == 4
        one, two = widths[1:] if year_first else widths[:2]
        day = self.generator.day(range(1, 10 if two == 1 else 13), range(1, 10 if one == 1 else 13))
        middle, year = f"{day.month:0{one}}{day.day:0{two}}", str(day.year)
        return pour_digits(year + middle if year_first else middle + year[-widths[2] :], value)

    def _recall(self, known: Entry, value: str) -> str:
        is_number = known.kind == Kind.NUMBER and kind_of(value) == Kind.NUMBER
        return self._number(value) if is_number else known.translate(value)


def _pool(kind: Kind, is_given: bool, count: int) -> Pool:
    if kind == Kind.PERSON:
        return "given_names" if is_given else "surnames"
    if kind == Kind.ORGANISATION:
        return "companies" if count == 1 else "surnames"
    return "towns"
