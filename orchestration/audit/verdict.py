"""This module judges a scheme's result, puts it in plain words, and applies the gate that a CI can set on it."""

from collections.abc import Sequence

from orchestration.audit.result import METRICS, AuditResult, Check, Control, ModelExposure, SchemeResult, Verdict
from orchestration.audit.wording import Share, by_any_attack, by_best_attack, count_by_any_attack, percent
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
    if "imitation" not in scheme.attacks or (unbounded(scheme) and not beaten):
        return "inconclusive"
    return "leaks" if beaten or scheme.reply_tokens.beats_blind else "not beaten"


def judge_checks(scheme: SchemeResult) -> Verdict:
    """Judges a sealed scheme. A failed control shows a fault in the audit, and any other failed check a leak."""
    if any(each.outcome == "failed" and each.check != "control" for each in scheme.checks):
        return "leaks"
    passed = {each.check for each in scheme.checks if each.outcome == "passed"}
    return "proved" if passed == {"attacks", "control", "masks", "sizes"} else "inconclusive"


def unpassed(checks: Sequence[Check]) -> list[str]:
    verbs = {"failed": "failed", "not run": "did not run", "too little data": "had too little data"}
    return [f"the {each.check} check {verbs[each.outcome]}" for each in checks if each.outcome != "passed"]


def _checks_in_words(scheme: SchemeResult) -> list[str]:
    if scheme.verdict == "proved":
        sentences = [f"All four checks passed. Proved: {SEALED.proof}.", *ASSUMPTIONS]
    else:
        sentences = [f"Not proved, as {' and '.join(unpassed(scheme.checks))}."]
    if scheme.proved:
        sentences.append(f"Proved even if the dealer and the provider collude: {scheme.proved}.")
    return sentences


def unbounded(scheme: SchemeResult) -> str:
    """Returns why nothing bounds what the provider could read, or an empty string if something does."""
    if scheme.training_pruned:
        return "the calls that may have trained its key were pruned from the log"
    return f"the imitation fell short: {scheme.imitation_shortfall}" if scheme.imitation_shortfall else ""


def proof_in_words(scheme: SchemeResult) -> list[str]:
    if scheme.checks:
        return _checks_in_words(scheme)
    if not scheme.proved:
        return []
    marked, sentences = [secret.recovered for secret in scheme.each_secret if secret.kind == "marked"], []
    if scheme.secrets.beats_blind and len(marked) < scheme.secrets.count:
        sentences.append(
            f"Of the {len(marked)} marked secrets it recovered {sum(marked)}; the others were only watched."
        )
    return [*sentences, f"Proved: {scheme.proved}. The words around it are readable, diagnoses included."]


def in_words(scheme: SchemeResult) -> list[str]:
    if scheme.verdict == "void":
        return ["The audit is void, so its figures say nothing about this scheme."]
    prompt, reply, sentences = scheme.prompt_tokens, scheme.reply_tokens, []
    for recovery, what in ((prompt, "what you wrote"), (reply, "the replies")):
        if recovery.beats_blind and any(each.outcome == "too little data" for each in scheme.checks[:1]):
            sentences.append(f"On {what}, an attack led the blind guess by no more than luck might.")
        elif recovery.beats_blind:
            read, blind = by_best_attack(recovery), percent(recovery.blind or 0)
            sentences.append(f"The provider can read {read} of {what}; a blind guess gets {blind}.")
        elif recovery.count:
            sentences.append(f"On {what}, no attack here beat the blind guess.")
    for metric, what in (("secrets", "secrets"), ("hidden_values", "detected values")):
        if scheme[metric].count:
            blind = "" if scheme[metric].beats_blind else ", and no attack here beat the blind guess"
            sentences.append(f"It recovered {count_by_any_attack(scheme, metric, what)}{blind}.")
    if (links := scheme.linking).count:
        joined = Share(links.recovered or 0, links.low or 0, links.high or 1)
        sentences.append(f"It joined {joined} of the steps rightly; a blind guess joins {percent(links.blind or 0)}.")
    if (kept := scheme.quality.gain_kept) is not None and (error := scheme.quality.gain_kept_error) is not None:
        useless = " The provider is of no measurable use to it." if kept <= error else ""
        sentences.append(
            f"It keeps {kept:.0%} ({kept - error:.0%} to {kept + error:.0%}) of what the whole model gains over the "
            f"same network with no provider.{useless}"
        )
    sentences += proof_in_words(scheme)
    state = "Inconclusive" if scheme.verdict == "inconclusive" else "It may leak more"
    if scheme.training_pruned:
        sentences.append(f"{state}, as {unbounded(scheme)}.")
    if scheme.imitation_shortfall:
        sentences.append(f"{state}, as the imitation attack fell short: {scheme.imitation_shortfall}.")
    return sentences


def control_in_words(control: Control) -> str:
    figures = [f"it read {Share.exact(control.hits, control.count)}"] if control.count else []
    figures += [f"it needs {percent(control.needs)}"] if control.needs is not None else []
    figures += [f"a blind guess gets {percent(control.blind)}"] if control.blind is not None else []
    return f"Control {'passed' if control.passed else 'FAILED'}: {'; '.join([control.control, *figures])}."


def void_reasons(audit: AuditResult) -> list[str]:
    return list(dict.fromkeys([*failed_controls(audit.controls), *audit.void]))


def failed_controls(controls: Sequence[Control]) -> list[str]:
    return [f"the control that {each.control} failed" for each in controls if not each.passed]


def exposure_in_words(exposure: ModelExposure) -> str:
    head = ", its head among them," if exposure.head else ""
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
    failures += [f"{name}: {reason}" for name, each in schemes.items() for reason in unpassed(each.checks)]
    if audit.sealed and not only and not any(each.checks for each in schemes.values()):
        failures += [f"the log's sealed calls: {reason}" for reason in unpassed(audit.sealed.checks)]
    for metric, limit in gates:
        scored = {name: each for name, each in schemes.items() if each[metric].count}
        if not scored:
            failures.append(f"there were no {metric} to score")
        for name, each in scored.items():
            reason, high = unbounded(each), each[metric].high
            if high is not None and metric in ("secrets", "hidden_values") and metric in each.any_attack_intervals:
                high = max(high, by_any_attack(each, metric).high)  # A secret is lost if any one attack reads it.
            leak = (1 if reason or high is None else high) - (each[metric].blind or 0)
            if leak > limit:
                why = f" (not bounded, as {reason})" if reason else ""
                failures.append(f"{name}: {metric} may be {leak:.3f} above blind, over {limit}{why}")
    return failures if gates else []
