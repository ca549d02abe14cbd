"""A redacted audit has the figures and each secret's fate, and nothing that the user wrote or named."""

import re
from collections import defaultdict
from typing import Any

from orchestration.audit.audit import Audit
from orchestration.audit.inference.result import Inference
from orchestration.audit.report.comparison import Comparison
from orchestration.audit.result import Check, Quality, SchemeResult, SecretOutcome
from orchestration.audit.verdict import exposure_in_words
from provider_node.evidence.case import Attack
from splitveil.plugins import discover
from user_node.scheme import Scheme

WITHHELD = "the reason is redacted"
_CRASH = re.compile(r"(it failed: \w+): .*", re.DOTALL)
_DAMAGE = re.compile(r"(?<=^line )(\d+ of ).*(?= is damaged$)", re.DOTALL)
_OUR_SETTINGS = ("policy", "wire", "target")


def redacted(audit: Audit) -> Audit:
    result, redactor = audit.result, _Redactor()
    rows = [(redactor.row(row), [*map(redactor.comparison, own)]) for row, own in audit.rows()]
    given_away = [each.model_copy(update={"model": redactor.name("model", each.model)}) for each in result.given_away]
    renamed = dict(zip(map(exposure_in_words, result.given_away), map(exposure_in_words, given_away), strict=True))
    changes = {
        "redacted": True,
        "void": [_DAMAGE.sub(r"\1the upstream record", _CRASH.sub(r"\1", reason)) for reason in result.void],
        "failed": [f"A run failed, and {WITHHELD}."] * len(result.failed),
        "notes": [renamed.get(note, note) for note in result.notes],
        "given_away": given_away,
        "reconstructions": [
            each.model_copy(update={"client": redactor.name("client", each.client), "text": "(redacted)"})
            for each in result.reconstructions
        ],
    }
    if result.sealed:
        changes["sealed"] = result.sealed.model_copy(update={"checks": [*map(_check, result.sealed.checks)]})
    return Audit(result.model_copy(update=changes), []).with_rows(rows)


class _Redactor:
    """Texts are numbered in the order in which they turn up. A hash or a length could give one away."""

    def __init__(self) -> None:
        self._names = defaultdict[str, dict[str, str]](dict)
        self._our_attacks = discover(Attack, "provider_node.attacks")
        self._our_schemes = discover(Scheme, "user_node.schemes")

    def name(self, kind: str, text: str) -> str:
        return self._names[kind].setdefault(text, f"{kind} {len(self._names[kind]) + 1}")

    def row(self, row: SchemeResult) -> SchemeResult:
        ours = all(part in self._our_schemes for part in row.scheme.split("+"))
        changes: dict[str, Any] = {
            "settings": {name: self._setting(name, value, ours) for name, value in row.settings.items()},
            "quality": _quality(row.quality),
            "not_run": {name: self._reason(name, reason) for name, reason in row.not_run.items()},
            "each_secret": [*map(self._outcome, row.each_secret)],
            "readable": [self.name("readable", text) for text in row.readable],
            "breakdown": [],  # It has the names of runs, and each policy's lists.
        }
        if row.checks:
            changes["checks"] = [*map(_check, row.checks)]
        if row.inference:
            changes["inference"] = self._inference(row.inference)
        return row.model_copy(update=changes)

    def comparison(self, each: Comparison) -> Comparison:
        name, secrets = self.name("conversation", each.name), [*map(self._outcome, each.secrets)]
        return Comparison(name, each.scheme, run="", time=None, rows=[], secrets=secrets)

    def _setting(self, name: str, value: Any, ours: bool) -> Any:
        """A plugin's setting may be any text, such as a passphrase."""
        if value is None or isinstance(value, int | float) or (name != "model" and (ours or name in _OUR_SETTINGS)):
            return value
        return self.name("model" if name == "model" else "text", str(value))

    def _reason(self, attack: str, reason: str) -> str:
        """A plugin's attack may quote what it read, and so may any error."""
        return _CRASH.sub(r"\1", reason) if attack in self._our_attacks else WITHHELD

    def _outcome(self, outcome: SecretOutcome) -> SecretOutcome:
        return SecretOutcome(
            conversation=self.name("conversation", outcome.conversation),
            value=self.name("secret", outcome.value),
            kind=outcome.kind,
            recovered=outcome.recovered,
            by=outcome.by,
            blind=round(outcome.blind, 2),  # Its digits would tell how long a number is.
            stand_ins=[self.name("stand-in", each) for each in outcome.stand_ins],
        )

    def _inference(self, inference: Inference) -> Inference:
        values = [
            each.model_copy(
                update={
                    "conversation": self.name("conversation", each.conversation),
                    "value": self.name("secret", each.value),
                    "stand_in": self.name("stand-in", each.stand_in),
                    "guesses": [],
                }
            )
            for each in inference.each_value
        ]
        model = inference.model and self.name("model", inference.model)
        attacks = [
            each.model_copy(update={"in_words": each.in_words.replace(f" by {inference.model}.", f" by {model}.")})
            for each in inference.attacks
        ]
        return Inference(model=model, attacks=attacks, each_value=values)


def _quality(quality: Quality) -> Quality:
    """Its texts name the user's files, or quote an error."""
    figures = {name: value for name, value in quality.to_dict().items() if isinstance(value, int | float)}
    return Quality.model_validate(figures)


def _check(check: Check) -> Check:
    """A check that did not run quotes an error."""
    return (
        check.model_copy(update={"detail": f"It did not run, and {WITHHELD}."}) if check.outcome == "not run" else check
    )
