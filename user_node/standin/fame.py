"""Which names the default policy lets through: well-known ones and terms of art, unless they are tied to a person."""

import re

from user_node.standin.kinds import Found, Kind
from user_node.standin.lexicon import is_common_name, is_everyday, is_term
from user_node.standin.names import INTRODUCES_ORGANISATION, INTRODUCES_PERSON
from user_node.standin.reading import Reading
from user_node.standin.spelling import folded_atoms
from user_node.standin.wordlists import listed, word_set

_EPONYM = re.compile(
    r"(?:['’]s?)? (?:\w+ )?(?:disease|syndrome|palsy|lymphoma|sarcoma|thyroiditis|o?esophagus|reflex|manoeuvre|maneuver"
    r"|catheter|criteria|algorithm|theorem|lemma|conjecture|paradox|equations?|inequality|transform|polynomials?"
    r"|distribution|coefficient)\b|(?: coma)? (?:scale|score|sign|sequence|series|constant)\b",
    re.IGNORECASE,
)
_DOSE = re.compile(r" \d[\d.,/]{0,12} ?(?:mg|mcg|µg|ml|units?|iu|puffs?)\b", re.IGNORECASE)
_MEASURED = re.compile(r"(?::| is| was| of)? ?[<>]?\d")
_COMMON_NOUN = re.compile(r"\b(?:an?|no|not|any) \Z", re.IGNORECASE)
_ACTS = re.compile(r" (?:said|says|told|called|phoned|rang|asked|emailed|texted|replied|and I)\b")
_PRESCRIBED = re.compile(r"\b(?:takes|taking|prescribed|started on|allergic to|dose of) \Z", re.IGNORECASE)
_ABODE = re.compile(
    r"\b(?:(?:live[sd]?|living|resid\w+|born|raised|grew up|based|settled|stay(?:s|ing)|work(?:s|ing)?|home|house|flat"
    r"|apartment|school|office|branch|clinic|i am|i['’]m|we are|we['’]re)(?: \w+)? (?:in|at|near|outside)"
    r"|(?:mov(?:ed|ing)|relocat\w+)(?: \w+)? (?:to|from)|(?:am|['’]m|is|are|['’]re|comes?|originally) from"
    r"|(?:city|town|hometown|country|location|birthplace|address)(?: is|\W{1,3})) ?(?:the )?\Z",
    re.IGNORECASE,
)
_SOMEBODY = re.compile(r"\b(?:i|my|we|our|he|she|his|her|patient|customer|client)\b|\w\W{0,2}:", re.IGNORECASE)
_WHERE = re.compile(r"\b(?:in|from|to|at|of|near) (?:the )?\Z", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\b[DM]r)(?<!\bMrs)[.!?]\s")
_MODIFIERS = word_set(
    """north south east west northern southern eastern western central upper lower greater ancient river lake mount
    mountains sea ocean valley island islands coast bay desert empire republic kingdom state city province of the and
    inc corp corporation ltd president king queen emperor pope saint st lord"""
)
_KNOWN = ("known_places", "countries", "known_organisations", "known_people", "known_terms")
_NEXT_FIELD = (",", ", ", "\t", " | ", "|", " (")
_LONGEST_KNOWN = 6  # words


def private_names(names: list[Found], addresses: list[Found], reading: Reading) -> list[Found]:
    text = reading.text
    # Somebody named in full may be called by one name afterwards.
    full_names = [text[name.start : name.end] for name in names if listed(text[name.start : name.end], "known_people")]
    famous_words = {word for name in full_names for word in folded_atoms(name)}
    people = [n for n in names if n.kind == Kind.PERSON and not _is_public_person(n, reading, famous_words)]
    near_people = bytearray(len(text))
    for person in people + addresses:
        limit = min(len(text), person.end + 120)
        stop = _SENTENCE_END.search(text, person.end, limit)
        end = stop.start() if stop else limit
        near_people[person.end : end] = b"\1" * (end - person.end)
    ends = {person.end for person in people}
    # A place in the next field of a record is that person's.
    beside = {
        n
        for n in names
        if n.kind == Kind.PLACE and any(n.start - len(g) in ends and text.endswith(g, 0, n.start) for g in _NEXT_FIELD)
    }
    others = [n for n in names if n.kind != Kind.PERSON]
    return people + [n for n in others if n in beside or not _is_public_thing(n, reading, bool(near_people[n.start]))]


