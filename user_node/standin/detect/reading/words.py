"""Cutting a message into words."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

from user_node.pacing import cached_property, paced
from user_node.standin.detect.reading.lexicon import is_everyday
from user_node.standin.text.spelling import HAN, LETTERS, fold
from user_node.standin.text.wordlists import FOREIGN_TITLES, TITLES

_TOKEN = re.compile(rf"{LETTERS}(?:['’](?!(?i:s|ll|d|ve|re|m)\b){LETTERS})*+|\d+")
_ELISION = re.compile(r"(?:[dl]|dell|all|qu)['’](?=[A-ZÀ-Þ])")  # In French, the name in "d'Odile" starts after it.
_BEFORE_SENTENCE = re.compile(r'[.!?:\n"“„«¿¡*•]|\) ')


@dataclass
class Word:
    start: int
    end: int
    text: str
    language: str
    in_code: bool
    opens_sentence: bool
    line: int
    is_shouted: bool = False  # In a line of capitals, a capital says nothing.
    label: str = ""  # This is the label that the surer model gave.
    chance: float = 0.0
    person_chance: float = 0.0
    cased_chance: float = 0.0

    def __post_init__(self) -> None:
        self.folded, self.is_number = fold(self.text), self.text.isdecimal()

    @cached_property
    def is_everyday(self) -> bool:
        return not self.is_number and is_everyday(self.text, self.language)

    @property
    def has_capital(self) -> bool:
        return self.text[0].isupper() and not self.is_shouted


def find_words(text: str, code: bytearray, language_at: Callable[[int], str]) -> list[Word]:
    """Gives the words outside Chinese script."""
    text, words, line = re.sub(f"[{HAN}]", " ", text), list[Word](), 0
    for token in paced(list(_TOKEN.finditer(text))):
        (start, end), previous, language = token.span(), words[-1] if words else None, language_at(token.start())
        gap = text[previous.end if previous else 0 : start]
        if previous and gap in ("'", "’"):
            continue
        line += "\n" in gap
        if language != "en" and (elision := _ELISION.match(text, start)):
            start = elision.end()
        opens = not previous or bool(gap != " " and _BEFORE_SENTENCE.search(gap) and not _is_title(previous))
        words.append(Word(start, end, text[start:end], language, bool(code[start]), opens, line))
    for _, group in groupby(words, lambda word: word.line):
        inside = list(group)
        if text[inside[0].start : inside[-1].end].isupper() and sum(word.is_everyday for word in inside) >= 3:
            for word in inside:
                word.is_shouted = True
    return words


def _is_title(word: Word) -> bool:
    return word.folded in TITLES or word.text.lower() in FOREIGN_TITLES
