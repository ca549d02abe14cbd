"""Everything that a policy hides without being asked. It is best effort, and docs/standin.md says how well it does."""

import re
from collections.abc import Iterator
from datetime import timedelta

from splitveil.errors import Fault
from splitveil.plugins import discover, loaded
from user_node.messages.spans import Span, blanked
from user_node.pacing import checkpoint
from user_node.policy import Policy
from user_node.standin.core.found import merged, remainder
from user_node.standin.core.shape import kind_of
from user_node.standin.detect.names.addresses import Addresses
from user_node.standin.detect.names.chinese import ChineseAddresses, ChineseNames
from user_node.standin.detect.names.english import Employers, Names, NamesInIdentifiers
from user_node.standin.detect.names.foreign import ForeignNames
from user_node.standin.detect.names.well_known import private_names
from user_node.standin.detect.ner import Tagger, run_model
from user_node.standin.detect.own_model import OwnModel
from user_node.standin.detect.reading import lexicon
from user_node.standin.detect.reading.document import Document
from user_node.standin.detect.reading.language import foreign_passages
from user_node.standin.detect.recognizer import Recognizer, Stage
from user_node.standin.detect.values.checked_numbers import CheckedNumbers, SpokenNumbers
from user_node.standin.detect.values.contacts import EmailAddresses, NetworkAddresses, PhoneNumbers, UserNames
from user_node.standin.detect.values.credentials import (
    PasswordsByPosition,
    PasswordsInProse,
    PasswordsNearby,
    PrivateKeys,
    RecoveryPhrases,
)
from user_node.standin.detect.values.fields import PersonalFields, SecretFields
from user_node.standin.detect.values.identifiers import LabelledNumbers, LongNumbers
from user_node.standin.detect.values.links import Links
from user_node.standin.detect.values.opaque import OpaqueStrings, RandomStrings, RestOfKeys
from user_node.standin.detect.values.personal_dates import PersonalDates
from user_node.standin.kinds import WORDED, Found, Kind
from user_node.standin.text.calendar import Calendar
from user_node.standin.text.dates import MONTHS, WrittenDate, find_dates
from user_node.standin.text.layout import prefixes
from user_node.standin.text.matcher import Entry, Matcher, longest
from user_node.standin.text.people import is_frequent, is_name
from user_node.standin.text.spelling import atoms, core, folded_atoms, joined, stands_apart
from user_node.standin.text.wordlists import INSTITUTION_WORDS, KEPT_WORDS, LEGAL_FORMS, PROJECT_WORDS

# Where two of a stage find the same span, the earlier one gives it its kind.
RECOGNIZERS: tuple[Recognizer, ...] = (
    EmailAddresses(),
    Links(),
    CheckedNumbers(),
    PhoneNumbers(),
    NetworkAddresses(),
    SecretFields(),
    PersonalFields(),
    UserNames(),
    PasswordsInProse(),
    PasswordsByPosition(),
    PrivateKeys(),
    RecoveryPhrases(),
    SpokenNumbers(),
    RandomStrings(),
    LabelledNumbers(),
    LongNumbers(),
    PasswordsNearby(),
    OpaqueStrings(),
    RestOfKeys(),
    Names(),
    Employers(),
    NamesInIdentifiers(),
    ForeignNames(),
    ChineseNames(),
    Addresses(),
    ChineseAddresses(),
    PersonalDates(),
)


