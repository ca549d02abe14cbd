"""The `<secret>` and `<public>` marks in a message."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple

from splitveil.errors import BadInput

_TAG = re.compile(r"<\s*(/?)\s*([a-z]{4,8})\s*>", re.IGNORECASE)
_HALF_MARK = re.compile(r"</?secret(?![\w\s=/>:.-])|</?secret\s[^=<>]*$|(?<![<\w/])/?secret>", re.IGNORECASE)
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
            if get_close_matches(name, ["secret"], cutoff=0.8):
                raise BadInput(f"<{name}> looks like a misspelt <secret> mark")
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
    if any(_HALF_MARK.search(text[start:end]) for start, end in zip(edges[::2], edges[1::2], strict=True)):
        raise BadInput("a <secret> mark lacks one of its angle brackets")
    secret, public = (tuple(span for span in spans[name] if text[span.start : span.end].strip()) for name in _MARKS)
    return Marked(text, secret, public)
