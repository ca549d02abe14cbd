"""This module shows the first screen of an audit in the terminal."""

from collections.abc import Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from orchestration.audit.findings import counted
from orchestration.audit.report.comparison import Comparison, Highlight
from orchestration.audit.report.summary import RowSummary, Summary, confidence_in, summarise_audit
from orchestration.audit.result import OTHER_TOKENS, SECRET_METRICS, AuditResult
from orchestration.audit.wording import TITLES
from orchestration.terminal import one_line, out, show, show_quoted, styled

SHOWN_AT_MOST = 20
_STYLES = {
    (True, True): "bold white on red",
    (True, False): "yellow",
    (False, True): "bold blue",
    (False, False): "dim",
}


def show_audit(audit: AuditResult) -> None:
    """The answer comes last, where it stays on the screen."""
    summary = summarise_audit(audit)
    if len(audit.reconstructions) > SHOWN_AT_MOST:
        show(f"Conversations that are in no ledger, {_part_of(len(audit.reconstructions))}:", "bold")
    for each in audit.reconstructions[:SHOWN_AT_MOST]:
        show(f"Call {each.call} from {each.client}, read by {each.attack}. {confidence_in(each)}", "bold")
        for text in each.text, *each.taken_back:
            show_quoted("| " if text is each.text else "taken back | ", text)
        show("")
    for row in summary.rows:
        _show_row(row, audit.redacted)
    if audit.schemes:
        verdicts = "; ".join(f"{each.label}: {each.row.verdict}" for each in summary.rows)
        show(f"The verdicts in audit.json are {verdicts}.")
        show("A range in brackets is a 95% interval. Quality and speed are beside plain, which hides nothing.")
    if audit.controls:
        show(f"Controls that passed: {sum(each.passed for each in audit.controls)} of {len(audit.controls)}.")
    _show_advice(summary)


def show_briefly(audit: AuditResult) -> None:
    """Each row gets one line, and the rest is left to the report."""
    summary, metrics = summarise_audit(audit), (*SECRET_METRICS, OTHER_TOKENS)
    table = Table("", *(f"{TITLES[metric]} read" for metric in metrics), box=box.SIMPLE_HEAD, show_edge=False)
    for each in summary.rows:
        table.add_row(*(styled(text) for text in (each.label, *(each.figures[metric].headline for metric in metrics))))
    out.print(table)
    _show_advice(summary)


def show_first_prompts(comparisons: Sequence[Comparison]) -> None:
    table = Table("", "What the provider could read", box=box.SIMPLE_HEAD, show_edge=False)
    for each in comparisons:
        prompt = next(row for row in each.rows if row.role == "user")
        table.add_row(styled(one_line(each.label)), _text(prompt.guessed))
    out.print(table)


def _show_advice(summary: Summary) -> None:
    for caution in summary.cautions:
        show(caution, "yellow")
    show("")
    for alarm in summary.alarms:
        show(alarm, "bold red")
    show("What to use" if summary.rows else "What was found", "bold")
    for line in filter(None, (summary.answer, *summary.advice)):
        show(f"  {line}")


def _show_row(each: RowSummary, redacted: bool) -> None:
    row = each.row
    show(f"{each.label}: {row.about}", "bold")
    facts = {
        "Fit for": f"{each.fit.use.value}. {each.fit.reason}",
        **{f"{TITLES[metric]} read": each.figures[metric] for metric in each.headlines},
        "Quality": each.figures["quality"],
        "Speed": each.figures["speed"],
        "Measured on": ", ".join(filter(None, (counted(row.conversations, "conversation"), each.setting))),
        "Attacks": each.attacks_run,
    }
    for name, fact in facts.items():
        show(f"  {name:<22}{fact}")
    for warning in each.warnings:
        show(f"  {warning}", "yellow")
    for check in row.checks:
        show(
            f"  Check of the {check.check}: {check.outcome}. {check.detail}", "" if check.outcome == "passed" else "red"
        )
    if row.readable:
        which = f", {_part_of(len(row.readable))}" if len(row.readable) > SHOWN_AT_MOST else ""
        listed = f"{which}: {', '.join(row.readable[:SHOWN_AT_MOST])}"
        show(f"  {each.readable}{'' if redacted else listed}")
    show("")


def _part_of(count: int) -> str:
    return f"the first {SHOWN_AT_MOST} of {count:,} (the report lists them all)"


def _text(highlights: Sequence[Highlight]) -> Text:
    return Text.assemble(*(styled(each.text, _STYLES[each.read, bool(each.secret)]) for each in highlights))
