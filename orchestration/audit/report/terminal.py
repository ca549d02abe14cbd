"""This module shows an audit in the terminal."""

from collections.abc import Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from orchestration.audit.report.comparison import Comparison, Highlight
from orchestration.audit.report.summary import RowSummary, summarise_audit
from orchestration.audit.result import AuditResult, Check
from orchestration.audit.verdict import control_in_words, exposure_in_words, proof_in_words
from orchestration.terminal import one_line, out, show, show_quoted, styled

SHOWN_AT_MOST = 20
_STYLES = {
    (True, True): "bold white on red",
    (True, False): "yellow",
    (False, True): "bold blue",
    (False, False): "dim",
}


def show_comparisons(comparisons: Sequence[Comparison]) -> None:
    for comparison in comparisons:
        table = Table("", "What was said", "What the provider could read", box=box.SIMPLE_HEAD, expand=True)
        table.title = styled(one_line(f"{comparison.name} under {comparison.label}"), "bold")
        for column in table.columns[1:]:
            column.ratio, column.overflow = 1, "fold"
        for row in comparison.rows:
            table.add_row("model" if row.role == "assistant" else row.role, _text(row.real), _text(row.guessed))
        out.print(table)


def show_audit(audit: AuditResult) -> None:
    """The answer comes last, where it stays on the screen."""
    summary = summarise_audit(audit)
    _show_unscored(audit)
    for each in summary.rows:
        _show_row(each, audit.redacted)
    show("")
    for control in audit.controls:
        show(control_in_words(control), "" if control.passed else "red")
    for exposure in audit.given_away:
        show(exposure_in_words(exposure))
    if audit.schemes:
        verdicts = "; ".join(f"{each.label}: {each.row.verdict}" for each in summary.rows)
        show(f"The verdicts in audit.json are {verdicts}.")
        show("A range in brackets is a 95% interval. Quality and speed are beside plain, which hides nothing.")
    for caution in summary.cautions:
        show(caution, "yellow")
    show("")
    for alarm in summary.alarms:
        show(alarm, "bold red")
    show("What to use", "bold")
    if summary.answer:
        show(f"  {summary.answer}")
    for advice in summary.advice:
        show(f"  {advice}")


def _show_unscored(audit: AuditResult) -> None:
    if len(audit.reconstructions) > SHOWN_AT_MOST:
        show(f"Calls without a score, {_part_of(len(audit.reconstructions))}:", "bold")
    for each in audit.reconstructions[:SHOWN_AT_MOST]:
        show("")
        show(f"Call {each.call} is in no ledger here, so it has no score. Read by {each.attack}:", "bold")
        show_quoted("| ", each.text)
    if audit.sealed and not any(scheme.checks for scheme in audit.schemes.values()):
        show(f"The log's sealed calls, which have no verdict here: {audit.sealed.calls}", "bold")
        _show_checks(audit.sealed.checks)


def _show_row(each: RowSummary, redacted: bool) -> None:
    row = each.row
    show("")
    show(f"{each.label}: {row.about}", "bold")
    facts = {
        "Fit for": f"{each.fit.use.value}. {each.fit.reason}",
        "Secrets read": each.secrets,
        "Other text read": each.text,
        "Quality": each.quality,
        "Speed": each.speed,
        "Measured on": ", ".join(filter(None, (each.conversations, each.setting))),
        "Attacks": ": ".join(filter(None, (each.attacks_run, ", ".join(row.not_run)))),
    }
    for name, fact in facts.items():
        show(f"  {name:<17}{fact}")
    for warning in each.warnings:
        show(f"  {warning}", "yellow")
    for sentence in () if each.void else proof_in_words(row):
        show(f"  {sentence}")
    _show_checks(row.checks)
    if row.inference:
        show("  What a provider could infer, which no proof covers:")
        for attack in row.inference.attacks:
            show(f"    {attack.question} {attack.in_words}")
    if row.readable:
        which = f", {_part_of(len(row.readable))}" if len(row.readable) > SHOWN_AT_MOST else ""
        listed = f"{which}: {', '.join(row.readable[:SHOWN_AT_MOST])}"
        show(f"  {each.readable}{'' if redacted else listed}")


def _part_of(count: int) -> str:
    return f"the first {SHOWN_AT_MOST} of {count:,} (the report lists them all)"


def _show_checks(checks: Sequence[Check]) -> None:
    for each in checks:
        show(f"  Check of the {each.check}: {each.outcome}. {each.detail}", "" if each.outcome == "passed" else "red")


def _text(highlights: Sequence[Highlight]) -> Text:
    return Text.assemble(
        *(styled(highlight.text, _STYLES[highlight.read, bool(highlight.secret)]) for highlight in highlights)
    )
