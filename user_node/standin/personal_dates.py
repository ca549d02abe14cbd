"""Which dates are somebody's own."""

import re
from collections.abc import Iterator

from user_node.standin.dates import find_dates
from user_node.standin.kinds import Found, Kind
from user_node.standin.quantities import is_quantity

_LIFE_EVENT = re.compile(
    r"\b(?:born|birth\w*|dob|d\.o\.b|admitted|admission|discharged?|appointment|diagnosed|surgery|seen|visit|follow-up"
    r"|wedding|married|anniversary|hired|patient|pt|my|our|i|we)\b[^.!?]{0,60}\Z",
    re.IGNORECASE,
)
_BIRTH = re.compile(r"\b(?:born(?: in| on)?|dob|date of birth|birth ?(?:year|date))\W{0,3}(?:is )?\Z", re.IGNORECASE)


def find_personal_dates(text: str, code: bytearray, *, about_somebody: bool, strict: bool) -> Iterator[Found]:
    """If one day moves they all do, or the intervals between them would be wrong."""
    dates = [date for date in find_dates(text, lone_fields=True) if date.read()]
    days = [date for date in dates if date.has_day and not _is_verb(text[date.start : date.end])]
    all_move = about_somebody or any(_LIFE_EVENT.search(text, max(0, d.start - 80), d.start) for d in days)
    for day in days:
        is_history = len(year := day.fields.get("year", "")) == 4 and int(year) < 1900
        if strict or (all_move and not is_history):
            yield Found(day.start, day.end, Kind.DATE)
    for date in dates:
        if date.has_day or code[date.start] or is_quantity(text, date.start, date.end):
            continue
        is_birth = _BIRTH.search(text, max(0, date.start - 30), date.start)
        if (strict and text[date.start : date.end] != "May") or (is_birth and len(date.fields) > 1):
            yield Found(date.start, date.end, Kind.DATE)


def _is_verb(written: str) -> bool:
    return bool(re.fullmatch(r"\d+ may", written))
