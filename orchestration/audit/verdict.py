"""This module judges a row, and says what it is fit for. Both follow from its results, and never from its name."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from orchestration.audit.findings import Finding, Kind, sentences
from orchestration.audit.intervals import Share
from orchestration.audit.result import (
    METRICS,
    OTHER_TOKENS,
    SECRET_METRICS,
    Check,
    SchemeResult,
    SecretOutcome,
    Verdict,
)
from orchestration.audit.wording import TITLES, read_figure
from user_node.schemes.sealed import SEALED

HEADLINES = (*SECRET_METRICS, OTHER_TOKENS, "reply_tokens")
_ABILITIES = {
    "context": "guess a value from its context",
    "fake-spans": "tell which values are fake",
    "request-linking": "link your requests",
}


class Use(Enum):
    """The uses are in order, from the one that needs the most privacy."""

    CONVERSATIONS = "Hiding whole conversations"
    CONVERSATIONS_WITH_A_DEALER = "Hiding whole conversations, once you add a third party"
    VALUES = "Hiding values that you mark or it detects"
    MARKED = "Hiding only values that you mark"
    UNGUESSABLE = "Hiding only values that their context does not give away"
    RESEARCH = "Research only"
    UNKNOWN = "Not known"
    NOTHING = "Nothing private"

    @property
    def is_supported(self) -> bool:
        return self not in (Use.RESEARCH, Use.UNKNOWN, Use.NOTHING)


class Fit(NamedTuple):
    use: Use
    reason: Finding


def judge(row: SchemeResult) -> Verdict:
    """Attacks that fail prove nothing, so only a scheme with checks can do better than "not beaten"."""
    if row.checks:
        # A failed control shows a fault in the audit, and any other failed check a leak.
        if any(each.outcome == "failed" and each.check != "control" for each in row.checks):
            return "leaks"
        return "inconclusive" if unpassed(row.checks) else "proved"
    if row.all_read or row.upstream:
        return "leaks"
    beaten = any(row[metric].beats_blind for metric in METRICS if metric != "reply_tokens")
    if "imitation" not in row.attacks or (unbounded(row) and not beaten):
        return "inconclusive"
    return "leaks" if beaten or row.reply_tokens.beats_blind else "not beaten"


def unpassed(checks: Sequence[Check]) -> list[Finding]:
    verbs = {"failed": "failed", "not run": "did not run", "too little data": "had too little data"}
    return [Kind.CHECK(check=each.check, outcome=verbs[each.outcome]) for each in checks if each.outcome != "passed"]


def unbounded(row: SchemeResult) -> str:
    """Returns why nothing bounds what the provider could read, or an empty string if something does."""
    if row.all_read:
        return ""
    if row.training_pruned:
        return Kind.TRAINING_PRUNED()
    return row.imitation_shortfall and Kind.SHORT_IMITATION(reason=row.imitation_shortfall)


def doubt_about(row: SchemeResult) -> str:
    """Returns why the provider may read more than the attacks did, or an empty string."""
    if reason := unbounded(row):
        return reason
    if "imitation" in row.not_run and not row.all_read:
        return Kind.NO_IMITATION(reason=row.not_run["imitation"])
    return Kind.CHECKS_UNPASSED(checks=unpassed(row.checks)) if row.verdict == "inconclusive" else ""


def fit_of(row: SchemeResult, simulation: bool) -> Fit:
    if row.verdict == "void" or not row.prompt_tokens.count:
        return Fit(Use.UNKNOWN, Kind.ROW_IS_VOID() if row.verdict == "void" else Kind.NO_PROMPT())
    if failed := unpassed(row.checks):
        reason = Kind.NOT_SHOWN(reason=Kind.CHECKS_UNPASSED(checks=failed))
        return Fit(Use.NOTHING if row.verdict == "leaks" else Use.UNKNOWN, reason)
    use = Use.CONVERSATIONS_WITH_A_DEALER if simulation else Use.CONVERSATIONS
    fit = Fit(use, Kind.CHECKED()) if row.checks else _by_attacks(row)
    # What was read stays read, whatever else could not be tried.
    if (doubt := doubt_about(row)) and fit.use is not Use.NOTHING:
        return Fit(Use.UNKNOWN, Kind.MAY_LEAK_MORE(reason=doubt))
    return fit


def _by_attacks(row: SchemeResult) -> Fit:
    lost = [each for each in row.each_secret if each.recovered and row[each.metric].beats_blind]
    # A proof covers values only where something was sent in their place, and this audit saw one of them kept.
    kept = any(each.stand_ins and not each.recovered for each in row.each_secret)
    if row.proved and kept and not any(each.kind == "marked" for each in lost):
        return _with_a_proof(row, lost)
    if lost:
        hint = row.proved and not any(each.kind == "marked" for each in row.each_secret) and Kind.ONLY_MARKED_PROVED()
        return Fit(Use.NOTHING, sentences(Kind.READ_VALUES(values=_values(lost)), hint or None))
    if not (row.all_read or any(row[metric].beats_blind for metric in METRICS)):
        return Fit(Use.RESEARCH, Kind.NOT_BEATEN())
    if row.each_secret:
        return Fit(Use.RESEARCH, Kind.READ_SOME())
    return Fit(Use.UNKNOWN, Kind.NO_SECRET()) if row.proved else Fit(Use.NOTHING, Kind.READ_TEXT())


def _with_a_proof(row: SchemeResult, lost: Sequence[SecretOutcome]) -> Fit:
    missed = Kind.READ_UNMARKED(values=_values(lost)) if lost else None
    if guessed := _guessed(row):
        return Fit(Use.UNGUESSABLE, sentences(Kind.AROUND(), guessed, missed))
    if lost or all(each.kind == "marked" for each in row.each_secret):
        return Fit(Use.MARKED, sentences(Kind.AROUND(), missed or Kind.NO_UNMARKED()))
    return Fit(Use.VALUES, sentences(Kind.AROUND(), Kind.DETECTORS_MISS()))


def _values(outcomes: Iterable[SecretOutcome]) -> list[Finding]:
    counts = Counter(each.metric for each in outcomes)
    kinds = zip(SECRET_METRICS, (Kind.SECRETS, Kind.DETECTED_VALUES), strict=True)
    return [kind(count=counts[metric]) for metric, kind in kinds if counts[metric]]


def _guessed(row: SchemeResult) -> Finding | None:
    count = sum(each.guessed for each in row.inference.each_value) if row.inference else 0
    return Kind.GUESSED(count=count) if count else None


def warnings(row: SchemeResult, fit: Fit) -> Iterator[Finding]:
    """Yields what the provider got, or may get, beyond the row's figures."""
    if row.verdict == "void":
        return
    if (doubt := doubt_about(row)) and fit.use is Use.NOTHING:
        yield Kind.MAY_LEAK_MORE(reason=doubt)
    if partly := [each for each in row.each_secret if each.partly_read]:
        yield Kind.PARTLY_READ(values=_values(partly))
    if also := [each for each in row.each_secret if each.also_under]:
        sources = dict.fromkeys(label for each in also for label in each.also_under)
        yield Kind.ALSO_READ(values=_values(also), rows=list(sources))
    for metric, pooled in row.pooled.items():
        share = Share(pooled.recovered or 0, pooled.low or 0, pooled.high or 1)
        yield Kind.POOLED(rows=row.pooled_with, share=share, metric=metric.replace("_", " "))
    if (guessed := _guessed(row)) and fit.use is not Use.UNGUESSABLE:
        yield guessed
    attacks = row.inference.attacks if row.inference else []
    beaten = [each for each in attacks if each.finding == "beats chance" and each.attack != "context"]
    failed = [each for each in attacks if each.control_passed is False and each not in beaten]
    unrun = [each for each in attacks if each.finding == "not run"]
    for kind, own in (Kind.CAN, beaten), (Kind.MAY_BE_ABLE, failed), (Kind.UNTESTED, unrun):
        if own:
            yield kind(abilities=[_ABILITIES[each.attack] for each in own])


