"""Experiments: seeded, resumed, and the same on a real Ray cluster."""

import json
from contextlib import closing

import pytest
from ray_cluster import ray_cluster

from orchestration.experiments.sweep import Sweep
from orchestration.experiments.trial import Trial

LIGHT = {"split": 1, "conversations": 2, "prompt_tokens": 12, "reply_tokens": 2, "judged_on": 1, "thorough": False}
TRIALS = [
    Trial(scheme="tag", steps=4, length=48, **LIGHT),
    Trial(scheme="noise", hyperparameters={"scale": 3}, **LIGHT),
]


def run(folder, model, ray=None, progress=lambda *_: None):
    with closing(Sweep(folder, "quick", model, None, 0, "cpu", ray)) as sweep:
        sweep.progress = progress
        return sweep.run(TRIALS)


def test_a_sweep_resumes_from_finished_trials_and_gives_the_same_on_ray(tiny_folder, tmp_path, monkeypatch):
    def interrupt(task, done, total):
        if (task, done) == ("Trials", 1):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "here", tiny_folder, progress=interrupt)
    tasks = []
    local = run(tmp_path / "here", tiny_folder, progress=lambda task, *_: tasks.append(task))
    assert "Training the tag key" not in tasks and "Training the noise key" in tasks
    with ray_cluster(tmp_path, monkeypatch) as address:
        remote = run(tmp_path / "there", tiny_folder, address)
    assert not (tmp_path / "there" / "cache").exists()
    assert [each.attacks for each in remote] == [each.attacks for each in local]
    assert [each.quality.loss for each in remote] == pytest.approx([each.quality.loss for each in local])


def test_reproduce_prints_and_writes_its_table(splitveil, tiny_folder, tmp_path):
    assert "use plain, head-only" in splitveil("reproduce", "nothing", "--home", tmp_path, status=2).stderr
    shown = splitveil("reproduce", "plain", "--model", tiny_folder, "--home", tmp_path).stdout
    folder = tmp_path / "reproduce" / "plain"
    (table,) = json.loads((folder / "tables.json").read_text())["tables"]
    paper, theirs, best = table["rows"]["plain"][:3]
    assert paper == "broken" and 0.5 < theirs <= best == 1 and "100.0%" in shown
    assert "100.0%" in (folder / "tables.md").read_text() and "<svg" in (folder / "plot-1.svg").read_text()
