"""The benchmark's counts and comparisons. Its timings depend on the machine, so only their order is checked."""

import json

import gguf
import pytest
from tiny import WIDTH

from orchestration.bench.cases import Timed, speed_statistics
from orchestration.bench.llama_cpp import FORMATS, write_gguf
from orchestration.bench.run import show_bench

pytestmark = pytest.mark.slow


def test_bench_gets_generates_replies_for_one_state_and_one_round_trip_a_token(
    splitveil, tiny_folder, tmp_path, capsys
):
    sizes = "--conversations", 2, "--new-tokens", 6, "--repeats", 1, "--round-trip", 5, "--limit", "guesses=0"
    printed = splitveil("bench", "--model", tiny_folder, "--split", 1, *sizes, "--json", "--home", tmp_path).stdout
    result = json.loads(printed)
    assert (result["model"], result["split"], result["dtype"]) == (tiny_folder, 1, "float32")
    assert list(result["cases"]) == ["2 at once", "rewriting"]  # The long prompts are past this model's context.
    case = result["cases"]["2 at once"]
    assert case["same_replies"] == 1 and case["split"]["round_trips_a_token"] == 1
    assert 4 * WIDTH * 5 / 6 < case["split"]["bytes_a_token"] < 4 * WIDTH + 64
    assert {"user_mib", "provider_mib"} <= case["split"].keys()
    for timed in case["split"], case["generate"]:
        assert timed["tokens_a_second"] > 0 and 0 < timed["p50_ms"] <= timed["p99_ms"]
    (delayed,) = result["round_trips"]
    assert (delayed["case"], delayed["wanted_ms"]) == ("rewriting", 5) and delayed["p50_ms"] > 2
    assert not list(tmp_path.iterdir())

    show_bench(result)
    shown = capsys.readouterr().out
    assert (
        all(each in shown for each in ("2 at once", " split ", " generate ", " ms away"))
        and "generate's: at least 100%" in shown
    )


def test_the_rate_counts_the_whole_wait_and_gaps_stay_within_a_conversation():
    run = Timed(seconds=2.0, tokens=5, arrivals=[[0.5, 0.6, 0.7], [1.5, 1.6], []], replies=["", "", ""])
    expected = {"tokens_a_second": 2.5, "decoded_a_second": 10, "first_token_ms": 1000, "p50_ms": 100, "p99_ms": 100}
    assert speed_statistics([run]) == pytest.approx(expected)


@pytest.mark.parametrize("form", FORMATS)
def test_the_peer_gets_every_weight_in_the_format_that_its_row_names(tiny, tmp_path, form):
    write_gguf(tiny.stack.model, tmp_path / "model.gguf", form)
    tensors = {each.name: each for each in gguf.GGUFReader(tmp_path / "model.gguf").tensors}
    assert len(tensors) == len(list(tiny.stack.model.parameters()))
    down, expected = tensors["blk.3.ffn_down.weight"], tiny.stack.layers[3].mlp.down_proj.weight.cpu().numpy()
    assert down.tensor_type.name == form
    assert gguf.dequantize(down.data, down.tensor_type) == pytest.approx(expected, abs=3e-3)


def test_a_peer_that_is_no_program_is_refused_before_any_node_starts(splitveil, tmp_path):
    assert "is no program" in splitveil("bench", "--llama-cpp", tmp_path / "missing", status=2).stderr
