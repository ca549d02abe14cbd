"""One message, as the recognizers read it. Each of its readings is worked out when it is first asked for."""

import re
from bisect import bisect_right
from collections.abc import Sequence

from user_node.messages.spans import Located, blanked
from user_node.pacing import cached_property
from user_node.standin.detect.ner import Tagger
from user_node.standin.detect.reading.code import STATEMENT, code_mask
from user_node.standin.detect.reading.language import Passage
from user_node.standin.detect.reading.structure import Field, find_fields
from user_node.standin.detect.reading.tagging import tag_words
from user_node.standin.detect.reading.words import Word, find_words
from user_node.standin.kinds import Found
from user_node.standin.text.calendar import Calendar
from user_node.standin.text.people import is_given_name
from user_node.standin.text.spelling import UNSPACED

_IN_IDENTIFIER = re.compile(r"_|\w\.\w|[a-z][A-Z]|\w[(=]")
_DOCUMENTATION = re.compile(
    r'^[ \t]*+(?:"""|/\*\*|\* @\w|:param |Args:$|Parameters\n\s*+---|"[A-Z][a-z]{3,}+[A-Z]\w++",$)', re.MULTILINE
)
_SET_OFF = re.compile(r"[-+]?(?:[ \t]{2}|\t| ?\*[ /]|#|//|/\*|\"\"\")")
_CONTEXT = 60
_LONGEST_WORDED = 400  # A longer value that is hidden already is data, and is not cut into words.


class Document:
    """`text` has its escapes undone, and stand-ins in place of marked values."""

    def __init__(self, text: str, tagger: Tagger, calendar: Calendar, *, strict: bool) -> None:
        self.text, self.tagger, self.calendar, self.strict = text, tagger, calendar, strict
        self.code = code_mask(text)
        self.passages: Sequence[Passage] = ()  # These are the passages that are not English.
        self.found: list[Found] = []  # This is what the earlier stages found, and is hidden.
        self.names: list[Found] = []  # These are all the names, well known or not.

    def at(self, span: Located) -> str:
        return self.text[span.start : span.end]

    @cached_property
    def spaced(self) -> str:
        """Gives the text with blanks for scripts that have no spaces, so that a number beside them is a word
        of its own.
        """
        return re.sub(f"[{UNSPACED}。、]", " ", self.text)

    @cached_property
    def fields(self) -> list[Field]:
        return list(find_fields(self.text))

    def unclaimed(self) -> str:
        """Gives the spaced text, with blanks for what has been found."""
        return blanked(self.spaced, self.found)

    def language_at(self, position: int) -> str:
        index = bisect_right(self.passages, position, key=lambda passage: passage.start) - 1
        return self.passages[index].language if index >= 0 and position < self.passages[index].end else "en"

    def follows(self, cue: re.Pattern[str], position: int) -> bool:
        """`cue` ends in \\Z."""
        return bool(cue.search(self.text, max(0, position - _CONTEXT), position))

    @cached_property
    def words(self) -> list[Word]:
        """Gives the words outside Chinese script, with their tags. Asking for them runs the entity models."""
        text, blobs = self.text, [each for each in self.found if each.end - each.start > _LONGEST_WORDED]
        words = find_words(blanked(text, blobs), self.code, self.language_at)
        tag_words(text, self.unclaimed(), words, self.tagger, self.in_program)
        for word in words:
            # Prose can be mistaken for code, so a whole word that is surely a person counts wherever it is.
            if word.in_code and word.person_chance > 0.9 and (word.text.istitle() or is_given_name(word.text)):
                is_key = self.code[word.start] != STATEMENT and not word.has_capital
                word.in_code = is_key or bool(_IN_IDENTIFIER.search(text, max(0, word.start - 2), word.end + 2))
        return words

    @cached_property
    def is_cased(self) -> bool:
        """Where the writer uses capitals, a word without one is less likely to be a name."""
        return any(word.text.istitle() and len(word.text) > 1 for word in self.words)

    @cached_property
    def is_program(self) -> bool:
        return STATEMENT in self.code or bool(_DOCUMENTATION.search(self.text))

    def in_program(self, position: int) -> bool:
        """Whether its line is a statement, a comment or part of a docstring, rather than prose around the program."""
        start = self.text.rfind("\n", max(0, position - 400), position) + 1 or max(0, position - 400)
        is_inside = self.is_program and _SET_OFF.match(self.text, start)
        return bool(is_inside) or STATEMENT in self.code[start : position + 1]

    def index_at(self, position: int) -> int:
        """Gives the index of the last word that starts at or before `position`."""
        return max(0, bisect_right(self.words, position, key=lambda word: word.start) - 1)

    def word_at(self, position: int) -> Word | None:
        word = self.words[self.index_at(position)] if self.words else None
        return word if word and word.start <= position < word.end else None

    def gap(self, index: int) -> str:
        """Gives what lies between a word and the next."""
        return self.text[self.words[index].end : self.words[index + 1].start]
