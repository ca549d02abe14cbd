"""Which of the names that the models find are those of classes, libraries and commands. `default` sends these."""

import re

from user_node.standin.detect.reading.document import Document
from user_node.standin.detect.reading.lexicon import is_everyday, is_programming_word, is_term, is_word, names_a_secret
from user_node.standin.detect.reading.words import Word
from user_node.standin.kinds import Found, Kind
from user_node.standin.text.people import is_common_name, is_given_name, is_name
from user_node.standin.text.spelling import atoms
from user_node.standin.text.wordlists import INSTITUTION_WORDS, LEGAL_FORMS, listed

_ABOUT_SOFTWARE = re.compile(
    r"\b(?:errors?|exceptions?|fails?|crash\w*|install\w*|config\w*|server|database|query|api|library|framework"
    r"|function|compil\w+"
    r"|deploy\w*|debug\w*|script|command|connects?|plugin|package|module|cluster|container|endpoint|implementation)\b|`"
    r"|\b(?:logs?|(?-i:FATAL|E[A-Z]{4,}))\b"
    r"| --?[a-z]|</\w|\w=\S|\w_\w|\w\(\)|\{\"",
    re.IGNORECASE,
)
_ABOUT_SOMEBODY = re.compile(r"\b(?:todo|fixme|note|by|ask|cc|from|to|for|at|with|thanks(?: to)?)[(: ]{1,2}\Z", re.I)
_PERSONAL = re.compile(r"\b(?:our|we|client|customer|company|employer|work\w*|joined|experience|patient)\b", re.I)
_COORDINATED = re.compile(r" (?:and|or|vs\.?) \Z")
_USED = re.compile(
    r"\b(?:[Uu]s(?:e|ing)|[Ii]nstall(?:ed|ing)?|import|upgraded?) (?:[A-Z][\w.]*+(?:,| or| and| with| vs) ){0,3}\Z"
)


class TechnicalNames:
    def __init__(self, document: Document) -> None:
        self._document = document
        tools = [word for word in document.words if not word.is_everyday and len(word.text) > 3]
        self._is_about_software = (
            document.is_program
            or bool(_ABOUT_SOFTWARE.search(document.text))
            or any(is_programming_word(word.text) for word in tools)
        )
        is_about_somebody = _PERSONAL.search(document.text) or any(each.kind != Kind.CODE for each in document.found)
        listed_tools = {word.folded for word in tools if listed(word.text, "known_terms")}
        self._is_about_tools = len(listed_tools) > 1 and not is_about_somebody
        self._is_lower_case = document.text.islower()
        self._in_code = {word.folded for word in document.words if word.in_code}

    def __contains__(self, name: Found) -> bool:
        document = self._document
        words = document.words[document.index_at(name.start) : document.index_at(name.end - 1) + 1]
        if not document.word_at(name.start) or any(w.folded in LEGAL_FORMS | INSTITUTION_WORDS for w in words[1:]):
            return False
        if name.end - name.start < len(words[0].text):
            return False  # It is a full name inside an identifier.
        if all(self._is_identifier(word) or (word.is_everyday and word.person_chance < 0.5) for word in words) and any(
            map(self._is_identifier, words)
        ):
            return True
        if self._is_tool(words):
            return True
        return document.in_program(name.start) and not self._stands_out_in_a_program(name, words)

    def _is_tool(self, words: list[Word]) -> bool:
        """Whether it is something that one uses or installs, or a program that is written as it is typed."""
        if any(is_name(word.text) and not word.is_everyday for word in words) or len(words) > 2:
            return False
        document, word = self._document, words[0]
        if self._is_about_tools and len(words) == 1 and word.label != "LOC":
            before = document.words[max(0, document.index_at(word.start) - 2)]
            if word.person_chance < 0.5 or (document.follows(_COORDINATED, word.start) and is_term(before.text)):
                return True
        is_typed = len(words) == 1 and (word.text.islower() or word.text.isupper())
        is_typed = is_typed and (word.opens_sentence or not self._is_lower_case)
        is_typed = is_typed and self._is_about_software and word.person_chance < 0.9 and word.label != "LOC"
        return (is_typed and not document.follows(_ABOUT_SOMEBODY, word.start)) or document.follows(_USED, word.start)

    def _is_identifier(self, word: Word) -> bool:
        parts = [atom.folded for atom in atoms(word.text, humps=True)]
        if len(parts) > 1 and names_a_secret(word.text) and all(map(is_word, parts)):
            return True
        if any(map(is_common_name, parts)) or (is_name(word.text) and not word.is_everyday) or not word.text.isascii():
            return False
        if word.text.islower() and (word.folded in self._in_code or is_term(word.text)):
            return True
        if len(parts) > 1:
            is_worded = all(map(is_word, parts)) and parts[0] not in ("mc", "mac", "de", "di", "le", "la", "van")
            return is_worded and (
                len(parts) > 2 or word.folded in self._in_code or self._is_about_software or any(map(is_term, parts))
            )
        is_error_code = word.text.isupper() and word.folded.startswith("no") and is_term(word.folded[2:])
        if not (self._is_about_software or is_error_code) or word.text.istitle() or word.is_everyday:
            return False
        if word.text.islower() and not self._document.is_cased:
            return False
        # A writer who uses capitals would give a name one, and a command or an error code is built of known parts.
        halves = ((word.folded[:cut], word.folded[cut:]) for cut in range(2, min(len(word.folded), 24) - 1))
        return any(
            (is_term(first) and (is_word(rest))) or (is_everyday(first) and is_term(rest)) for first, rest in halves
        )

    def _stands_out_in_a_program(self, name: Found, words: list[Word]) -> bool:
        """The models were trained on news, and take half the words of a program for names."""
        text = self._document.text
        if any(is_common_name(word.text) and (word.has_capital or word.person_chance > 0.5) for word in words):
            return True
        if is_given_name(words[0].text) and not words[0].is_everyday and words[0].person_chance > 0.9:
            return True
        if all(word.folded in self._in_code for word in words) or not any(word.has_capital for word in words):
            return words[0].person_chance > 0.9 and self._document.follows(_ABOUT_SOMEBODY, name.start)
        is_whole_string = text[name.start - 1 : name.start] in "\"'" and text[name.end : name.end + 1] in "\"'"
        is_unusual = any(not word.is_everyday and not word.text.isupper() for word in words)
        is_proper = all(word.has_capital or len(word.text) < 4 for word in words)
        if name.kind == Kind.PERSON and is_proper and max(word.person_chance for word in words) > 0.8:
            return is_unusual or (len(words) > 1 and is_given_name(words[0].text))
        is_placed = is_whole_string or len(words) > 1 or self._document.follows(_ABOUT_SOMEBODY, name.start)
        return is_unusual and is_proper and is_placed and max(word.cased_chance for word in words) > 0.8
