"""This is the report's first screen. The page and the terminal both show it, so they say the same."""

from collections.abc import Iterator
from typing import NamedTuple

from orchestration.audit.report.fitness import Fit, Use, doubt_about, fit_of, guessed_values, is_void
from orchestration.audit.result import AuditResult, SchemeResult, Speed
from orchestration.audit.verdict import SIMULATION, exposure_in_words, unpassed, void_reasons
from orchestration.audit.wording import (
    Finding,
    by_any_attack,
    by_best_attack,
    count_by_any_attack,
    counted,
    is_ours,
    quality_finding,
    speed_finding,
)

_AS_BLIND = "not measurably above a blind guess"
_INFERRED = {
    "context": "guess a value from its context",
    "fake-spans": "tell which values are fake",
    "request-linking": "link your requests",
}
_ADVICE = {
    Use.RESEARCH: ("Use", " for research only, as there is no proof of safety."),
    Use.UNKNOWN: ("Do not rely on", ", as this audit cannot tell what leaks."),
    Use.NOTHING: ("Send nothing private under", "."),
}


class RowSummary(NamedTuple):
    label: str
    row: SchemeResult
    void: bool
    doubt: str
    fit: Fit
    secrets: Finding
    text: Finding
    quality: Finding
    speed: Finding
    warnings: list[str]

    @property
    def setting(self) -> str:
        parts = ["sent to an upstream"] if self.row.upstream else []
        parts += [f"{name}={value}" for name, value in self.row.settings.items() if value is not None]
        parts += ["trained our way and not the paper's"] if is_ours(self.row.settings) else []
        parts += [f"the worst of {self.row.repeats} repeats"] if self.row.repeats > 1 else []
        if (keys := len({each.key for each in self.row.breakdown})) > 1:
            parts.append(f"{keys} keys, with the worst one's quality")
        return ", ".join(parts)

    @property
    def conversations(self) -> str:
        return counted(self.row.conversations, "conversation")

    @property
    def readable(self) -> str:
        """A detector's misses are among these."""
        count = len(self.row.readable)
        return f"{count:,} readable {'name or number' if count == 1 else 'names and numbers'}" if count else ""

    @property
    def attacks_run(self) -> str:
        missing = f", and {len(self.row.not_run)} did not run" if self.row.not_run else ""
        return f"{counted(len(self.row.attacks), 'attack')} ran{missing}"


class Advice(NamedTuple):
    """This is a sentence, with the rows' labels in its middle."""

    use: Use
    before: str
    after: str
    labels: list[str]

    def __str__(self) -> str:
        return f"{self.before} {', '.join(self.labels)}{self.after}"


class Summary(NamedTuple):
    alarms: list[str]
    answer: str  # This is said only if no scheme can be advised.
    advice: list[Advice]
    rows: list[RowSummary]  # The fittest are first.
    cautions: list[str]


def summarise_audit(audit: AuditResult) -> Summary:
    rows = [_row_summary(audit, label, row) for label, row in audit.schemes.items()]
    groups = {use: own for use in Use if (own := [each for each in rows if each.fit.use is use])}
    advice = [Advice(use, *_advice(use), [each.label for each in own]) for use, own in groups.items()]
    answer = "This audit supports none of these schemes for private text."
    if not rows:
        answer = "There was nothing to score, so this audit shows no scheme to be safe."
    partly = not all(each.void for each in rows)
    alarms = [f"{'An' if partly else 'This'} audit is void: {reason}." for reason in void_reasons(audit)]
    if audit.sealed and not any(each.row.checks for each in rows):
        alarms += [f"In the log's sealed calls, {reason}." for reason in unpassed(audit.sealed.checks)]
    given_away = [*map(exposure_in_words, audit.given_away)]
    cautions = [SIMULATION] if audit.sealed and audit.sealed.simulation else []
    return Summary(
        alarms + audit.failed,
        "" if any(use.is_supported for use in groups) else answer,
        advice,
        [each for own in groups.values() for each in own],
        cautions + [note for note in audit.notes if note not in given_away],
    )


def _advice(use: Use) -> tuple[str, str]:
    rest = " The rest of the text is readable." if use in (Use.VALUES, Use.MARKED, Use.UNGUESSABLE) else ""
    return _ADVICE.get(use, ("Use", f" for {use.value.lower()}.{rest}"))


def _row_summary(audit: AuditResult, label: str, row: SchemeResult) -> RowSummary:
    void, doubt, fit = is_void(audit, row), doubt_about(row), fit_of(audit, row)
    secrets, text = (Finding("not known"),) * 2 if void else (_secrets(row, bool(doubt)), _text(row, bool(doubt)))
    warnings = [f"It may leak more, as {doubt}."] if doubt and not void and doubt not in fit.reason else []
    speed = speed_finding(row.speed, _plain_speed(audit, row))
    warnings += _inference_warnings(row, fit)
    return RowSummary(label, row, void, doubt, fit, secrets, text, quality_finding(row.quality), speed, warnings)


def _secrets(row: SchemeResult, at_least: bool) -> Finding:
    """The headline is of the values that the user chose, unless only detected ones were scored or leaked."""
    nouns = {"secrets": "marked or watched", "hidden_values": "detected"}
    scored = sorted((metric for metric in nouns if row[metric].count), key=lambda each: not row[each].by_any_attack)
    if not scored:
        return Finding("none to test")
    first, details = scored[0], [f"{nouns[metric]}: {count_by_any_attack(row, metric)}" for metric in scored[1:]]
    if first == "hidden_values":
        details.insert(0, "of the detected values")
    if row[first].by_any_attack and not row[first].beats_blind:
        details.insert(0, _AS_BLIND)
    share = by_any_attack(row, first)
    return Finding(
        ("at least " if at_least and share.value < 1 else "") + count_by_any_attack(row, first), tuple(details), share
    )


def _text(row: SchemeResult, at_least: bool) -> Finding:
    prompts, replies = row.other_tokens or row.prompt_tokens, row.reply_tokens
    details = [f"replies: {by_best_attack(replies)}"] if replies.count else []
    if not prompts.count:
        return Finding("none to test", tuple(details))
    if not prompts.beats_blind:
        details.insert(0, _AS_BLIND)
    share = by_best_attack(prompts)
    return Finding(("at least " if at_least and share.value < 1 else "") + str(share), tuple(details), share)


def _plain_speed(audit: AuditResult, row: SchemeResult) -> Speed | None:
    """The baseline is `plain` on the same model, and at the same split if there is a choice."""
    plain = [each for each in audit.schemes.values() if each.scheme == "plain" and row.scheme != "plain"]
    plain = [each for each in plain if each.settings.get("model") == row.settings.get("model")]
    plain.sort(key=lambda each: each.settings.get("split") != row.settings.get("split"))
    return plain[0].speed if plain else None


def _inference_warnings(row: SchemeResult, fit: Fit) -> Iterator[str]:
    if (guessed := guessed_values(row)) and fit.use is not Use.UNGUESSABLE:
        yield f"The words around them gave away {counted(guessed, 'hidden value')}."
    attacks = row.inference.attacks if row.inference else []
    beaten = [each for each in attacks if each.finding == "beats chance" and each.attack != "context"]
    failed = [each for each in attacks if each.control_passed is False and each not in beaten]
    for own, sentence in (
        (beaten, "The provider can {}."),
        (failed, "A control failed, so the provider may be able to {}."),
        ([each for each in attacks if each.finding == "not run"], "No attack ran on whether the provider can {}."),
    ):
        if own:
            yield sentence.format(", and ".join(_INFERRED[each.attack] for each in own))
