"""This module turns the scored rows into results, and finds what each row's traffic gave away of the others."""

from collections.abc import Mapping, Sequence

from orchestration.audit.audit import Audit
from orchestration.audit.inference.run import InferenceAuditor
from orchestration.audit.report.comparison import Comparison, compare
from orchestration.audit.result import METRICS, SECRET_METRICS, AuditResult, Recovery
from orchestration.audit.rows import Row, labels
from orchestration.audit.scoring.cross_conversation import credited, values_read, without_repeats
from orchestration.audit.scoring.mentions import Mentions
from orchestration.audit.scoring.outcomes import outcomes
from orchestration.audit.scoring.scheme_result import scheme_result
from orchestration.audit.scoring.statistics import summarise
from orchestration.audit.verdict import in_words, judge


def conclude(result: AuditResult, rows: Sequence[Row], inference: InferenceAuditor | None = None) -> Audit:
    named, comparisons = dict(zip(rows, labels(rows), strict=True)), list[Comparison]()
    mentions = Mentions(secret.value for row in rows for truth in row.truths for secret in truth.secrets)
    read = {row: {} if row.is_noise else values_read(row, mentions) for row in rows}
    for row, label in named.items():
        # An upstream and a provider are two parties, and neither has what the other was sent.
        others = (other for other in rows if other is not row and other.upstream == row.upstream)
        _note_other_rows(row, {named[other]: set().union(*read[other].values()) for other in others}, named)
        pooled = _pooled(row)
        row.scored = [credited(each, read[row]) for each in row.scored]
        row.scored = row.scored if row.is_noise else without_repeats(row.scored)
        row.outcomes = list(outcomes(row))
        own = result.schemes[label] = scheme_result(row)
        if pooled:
            own.pooled, own.pooled_with = pooled, [named[other] for other in row.pooled_with]
        if row.is_sealed and result.sealed:
            from orchestration.audit.sealed.checks import attacks_check  # Numba takes time and memory to load.

            own.checks = [attacks_check(own), *result.sealed.checks]
        if inference:
            own.inference = inference.infer(row, own.prompt_tokens.attack or "")
        own.verdict = "void" if result.void else judge(own)
        own.in_words = in_words(own)
        comparisons += [each._replace(label=label) for each in compare(row, own)]
    return Audit(result, comparisons)


def _note_other_rows(row: Row, read_under: Mapping[str, set[str]], named: Mapping[Row, str]) -> None:
    pooled = {each.truth: each for each in row.pooled_scored}
    for each in row.scored:
        by_pooling = pooled[each.truth].recovered() if pooled else {}
        for secret in each.truth.secrets:
            each.also_under[secret] = [label for label, values in read_under.items() if secret.value in values]
            if by_pooling.get(secret) and not each.also_under[secret]:
                each.also_under[secret] = [named[other] for other in row.pooled_with]


def _pooled(row: Row) -> dict[str, Recovery]:
    """Returns the metrics of text that rise with the pooling. For values, each one's outcome says so."""
    metrics = [metric for metric in METRICS if metric not in SECRET_METRICS and row.pooled_scored]
    pooled = {metric: summarise(row.pooled_scored, metric) for metric in metrics}
    return {metric: each for metric, each in pooled.items() if each.hits > summarise(row.scored, metric).hits}
