"""Which dates are somebody's own."""

import re
from collections.abc import Iterator

from user_node.standin.dates import RANGES, WrittenDate, find_dates
from user_node.standin.kinds import Found, Kind
from user_node.standin.quantities import is_quantity

_LIFE_EVENT = re.compile(
    r"\b(?:born|birth\w*|dob|d\.o\.b|admitted|admission|discharged?|appointment|diagnosed|surgery|seen|visit|follow-up"
    r"|wedding|married|anniversary|hired|patient|pt|my|our|i|we)\b[^.!?]{0,60}\Z",
    re.IGNORECASE,
)
_BEFORE_A_DAY = re.compile(r"\b(?:on|since|until|admitted|discharged|seen|dated):? \Z", re.IGNORECASE)
_BIRTH = re.compile(r"\b(?:born(?: in| on)?|dob|date of birth|birth ?(?:year|date))\W{0,3}(?:is )?\Z", re.IGNORECASE)


def find_personal_dates(text: str, code: bytearray, *, about_somebody: bool, strict: bool) -> Iterator[Found]:
    """If one day moves they all do, or the intervals between them would be wrong."""
    dates = [date for date in find_dates(text, lone_fields=True) if date.read() and _is_meant_as_date(date, text)]
    days = [date for date in dates if date.has_day and (strict or not _is_history(date))]
    spans = [match.span() for form in RANGES for match in form.finditer(text)] + [(d.start, d.end) for d in days]
    if strict or about_somebody or any(_LIFE_EVENT.search(text, max(0, start - 80), start) for start, _ in spans):
        yield from (Found(start, end, Kind.DATE) for start, end in spans)
    for date in dates:
        is_birth_month = len(date.fields) > 1 and _BIRTH.search(text, max(0, date.start - 30), date.start)
        if not date.has_day and not code[date.start] and (strict or is_birth_month):
            yield Found(date.start, date.end, Kind.DATE)


def _is_meant_as_date(date: WrittenDate, text: str) -> bool:
    written = text[date.start : date.end]
    if "year" in date.fields and date.has_day:
        return True
    if re.fullmatch(r"\d+ may|May|1/[234]|2/3|3/4", written) or is_quantity(text, date.start, date.end):
        return False
    return "one" not in date.fields or bool(_BEFORE_A_DAY.search(text, max(0, date.start - 15), date.start))


def _is_history(date: WrittenDate) -> bool:
    return len(year := date.fields.get("year", "")) == 4 and int(year) < 1900
