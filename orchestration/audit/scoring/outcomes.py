"""This module says what became of each secret. audit.json and the page both take it from here."""

from collections.abc import Iterator, Sequence

from orchestration.audit.result import SecretOutcome
from orchestration.audit.scoring.ground_truth import Secret
from orchestration.audit.scoring.hits import SECRET_METRICS, ScoredConversation


def outcomes(scored: ScoredConversation, metric: str) -> Iterator[tuple[Secret, SecretOutcome]]:
    for index, secret in enumerate(each for each in scored.truth.secrets if each.metric == metric):
        by = [name for name, hits in scored.attacks.items() if hits[metric][index]]
        yield (
            secret,
            SecretOutcome(
                conversation=scored.truth.entry.settings.name,
                value=secret.value,
                kind=secret.kind,
                recovered=bool(by),
                by=by,
                blind=scored.blind[metric][index],
                stand_ins=sorted(secret.stand_ins - {secret.value}),
            ),
        )


def outcomes_with_repeats(scored: Sequence[ScoredConversation]) -> Iterator[dict[Secret, SecretOutcome]]:
    """Yields each conversation's outcomes. A secret that is counted in an earlier conversation has that outcome."""
    earlier: dict[object, SecretOutcome] = {}
    for each in scored:
        own = {secret: outcome for metric in SECRET_METRICS for secret, outcome in outcomes(each, metric)}
        earlier |= {trial(secret): outcome for secret, outcome in own.items()}
        yield own | {secret: earlier[trial(secret)] for secret in each.truth.repeats}


def trial(secret: Secret) -> object:
    """A value that stayed hidden under one stand-in is one trial, however many conversations hold it."""
    return secret.metric, secret.value, secret.stand_ins
