"""Where a known value could begin in a text, so that a long history need not be read word by word for each request."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from itertools import compress, count

from user_node.messages.spans import Span, overlapping
from user_node.pacing import paced
from user_node.standin.text.matcher import HEAD
from user_node.standin.text.spelling import atoms


class WordIndex:
    """It holds how the text goes on from each word of the `spans`, in the form of a `PhraseMatcher`'s heads."""

    def __init__(self, text: str, spans: list[Span]) -> None:
        self.text, self.spans = text, spans
        self._heads: list[str] = []
        self._starts = array("I")
        distinct: dict[str, str] = {}
        for span in paced(spans):
            words = list(atoms(text, *span, humps=True))
            for first, word in enumerate(paced(words) if len(words) > 1000 else words):
                for head in _heads(each.folded for each in words[first : first + HEAD]):
                    self._heads.append(distinct.setdefault(head, head))
                    self._starts.append(word.start)

    def starts(self, heads: Set[str]) -> dict[Span, list[int]]:
        """Gives the places in each span at which a value with one of these heads could begin."""
        found = defaultdict[Span, list[int]](list)
        for start in compress(self._starts, map(heads.__contains__, self._heads)) if heads else ():
            found[overlapping(self.spans, start, start + 1)[0]].append(start)
        return found


def _heads(words: Iterable[str]) -> Iterator[str]:
    head = ""
    for word in words:
        head += word
        yield head[:HEAD]
        if len(head) <= HEAD and head.endswith("s"):  # It may be a plural.
            yield head[:-1]
        if len(head) >= HEAD:
            return


class Stretches:
    """These are the first characters and the lengths of some strings, which say where in a text to look for them."""

    def __init__(self) -> None:
        self._sizes = defaultdict[int, dict[tuple[str, ...], set[int]]](dict)

    def add(self, head: str, size: int) -> None:
        self._sizes[len(head)].setdefault(tuple(head), set()).add(size)

    def within(self, text: str) -> Iterator[tuple[int, str]]:
        """Gives each stretch that could be one of them, with its start."""
        for length, sizes in self._sizes.items():
            heads = zip(*(text[skip:] for skip in range(length)), strict=False)
            for start in compress(count(), map(sizes.__contains__, heads)):
                for size in sizes[tuple(text[start : start + length])]:
                    if start + size <= len(text):
                        yield start, text[start : start + size]
