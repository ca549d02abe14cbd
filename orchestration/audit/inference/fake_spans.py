"""The generator of stand-ins is public, so a provider can ask of any name or number whether it could have drawn it."""

import re
from functools import cache
from typing import NamedTuple

from user_node.standin.core.generator import ENDINGS
from user_node.standin.text.frequencies import zipf
from user_node.standin.text.people import name_pool
from user_node.standin.text.wordlists import STOP_WORDS

LANGUAGES = ("en", "de", "fr", "es", "pt", "it", "nl")
EVERYDAY = 4.2  # On the Zipf scale, a word this common is no name when it opens a sentence.
SHORT_NUMBER, LONG_NUMBER = 4, 7  # digits
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_PIECE = (
    rf"(?P<date>\b(?:\d\d?(?:st|nd|rd|th)? {_MONTH}|{_MONTH} \d\d?(?:st|nd|rd|th)?\b)(?:,? \d{{4}})?)"
    r"|(?P<address>\b[\w+-]{1,64}(?:[.@][\w-]{1,64}){0,8}[.@][\w-]{1,64}\.[a-z]{2,6}\b)"
    r"|(?P<number>\b\d+(?:[-./ ]\d+)*\b)"
    r"|(?P<word>[^\W_\u2e80-\u9fff]+)"
)


class Candidate(NamedTuple):
    """This is a name, a number or an address in a text."""

    start: int
    end: int
    kind: str
    looks_fake: bool

    @property
    def can_be_guessed(self) -> bool:
        return self.kind == "name" or (self.kind == "number" and self.end - self.start <= SHORT_NUMBER)


def candidates(text: str) -> list[Candidate]:
    found: list[Candidate] = []
    for piece in _pieces().finditer(text):
        if not (own := _judge(piece)):
            continue
        last = found[-1] if found else None
        if last and own.kind == "name" and last[2:] == own[2:] and text[last.end : own.start] in (" ", "-"):
            own = own._replace(start=found.pop().start)
        found.append(own)
    return found


def _judge(piece: re.Match[str]) -> Candidate | None:
    text, (start, end), kind = piece[0], piece.span(), piece.lastgroup
    if kind == "date":
        return Candidate(start, end, kind, True)
    if kind == "address":
        return Candidate(start, end, kind, text.endswith("example.com"))
    digits = sum(map(str.isdigit, text))
    if kind == "number":
        # A drawn number has no zero, unless it keeps a format. Few long numbers get past the detectors.
        return Candidate(start, end, kind, digits >= LONG_NUMBER or (digits > 1 and "0" not in text))
    if digits:
        return Candidate(start, end, "code", digits >= LONG_NUMBER or bool(re.fullmatch(r"[A-Z]{2}\d{6}", text)))
    if kind == "chinese" or _could_be_drawn(text.capitalize()):
        return Candidate(start, end, "name", True)
    if text[0].isupper() and text.lower() not in STOP_WORDS:
        opens_sentence = piece.string[max(start - 3, 0) : start].rstrip(" \"'(")[-1:] in ".!?:\n"
        return None if opens_sentence and zipf(text) > EVERYDAY else Candidate(start, end, "name", False)
    return None


def _could_be_drawn(word: str) -> bool:
    names, invented = _drawn()
    return word in names or word in invented


@cache
def _drawn() -> tuple[frozenset[str], frozenset[str]]:
    """Returns the generator's names, and the towns and companies that it makes of surnames."""
    surnames = {name for language in LANGUAGES for name in name_pool("surnames", language)}
    given = {name for language in LANGUAGES for name in (*name_pool("female", language), *name_pool("male", language))}
    towns = {name + ending for name in surnames for ending in ENDINGS["towns"]}
    companies = {name[:5].rstrip("aeiouy") + ending for name in surnames for ending in ENDINGS["companies"]}
    return frozenset(surnames | given), frozenset(towns | companies)


@cache
def _pieces() -> re.Pattern[str]:
    surnames = "".join(name for name in name_pool("surnames", "zh") if len(name) == 1)
    given = "".join(name_pool("female", "zh") + name_pool("male", "zh"))
    return re.compile(f"(?P<chinese>[{surnames}][{given}]{{2}})|{_PIECE}")
