"""Finding names in German, French, Spanish, Portuguese, Italian, Dutch and Russian.

The English models still find most people there, but take many ordinary words for firms. So capitals, name lists and
word frequencies decide, and the models only add people.
"""

import re
from collections.abc import Iterator

from user_node.standin.detect.reading.labels import Label, label_of
from user_node.standin.detect.reading.lexicon import is_term
from user_node.standin.detect.reading.words import Word
from user_node.standin.detect.recognizer import Document, Found, Kind, Recognizer, Stage
from user_node.standin.text.frequencies import zipf
from user_node.standin.text.people import is_given_name, is_name
from user_node.standin.text.places import is_country, is_known_place_abroad
from user_node.standin.text.wordlists import FOREIGN_TITLES, LEGAL_FORMS, NAME_ARTICLES, NAME_PARTICLES, TITLES

INTRODUCES_PERSON_ABROAD = re.compile(
    rf"\b(?:(?:{'|'.join(sorted(FOREIGN_TITLES))}|dr|(?-i:M)(?=\.))\.?|hei(?:ß|ss)[et]|name ist|appelle|nom est"
    r"|llam[oa]"
    r"|nombre es|cham[oa](?:-[ms]e)?|nome [éè]|chiam[oa]|heet|naam is|familie|зовут|фамилия"
    r"|(?:ragazz[oa]|novi[oa]|namorad[oa]|cop(?:ain|ine)|freund(?:in)?|vriend(?:in)?) (?:[eè]|es|é|est|ist|is)) \Z",
    re.IGNORECASE,
)
_EPITHETS = frozenset({"dem", "il", "ибн", "фон", "де"})
_PERSONAL_ARTICLE = re.compile(r"\b(?:o|pro|com|con|avec|mit|met) \Z")
_TITLE_FOLLOWS = re.compile(rf" (?:{'|'.join(sorted(FOREIGN_TITLES))})\b", re.IGNORECASE)
_FIRM_BEFORE = re.compile(r"\b(?:ООО|[ОЗП]?АО|ИП|компани\w+|фирм\w+) [\"«“]\Z")
_GERMAN_DETERMINER = re.compile(
    r"\b(?:d(?:er|ie|as|e[mns])|[kmds]?ein(?:e[mnrs]?)?|(?:dies|jed|unser|ihr)e[mnrs]?|[aiu]m|zu[mr]|vom"
    r"|beim) (?-i:[a-zäöüß]+e[mnrs]? )?\Z",
    re.IGNORECASE,
)


class ForeignNames(Recognizer):
    stage = Stage.NAMES

    def find(self, document: Document) -> Iterator[Found]:
        if all(passage.language == "zh" for passage in document.passages):
            return
        words = document.words
        named = [_is_name(word, document) for word in words]
        for index in (*range(1, len(words)), *range(-len(words) + 1, 0)):
            # The first pass grows names to the right, and the second to the left.
            at, beside = (index, index - 1) if index > 0 else (-index - 1, -index)
            if named[beside] and not named[at] and document.gap(min(at, beside)) in (" ", "-", ". "):
                named[at] = _is_rest_of_name(words[at], words[beside], document.gap(min(at, beside)))
        first = 0
        for index, word in enumerate(words):
            if named[index]:
                count = _particles_after(document, index)
                named[index + 1 : index + count + 2] = [True] * (count + 1) if count else named[index + 1 : index + 2]
                gap = document.gap(index) if index + 1 < len(words) and named[index + 1] else ""
                if gap in (" ", "-") or (gap == ". " and len(word.text) == 1):
                    continue
                yield Found(words[first].start, word.end, _kind(words[first : index + 1], document))
            first = index + 1


def _particles_after(document: Document, index: int) -> int:
    """Gives how many words such as "van der" lead from this part of a name to a surname."""
    words = document.words
    for at in range(index + 1, min(index + 4, len(words))):
        if document.gap(at - 1) != " ":
            break
        if words[at].text not in NAME_PARTICLES | NAME_ARTICLES | _EPITHETS:
            is_likely = words[at].person_chance > 0.3 or is_name(words[at].text) or is_given_name(words[index].text)
            is_surname = words[at].has_capital and (is_likely or words[at].language == "nl")
            has_particle = words[index + 1].text in NAME_PARTICLES or words[index + 1].text in _EPITHETS
            is_surname = is_surname and (document.strict or not is_country(words[at].text))
            return at - index - 1 if is_surname and has_particle else 0
    return 0


def _is_candidate(word: Word) -> bool:
    is_title = word.text.lower() in FOREIGN_TITLES or word.folded in TITLES
    is_title = is_title or (word.folded in LEGAL_FORMS and word.language == "ru")
    return word.language not in ("en", "zh") and not (word.is_number or word.in_code or is_title)


