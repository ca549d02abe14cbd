"""Restoring the dates of a reply: stand-ins in a format of the model's own, and dates that it worked out from one."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from datetime import date, datetime, timedelta
from functools import partial
from typing import NamedTuple

from dateutil.relativedelta import relativedelta

from user_node.pacing import paced
from user_node.standin.core.draft import Draft, State
from user_node.standin.kinds import DATES, Kind
from user_node.standin.text.calendar import Calendar
from user_node.standin.text.dates import WrittenDate, as_date, find_dates

_COUNTS = "one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_INTERVAL = re.compile(
    rf"\b(?P<count>\d{{1,4}}|an?|the|next|following|previous|{'|'.join(_COUNTS)})[ -](?:more |calendar )?"
    r"(?P<unit>day|night|week|fortnight|month|year)s?\b",
    re.IGNORECASE,
)
_NEAR_DAYS, _FAR_TIMES = 62, 3


class _Anchor(NamedTuple):
    """A date that the model has seen."""

    sent: date
    real: date | None  # None for a marked date, from which nothing can be worked out
    kind: Kind | None  # None for one that was sent as written


class ReplyDates:
    def __init__(self, drafts: Sequence[Draft], calendar: Calendar, is_anothers: Callable[[date], bool]) -> None:
        """`is_anothers` says whether a date is the stand-in of a value that some other request holds."""
        self._calendar, self._is_anothers = calendar, is_anothers
        self._anchors: list[_Anchor] = []
        for draft in drafts:
            self._anchors += draft.remember(
                ("swapped dates", *vars(calendar).values()), partial(_swapped, draft, calendar)
            )
        self._has_stand_ins, intervals = bool(self._anchors), dict[relativedelta, None]()
        for draft in (each for each in drafts if self and each.state != State.REPLY):
            key = "sent dates", calendar.day_first, calendar.today.year
            anchors, steps = draft.remember(key, partial(_unswapped, draft, calendar))
            self._anchors += anchors
            intervals |= steps
        self._anchors, self._intervals = list(dict.fromkeys(self._anchors)), list(intervals)

    def __bool__(self) -> bool:
        return self._has_stand_ins

    def copy(self) -> "ReplyDates":
        """Each reply has a copy, since the dates that it works out are anchors for it alone."""
        twin = copy(self)
        twin._anchors = list(self._anchors)
        return twin

    def restore(self, written: WrittenDate, reply: str) -> str | None:
        """The real date in the same format, or None if that is not clear. Dates must be given in their order."""
        day_first = self._calendar.day_first
        intervals = self._intervals + _intervals_in(reply[max(0, written.start - 400) : written.start])
        years = (
            {0}
            if "year" in written.fields
            else {anchor.sent.year + step for anchor in self._anchors for step in (0, 1)}
        )
        days = [day for year in sorted(years) if written.has_day and (day := written.read(day_first, year))]
        if not days:
            return None
        day = days[0] if len(days) == 1 else min(days, key=self._distance)
        if real := self._real(day.date(), intervals, has_year="year" in written.fields):
            return written.write(datetime.combine(real, day.time()), day_first)
        return None

    def _distance(self, day: datetime) -> timedelta:
        return min(abs(day.date() - anchor.sent) for anchor in self._anchors)

    def _real(self, day: date, intervals: list[relativedelta], *, has_year: bool) -> date | None:
        if same := {anchor.real for anchor in self._anchors if anchor.sent == day}:
            return same.pop() if len(same) == 1 else None
        for sent, real, kind in self._anchors:
            if kind == Kind.BIRTH_DATE and real and (sent.month, sent.day) == (day.month, day.day):
                return real + relativedelta(years=day.year - sent.year)
        anchor = self._worked_out_from(day, intervals)
        if not anchor or not anchor.real or anchor.kind != Kind.PAST_DATE or (has_year and self._is_anothers(day)):
            return day if anchor and anchor.kind is None else None
        # Months differ in length, so an interval in months is taken again from the real date.
        steps = (step * sign for step in intervals for sign in (1, -1) if _moved(anchor.sent, step * sign) == day)
        real = _moved(anchor.real, next(steps, day - anchor.sent))
        self._anchors.append(_Anchor(day, real, Kind.PAST_DATE))
        return real

    def _worked_out_from(self, day: date, intervals: list[relativedelta]) -> _Anchor | None:
        """The anchor that a stated interval leads from, or else one that is far nearer than any of another kind."""
        anchors = sorted(self._anchors, key=lambda anchor: abs(day - anchor.sent))
        fitting = [
            a for a in anchors if any(day in (_moved(a.sent, step), _moved(a.sent, -step)) for step in intervals)
        ]
        if fitting:
            return fitting[0] if len({anchor.kind for anchor in fitting}) == 1 else None
        nearest, distance = anchors[0], abs(day - anchors[0].sent).days
        rivals = [
            each for each in anchors if each.kind != nearest.kind and abs(day - each.sent).days <= _FAR_TIMES * distance
        ]
        return nearest if distance <= _NEAR_DAYS and not rivals else None


def _swapped(draft: Draft, calendar: Calendar) -> list[_Anchor]:
    anchors = []
    swaps = {
        (draft.at(span), each.stand_in, each.kind): None for span, each in draft.chosen.items() if each.kind in DATES
    }
    for real, stand_in, kind in paced(list(swaps)):
        written = as_date(real)
        real_day = written and kind != Kind.DATE and calendar.read(written)
        order = written.day_first if written and real_day and written.day_first is not None else calendar.day_first
        year = (real_day - calendar.offset).year if real_day else calendar.today.year
        for sent in find_dates(stand_in):
            if sent.has_day and (day := sent.read(order, year)):
                moved = day.date() + calendar.offset if kind == Kind.PAST_DATE else None
                anchors.append(_Anchor(day.date(), real_day.date() if real_day else moved, kind))
    return anchors


def _unswapped(draft: Draft, calendar: Calendar) -> tuple[list[_Anchor], dict[relativedelta, None]]:
    """Gives the dates and the intervals that were sent as written."""
    anchors, intervals = list[_Anchor](), dict[relativedelta, None]()
    for text in paced(draft.unswapped()):
        intervals |= dict.fromkeys(_intervals_in(text))
        days = (each.read(calendar.day_first, calendar.today.year) for each in find_dates(text) if each.has_day)
        anchors += [_Anchor(day.date(), day.date(), None) for day in days if day]
    return anchors, intervals


def _moved(day: date, step: relativedelta | timedelta) -> date | None:
    with suppress(OverflowError, ValueError):
        return day + step
    return None


def _intervals_in(text: str) -> list[relativedelta]:
    found = []
    for word, unit in {(each["count"].lower(), each["unit"].lower()) for each in _INTERVAL.finditer(text)}:
        count = int(word) if word.isdecimal() else _COUNTS.index(word) + 1 if word in _COUNTS else 1
        days = {"day": 1, "night": 1, "week": 7, "fortnight": 14}.get(unit, 0) * count
        found.append(relativedelta(days=days, months={"month": 1, "year": 12}.get(unit, 0) * count))
    return sorted(found, key=lambda step: (step.years, step.months, step.days))