class Detector:
    """It runs the recognizers of one policy, and those of the plugins that this process has loaded."""

    def __init__(self, policy: Policy, tagger: Tagger = run_model) -> None:
        self._policy, self._tagger = policy, tagger
        self._added = list(discover(Recognizer, None, loaded()).values())  # type: ignore[type-abstract]
        self._added += [OwnModel(policy.model)] if policy.model else []
        self._patterns = [re.compile(pattern) for pattern in policy.patterns]
        self._patterns += [_whole_phrase(phrase) for phrase in policy.deny if not phrase.isalnum()]
        denied = (Entry(phrase[core(phrase)], kind_of(phrase)) for phrase in policy.deny)
        self._denied = Matcher((key, entry) for entry in denied if (key := joined(entry.source)))
        self._allowed = [_whole_phrase(phrase) for phrase in policy.allow]

    def find(self, text: str, not_prose: list[Span], calendar: Calendar) -> list[Found]:
        """Gives spans of `text`, which may overlap. The language is not checked in the spans that are `not_prose`."""
        found = list(self._users_own(text))
        if self._policy.base == "marked":
            return found
        text = blanked(text, prefixes(text))
        document = Document(text, self._tagger, calendar, strict=self._policy.base == "strict")
        code = [Span(*run.span()) for run in re.finditer(rb"[^\0]+", document.code)]
        document.passages = foreign_passages(blanked(text, [*code, *not_prose]), self._policy.languages)
        return found + self._not_allowed(text, self._detect(document))

    def find_verbatim(self, text: str) -> list[Found]:
        """This reads text whose loose escapes were left alone, since `%20` may be part of a password."""
        found = list(self._users_own(text))
        if self._policy.base == "marked":
            return found
        text = blanked(text, prefixes(text))
        document = Document(text, self._tagger, Calendar(timedelta()), strict=self._policy.base == "strict")
        return found + self._not_allowed(text, _run(RECOGNIZERS, Stage.VALUES, document))

    def denies(self, text: str) -> bool:
        return any(self._users_own(text))

    def is_ordinary(self, word: str) -> bool:
        """Whether people or programs write it without meaning anybody. Without detectors, frequency has to tell."""
        is_everyday = is_frequent(word) if self._policy.base == "marked" else lexicon.is_everyday(word)
        return is_everyday or lexicon.is_keyword(word) or word.title() in MONTHS

    def is_allowed(self, text: str) -> bool:
        """Whether it is an allowed phrase, or a word of one."""
        return any(joined(text) in (joined(phrase), *folded_atoms(phrase)) for phrase in self._policy.allow)

    def _detect(self, document: Document) -> list[Found]:
        text, recognizers = document.text, (*RECOGNIZERS, *self._added)
        _run(recognizers, Stage.VALUES, document)
        values = _run(recognizers, Stage.OPAQUE, document)
        document.names = merged(_run(recognizers, Stage.NAMES, document))
        addresses = _run(recognizers, Stage.ADDRESSES, document)
        names = document.names if document.strict else private_names(document, addresses)
        document.found = [*values, *addresses, *names]
        dates = _run(recognizers, Stage.DATES, document)
        # A date that is sent as written is no house number or name either.
        days = [Span(each.start, each.end) for each in find_dates(text, loosely=True) if _is_a_day(each)]
        worded = [[rest for place in rank for rest in remainder(text, place, days)] for rank in (addresses, names)]
        # A key shows only where a name or an address starts, so the words around it may add to it.
        by_key = [place for place in values if place.kind in WORDED]
        exact = [place for place in values if place.kind not in WORDED]
        # Stand-ins that touched would be read as one word, and not be restored.
        starts = {place.start for place in exact if place.kind == Kind.CODE}
        exact = [place._replace(end=place.end + (place.kind == Kind.CODE and place.end in starts)) for place in exact]
        return _by_precedence(text, [exact, dates, worded[0], by_key + worded[1]])

    def _not_allowed(self, text: str, detected: list[Found]) -> list[Found]:
        allowed = merged(Found(*m.span(), Kind.PERSON) for p in self._allowed for m in p.finditer(text))
        spans, found = [Span(place.start, place.end) for place in allowed], []
        for place in detected:
            rest = remainder(text, place, spans)
            # An allowed word inside a person's name, an e-mail address or a key does not let that through.
            found += rest if place.kind in (Kind.PLACE, Kind.ORGANISATION) or not rest else [place]
        return found

    def _users_own(self, text: str) -> Iterator[Found]:
        hits = (hit for hit in self._denied.hits(text) if stands_apart(text, hit.start, hit.end))
        spelt = (hit for hit in hits if any(each.is_spelt_as(text[hit.start : hit.end]) for each in hit.items))
        spans = [(start, end) for start, end, _ in longest(spelt)]
        spans += [match.span() for pattern in self._patterns for match in pattern.finditer(text)]
        for start, end in spans:
            if value := text[start:end].strip():
                start = text.index(value, start)
                kind, words = _kind_of_denied(value), list(atoms(text, start, start + len(value), humps=True))
                if kind in WORDED and value.isalpha() and value.isascii() and len(words) > 1:
                    # In an identifier each word gets its own stand-in, which leaves it an identifier.
                    kept = KEPT_WORDS.get(kind, frozenset())
                    kept = frozenset() if kept.issuperset(word.folded for word in words) else kept
                    yield from (Found(word.start, word.end, kind) for word in words if word.folded not in kept)
                else:
                    yield Found(start, start + len(value), kind)


def _run(recognizers: tuple[Recognizer, ...], stage: Stage, document: Document) -> list[Found]:
    """Values join `document.found` at once, so that a vague recognizer can leave alone what a sure one found."""
    found = document.found if stage <= Stage.OPAQUE else []
    for recognizer in (each for each in recognizers if each.stage == stage):
        checkpoint()
        for start, end, kind in list(recognizer.find(document)):
            if not 0 <= start <= end <= len(document.text):
                raise Fault(f"the recognizer {recognizer.name} gave a span outside the text, so nothing was sent")
            if document.text[start:end].strip():
                found.append(Found(start, end, Kind(kind)))
    return found


def _is_a_day(written: WrittenDate) -> bool:
    return written.has_day and ("one" not in written.fields or "year" in written.fields) and bool(written.read())


def _kind_of_denied(value: str) -> Kind:
    """A denied phrase is as often a project or a firm as a person."""
    kind, words = kind_of(value), [atom.folded for atom in atoms(value, humps=True)]
    is_thing = not (PROJECT_WORDS | LEGAL_FORMS | INSTITUTION_WORDS).isdisjoint(words) or not any(map(is_name, words))
    is_thing = is_thing and (len(words) == 1 or any(map(is_frequent, words)) or not LEGAL_FORMS.isdisjoint(words))
    return Kind.ORGANISATION if kind == Kind.PERSON and is_thing else kind


def _by_precedence(text: str, ranks: list[list[Found]]) -> list[Found]:
    """Where spans overlap, the earlier rank keeps its span, and the later one what is left of its own."""
    kept: list[Found] = []
    for rank in ranks:
        taken = sorted(Span(place.start, place.end) for place in kept)
        kept += [rest for place in merged(rank) for rest in remainder(text, place, taken)]
    return kept


def _whole_phrase(phrase: str) -> re.Pattern[str]:
    return re.compile(r"(?<![^\W_])" + r"\s+".join(map(re.escape, phrase.split())) + r"(?![^\W_])", re.IGNORECASE)
