"""From a trial's result to the cells of a table."""

from orchestration.experiments.sweep import Result
from orchestration.experiments.tables import Cell


def read_by(result: Result, attack: str) -> float | None:
    return result["attacks"].get(attack, {}).get("prompt_tokens")  # type: ignore[no-any-return]


def gap(result: Result) -> str:
    return f"{result['quality']['loss_gap']:+.2f}"


def three_ways(paper: Cell, result: Result, attack: str) -> list[Cell]:
    best = result["prompt_tokens"]
    return [paper, read_by(result, attack), best["recovered"], best["attack"], best["blind"], gap(result)]
