"""Each experiment runs its own trials at the smallest size, with real training, nodes and attacks.

The model is random and the keys are barely trained, so these tests check what must hold at any size.
"""

import json
from dataclasses import replace

import pytest

from orchestration.experiments.catalogue import OUR_OWN, PAPERS
from orchestration.experiments.sweep import Sweep
from orchestration.experiments.tables import THREE_WAYS, write_tables
from provider_node.evidence.public import BUDGETS

PAPER, THEIRS, BEST = THREE_WAYS
SMALLEST = {"steps": 2, "length": 48, "split": 1, "conversations": 2, "reply_tokens": 3, "judged_on": 1}
SMALLEST |= {"thorough": False, "imitations": 1, "imitation_tokens": 96, "whole_imitations": False}


def smallest(trial):
    sizes = SMALLEST | {"prompt_tokens": min(trial.prompt_tokens, 12)}
    if trial.scheme == "mixed":
        sizes["hyperparameters"] = {}  # Encoders that start far apart give noise until they have been trained for long.
    if trial.scheme == "head-only":
        sizes["conversations"] = 12  # Two prompts of two tokens are too few to show a rate.
    return trial.model_copy(update=sizes)


class SmallestSweep(Sweep):
    """Trials that come to be the same are run once, as a sweep keeps its results."""

    def run(self, trials, pretrained=None):
        return super().run(list(map(smallest, trials)), pretrained)

    def steal_head(self, queries):
        return super().steal_head(256)


@pytest.fixture(scope="module")
def experiment(tiny_folder, tmp_path_factory):
    """Run an experiment, and read each table back from its files as {row: {column: cell}}."""
    folder = tmp_path_factory.mktemp("reproduce")
    sweep = SmallestSweep(folder, "quick", tiny_folder, None, 0, "cpu", None, encoders=10)

    def run(name):
        write_tables((PAPERS | OUR_OWN)[name](sweep), folder / name, sweep.about)
        tables = json.loads((folder / name / "tables.json").read_text())["tables"]
        for number in range(1, len(tables) + 1):
            assert "<svg" in (folder / name / f"plot-{number}.svg").read_text()
        return [
            {label: dict(zip(table["columns"], cells, strict=False)) for label, cells in table["rows"].items()}
            for table in tables
        ]

    with pytest.MonkeyPatch.context() as patch:
        light = {"fitting_tokens": 3000, "transformer_steps": 2, "transformer_width": 32, "beam": 2, "echo_tokens": 2}
        patch.setitem(BUDGETS, "quick", replace(BUDGETS["quick"], **light))
        yield run


def test_head_only_hides_longer_prompts_better_and_gives_the_head_away(experiment):
    prompts, copies = experiment("head-only")
    assert prompts["2 tokens"][THEIRS] > max(prompts["32 tokens"][THEIRS], prompts["2 tokens"]["blind"])
    assert copies["256 queries"][BEST] > 0.95 > copies["256 queries"][THEIRS] > copies["16 queries"][THEIRS]


def test_descent_is_read_by_our_best_attack(experiment):
    (table,) = experiment("descent")
    for row in table.values():
        assert row["blind"] < row[THEIRS] <= row[BEST] and row[BEST] > 0.7


def test_mixed_encoders_are_read_by_both_inverters(experiment):
    (table,) = experiment("mixed")
    for row in table["one encoder's inverter"], table["an inverter for the mix"]:
        assert 4 * row["blind"] < row[THEIRS] <= row[BEST]


def test_rotated_steps_are_linked_and_read(experiment):
    (table,) = experiment("rotate")
    linked = table["steps joined to their conversations"]
    assert linked[BEST] == 1 > linked["blind"]
    assert table["the public inverter"][BEST] > 0.7 > table["an inverter for imitations"]["blind"]


def test_an_adversarially_trained_model_is_read_once_it_is_frozen(experiment):
    (table,) = experiment("adversarial")
    assert table["once frozen"][BEST] == 1 and table["once frozen"][THEIRS] > 0.5
    assert 0.5 < table["its rival in training"][THEIRS] < 1


def test_tortugas_training_calls_give_its_messages_away(experiment):
    (table,) = experiment("tortuga")
    for variant in "overfitted", "and true elsewhere":
        assert table[f"{variant}: its training calls"][THEIRS] == table[variant][BEST] == 1 > table[variant][THEIRS]


def test_tag_resists_the_papers_attack_but_not_ours_and_says_what_was_not_run(experiment):
    scaling, targets, training = experiment("tag")
    ran = [label for label, row in scaling.items() if row[BEST] != "not run"]
    assert ran == ["tag of 10, 10 encoders", "tag of 100, 10 encoders"] and len(scaling) == 8
    for row in *map(scaling.get, ran), *targets.values(), *training.values():
        assert row[THEIRS] < 0.4 and row[BEST] > 0.8
    assert scaling[ran[0]] == targets["random"] == training["before it"]


def test_parallel_does_not_hide_the_reply(experiment):
    (table,) = experiment("parallel")
    assert table["reply tokens"][BEST] == 1 > table["reply tokens"]["blind"]


def test_less_is_read_as_more_is_redacted(experiment):
    (table,) = experiment("redact")
    read = [float(row["read by our best attack"].rstrip("%")) for row in table.values()]
    assert read[0] == 100 and read == sorted(read, reverse=True) and read[-1] < 50
    unredacted = table["0% of words redacted"]
    assert unredacted["ours"] == pytest.approx(unredacted["plain"], abs=0.01)


def test_stained_glass_that_is_barely_trained_hides_nothing(experiment):
    failures, searches = experiment("sgt")
    assert [row[BEST] for row in failures.values()] == [0, 0, 0]
    assert all(0 < row["next tokens as plain's"] < 1 for row in failures.values())
    assert searches["nearest neighbour"][THEIRS] == 1 - failures["utility weight 0.5"][THEIRS]
    assert searches["BeamClean"][THEIRS] == 1


def test_more_noise_hides_more_and_the_papers_figure_stands_by_the_nearest_scale(experiment):
    (table,) = experiment("noise")
    rows = [table[f"gaussian {scale}: nearest neighbour"] for scale in (2, 3, 4)]
    assert rows[0][THEIRS] > rows[1][THEIRS] > rows[2][THEIRS] > rows[2]["blind"]
    (compared,) = [row for row in rows if row[PAPER] is not None]
    assert abs(compared[THEIRS] - compared[PAPER]) == min(abs(row[THEIRS] - compared[PAPER]) for row in rows)
    assert all(row[THEIRS] <= row[BEST] for row in table.values())


def test_blur_leaks_more_with_more_bits_and_a_masked_prompt_still_leaks_its_replies(experiment):
    (table,) = experiment("blur")
    assert table["4 bits"]["prompts read"] < 0.6 < table["32 bits, wide"]["prompts read"]
    masked = table["prompt masked, replies fed back"]
    assert masked["prompts read"] <= masked["blind"] and masked["replies read"] > 0.5
