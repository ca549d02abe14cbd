"""This module shows an audit in the terminal."""

from collections.abc import Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from orchestration.audit.report.comparison import Comparison, Highlight
from orchestration.audit.result import AuditResult, Check, SchemeResult
from orchestration.audit.verdict import SIMULATION
from orchestration.terminal import one_line, out, show, show_quoted, styled

SHOWN_AT_MOST = 20
_STYLES = {
    (True, True): "bold white on red",
    (True, False): "yellow",
    (False, True): "bold blue",
    (False, False): "dim",
}


def percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{fraction:.1%}"


def show_comparisons(comparisons: Sequence[Comparison]) -> None:
    for comparison in comparisons:
        table = Table("", "What was said", "What the provider could read", box=box.SIMPLE_HEAD, expand=True)
        table.title = styled(one_line(f"{comparison.name} under {comparison.scheme}"), "bold")
        for column in table.columns[1:]:
            column.ratio, column.overflow = 1, "fold"
        for row in comparison.rows:
            table.add_row("model" if row.role == "assistant" else row.role, _text(row.real), _text(row.guessed))
        out.print(table)


def show_audit(audit: AuditResult) -> None:
    for each in audit.reconstructions[:SHOWN_AT_MOST]:
        show("")
        show(f"Call {each.call} is in no ledger here, so it has no score. Read by {each.attack}:", "bold")
        show_quoted("| ", each.text)
    if audit.schemes:
        table = Table(
            "scheme", "prompt read", "blind", "best attack", "replies", "secrets", "loss", box=box.SIMPLE_HEAD
        )
        for name, scheme in audit.schemes.items():
            table.add_row(*map(styled, (one_line(name), *_cells(scheme))))
        out.print(table)
    for name, scheme in audit.schemes.items():
        show(f"{name}: {scheme.verdict}", "bold")
        for sentence in scheme.in_words:
            show(f"  {sentence}")
        _show_checks(scheme.checks)
        if scheme.checks and scheme.quality.not_measured:
            show(f"  Its loss was {scheme.quality.not_measured}.")
        if readable := scheme.readable:
            more = f", and {len(readable) - SHOWN_AT_MOST} more" * (len(readable) > SHOWN_AT_MOST)
            show(f"  Readable names and numbers: {', '.join(readable[:SHOWN_AT_MOST])}{more}")
    if audit.sealed and not any(scheme.checks for scheme in audit.schemes.values()):
        show(f"The log's sealed calls, which have no verdict here: {audit.sealed.calls}", "bold")
        _show_checks(audit.sealed.checks)
    if audit.sealed and audit.sealed.simulation:
        show(SIMULATION, "yellow")
    for control in audit.controls:
        show(f"Control {'passed' if control.passed else 'FAILED'}: {control.control} ({percent(control.recovered)}).")
    for note in audit.notes:
        show(note)
    for reason in audit.void:
        show(f"This audit is void: {reason}.", "bold red")


def _show_checks(checks: Sequence[Check]) -> None:
    for each in checks:
        show(f"  Check of the {each.check}: {each.outcome}. {each.detail}", "" if each.outcome == "passed" else "red")


def _cells(scheme: SchemeResult) -> list[str]:
    prompt, reply, secrets = scheme.prompt_tokens, scheme.reply_tokens, scheme.secrets
    gap = scheme.quality.loss_gap
    return [
        f"{prompt.recovered:.1%}\n{prompt.low:.0%}–{prompt.high:.0%}" if prompt.count else "–",
        percent(prompt.blind),
        prompt.attack or "–",
        percent(reply.recovered),
        f"{secrets.by_any_attack} of {secrets.count}" if secrets.count else "–",
        "–" if gap is None else f"{gap:+.2f}",
    ]


def _text(highlights: Sequence[Highlight]) -> Text:
    return Text.assemble(
        *(styled(highlight.text, _STYLES[highlight.read, bool(highlight.secret)]) for highlight in highlights)
    )