def _is_public_person(name: Found, reading: Reading, famous_words: set[str]) -> bool:
    value = reading.text[name.start : name.end]
    if _DOSE.match(reading.text, name.end) and " " not in value and not is_common_name(value):
        return True
    if reading.follows(INTRODUCES_PERSON, name.start):
        return False
    if listed(value, "known_people") or famous_words.issuperset(folded_atoms(value)):
        return " " in value or not is_common_name(value)
    if " " in value:
        return listed(value, "known_terms") or (_is_term_here(name, reading) and not is_common_name(value.split()[0]))
    is_known = (is_term(value) or listed(value, "known_organisations")) and not _ACTS.match(reading.text, name.end)
    return (is_known and not is_common_name(value)) or _is_term_here(name, reading)


def _is_public_thing(name: Found, reading: Reading, near_person: bool) -> bool:
    value, start = reading.text[name.start : name.end], name.start
    if reading.follows(INTRODUCES_ORGANISATION, start) or (
        reading.follows(INTRODUCES_PERSON, start) and listed(value, "known_places", "countries")
    ):
        return False
    if (
        is_term(value)
        or _is_term_here(name, reading)
        or _is_abbreviation(name, reading)
        or _DOSE.match(reading.text, name.end)
    ):
        return True
    if reading.follows(_ABODE, start) and (near_person or _SOMEBODY.search(reading.text, max(0, start - 60), start)):
        return False
    if near_person and name.kind == Kind.PLACE and reading.follows(_WHERE, start) and not listed(value, "countries"):
        return False
    first, *rest = folded_atoms(value) or [""]
    is_product = listed(first, "known_terms") and not is_common_name(first) and all(map(is_everyday, rest))
    return (is_product and len(rest) == 1 and not is_everyday(first)) or _is_made_of_known([first, *rest])


def _is_term_here(name: Found, reading: Reading) -> bool:
    """An eponym or a drug, by the words around it."""
    text, value = reading.text, reading.text[name.start : name.end]
    last = reading.index_at(name.end - 1)
    if any(listed(text[name.start : word.end], "known_terms") for word in reading.words[last + 1 : last + 3]):
        return True
    head, _, tail = value.partition(" ")
    if tail.islower() and listed(head, "known_people", "known_terms") and is_everyday(tail):
        return head.istitle() and not is_common_name(head)
    if _EPONYM.match(text, name.end) or (tail and _EPONYM.fullmatch(" " + tail)):
        return not is_common_name(value)
    return name.kind != Kind.PERSON and not tail and reading.follows(_PRESCRIBED, name.start)


def _is_abbreviation(name: Found, reading: Reading) -> bool:
    """A few capitals are more often a test, a code or a term than a firm, unless they are used as a firm's name is."""
    value = reading.text[name.start : name.end]
    if name.kind == Kind.PLACE or not re.fullmatch("[A-Z]{2,4}", value) or not reading.is_cased:
        return False
    if _MEASURED.match(reading.text, name.end) or reading.follows(_COMMON_NOUN, name.start):
        return True
    return reading.words[reading.index_at(name.start)].cased_chance < 0.5 and not reading.follows(_WHERE, name.start)


def _is_made_of_known(words: list[str]) -> bool:
    """As "Western Europe" or "Amazon S3" is."""
    reached = {0}
    for start in range(len(words)):
        if start in reached:
            ends = range(start + 1, min(len(words), start + _LONGEST_KNOWN) + 1)
            reached.update(end for end in ends if listed(" ".join(words[start:end]), *_KNOWN))
            reached.update([start + 1] if words[start] in _MODIFIERS or len(words[start]) == 1 else [])
    return len(words) in reached
