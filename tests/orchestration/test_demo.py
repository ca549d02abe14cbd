"""The demo is run as a new user runs it, from an empty home to a report."""

import json

import pytest

from orchestration.home import Home

pytestmark = pytest.mark.slow


def test_the_demo_shows_that_plain_and_tag_are_read_and_that_standin_keeps_the_secrets(
    splitveil, tiny_folder, tmp_path
):
    shown = splitveil("demo", "--model", tiny_folder, "--split", 1, "--home", tmp_path).stdout
    audit = json.loads((tmp_path / "audit.json").read_text())
    assert not audit["void"] and {control["passed"] for control in audit["controls"]} == {True}
    plain, tag, standin = (audit["schemes"][name] for name in ("plain", "tag", "standin"))
    assert plain["prompt_tokens"]["recovered"] == 1 and tag["prompt_tokens"]["recovered"] > 0.8
    assert [(each["secrets"]["hits"], each["secrets"]["count"]) for each in (plain, standin)] == [(4, 4), (0, 4)]
    assert "atorvastatin" in standin["readable"]
    first, last = shown.split("Use standin")[0], shown[shown.rindex("Secrets read") :]
    assert "4417 9920" in first and "tag" not in first and len(last.splitlines()) < 20
    assert "Send nothing private under plain, tag." in last and "no outside review" in last
    assert all(each["also_under"][0] == "plain" for each in standin["each_secret"])
    sealed = audit["schemes"]["sealed"]
    assert sealed["verdict"] == "proved" and sealed["secrets"]["hits"] == 0
    assert "the same reply as under plain" in shown and "simulation of three parties" in shown
    assert "Tobias Wrenfield" in (tmp_path / "report.html").read_text() and str(tmp_path / "report.html") in shown
    assert not Home(tmp_path).processes()
