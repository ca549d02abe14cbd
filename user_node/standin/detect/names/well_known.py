"""Which names the default policy lets through: well-known ones and terms of art, unless they are tied to a person."""

import re

from user_node.standin.detect.names.english import INTRODUCES_ORGANISATION, INTRODUCES_PERSON
from user_node.standin.detect.names.foreign import INTRODUCES_PERSON_ABROAD
from user_node.standin.detect.names.technical import TechnicalNames
from user_node.standin.detect.reading.document import Document
from user_node.standin.detect.reading.lexicon import is_everyday, is_term
from user_node.standin.kinds import Found, Kind
from user_node.standin.text.frequencies import zipf
from user_node.standin.text.people import is_common_name, is_name
from user_node.standin.text.places import is_country, is_known_place, is_known_place_abroad
from user_node.standin.text.spelling import folded_atoms
from user_node.standin.text.wordlists import listed, word_set

# "Okafor's lymphoma" may be a patient's, so a possessive counts only before a word of mathematics.
_EPONYM = re.compile(
    r"(?:(?:['’]s?)?(?-i: [A-Z]\w+)? (?:algorithm|theorem|lemma|conjecture|paradox|equations?|inequality|polynomials?"
    r"|checksum|subspace|distance|distribution|matrix|constant|structure)"
    r"| (?:disease|syndrome|palsy|lymphoma|sarcoma|reflex|manoeuvre|maneuver|catheter|criteria|guidelines"
    r"|transform))\b",
    re.IGNORECASE,
)
_DOSE = re.compile(r" \d[\d.,/]{0,12} ?(?:mg|mcg|µg|ml|units?|iu|puffs?)\b(?: (\w+))?", re.IGNORECASE)
_DOSE_BEFORE = re.compile(r"\d ?(?:mg|mcg|µg|ml)(?: of)? \Z", re.IGNORECASE)
_GREETING = re.compile(r"(?:\A|\n)(?:hi|hello|hey|dear|thanks),? \Z", re.IGNORECASE)
_PEOPLES = re.compile(r"[A-Z][a-z]{3,}(?:ians?|ish|ic|ism|ists?|ese|ites)")
_MEASURED = re.compile(r"(?::| is| was| of)? ?[<>]?\d")
_COMMON_NOUN = re.compile(r"\b(?:an?|no|not|any) \Z", re.IGNORECASE)
_ACTS = re.compile(r" (?:said|says|told|called|phoned|rang|asked|emailed|texted|replied|and I)\b")
_PRESCRIBED = re.compile(r"\b(?:takes|taking|prescribed|started on|allergic to|dose of) \Z", re.IGNORECASE)
_ABODE = re.compile(
    r"\b(?:(?:live[sd]?|living|resid\w+|born|raised|grew up|based|settled|stay(?:s|ing)|work(?:s|ing)?|home|house|flat"
    r"|apartment|school|office|branch|clinic|i am|i['’]m|we are|we['’]re)(?: \w+)? (?:in|at|near|outside)"
    r"|born [^.]{0,40} in"
    r"|(?:mov(?:ed|ing)|relocat\w+)(?: \w+)? (?:to|from)|(?:am|['’]m|is|are|['’]re|comes?|originally) from"
    r"|(?:city|town|hometown|country|location|birthplace|address)(?: is|\W{1,3})) ?(?:the )?\Z",
    re.IGNORECASE,
)
_ABODE_ABROAD = re.compile(
    r"(?:\b(?:wohn|leb[et]|arbeite|geboren|komm[et]|habit|vi[st]\b|travaill|née?\b|viv[eo]|trabaj|naci|soy|mor[ao]"
    r"|trabalh|nasc"
    r"|sou\b|abit|lavor|nat[oa]\b|woon|werk|kom\b|жив[уеё]|работа|родил)\w*(?: \w+){1,4} |住在|家在|来自|出生[在于]"
    r"|就职于|[我他她]在)\Z",
    re.IGNORECASE,
)
_SOMEBODY = re.compile(r"\b(?:i|my|we|our|he|she|his|her|patient|customer|client)\b|\w\W{0,2}:", re.IGNORECASE)
_WHERE = re.compile(r"\b(?:in|from|to|at|of|near) (?:the )?\Z", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\b[DM]r)(?<!\bMrs)[.!?]\s")
_ROLE_AT_FIRM = re.compile(r"(?: [a-z]+)? [a-z]{2,}(?:er|or|ist|ant|ee|yst|ive|man) ")
_PREMISES = re.compile(r" (?:office|branch|warehouse|site)\b", re.IGNORECASE)
_MODIFIERS = word_set(
    """north south east west northern southern eastern western central upper lower greater ancient river lake mount
    mountains sea ocean valley island islands coast bay desert empire republic kingdom state city province of the and
    inc corp corporation ltd president king queen emperor pope saint st lord"""
)
_PUBLIC_BODIES = word_set(
    """the of and for national european federal general state supreme commission council court justice party assembly
    government parliament ministry department army navy police church university college school hospital company bank"""
)
_PERSONAL = re.compile(r"\b(?:i|my|our|we|patient|pt|customer|client|employee|tenant|address)\b|@", re.IGNORECASE)
_KNOWN = ("known_organisations", "known_people", "known_terms")
_NEXT_FIELD = (",", ", ", "\t", " | ", "|", " (")
_LONGEST_KNOWN = 6  # words


