"""This module says what became of each value. audit.json and the page both take it from here."""

from collections.abc import Iterator
from functools import lru_cache
from statistics import fmean

import numpy as np
from scipy import stats

from orchestration.audit.result import SECRET_METRICS, Part, SecretOutcome
from orchestration.audit.rows import Row
from orchestration.audit.scoring.ground_truth import Secret
from orchestration.audit.scoring.hits import ScoredConversation, segment_hits, text_read

SAME_DIGIT, SAME_LETTER = 1 / 10, 1 / 15  # Two random characters agree so often. The second is for English.
BY_LUCK = 1e-3


def outcomes(row: Row) -> Iterator[dict[Secret, SecretOutcome]]:
    """Yields each conversation's outcomes. A secret that is counted in an earlier conversation has that outcome."""
    earlier: dict[object, SecretOutcome] = {}
    for scored in row.scored:
        own, chances = {}, (chance for metric in SECRET_METRICS for chance in scored.blind[metric])
        for (secret, by), blind in zip(scored.recovered().items(), chances, strict=True):
            own[secret] = earlier[trial(secret)] = SecretOutcome(
                conversation=scored.truth.entry.settings.name,
                value=secret.value,
                kind=secret.kind,
                recovered=bool(by),
                by=by,
                blind=blind,
                stand_ins=sorted(secret.stand_ins - {secret.value}),
                part=None if by else _part_read(secret, scored, row),
                also_under=[] if by else scored.also_under.get(secret, []),
            )
        yield own | {secret: earlier[trial(secret)] for secret in scored.truth.repeats}


def trial(secret: Secret) -> object:
    """A value that stayed hidden under one stand-in is one trial, however many conversations hold it."""
    return secret.metric, secret.value, secret.stand_ins


def _part_read(secret: Secret, scored: ScoredConversation, row: Row) -> Part | None:
    """Characters are compared token by token, so that one wrong token does not shift the rest."""
    readings: dict[str, tuple[int, str]] = {}
    for aligned, span in secret.places:
        segments, real = aligned.segments_in(span), aligned.message.real
        for attack in scored.attacks:
            guess, right = row.attacked.guess(attack, aligned.view), 0
            for each in segments:
                wanted = _characters(real[max(each.span.start, span.start) : min(each.span.end, span.end)])
                read = wanted if all(segment_hits(each, guess)) else _characters(text_read([each], guess, scored.chat))
                right += sum(one == other for one, other in zip(wanted, read, strict=False))
            readings.setdefault(text_read(segments, guess, scored.chat).strip(), (right, attack))
    if not (readings and (characters := _characters(secret.value))):
        return None
    reading, (right, attack) = max(readings.items(), key=lambda each: each[1][0])
    agreement = fmean(SAME_DIGIT if each.isdigit() else SAME_LETTER for each in characters)
    at_least = _luckiest(count := len(characters), agreement, len(readings))
    right = min(right, count)
    beats = bool(right and at_least[right - 1] < BY_LUCK)
    return Part(attack=attack, beats_chance=beats, reading=reading, read=right, count=count, chance=sum(at_least))


@lru_cache(1024)
def _luckiest(count: int, agreement: float, readings: int) -> list[float]:
    """Returns how often the best of so many random readings has at least one character right, two, and so on."""
    return list((1 - stats.binom.cdf(np.arange(count), count, agreement) ** readings).tolist())


def _characters(text: str) -> list[str]:
    return [each.lower() for each in text if each.isalnum()]
