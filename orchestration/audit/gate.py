"""A gate turns an audit into a check that passes or fails."""

from collections.abc import Collection, Sequence

from orchestration.audit.intervals import exact_bounds
from orchestration.audit.result import METRICS, SECRET_METRICS, AuditResult, SchemeResult
from orchestration.audit.verdict import unbounded, unpassed
from splitveil.errors import BadInput


def parse_gates(gates: Sequence[str]) -> list[tuple[str, float]]:
    parsed = []
    for gate in gates:
        metric, _, limit = gate.partition("=")
        try:
            parsed.append((metric, float(limit)))
            if metric not in METRICS or not 0 <= float(limit) <= 1:
                raise ValueError
        except ValueError:
            raise BadInput(f"--max-leak takes METRIC=X, with X from 0 to 1 and one of {', '.join(METRICS)}") from None
    return parsed


def gate_failures(audit: AuditResult, gates: Sequence[tuple[str, float]], only: Sequence[str] = ()) -> list[str]:
    """A gate is on the upper bound less the blind guess. A scheme's name in `only` stands for all of its rows."""
    schemes = {name: each for name, each in audit.schemes.items() if not only or {name, each.scheme} & {*only}}
    known = {*schemes, *(each.scheme for each in schemes.values())}
    failures = [f"no conversation under {name} was scored" for name in only if name not in known]
    failures += [f"the audit is void: {reason}" for reason in audit.void]
    failures += [f"{name} is inconclusive" for name, each in schemes.items() if each.verdict == "inconclusive"]
    failures += [f"{name}: {reason}" for name, each in schemes.items() for reason in unpassed(each.checks)]
    if audit.sealed and not only and not any(each.checks for each in schemes.values()):
        failures += [f"the log's sealed calls: {reason}" for reason in unpassed(audit.sealed.checks)]
    for metric, limit in gates:
        scored = {name: each for name, each in schemes.items() if each[metric].count}
        if not scored:
            failures.append(f"there were no {metric} to score")
        for name, each in scored.items():
            high, why = _upper_bound(each, metric, schemes)
            if (leak := high - (each[metric].blind or 0)) > limit:
                failures.append(f"{name}: {metric} may be {leak:.3f} above blind, over {limit}{why}")
    return failures if gates else []


def _upper_bound(row: SchemeResult, metric: str, gated: Collection[str]) -> tuple[float, str]:
    """It counts what the traffic of any gated row gave away, and says so where that was another's."""
    if (reason := unbounded(row)) or (high := row[metric].high) is None:
        return 1, f" (not bounded, as {reason})"
    if metric in SECRET_METRICS:
        own = (
            [label for label in each.also_under if label in gated] for each in row.each_secret if each.metric == metric
        )
        also = list(filter(None, own))
        others = sorted({label for labels in also for label in labels})
        high = max(high, exact_bounds(row[metric].by_any_attack + len(also), row[metric].count)[1])
    elif others := [label for label in row.pooled_with if label in gated and metric in row.pooled]:
        high = max(high, row.pooled[metric].high or 1)
    return high, f" (with what went under {' and '.join(others)})" if others else ""
