"""This module says what a scheme is fit for. That follows from its results alone, and never from its name."""

from enum import Enum
from typing import NamedTuple

from orchestration.audit.result import AuditResult, SchemeResult
from orchestration.audit.verdict import unbounded, unpassed, void_reasons
from orchestration.audit.wording import counted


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
    reason: str


def is_void(audit: AuditResult, row: SchemeResult) -> bool:
    """Where several audits were merged, the rows of a void one say so, and the others stand."""
    marked = any(each.verdict == "void" for each in audit.schemes.values())
    return row.verdict == "void" or (bool(void_reasons(audit)) and not marked)


def doubt_about(row: SchemeResult) -> str:
    """Returns why the provider may read more than the attacks did, or an empty string."""
    if unbounded(row) or "imitation" in row.not_run:
        return unbounded(row) or f"the imitation attack did not run: {row.not_run['imitation']}"
    if row.verdict == "inconclusive":
        return " and ".join(unpassed(row.checks)) or "the imitation attack did not run"
    return ""


def fit_of(audit: AuditResult, row: SchemeResult) -> Fit:
    if is_void(audit, row):
        return Fit(Use.UNKNOWN, "The audit is void, so it shows nothing about this scheme.")
    if not row.prompt_tokens.count:
        return Fit(Use.UNKNOWN, "There was no prompt to score.")
    if row.checks and row.verdict == "leaks":
        return Fit(Use.NOTHING, f"Not proved, as {' and '.join(unpassed(row.checks))}.")
    fit = _by_checks(audit) if row.verdict == "proved" else _by_attacks(row)
    # What was read stays read, whatever else could not be tried. A check's lead may be luck.
    if (doubt := doubt_about(row)) and (fit.use is not Use.NOTHING or row.checks):
        return Fit(Use.UNKNOWN, f"{'Not proved' if row.checks else 'It may leak more'}, as {doubt}.")
    return fit


def _by_checks(audit: AuditResult) -> Fit:
    use = Use.CONVERSATIONS_WITH_A_DEALER if audit.sealed and audit.sealed.simulation else Use.CONVERSATIONS
    return Fit(use, "Proved, unless the third party colludes with the provider. Lengths and times still show.")


def _by_attacks(row: SchemeResult) -> Fit:
    marked = [each for each in row.each_secret if each.kind == "marked"]
    lost = sum(each.by_any_attack for each in (row.secrets, row.hidden_values) if each.beats_blind)
    lost_marked = sum(each.recovered for each in marked) * row.secrets.beats_blind
    # A proof covers values only where something was sent in their place.
    proved = bool(row.proved) and (row.hidden_values.count > 0 or any(each.stand_ins for each in row.each_secret))
    if lost and not (proved and marked and not lost_marked):
        what = counted(lost_marked, "marked value") if proved and marked else counted(lost, "secret")
        hint = " Only a value that you mark with <secret> has a proof." if proved and not marked else ""
        return Fit(Use.NOTHING, f"The provider read {what}.{hint}")
    if proved:
        return _with_a_proof(row, lost, len(marked))
    read = row.prompt_tokens.beats_blind or row.reply_tokens.beats_blind or row.messages.beats_blind
    if not read:
        return Fit(
            Use.RESEARCH, "No attack here beat a blind guess, but nothing proves that a stronger one would fail."
        )
    if row.secrets.count or row.hidden_values.count:
        return Fit(Use.RESEARCH, "The provider read some text, and nothing proves that a secret would stay hidden.")
    if row.proved:
        return Fit(Use.UNKNOWN, "The provider read the text, which held no secret to test the scheme with.")
    return Fit(Use.NOTHING, "The provider read the text.")


def _with_a_proof(row: SchemeResult, lost: int, marked: int) -> Fit:
    rest = "The provider can read the words around them."
    if guessed := guessed_values(row):
        missed = f" It also read {counted(lost, 'unmarked value')}." if lost else ""
        return Fit(Use.UNGUESSABLE, f"{rest} From those it guessed {counted(guessed, 'value')}.{missed}")
    if lost:
        return Fit(Use.MARKED, f"{rest} It also read {counted(lost, 'value')} that you had not marked.")
    if row.secrets.count == marked and not row.hidden_values.count:
        return Fit(Use.MARKED, f"{rest} No unmarked value was tested here.")
    return Fit(Use.VALUES, f"{rest} Detectors miss some, so only marked ones have a proof.")


def guessed_values(row: SchemeResult) -> int:
    return sum(each.guessed for each in row.inference.each_value) if row.inference else 0
