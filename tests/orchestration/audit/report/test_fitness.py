"""What a scheme is called fit for never goes beyond its results."""

import pytest
from audits import STAND_INS, audit_of, everything, inference, nothing, row, sealed, sealed_log, standin

from orchestration.audit.report.summary import summarise_audit
from orchestration.audit.verdict import Use

UNMARKED = {"a": "I am Marta Okonjo, of Lisbon, and I was charged twice."}
NO_SECRET = {"a": "What is the best way to cook rice for six people?"}
ONLY_MARKED = {value: fake for value, fake in STAND_INS.items() if value != "Marta Okonjo"}
WORDS_ONLY = {"imitation": lambda word: word.islower() and word.isalpha()}
SHORT = "its keys had 6 training steps"
CASES = {
    "marked and detected values are kept": (lambda: standin(), Use.VALUES),
    "no unmarked value was tested": (lambda: standin(stand_ins=ONLY_MARKED), Use.MARKED),
    "a watched value was missed": (lambda: standin(watch=["atorvastatin"]), Use.MARKED),
    "one unmarked value was missed, and one kept": (lambda: standin(talks=UNMARKED, watch=["Lisbon"]), Use.MARKED),
    "no value was kept": (lambda: standin(talks=UNMARKED, watch=["Lisbon"], stand_ins={}), Use.NOTHING),
    "a marked value got out": (lambda: standin(stand_ins={"Tobias Wrenfield": "Henry Aldous"}), Use.NOTHING),
    "a value was guessed": (lambda: standin(inference=inference(guessed=True)), Use.UNGUESSABLE),
    "there was no secret": (lambda: standin(talks=NO_SECRET), Use.UNKNOWN),
    "values are kept with no proof": (lambda: standin(proved=""), Use.RESEARCH),
    "a proof that swaps nothing": (lambda: row("noise", WORDS_ONLY, proved="it is private"), Use.RESEARCH),
    "the imitation fell short": (lambda: standin(imitation_shortfall=SHORT), Use.UNKNOWN),
    "the imitation missed some conversations": (lambda: standin(not_run={"imitation": "on 2"}), Use.UNKNOWN),
    "training calls were pruned": (lambda: standin(training_pruned=True), Use.UNKNOWN),
    "what was read stays read": (lambda: row("tag", {"inverter": everything}), Use.NOTHING),
    "text is read": (lambda: row("plain", talks=NO_SECRET), Use.NOTHING),
    "nothing is read": (lambda: row("noise", {"imitation": nothing}), Use.RESEARCH),
    "every check passed": (lambda: sealed(), Use.CONVERSATIONS),
    "a check found a leak": (lambda: sealed({"masks": "failed"}), Use.NOTHING),
    "a check's control failed": (lambda: sealed({"control": "failed"}), Use.UNKNOWN),
    "a check did not run": (lambda: sealed({"sizes": "not run"}), Use.UNKNOWN),
}


@pytest.mark.parametrize("case", CASES)
def test_the_use_follows_from_the_results_and_a_void_audit_supports_none(case):
    make, use = CASES[case]
    summary = summarise_audit(audit_of(made := make()).result)
    assert summary.rows[0].fit.use is use and bool(summary.answer) is not use.is_supported
    assert summarise_audit(audit_of(made, void=["an attack crashed"]).result).rows[0].fit.use is Use.UNKNOWN


def test_a_simulated_dealer_is_no_third_party():
    (summary,) = summarise_audit(audit_of(sealed(), sealed=sealed_log(simulation=True)).result).rows
    assert summary.fit.use is Use.CONVERSATIONS_WITH_A_DEALER


def test_a_leak_that_may_be_larger_says_so():
    (summary,) = summarise_audit(
        audit_of(row("tag", WORDS_ONLY, watch=["card"], imitation_shortfall=SHORT)).result
    ).rows
    assert summary.figures["other_tokens"].headline.startswith("at least ") and SHORT in summary.warnings[0]


def test_a_detected_value_that_leaked_is_not_hidden_behind_the_kept_secrets():
    talks = {"a": "I am Marta Okonjo: <secret>kq7Zr2Xw9LmT4vB</secret>", "b": "marta okonjo again"}
    (summary,) = summarise_audit(audit_of(standin(talks=talks)).result).rows
    assert summary.figures["hidden_values"].headline.startswith("1 of 1") and summary.fit.use is Use.MARKED
