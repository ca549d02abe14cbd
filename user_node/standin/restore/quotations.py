"""Where a tool's arguments quote a text that was sent, the real value must come back exactly as that text has it.

An edit is applied by exact match, so `Jos\\u00e9` in a file may not come back as `José`, nor a CRLF as a newline.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from os.path import commonprefix
from typing import NamedTuple

from user_node.messages.json_text import opens_json, strings_in, unescaped
from user_node.messages.spans import Edited, Span, overlapping
from user_node.pacing import cached_property
from user_node.standin.core.draft import Draft

_CONTEXT, _ENOUGH_CONTEXT = 200, 4  # characters


class _Source(NamedTuple):
    real: str
    sent: Edited


class Quotations:
    def __init__(self, drafts: Sequence[Draft]) -> None:
        self._drafts = drafts

    def real(self, before: str, written: str, after: str) -> str | None:
        """Gives what stood in the place of `written`, in the sent text whose surroundings are most like these."""
        before, after = before[-_CONTEXT:][::-1], after[:_CONTEXT]
        best, likeness = None, max(1, min(_ENOUGH_CONTEXT, len(before) + len(after)))
        for source in self._sources:
            text = source.sent.text
            for place in _swapped_places(source.sent, written):
                theirs = (
                    text[max(0, place.start - _CONTEXT) : place.start][::-1],
                    text[place.end : place.end + _CONTEXT],
                )
                shared = sum(len(commonprefix(pair)) for pair in zip((before, after), theirs, strict=True))  # noqa: RUF071
                # Of two that fit alike, the later is the file as it was last read.
                if shared >= likeness:
                    best, likeness = source.real[slice(*source.sent.back(place))], shared
        return best

    @cached_property
    def _sources(self) -> list[_Source]:
        drafts = (draft for draft in self._drafts if draft.chosen)
        return [source for draft in drafts for source in draft.remember("sources", partial(_sources_in, draft))]


def _sources_in(draft: Draft) -> list[_Source]:
    sources = [_Source(draft.message.text, draft.sent())]
    # A tool may wrap the file that it read in JSON. A quotation of that file stays inside one string.
    if opens_json(text := draft.message.text):
        quotes = [(at, at + 1, "\0") for start, end in strings_in(text) for at in (start - 1, end)]
        plain = unescaped(Edited(text, quotes).text)
        swaps = [(*plain.forward(each), unescaped(each.sent).text) for each in draft.choices()]
        sources.append(_Source(plain.text, Edited(plain.text, swaps)))
    return sources


def _swapped_places(sent: Edited, written: str) -> Iterator[Span]:
    """Yields each place where the sent text has these characters, as one or more whole swaps."""
    start = -1
    while (start := sent.text.find(written, start + 1)) >= 0:
        place = Span(start, start + len(written))
        if overlapping(sent.new, *place) and sent.forward(sent.back(place)) == place:
            yield place
