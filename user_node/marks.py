"""The `<secret>` and `<public>` marks in a message."""

import re
import unicodedata
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple

from splitveil.errors import BadInput

_TAG = re.compile(r"<\s*(/\s*)?([a-z]{4,8})\s*>", re.IGNORECASE)
_HALF_MARK = re.compile(r"</?secret(?![\w\s=/>:.-])|</?secret\s[^=<>]*$|(?<![<\w/])/?secret>", re.IGNORECASE)
# As a web page escapes it, or in a forum's or a template's brackets.
_FOREIGN_MARK = re.compile(r"&lt;/?secret&gt;|\[/secret\]|\{/secret\}|<\s*(/\s*)?secret\s*>", re.IGNORECASE)
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
_MARKS = ("secret", "public")


class Span(NamedTuple):
    start: int
    end: int


@dataclass(frozen=True)
class Marked:
    text: str  # without the marks
    secret: tuple[Span, ...] = ()
    public: tuple[Span, ...] = ()


def parse_marks(message: str) -> Marked:
    """A mark that is unclosed, nested or misspelt is refused, since guessing could send the secret."""
    text, cursor = "", 0
    spans: dict[str, list[Span]] = {name: [] for name in _MARKS}
    opened: tuple[str, int] | None = None
    for tag in _TAG.finditer(message):
        closes, name = bool(tag[1]), tag[2].lower()
        if opened and opened[0] == "secret" and name != "secret":
            continue  # What a secret holds is its own business, and may not change what happens.
        if name not in _MARKS:
            if meant := get_close_matches(name, _MARKS, cutoff=0.8):
                raise BadInput(f"<{name}> looks like a misspelt <{meant[0]}> mark")
            continue
        text, cursor = text + message[cursor : tag.start()], tag.end()
        if closes and opened and opened[0] == name:
            spans[name].append(Span(opened[1], len(text)))
            opened = None
        elif opened:
            raise BadInput(f"a <{opened[0]}> mark is not closed before the next mark")
        elif closes:
            raise BadInput(f"</{name}> closes a mark that was never opened")
        else:
            opened = name, len(text)
    if opened:
        raise BadInput(f"a <{opened[0]}> mark is never closed")
    text += message[cursor:]
    edges = [0, *(edge for span in spans["secret"] for edge in span), len(text)]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        _refuse_near_marks(text[start:end])
    secret, public = (tuple(span for span in spans[name] if text[span.start : span.end].strip()) for name in _MARKS)
    return Marked(text, secret, public)


def _refuse_near_marks(unmarked: str) -> None:
    as_it_looks = _INVISIBLE.sub("", unicodedata.normalize("NFKC", unmarked))
    if _HALF_MARK.search(as_it_looks):
        raise BadInput("a <secret> mark lacks one of its angle brackets")
    if _FOREIGN_MARK.search(as_it_looks):
        raise BadInput("a <secret> mark has other brackets, or full-width or invisible characters; type it again")