def private_names(document: Document, addresses: list[Found]) -> list[Found]:
    text, technical = document.text, TechnicalNames(document)
    cues = INTRODUCES_PERSON, INTRODUCES_ORGANISATION
    names = [
        name
        for name in document.names
        if name not in technical
        or (any(document.follows(cue, name.start) for cue in cues) and not document.in_program(name.start))
    ]
    # Somebody named in full may be called by one name afterwards.
    full_names = [text[name.start : name.end] for name in names if listed(text[name.start : name.end], "known_people")]
    famous_words = {word for name in full_names for word in folded_atoms(name)}
    people = [n for n in names if n.kind == Kind.PERSON and not _is_public_person(n, document, famous_words)]
    near_person = _rest_of_sentence(text, people + addresses)
    next_fields = {p.end + len(gap) for p in people for gap in _NEXT_FIELD if text.startswith(gap, p.end)}
    next_fields |= {
        each.end + gap for each in addresses for gap in range(1, 4) if not text[each.end : each.end + gap].strip()
    }
    starts = {person.start for person in people}
    is_impersonal = not addresses and not _PERSONAL.search(text)
    return people + [
        name
        for name in names
        if name.kind != Kind.PERSON
        and (
            (name.kind == Kind.PLACE and name.start in next_fields)
            or (name.kind == Kind.ORGANISATION and _is_workplace(name, text, starts, bool(addresses)))
            or not _is_public_thing(name, document, bool(near_person[name.start]), is_impersonal)
        )
    ]


def _is_workplace(name: Found, text: str, people: set[int], has_address: bool) -> bool:
    """Even a famous firm is private as somebody's employer, as in "Acme engineer Marta Okonjo"."""
    role = _ROLE_AT_FIRM.match(text, name.end)
    return bool((role and role.end() in people) or (has_address and _PREMISES.match(text, name.end)))


def _rest_of_sentence(text: str, spans: list[Found]) -> bytearray:
    mask = bytearray(len(text))
    for span in spans:
        limit = min(len(text), span.end + 120)
        stop = _SENTENCE_END.search(text, span.end, limit)
        end = stop.start() if stop else limit
        mask[span.end : end] = b"\1" * (end - span.end)
    return mask


def _is_public_person(name: Found, document: Document, famous_words: set[str]) -> bool:
    text, value = document.text, document.text[name.start : name.end]
    is_sure = _person_chance(name, document) > 0.9 or is_common_name(value)
    if " " not in value and not is_sure and (is_term(value) or _has_dose(name, text)):
        return True
    if any(document.follows(cue, name.start) for cue in (INTRODUCES_PERSON, INTRODUCES_PERSON_ABROAD, _GREETING)):
        return False
    if listed(value, "known_people") or famous_words.issuperset(folded_atoms(value)):
        return " " in value or not is_common_name(value) or value.lower() in famous_words
    if _PEOPLES.fullmatch(value) and zipf(value) > 2.3 and not is_sure and not is_name(value):
        return True
    if " " in value:
        return listed(value, "known_terms") or (_is_term_here(name, document) and not is_common_name(value.split()[0]))
    is_known = listed(value, "known_terms", "known_organisations") and not _ACTS.match(text, name.end)
    return (is_known and not is_common_name(value)) or _is_term_here(name, document)


