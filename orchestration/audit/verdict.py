"""This module judges a scheme's result, puts it in plain words, and applies the gate that a CI can set on it."""

from collections.abc import Sequence

from orchestration.audit.result import METRICS, AuditResult, Check, ModelExposure, SchemeResult, Verdict
from splitveil.errors import BadInput
from user_node.schemes.sealed import SEALED

SIMULATION = (
    "Sealed here is a simulation of three parties: a dealer ran in this home, so it is no third party, and whoever "
    "controls this machine could read everything."
)
ASSUMPTIONS = (
    "This assumes that the dealer and the provider do not collude, that all three parties follow the protocol, and "
    "that AES-256 and HMAC-SHA-256 are pseudorandom. The provider does learn how long each prompt and reply is, or "
    "with padding how many buckets it fills.",
    "The proof is the argument in docs/sealed.md, which no cryptographer has checked. The checks only test this build "
    "against it, and cannot see collusion, side channels, or a mask that is missing from a share that already looks "
    "random.",
)


def judge_attacks(scheme: SchemeResult) -> Verdict:
    """Judges a scheme by the attacks alone. Their failure proves nothing, so the best verdict is "not beaten"."""
    beaten = any(scheme[metric].beats_blind for metric in METRICS if metric != "reply_tokens")
    if "imitation" not in scheme.attacks or (_unbounded(scheme) and not beaten):
        return "inconclusive"
    return "leaks" if beaten or scheme.reply_tokens.beats_blind else "not beaten"


def judge_checks(scheme: SchemeResult) -> Verdict:
    """Judges a sealed scheme. A failed control shows a fault in the audit, and any other failed check a leak."""
    if any(each.outcome == "failed" and each.check != "control" for each in scheme.checks):
        return "leaks"
    passed = {each.check for each in scheme.checks if each.outcome == "passed"}
    return "proved" if passed == {"attacks", "control", "masks", "sizes"} else "inconclusive"


def _unpassed(checks: Sequence[Check]) -> list[str]:
    verbs = {"failed": "failed", "not run": "did not run", "too little data": "had too little data"}
    return [f"the {each.check} check {verbs[each.outcome]}" for each in checks if each.outcome != "passed"]


def _checks_in_words(scheme: SchemeResult) -> list[str]:
    if scheme.verdict == "proved":
        sentences = [f"All four checks passed. Proved: {SEALED.proof}.", *ASSUMPTIONS]
    else:
        sentences = [f"Not proved, as {' and '.join(_unpassed(scheme.checks))}."]
    if scheme.proved:
        sentences.append(f"Proved even if the dealer and the provider collude: {scheme.proved}.")
    return sentences


def _unbounded(scheme: SchemeResult) -> str:
    """Returns why nothing bounds what the provider could read, or an empty string if something does."""
    if scheme.training_pruned:
        return "the calls that may have trained its key were pruned from the log"
    return f"the imitation fell short: {scheme.imitation_shortfall}" if scheme.imitation_shortfall else ""


def in_words(scheme: SchemeResult) -> list[str]:
    if scheme.verdict == "void":
        return ["The audit is void, so its figures say nothing about this scheme."]
    prompt, reply, sentences = scheme.prompt_tokens, scheme.reply_tokens, []
    for recovery, what in ((prompt, "what you wrote"), (reply, "the replies")):
        if recovery.beats_blind and any(each.outcome == "too little data" for each in scheme.checks[:1]):
            sentences.append(f"On {what}, an attack led the blind guess by no more than luck might.")
        elif recovery.beats_blind:
            read, blind = recovery.recovered, recovery.blind
            sentences.append(f"The provider can read {read:.1%} of {what}; a blind guess gets {blind:.1%}.")
        elif recovery.count:
            sentences.append(f"On {what}, no attack here beat the blind guess.")
    for recovery, what in (
        (scheme.secrets, "secrets"),
        (scheme.hidden_values, "values that were hidden unasked"),
    ):
        if recovery.beats_blind:
            sentences.append(f"It recovered {recovery.by_any_attack} of {recovery.count} {what}.")
        elif recovery.count:
            sentences.append(
                f"It recovered {recovery.by_any_attack} of {recovery.count} {what}: no attack here beat the blind "
                f"guess, though this sample leaves room for up to {recovery.high:.0%}."
            )
    if (links := scheme.linking).count:
        sentences.append(
            f"It joined {links.recovered:.1%} of the steps rightly; a blind guess joins {links.blind:.1%}."
        )
    if (quality := scheme.quality).local_loss is not None and quality.loss is not None:
        local = f"the same network with no provider, {quality.local_loss:.2f}"
        useless = "" if quality.loss < quality.local_loss else " The provider is of no use to it."
        sentences.append(f"Its loss is {quality.loss:.2f}; plain's, {quality.plain_loss:.2f}; {local}.{useless}")
    if scheme.checks:
        sentences += _checks_in_words(scheme)
    elif scheme.proved:
        marked = [secret.recovered for secret in scheme.each_secret if secret.kind == "marked"]
        if scheme.secrets.beats_blind and len(marked) < scheme.secrets.count:
            sentences.append(
                f"Of the {len(marked)} marked secrets it recovered {sum(marked)}; the others were only watched."
            )
        sentences.append(f"Proved: {scheme.proved}. The words around it are readable, diagnoses included.")
    state = "Inconclusive" if scheme.verdict == "inconclusive" else "It may leak more"
    if scheme.training_pruned:
        sentences.append(f"{state}, as {_unbounded(scheme)}.")
    if scheme.imitation_shortfall:
        sentences.append(f"{state}, as the imitation attack fell short: {scheme.imitation_shortfall}.")
    return sentences


def exposure_in_words(exposure: ModelExposure) -> str:
    head = ", its head among them," * exposure.head
    return (
        f"The provider gave away {exposure.weights:.1%} of the weights of {exposure.model}{head} "
        f"and answered {exposure.gradient_calls} gradient calls."
    )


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
    failures += [f"{name}: {reason}" for name, each in schemes.items() for reason in _unpassed(each.checks)]
    if audit.sealed and not only and not any(each.checks for each in schemes.values()):
        failures += [f"the log's sealed calls: {reason}" for reason in _unpassed(audit.sealed.checks)]
    for metric, limit in gates:
        scored = {name: each for name, each in schemes.items() if each[metric].count}
        if not scored:
            failures.append(f"there were no {metric} to score")
        for name, each in scored.items():
            reason, high = _unbounded(each), each[metric].high
            leak = (1 if reason or high is None else high) - (each[metric].blind or 0)
            if leak > limit:
                why = f" (not bounded, as {reason})" if reason else ""
                failures.append(f"{name}: {metric} may be {leak:.3f} above blind, over {limit}{why}")
    return failures if gates else []
