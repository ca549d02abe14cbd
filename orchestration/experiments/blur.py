"""This experiment asks whether `blur` can hide a whole conversation and still gain from the provider."""

from typing import Any

from orchestration.experiments.cells import losses
from orchestration.experiments.sweep import Sweep
from orchestration.experiments.tables import Cell, Table
from orchestration.experiments.trial import Trial
from orchestration.nodes.options import DEFAULT_MODEL

PRETRAINED = {"quick": "distilgpt2", "full": DEFAULT_MODEL}
# Each hides the whole conversation but for the `clear` commonest tokens, and feeds replies back the same way.
DESIGNS: dict[str, dict[str, Any]] = {
    "4 bits": {"clear": 0, "bits": 4, "width": 16},
    "8 bits": {"clear": 0, "bits": 8, "width": 16},
    "8 bits, wide": {"clear": 0, "bits": 8, "width": 128},
    "32 bits, wide": {"clear": 0, "bits": 32, "width": 128},
    "64 tokens clear": {"clear": 64, "bits": 1, "width": 16},
    "8 bits, side of 1": {"clear": 0, "bits": 8, "width": 16, "side": 1},
}
OPEN_REPLIES = "prompt masked, replies fed back"


def designs(sweep: Sweep) -> list[Table]:
    trials = [
        _trial(sweep, "blur", hyperparameters=hyperparameters | {"feed": True}, imitation_tokens=4000)
        for hyperparameters in DESIGNS.values()
    ]
    trials.append(_trial(sweep, "redact", hyperparameters={"feed": True}, whole=True))
    rows: dict[str, list[Cell]] = {}
    for label, result in zip([*DESIGNS, OPEN_REPLIES], sweep.run(trials, PRETRAINED[sweep.size]), strict=True):
        best = result.prompt_tokens
        rows[label] = [result.quality.gain_kept, best.recovered, best.blind, result.reply_tokens.recovered]
        rows[label] += [f"{loss:.2f}" for loss in losses(result)]
    columns = "of the gain kept", "prompts read", "blind", "replies read", "loss", "local only", "plain"
    return [Table("Hiding a whole message", rows, columns)]


def _trial(sweep: Sweep, scheme: str, **fields: Any) -> Trial:
    small = (
        {"split": 2, "length": 96, "judged_on": 4, "thorough": False} if sweep.size == "quick" else {"judged_on": 50}
    )
    return Trial.model_validate({"scheme": scheme, "conversations": 12} | small | fields)
