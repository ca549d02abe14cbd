"""Canaries are planted wherever a user's text can get in, and `--redact` must let none of them out."""

import json
import re
import shutil
from base64 import b64decode

from audits import STAND_INS, audit_of, inference, row, sealed, sealed_log, standin
from pages import fates_in_tables, opened
from scripted_upstream import scripted_upstream

import splitveil_client
from orchestration.audit.findings import Kind
from orchestration.audit.report.page import render
from orchestration.audit.report.redaction import redacted
from orchestration.audit.report.summary import summarise_audit
from orchestration.audit.result import Check, Quality
from orchestration.scratch import scratch_pair
from provider_node.service.model import Model

PLUGIN = """
from provider_node.evidence.case import Attack, NotApplicable
from user_node.scheme import Scheme
from user_node.settings import Settings

class Phrase(Settings):
    phrase: str = ""

def quote(error):
    def run(case):
        raise error("it read " + "canary".title())
    return run

OWN = Scheme("own", settings=Phrase)
ATTACKS = [Attack("crashes", quote(ValueError)), Attack("declines", quote(NotApplicable))]
"""
TEXT = "Canarytyped <secret>Canarymarked</secret> <secret>90817263</secret> Canarywatched Canarydenied zygote"


def with_pictures(page):
    pictures = [b64decode(each).decode() for each in re.findall(r"base64,([^\"]+)", page)]
    return re.sub(r"base64,[^\"]+|sha256-[^']+", "", page) + "".join(pictures)


def test_nothing_that_the_command_writes_or_prints_holds_the_users_text(splitveil, tiny_folder, tmp_path, browser):
    (plugin := tmp_path / "plugin.py").write_text(PLUGIN)
    model = Model.load(str(shutil.copytree(tiny_folder, tmp_path / "canarymodel")), "cpu")
    choices = {"name": "canaryname", "run": "canaryrun", "system": "Canarysystem", "watch": ["Canarywatched"]}
    choices |= {"policy": {"base": "marked", "deny": ["Canarydenied"], "allow": ["Canaryallowed"]}, "max_new_tokens": 2}
    with scratch_pair(model, 1, [str(plugin)]) as client:
        sent = client.conversation(scheme="standin", **choices).say(TEXT).sent_prompt
        for phrase in "canaryphrase", "canaryother":
            client.conversation(scheme="own", settings={"phrase": phrase}, **choices).say(TEXT)
        client.conversation(scheme="plain", record=False, max_new_tokens=1).say("Canaryunrecorded")
        home = shutil.copytree(client.folder.parent, tmp_path / "canaryhome")
    with scripted_upstream() as server:
        server.models = ["canaryhosted"]
        with splitveil_client.upstream(server.url, home=home) as upstream, upstream.conversation(**choices) as chat:
            sent += " " + chat.say(TEXT).sent_prompt
    with (home / "user" / "upstream.jsonl").open("a") as record:
        record.write("canarydamaged\n")
    before = set(home.rglob("*"))

    done = splitveil("audit", "--redact", "--home", home, "--plugin", plugin, "--max-leak", "secrets=0", status=1)
    stored, page = (home / "audit.json").read_text(), (home / "report.html").read_text()
    names = " ".join(path.name for path in set(home.rglob("*")) - before)
    printed = done.stdout.replace(f"The report is {home}", "") + done.stderr
    stand_ins = set(sent.split()) - set(TEXT.split())
    assert len(stand_ins) >= 4
    for written in stored, with_pictures(page), printed, names:
        assert not re.findall("|".join(["(?i)canary|90817263|zygote", *map(re.escape, stand_ins)]), written)
    audit = json.loads(stored)
    assert [*audit["schemes"]] == ["standin", "own (phrase=text 1)", "own (phrase=text 2)", "standin (upstream)"]
    assert {each["verdict"] for each in audit["schemes"].values()} == {"void"} and len(audit["void"]) == 2
    with opened(browser, home / "report.html") as shown:
        shown.get_by_label("Scheme").select_option(label="standin")
        assert sorted(recovered for _, recovered in fates_in_tables(shown)) == [False, False, False, True]


def test_the_figures_and_the_advice_stay_while_guesses_errors_and_file_names_go():
    quality = Quality(loss_gap=0.2, loss_gap_error=0.1, text="canary.txt", not_measured="canary", more="canary")
    failed = sealed_log(simulation=False)
    failed.checks = [Check(check="masks", outcome="not run", detail="It failed: canary")]
    shares, own = sealed()
    rows = (
        standin(quality=quality, inference=inference(guessed=True)),
        (shares.model_copy(update={"checks": failed.checks}), own),
    )
    audit = audit_of(*rows, sealed=failed, failed=["canary.yaml has no turn"])
    passed_on = redacted(audit)
    written = with_pictures(render(*passed_on)) + passed_on.to_json().decode()
    for text in "canary", "a large model", "clinic", "atorvastatin", *STAND_INS, *STAND_INS.values():
        assert text not in written
    for one, other in zip(summarise_audit(audit.result).rows, summarise_audit(passed_on.result).rows, strict=True):
        assert (one.fit, one.readable) == (other.fit, other.readable)
        assert all(one.figures[metric] == other.figures[metric] for metric in one.scored)
    assert passed_on.result.schemes["standin"].quality.loss_gap == 0.2 and '"guessed":true' in written


def test_a_field_or_a_text_that_is_not_listed_is_left_out():
    quality = Quality(loss_gap=0.2, canary_length=90817263, canary_text="canary")
    audit = audit_of(standin(quality=quality, not_run={"own": "canary"}), notes=["canary"], void=["it read canary"])
    audit.result.notes.append(Kind.SCRATCH_FAILED(error="canary"))
    written = redacted(audit).to_json().decode()
    assert not re.search("canary|90817263", written) and "A scratch conversation failed: (redacted)." in written


def test_a_value_that_was_partly_read_keeps_that_fate_and_not_its_reading_or_its_length():
    talks = {"a": "It is <secret>Tobias Wren Field</secret> now."}
    audit = audit_of(row("noise", {"imitation": lambda word: word != "Field"}, talks))
    (outcome,) = redacted(audit).result.schemes["noise"].each_secret
    assert outcome.part.to_dict() == {"attack": "imitation", "beats_chance": True}
