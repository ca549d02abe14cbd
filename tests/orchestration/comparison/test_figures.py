"""The interval across repeats covers the truth, and text stays text in a spreadsheet."""

import csv
import io

import numpy as np
import pytest

from orchestration.comparison.figures import across_repeats
from orchestration.comparison.results import Row
from orchestration.comparison.spreadsheet import as_csv

ABOUT = {"scheme": "own", "settings": {}, "attack": "", "metric": "loss_gap", "verdict": "leaks", "model": "tiny"}
ROW = Row(**ABOUT, split=2, seed=0, budget="quick", version="0.1.0")


def measured(value, error):
    return ROW.model_copy(update={"value": value, "low": value - error, "high": value + error})


@pytest.mark.parametrize(("text_spread", "seed_spread"), [(1, 0), (0, 1), (1, 1)])
def test_the_interval_covers_both_the_sample_of_text_and_the_seeds(text_spread, seed_spread):
    source, covered = np.random.default_rng(0), 0
    for _ in range(400):
        values = source.normal(0, text_spread) + source.normal(0, seed_spread, 3)
        (mean,) = across_repeats([measured(value, 1.96 * text_spread) for value in values])
        covered += mean.low <= 0 <= mean.high
    assert 0.92 < covered / 400 < 0.995


def test_a_repeat_without_the_figure_is_not_counted_as_zero():
    (mean,) = across_repeats([measured(2, 0.5), ROW.model_copy(update={"note": "not run"})])
    assert (mean.value, mean.low, mean.repeats, mean.note) == (2, 1.5, 1, "not run")


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-2+3", "@SUM(1)", "\t=1", "\r=1", " =1", "＝1", "007", "1/2", "a;=1", "a\n=1"]
)
def test_text_cannot_become_a_formula_a_number_or_a_date(text):
    row = measured(-0.25, 0).model_copy(update={"model": text, "attack": text, "note": text, "settings": {"é": text}})
    written = as_csv([row])
    (read,) = csv.DictReader(io.StringIO(written.decode("utf-8-sig"), newline=""), quoting=csv.QUOTE_NONNUMERIC)
    safe = text.replace("=", "'=") if text[0] == "a" else f"'{text}".replace("\t=", "\t'=").replace("\r=", "\r'=")
    assert [read[name] for name in ("model", "attack", "note", "set.é")] == [safe] * 4
    assert read["value"] == -0.25 and written.startswith(b"\xef\xbb\xbf")