def _person_chance(name: Found, document: Document) -> float:
    word = document.word_at(name.start)
    return word.person_chance if word else 1


def _is_public_thing(name: Found, document: Document, near_person: bool, is_impersonal: bool) -> bool:
    text, value, start = document.text, document.text[name.start : name.end], name.start
    if (document.language_at(start) != "en" and not value.isascii()) or document.language_at(start) not in ("en", "zh"):
        is_known = is_known_place_abroad(value) or _is_made_of_known(folded_atoms(value))
        return is_known and not document.follows(_ABODE_ABROAD, start)
    is_namesake = document.follows(INTRODUCES_PERSON, start) and is_known_place(value)
    if is_namesake or document.follows(INTRODUCES_ORGANISATION, start):
        return False
    if is_term(value) or _is_term_here(name, document) or _is_abbreviation(name, document) or _has_dose(name, text):
        return True
    if document.follows(_ABODE, start) and (near_person or _SOMEBODY.search(text, max(0, start - 100), start)):
        return False
    if near_person and name.kind == Kind.PLACE and document.follows(_WHERE, start) and not is_country(value):
        return False
    words = folded_atoms(value)
    if name.kind == Kind.PLACE and is_impersonal and not near_person and all(zipf(word) >= 3.3 for word in words):
        return True  # No list holds every city, and nobody here is said to be in this one.
    is_product = len(words) == 2 and listed(words[0], "known_terms") and is_everyday(words[1])
    if is_product and not is_common_name(words[0]) and not is_everyday(words[0]):
        return True
    return _PUBLIC_BODIES.issuperset(words) or _is_made_of_known(words)


def _has_dose(name: Found, text: str) -> bool:
    """A dose shows a drug, unless the drug is named after it, as in "give Ranvir 5 mg of morphine"."""
    if _DOSE_BEFORE.search(text, max(0, name.start - 12), name.start):
        return True
    dose = _DOSE.match(text, name.end)
    return dose is not None and not (dose[1] and (dose[1] == "of" or (len(dose[1]) > 4 and is_term(dose[1]))))


def _is_term_here(name: Found, document: Document) -> bool:
    """Whether it is an eponym or a drug, by the words around it."""
    text, value = document.text, document.text[name.start : name.end]
    last = document.index_at(name.end - 1)
    if any(listed(text[name.start : word.end], "known_terms") for word in document.words[last + 1 : last + 3]):
        return True
    head, _, tail = value.partition(" ")
    if tail.islower() and listed(head, "known_people", "known_terms") and is_everyday(tail):
        return head.istitle() and not is_common_name(head)
    if _EPONYM.match(text, name.end) or (tail and _EPONYM.fullmatch(" " + tail)):
        return not is_common_name(value)
    return name.kind != Kind.PERSON and not tail and document.follows(_PRESCRIBED, name.start)


def _is_abbreviation(name: Found, document: Document) -> bool:
    """A few capitals are more often a test, a code or a term than a firm, unless they are used as a firm's name is."""
    value = document.text[name.start : name.end]
    if name.kind == Kind.PLACE or not re.fullmatch("[A-Z]{2,4}", value) or not document.is_cased:
        return False
    if _MEASURED.match(document.text, name.end) or document.follows(_COMMON_NOUN, name.start):
        return True
    return document.words[document.index_at(name.start)].cased_chance < 0.5 and not document.follows(_WHERE, name.start)


def _is_known(name: str) -> bool:
    return listed(name, *_KNOWN) or is_known_place(name)


def _is_made_of_known(words: list[str]) -> bool:
    """Whether it is made of known names, as "Western Europe" or "Amazon S3" is."""
    reached = {0}
    for start in range(len(words)):
        if start in reached:
            ends = range(start + 1, min(len(words), start + _LONGEST_KNOWN) + 1)
            reached.update(end for end in ends if _is_known(" ".join(words[start:end])))
            is_initial = len(words[start]) == 1 and words[start].isascii()
            reached.update([start + 1] if words[start] in _MODIFIERS or is_initial else [])
    return len(words) in reached
