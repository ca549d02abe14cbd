"""This is the report's first screen. The page and the terminal both show it, so they say the same."""

from typing import NamedTuple

from orchestration.audit.findings import Finding, Kind, counted
from orchestration.audit.intervals import Share
from orchestration.audit.result import (
    OTHER_TOKENS,
    AuditResult,
    Control,
    ModelExposure,
    Reconstruction,
    SchemeResult,
    Speed,
)
from orchestration.audit.verdict import HEADLINES, Fit, Use, doubt_about, fit_of, unpassed, warnings
from orchestration.audit.wording import TITLES, Figure, is_ours, quality_figure, read_figure, speed_figure

_ADVICE = {
    Use.RESEARCH: ("Use", " for research only, as there is no proof of safety."),
    Use.UNKNOWN: ("Do not rely on", ", as this audit cannot tell what leaks."),
    Use.NOTHING: ("Send nothing private under", "."),
}


class RowSummary(NamedTuple):
    label: str
    row: SchemeResult
    doubt: str
    fit: Fit
    figures: dict[str, Figure]  # by metric, and for quality and speed
    warnings: list[Finding]

    @property
    def void(self) -> bool:
        return self.row.verdict == "void"

    @property
    def scored(self) -> list[str]:
        return [metric for metric in TITLES if self.row[metric].count]

    @property
    def headlines(self) -> list[str]:
        """These are the metrics on the first screen."""
        return [each for each in HEADLINES if each in ("secrets", OTHER_TOKENS, *self.scored)]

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
    def readable(self) -> str:
        """A detector's misses are among these."""
        count = len(self.row.readable)
        return f"{count:,} readable {'name or number' if count == 1 else 'names and numbers'}" if count else ""

    @property
    def attacks_run(self) -> str:
        ran = f"{counted(len(self.row.attacks), 'attack')} ran"
        if self.row.all_read:
            return f"{ran}, and read all that was sent"
        return f"{ran}, and {len(self.row.not_run)} did not run" if self.row.not_run else ran


class Advice(NamedTuple):
    """This is a sentence, with the rows' labels in its middle."""

    use: Use
    labels: list[str]
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.before} {', '.join(self.labels)}{self.after}"


class Summary(NamedTuple):
    alarms: list[str]
    answer: str  # This is said only if no scheme can be advised.
    advice: list[Advice]
    rows: list[RowSummary]  # The fittest are first.
    cautions: list[str]


def summarise_audit(audit: AuditResult) -> Summary:
    simulation = bool(audit.sealed and audit.sealed.simulation)
    rows = [_row_summary(audit, label, row, simulation) for label, row in audit.schemes.items()]
    groups = {use: own for use in Use if (own := [each for each in rows if each.fit.use is use])}
    void = Kind.VOID if all(each.void for each in rows) else Kind.PARTLY_VOID
    alarms: list[str] = [void(reason=reason) for reason in audit.void]
    if audit.sealed and not any(each.row.checks for each in rows):
        alarms += [Kind.IN_SEALED_CALLS(reason=reason) for reason in unpassed(audit.sealed.checks)]
    cautions, answer = [*([Kind.SIMULATION()] if simulation else []), *audit.notes], ""
    if rows and audit.reconstructions:
        cautions.append(_unscored(audit.reconstructions))
    if not rows:
        answer = _unscored(audit.reconstructions) if audit.reconstructions else Kind.NOTHING_TO_SCORE()
    elif not any(use.is_supported for use in groups):
        answer = Kind.NOTHING_SUPPORTED()
    advice = [Advice(use, [each.label for each in own], *_advice(use)) for use, own in groups.items()]
    return Summary(alarms + audit.failed, answer, advice, [each for own in groups.values() for each in own], cautions)


def _advice(use: Use) -> tuple[str, str]:
    caveat = Kind.REST_READABLE() if use in (Use.VALUES, Use.MARKED, Use.UNGUESSABLE) else Kind.NO_LEAK_FOUND()
    return _ADVICE.get(use, ("Use", f" for {use.value.lower()}. {caveat}"))


def _row_summary(audit: AuditResult, label: str, row: SchemeResult, simulation: bool) -> RowSummary:
    doubt, fit = doubt_about(row), fit_of(row, simulation)
    figures = {
        each: Figure("not known") if row.verdict == "void" else read_figure(row, each, bool(doubt)) for each in TITLES
    }
    figures |= {"quality": quality_figure(row.quality), "speed": speed_figure(row.speed, _plain_speed(audit, row))}
    return RowSummary(label, row, doubt, fit, figures, [*warnings(row, fit)])


def _plain_speed(audit: AuditResult, row: SchemeResult) -> Speed | None:
    """The baseline is `plain` on the same model, and at the same split if there is a choice."""
    plain = [each for each in audit.schemes.values() if each.scheme == "plain" and row.scheme != "plain"]
    plain = [each for each in plain if each.settings.get("model") == row.settings.get("model")]
    plain.sort(key=lambda each: each.settings.get("split") != row.settings.get("split"))
    return plain[0].speed if plain else None


def _unscored(readings: list[Reconstruction]) -> Finding:
    mostly = sum(not each.exact and 0 < each.count <= 2 * each.hits for each in readings)
    return Kind.UNSCORED(count=len(readings), exact=sum(each.exact for each in readings), mostly=mostly)


def confidence_in(reading: Reconstruction) -> Finding:
    if reading.exact:
        return Kind.EXACT(hits=reading.hits, count=reading.count)
    if not reading.count:
        return Kind.UNCHECKED()
    return Kind.ESTIMATED(share=Share.exact(reading.hits, reading.count), count=reading.count)


def control_in_words(control: Control) -> Finding:
    figures = [Kind.CONTROL_READ(share=Share.exact(control.hits, control.count))] if control.count else []
    figures += [Kind.CONTROL_NEEDS(needs=control.needs)] if control.needs is not None else []
    figures += [Kind.CONTROL_BLIND(blind=control.blind)] if control.blind is not None else []
    return Kind.CONTROL(outcome="passed" if control.passed else "FAILED", control=control.control, figures=figures)


def exposure_in_words(exposure: ModelExposure) -> Finding:
    head = Kind.WITH_HEAD() if exposure.head else ""
    return Kind.GIVEN_AWAY(weights=exposure.weights, model=exposure.model, head=head, calls=exposure.gradient_calls)
