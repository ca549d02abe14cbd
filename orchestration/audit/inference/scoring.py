"""This module runs the three attacks on the texts that a provider read, and scores them against what was hidden."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from orchestration.audit.inference.fake_spans import Candidate, candidates, candidates_in
from orchestration.audit.inference.guessing import Gap, words_of
from orchestration.audit.inference.request_linking import link_requests
from orchestration.audit.inference.result import InferredValue, Rate
from orchestration.audit.intervals import exact_bounds


class SeenRequest(NamedTuple):
    """This is all that an attack is given of a request."""

    order: int
    texts: tuple[str, ...]


class Hidden(NamedTuple):
    conversation: str
    value: str
    stand_ins: tuple[str, ...]  # one for each spelling of the value


class Scope(NamedTuple):
    """These requests share their stand-ins. Only the scoring knows that, and what was hidden."""

    requests: Sequence[SeenRequest]
    hidden: Sequence[Hidden]


class Mention(NamedTuple):
    text: str
    candidate: Candidate

    @property
    def spelling(self) -> str:
        return self.text[self.candidate.start : self.candidate.end]

    @property
    def gap(self) -> Gap:
        return Gap.at(self.text, self.candidate.start, self.candidate.end)


Guesses = Mapping[Gap, list[str]]


def gaps_to_try(found: Mapping[str, Sequence[Candidate]]) -> list[Gap]:
    """Returns the spans that look fake, in a random order in which each gets one try before any gets a second."""
    mentions = [Mention(text, each) for text, own in found.items() for each in own if each.looks_fake]
    seen, ranks, draw = Counter[str](), dict[Gap, tuple[int, bool, float]](), random.Random(0).random
    for mention in mentions:
        if mention.candidate.can_be_guessed and mention.gap not in ranks:
            # Many short numbers look fake and are real, so names go first.
            ranks[mention.gap] = seen[mention.spelling], mention.gap.is_number, draw()
            seen[mention.spelling] += 1
    return sorted(ranks, key=ranks.__getitem__)


class Trial:
    def __init__(self, scopes: Sequence[Scope]) -> None:
        self._scopes = scopes
        numbered = ((request, number) for number, scope in enumerate(scopes) for request in scope.requests)
        self._requests = sorted(numbered, key=lambda each: each[0].order)
        self.found: dict[str, list[Candidate]] = {}
        for scope in scopes:
            self.found |= candidates_in(dict.fromkeys(text for request in scope.requests for text in request.texts))

    def guessed(self, guesses: Guesses) -> Rate | None:
        """By chance, a value would be named as often as it is among the guesses for other values."""
        tries = [(hidden.value, self._tries(mentions, guesses)) for hidden, mentions in self._hidden]
        tries, hits, chances = [(value, own) for value, own in tries if own], [], []
        for value, own in tries:
            others = [_names(each, value) for other, theirs in tries if other != value for each in theirs]
            hits.append(any(_names(each, value) for each in own))
            chances.append(1 - (1 - fmean(others or [0])) ** len(own))
        return _rate(hits, chances)

    def seen_as_fake(self, public: Sequence[str]) -> Rate | None:
        """By chance, a stand-in would look fake as often as the real names and numbers here and in `public` do."""
        fakes = {hidden.stand_ins: _any_fake(mentions) for hidden, mentions in self._hidden}
        drawn = {word for stand_ins in fakes for each in stand_ins for word in words_of(each)}
        found = self.found | {text: candidates(text) for text in public}
        spans = {text[each.start : each.end]: each.looks_fake for text, own in found.items() for each in own}
        real = [looks_fake for span, looks_fake in spans.items() if drawn.isdisjoint(words_of(span))]
        return _rate(list(fakes.values()), [fmean(real or [0])])

    def linked(self) -> Rate | None:
        """Scores each request that has an earlier one in its scope. By chance, any earlier request would be picked."""
        owners, earlier, hits, chances = [number for _, number in self._requests], Counter[int](), [], []
        if not 1 < len(set(owners)) < len(owners):
            return None
        for index, link in enumerate(link_requests([request.texts for request, _ in self._requests], self.found)):
            if earlier[owner := owners[index]]:
                hits.append(link is not None and owners[link] == owner)
                chances.append(earlier[owner] / index)
            earlier[owner] += 1
        return _rate(hits, chances)

    def each_value(self, guesses: Guesses) -> Iterator[InferredValue]:
        for hidden, mentions in self._hidden:
            tries = self._tries(mentions, guesses)
            right = [each for each in tries if _names(each, hidden.value)]
            yield InferredValue(
                conversation=hidden.conversation,
                value=hidden.value,
                stand_in=hidden.stand_ins[0],
                guesses=next(iter(right or tries), []),
                guessed=bool(right),
                seen_as_fake=_any_fake(mentions),
            )

    @cached_property
    def _hidden(self) -> list[tuple[Hidden, list[Mention]]]:
        """Pairs each hidden value with the candidates that lie on its stand-in."""
        paired = []
        for scope in self._scopes:
            by_word = defaultdict[str, list[Mention]](list)
            for text in dict.fromkeys(text for request in scope.requests for text in request.texts):
                for mention in (Mention(text, each) for each in self.found[text]):
                    for word in words_of(mention.spelling):
                        by_word[word].append(mention)
            for hidden in scope.hidden:
                mentions = [each for stand_in in hidden.stand_ins for each in _lying_on(stand_in, by_word)]
                paired.append((hidden, mentions))
        return paired

    @staticmethod
    def _tries(mentions: Sequence[Mention], guesses: Guesses) -> list[list[str]]:
        return [guesses[gap] for gap in dict.fromkeys(each.gap for each in mentions if guesses) if gap in guesses]


def _lying_on(stand_in: str, by_word: Mapping[str, list[Mention]]) -> Iterator[Mention]:
    """Its rarest words are enough to find it by, and the rest may be as common as "com"."""
    reach = len(stand_in) - 1
    for mentions in sorted((by_word[word] for word in words_of(stand_in) if word in by_word), key=len)[:2]:
        for text, candidate in mentions:
            if stand_in in text[max(candidate.start - reach, 0) : candidate.end + reach]:
                yield Mention(text, candidate)


def _any_fake(mentions: Sequence[Mention]) -> bool:
    return any(each.candidate.looks_fake for each in mentions)


def _names(guesses: Sequence[str], value: str) -> bool:
    """A guess names a value if it holds the whole of it, or is its last word, as a surname is."""
    wanted = words_of(value)
    return bool(wanted) and any(
        set(wanted) <= set(words) or words == wanted[-1:] for words in map(words_of, guesses) if words
    )


def _rate(hits: Sequence[bool], chances: Sequence[float]) -> Rate | None:
    if not hits:
        return None
    low, high = exact_bounds(sum(hits), len(hits))
    return Rate(rate=fmean(hits), low=low, high=high, chance=fmean(chances), hits=sum(hits), count=len(hits))
