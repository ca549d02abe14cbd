"""A message as words, with what the two entity models made of each."""

import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property

from user_node.standin.code import code_mask
from user_node.standin.lexicon import is_everyday
from user_node.standin.ner import CASED, UNCASED, Tagger
from user_node.standin.spelling import LETTERS, fold
from user_node.standin.wordlists import TITLES

_TOKEN = re.compile(rf"{LETTERS}(?:['’](?!(?i:s|ll|d|ve|re|m)\b){LETTERS})*+|\d+")
_CONTEXT = 60


@dataclass
class Word:
    start: int
    end: int
    text: str
    in_code: bool
    opens_sentence: bool
    label: str = ""  # as the surer model has it
    chance: float = 0.0
    person_chance: float = 0.0
    cased_chance: float = 0.0

    @cached_property
    def folded(self) -> str:
        return fold(self.text)

    @cached_property
    def is_everyday(self) -> bool:
        return not self.is_number and is_everyday(self.text)

    @property
    def is_number(self) -> bool:
        return self.text.isdecimal()

    @property
    def has_capital(self) -> bool:
        return self.text[0].isupper()


class Reading:
    def __init__(self, text: str, tagger: Tagger) -> None:
        self.text = text
        self.code = code_mask(text)
        self.words: list[Word] = []
        for token in _TOKEN.finditer(text):
            start = token.start()
            if not (start and text[start - 1] in "'’" and self.words and self.words[-1].end == start - 1):
                self.words.append(Word(*token.span(), token[0], bool(self.code[start]), self._opens_sentence(start)))
        self._starts = [word.start for word in self.words]
        lowered = "".join(character.lower()[0] for character in text)  # keeps every position
        for model, version in (CASED, text), (UNCASED, lowered):
            for tag in tagger(model, version) if self.words else []:
                word = self.words[self.index_at(tag.start)]
                if word.start <= tag.start < word.end:
                    word.label, word.chance = (
                        (tag.label, tag.chance) if tag.chance > word.chance else (word.label, word.chance)
                    )
                    word.person_chance = max(word.person_chance, tag.chance * (tag.label == "PER"))
                    word.cased_chance = max(word.cased_chance, tag.chance * (model == CASED))

    def index_at(self, position: int) -> int:
        """Of the last word that starts at or before `position`."""
        return max(0, bisect_right(self._starts, position) - 1)

    def gap(self, index: int) -> str:
        """What lies between a word and the next."""
        return self.text[self.words[index].end : self.words[index + 1].start]

    def follows(self, cue: re.Pattern[str], position: int) -> bool:
        """`cue` ends in \\Z."""
        return bool(cue.search(self.text, max(0, position - _CONTEXT), position))

    def _opens_sentence(self, start: int) -> bool:
        if not self.words:
            return True
        previous = self.words[-1]
        gap = self.text[previous.end : start]
        return bool(re.search(r'[.!?:\n"“*•]|\) ', gap)) and previous.folded not in TITLES
