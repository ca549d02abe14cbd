"""Everything that a policy hides without being asked. Best effort: see docs/standin.md for how well it does."""

import re
from collections.abc import Iterator

from user_node.marks import Span
from user_node.standin import lexicon
from user_node.standin.addresses import find_addresses
from user_node.standin.code import code_mask
from user_node.standin.contacts import find_contacts
from user_node.standin.credentials import find_credentials
from user_node.standin.draft import Draft, merged, remainder
from user_node.standin.fame import private_names
from user_node.standin.identifiers import find_identifiers
from user_node.standin.kinds import Found, Kind
from user_node.standin.language import check_language
from user_node.standin.names import find_names
from user_node.standin.ner import Tagger
from user_node.standin.personal_dates import find_personal_dates
from user_node.standin.phrasebook import LONGEST_KEY, Entry, Phrasebook
from user_node.standin.policy import Policy
from user_node.standin.reading import Reading
from user_node.standin.shape import kind_of
from user_node.standin.spelling import core, folded_atoms, joined
from user_node.standin.watchlist import is_frequent


class Detector:
    def __init__(self, policy: Policy, tagger: Tagger) -> None:
        self._policy, self._tagger = policy, tagger
        self._strict = policy.base == "strict"
        self._patterns = [re.compile(pattern) for pattern in policy.patterns]
        self._denied = Phrasebook()
        for phrase in policy.deny:
            self._denied.add(Entry(phrase[core(phrase)], kind_of(phrase)))
            if not phrase.isalnum() or len(joined(phrase)) > LONGEST_KEY:
                self._patterns.append(_whole_phrase(phrase))
        self._allowed = [_whole_phrase(phrase) for phrase in policy.allow]

    def find(self, draft: Draft, public: list[Span], dates_have_moved: bool) -> list[Found]:
        """Spans of the draft's text. They may overlap."""
        found = list(self._users_own(draft.text))
        if self._policy.base == "marked":
            return found
        check_language(_prose(draft, public))
        allowed = merged(Found(*m.span(), Kind.PERSON) for p in self._allowed for m in p.finditer(draft.text))
        spans = [Span(place.start, place.end) for place in allowed]
        for place in self._detect(draft.text, dates_have_moved):
            rest = remainder(draft.text, place, spans)
            # An allowed word inside a person's name, an e-mail address or a key does not let that through.
            found += rest if place.kind in (Kind.PLACE, Kind.ORGANISATION) else [place] * bool(rest)
        return found

    def is_everyday(self, word: str) -> bool:
        return is_frequent(word) if self._policy.base == "marked" else lexicon.is_everyday(word)

    def is_allowed(self, word: str) -> bool:
        return any(word in folded_atoms(phrase) for phrase in self._policy.allow)

    def _users_own(self, text: str) -> Iterator[Found]:
        spans = [(match.start, match.end) for match in self._denied.scan(text, 0, len(text), humps=True)[0]]
        spans += [match.span() for pattern in self._patterns for match in pattern.finditer(text)]
        for start, end in spans:
            if value := text[start:end].strip():
                start = text.index(value, start)
                yield Found(start, start + len(value), kind_of(value))

    def _detect(self, text: str, dates_have_moved: bool) -> list[Found]:
        reading, strict = Reading(text, self._tagger), self._strict
        exact = [
            *find_contacts(text, reading.code, strict=strict),
            *find_credentials(text, reading.code),
            *find_identifiers(text, reading.code, strict=strict),
        ]
        names = list(find_names(reading, strict=strict))
        addresses = list(find_addresses(reading, names))
        names = names if strict else private_names(names, addresses, reading)
        is_personal = any(place.kind in (Kind.PERSON, Kind.EMAIL, Kind.NUMBER) for place in exact + names)
        about_somebody = is_personal or bool(addresses) or dates_have_moved
        dates = list(find_personal_dates(text, reading.code, about_somebody=about_somebody, strict=strict))
        return _by_precedence(text, [exact, dates, addresses, names])


def _by_precedence(text: str, ranks: list[list[Found]]) -> list[Found]:
    """Where spans overlap, the earlier rank keeps its span, and the later one what is left of its own."""
    kept: list[Found] = []
    for rank in ranks:
        taken = sorted(Span(place.start, place.end) for place in kept)
        kept += [rest for place in merged(rank) for rest in remainder(text, place, taken)]
    return kept


def _prose(draft: Draft, public: list[Span]) -> str:
    blank = code_mask(draft.text)
    for start, end in [*public, *(swap.sent for swap in draft.swaps)]:
        blank[start:end] = b"\1" * (end - start)
    return "".join(" " if hidden else character for character, hidden in zip(draft.text, blank, strict=True))


def _whole_phrase(phrase: str) -> re.Pattern[str]:
    return re.compile(r"(?<![^\W_])" + r"\s+".join(map(re.escape, phrase.split())) + r"(?![^\W_])", re.IGNORECASE)