def remarks(row: SchemeResult) -> Iterator[Finding]:
    """Yields what is claimed for the row, and the figures that only some schemes have."""
    if row.verdict == "void":
        return
    if (links := row.linking).count:
        yield Kind.LINKED(share=Share(links.recovered or 0, links.low or 0, links.high or 1), blind=links.blind or 0)
    if (kept := row.quality.gain_kept) is not None and (error := row.quality.gain_kept_error) is not None:
        gain = Kind.GAIN_KEPT(kept=kept, low=kept - error, high=kept + error)
        yield sentences(gain, Kind.NO_GAIN() if kept <= error else None)
    if row.verdict == "proved":
        yield Kind.ARGUED(claim=SEALED.proof)
    if row.proved:
        yield (Kind.PROVED_DESPITE_COLLUSION if row.checks else Kind.PROVED)(claim=row.proved)


def in_words(row: SchemeResult) -> list[str]:
    """Returns for audit.json what the page says of the row."""
    fit, scored = fit_of(row, False), [metric for metric in HEADLINES if row[metric].count and row.verdict != "void"]
    figures = (Kind.FIGURE(title=f"{TITLES[metric]} read", figure=read_figure(row, metric)) for metric in scored)
    return [*figures, fit.reason, *warnings(row, fit), *remarks(row)]
