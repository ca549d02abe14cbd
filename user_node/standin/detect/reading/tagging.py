"""Which words the entity models are asked about. They take most of the time, so they read as little as they can."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable

from user_node.messages.spans import Edited, Span, gaps
from user_node.pacing import paced
from user_node.standin.detect.ner import BREAK, CASED, UNCASED, Tag, Tagger, cased_vocabulary
from user_node.standin.detect.reading.lexicon import is_term, is_word
from user_node.standin.detect.reading.words import Word
from user_node.standin.text.frequencies import zipf
from user_node.standin.text.people import is_given_name, is_name
from user_node.standin.text.wordlists import LEGAL_FORMS, STOP_WORDS, TITLES, word_set

_REACH = 4  # A model sees so many words on each side of one in doubt.
_MOST_READINGS = 2  # After so many, a word keeps what the models made of it.
_LONGEST_GAP, _LONGEST_WORD = 12, 40  # characters
_IN_A_CODE = re.compile(r"[A-Za-z]\d+[A-Za-z]|\d[A-Za-z]+\d")
_BEFORE_A_NAME = TITLES | word_set("name named called dear by")
_AFTER_A_NAME = LEGAL_FORMS | word_set("office orchestra said says")
_NAMING = re.compile(r"(?:name is|(?:work|live|arriv|return|mov)\w* (?:at|for|in|to)|(?:am|m) (?:from|in)) \Z")


def tag_words(text: str, unclaimed: str, words: list[Word], tagger: Tagger, in_program: Callable[[int], bool]) -> None:
    """`unclaimed` has blanks for what is hidden already. Each model reads the words whose case it was trained on."""
    # Pieces of keys and hashes are many tokens long, and say nothing about the words beside them.
    readable = [
        len(word.text) <= _LONGEST_WORD
        and (unclaimed[word.start] != " " or word.text.istitle())
        and not _IN_A_CODE.search(text, max(0, word.start - 2), word.end + 2)
        for word in words
    ]
    capitals = {word.line for word in words if word.text.istitle() and not word.opens_sentence and word.text != "I"}
    doubted: dict[str, list[int]] = {CASED: [], UNCASED: []}
    alike = defaultdict[tuple[str, ...], list[Word]](list)
    for index, word in enumerate(paced(words)):
        is_unit = len(word.text) < 4 and text[word.start - 1 : word.start].isdecimal()
        is_open = readable[index] and unclaimed[word.start] != " " and not is_unit
        if is_open and _may_be_name(text, words, index, word.line in capitals, in_program):
            # An everyday word is a name only by its context, so its neighbours must repeat too.
            around = words[max(0, index - 1) : index + 2] if word.is_everyday else [word]
            alike[key := tuple(each.text for each in around if not each.is_number)].append(word)
            if len(alike[key]) <= _MOST_READINGS:
                is_cased = word.has_capital and not (word.text.isupper() and len(word.text) > 4)
                doubted[CASED if is_cased else UNCASED].append(index)
    _read(text, words, _passages(text, words, readable, doubted[CASED]), CASED, tagger)
    doubted[UNCASED] += [index for index in doubted[CASED] if _needs_second_opinion(words[index])]
    _read(text, words, _passages(text, words, readable, sorted(doubted[UNCASED])), UNCASED, tagger)
    for same in alike.values():
        surest = max(same, key=lambda word: word.chance)
        for word in (each for each in same[_MOST_READINGS:] if each.text == surest.text):
            word.label, word.chance = surest.label, surest.chance
            word.person_chance, word.cased_chance = surest.person_chance, surest.cased_chance


def _may_be_name(
    text: str, words: list[Word], index: int, line_has_capitals: bool, in_program: Callable[[int], bool]
) -> bool:
    word = words[index]
    if word.language == "ru" and not word.text.isascii():
        return False  # The models know no Russian.
    if word.is_number or word.folded in STOP_WORDS or word.in_code:
        return word.text == "US" or (word.text.istitle() and is_given_name(word.text))
    if word.has_capital:
        if word.is_everyday and not is_name(word.text):
            if word.language != "en" and (word.opens_sentence or word.language == "de"):
                return zipf(word.text, word.language) < 4.5
            following = words[min(len(words) - 1, index + 1)]
            if word.opens_sentence and following.start == word.end + 1 and following.text.istitle():
                return following.text != "I" and zipf(word.text) < 5
            return not word.opens_sentence and not (word.text.isupper() and len(word.text) > 2)
        return word.text.istitle() or not in_program(word.start)
    if not word.is_everyday:
        if is_name(word.text) or word.text.title() in cased_vocabulary():
            return True
        # A writer who uses capitals seldom leaves them off a name, and a rare word is more often a term.
        if line_has_capitals or in_program(word.start):
            return word.language == "en" and word.text.islower() and not is_word(word.folded) and not is_term(word.text)
        return True
    if line_has_capitals or in_program(word.start):
        return False
    before, after = words[max(0, index - 1)], words[min(len(words) - 1, index + 1)]
    if before.folded in _BEFORE_A_NAME or after.folded in _AFTER_A_NAME or word.folded in LEGAL_FORMS:
        return True
    is_given = is_given_name(word.text) and zipf(word.text, word.language) < 5.3
    return is_given or bool(_NAMING.search(text, max(0, word.start - 16), word.start))


def _needs_second_opinion(word: Word) -> bool:
    """Whether the cased model let a word pass that looks like a name, or took a given name for something else."""
    if word.in_code or not word.text.istitle() or word.person_chance > 0.5:
        return False
    return is_given_name(word.text) or (word.chance < 0.5 and (word.language == "en" or not word.is_everyday))


def _passages(text: str, words: list[Word], readable: list[bool], indices: list[int]) -> list[Span]:
    """Gives the words around each of the given ones, with the full stop at their end."""

    def are_joined(index: int) -> bool:
        return readable[index] and readable[index + 1] and words[index + 1].start - words[index].end <= _LONGEST_GAP

    ranges: list[list[int]] = []
    for index in indices:
        first = last = index
        while first > max(0, index - _REACH) and are_joined(first - 1):
            first -= 1
        while last < min(len(words) - 1, index + _REACH) and are_joined(last):
            last += 1
        if ranges and (first <= ranges[-1][1] or (first == ranges[-1][1] + 1 and are_joined(first - 1))):
            ranges[-1][1] = last
        else:
            ranges.append([first, last])
    ends = ((words[first].start, words[last].end) for first, last in ranges)
    return [Span(start, end + text.startswith((".", "?", "!"), end)) for start, end in ends]


def _read(text: str, words: list[Word], passages: list[Span], model: str, tagger: Tagger) -> None:
    read = Edited(text, [(*gap, BREAK if gap.start else "") for gap in gaps(Span(0, len(text)), passages)])
    for tag in tagger(model, read.text) if passages else ():
        start = read.back(tag).start
        word = words[max(0, bisect_right(words, start, key=lambda word: word.start) - 1)]
        if word.start <= start < word.end:
            _take(word, tag, cased=model == CASED)


def _take(word: Word, tag: Tag, *, cased: bool) -> None:
    # The cased model takes most words in capitals for names.
    if cased and word.text.isupper() and word.is_everyday and len(word.text) > 2:
        return
    if tag.chance > word.chance:
        word.label, word.chance = tag.label, tag.chance
    word.person_chance = max(word.person_chance, tag.chance if tag.label == "PER" else 0)
    word.cased_chance = max(word.cased_chance, tag.chance * cased)