def _is_name(word: Word, document: Document) -> bool:
    if not _is_candidate(word) or len(word.text) < 2:
        return False
    frequency, is_listed = zipf(word.text, word.language), is_name(word.text) or is_name(word.text.removesuffix("s"))
    is_careless = not document.is_cased or document.words[0].text.islower()  # Such a writer leaves capitals off.
    if document.follows(INTRODUCES_PERSON_ABROAD, word.start) and frequency < 5.5:
        return word.has_capital or frequency < 4.3 or (is_listed and is_careless)
    if (label_of(word.text) != Label.NOTHING and not is_listed) or word.folded in LEGAL_FORMS:
        return False
    if word.language == "ru" and not word.text.isascii():
        if word.has_capital and not word.opens_sentence:
            return frequency < 5.5 and word.folded not in ("вы", "вам", "вас", "ваш")
        # A slip of the keys is unknown to the dictionary too, so a word without a capital must be written elsewhere.
        return (not word.is_everyday and (word.has_capital or (is_careless and frequency > 1.5))) or (
            word.has_capital and document.follows(_FIRM_BEFORE, word.start)
        )
    if not word.has_capital:
        is_given = is_given_name(word.text) and len(word.text) > 2 and word.text not in NAME_PARTICLES
        if word.is_everyday:
            return is_careless and is_listed and word.person_chance > 0.9 and frequency < 6
        is_likely = is_given or word.person_chance > (0.1 if is_listed else 0.5) or (is_listed and frequency < 4)
        return (is_likely and frequency < 5) if is_careless else is_listed and word.person_chance > 0.5
    if is_term(word.text) and not is_listed and word.person_chance < (0.1 if document.strict else 0.9):
        return False
    is_bare = word.language != "de" or not document.follows(_GERMAN_DETERMINER, word.start)
    if not is_bare and frequency > zipf(word.text) + 1 and not is_given_name(word.text) and word.label != "LOC":
        return False  # Many German surnames are trades, and the article shows which is meant.
    if not word.opens_sentence and word.language != "de":
        return frequency < 6 and (document.strict or is_listed or frequency < 4.3 or word.person_chance > 0.5)
    # Here a capital says nothing, so the lists and the models decide.
    if not word.is_everyday:
        if _TITLE_FOLLOWS.match(document.text, word.end) and word.opens_sentence:
            return False
        return is_listed or word.chance > (0.02 if document.strict else 0.5) or frequency < 1
    if word.label == "LOC" and is_known_place_abroad(word.text):
        return True
    if document.strict and is_bare and word.chance > 0.5 and frequency < (5.5 if is_listed else 4.3):
        return True
    needed = 0.3 if is_listed or document.strict else 0.95
    if word.opens_sentence and is_given_name(word.text) and frequency < 5:
        needed = 0.02
    return is_bare and word.person_chance > needed and frequency < (5.5 if is_listed else 4.5 - word.opens_sentence / 2)


def _may_be_surname(word: Word) -> bool:
    return not word.is_everyday or zipf(word.text, word.language) < 3


def _is_rest_of_name(word: Word, beside: Word, gap: str) -> bool:
    if not _is_candidate(word) or (gap == ". " and min(len(word.text), len(beside.text)) > 1):
        return False
    if not word.has_capital:
        return gap == "-" or (not beside.has_capital and word.language != "ru" and _may_be_surname(word))
    if len(word.text) == 1:
        return not word.opens_sentence or gap == ". "
    if re.fullmatch("[IVX]+", word.text):
        return True
    if word.language == "de" or word.opens_sentence:
        is_surname = word.start > beside.start and is_given_name(beside.text)
        is_given = word.start < beside.start and is_given_name(word.text) and zipf(word.text, word.language) < 5.3
        return (
            is_surname or is_given or (word.person_chance > 0.5 and (is_name(word.text) or word.start > beside.start))
        )
    return True


def _kind(words: list[Word], document: Document) -> Kind:
    if document.follows(INTRODUCES_PERSON_ABROAD, words[0].start):
        return Kind.PERSON
    if words[-1].folded in LEGAL_FORMS:
        return Kind.ORGANISATION
    is_person = max(word.person_chance for word in words) > 0.5 or is_given_name(words[0].text)
    if words[0].language == "ru":
        return Kind.PLACE if is_known_place_abroad(words[0].text) and len(words) == 1 else Kind.PERSON
    is_somebody = is_given_name(words[0].text) and document.follows(_PERSONAL_ARTICLE, words[0].start)
    is_somebody = is_somebody or words[0].person_chance > 0.9
    if is_known_place_abroad(document.text[words[0].start : words[-1].end]) and not is_somebody:
        return Kind.PLACE
    return Kind.PERSON if is_person else {"LOC": Kind.PLACE, "ORG": Kind.ORGANISATION}.get(words[0].label, Kind.PERSON)
