"""This starts nodes and a baseline of its own, times them and any peer in turns, and shows the result."""

import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path
from statistics import mean
from typing import Any

from rich import box
from rich.table import Table

from orchestration.bench import split, unsplit
from orchestration.bench.cases import rates, speed_statistics
from orchestration.bench.llama_cpp import EXACT_FORMATS, FORMATS, check_program, time_llama_cpp
from orchestration.home import Home
from orchestration.nodes import processes
from orchestration.nodes.options import NodeOptions
from orchestration.scripts.session import Session
from orchestration.terminal import out, progress_bars, show
from splitveil.model import spinning
from splitveil.progress import tracked

COLUMNS = {
    "tokens/s": "tokens_a_second",
    "decoding": "decoded_a_second",
    "first": "first_token_ms",
    "p50": "p50_ms",
    "p99": "p99_ms",
    "trips": "round_trips_a_token",
    "bytes": "bytes_a_token",
}


def run_bench(
    options: NodeOptions,
    counts: Sequence[int],
    new_tokens: int,
    repeats: int | None,
    round_trips: Sequence[float],
    llama_cpp: Path | None,
    gap_ms: float,
) -> dict[str, Any]:
    if llama_cpp:
        check_program(llama_cpp)
    with (
        tempfile.TemporaryDirectory(prefix="splitveil-") as folder,
        processes.running(home := Home(Path(folder)), options),
        closing(Session(home)) as session,
        ProcessPoolExecutor(1, get_context("spawn")) as baseline,
        progress_bars() as progress,
    ):
        record = home.provider.running()
        assert record is not None
        served = record.options
        model = str(served.model), options.device or str(served.device), str(served.dtype)
        for name in spinning.SETTINGS:  # They suit two nodes, and would slow the baseline and the peer.
            os.environ.pop(name, None)
        cases, about = baseline.submit(unsplit.prepare, model, counts, new_tokens, repeats).result()
        converted = {form: home.path / f"{form}.gguf" for form in FORMATS} if llama_cpp else {}
        for form in tracked(list(converted), "Converting for llama.cpp", progress):
            baseline.submit(unsplit.convert, model, converted[form], form).result()
        warm_up = cases[0].batches[0]._replace(new_tokens=4)
        split.converse(home, session, warm_up)
        baseline.submit(unsplit.generate, model, warm_up).result()
        results = {}
        for case in tracked(cases, "Timing", progress):
            ours, traffic, theirs, same = [], [], [], []
            peers: dict[str, list[dict[str, float]]] = {form: [] for form in converted}
            # They take turns, so that a change in the machine's load falls on all.
            for batch in case.batches:
                timed, seen = split.converse(home, session, batch, gap_ms)
                ours.append(timed)
                traffic.append(seen)
                sizes = len(batch.prompts), round(mean(batch.lengths)), round(timed.tokens / len(batch.prompts))
                for form, weights in converted.items():
                    assert llama_cpp is not None
                    peers[form].append(time_llama_cpp(llama_cpp, weights, about["threads"], *sizes))
                whole, peak = baseline.submit(unsplit.generate, model, batch).result()
                theirs.append(whole)
                same += [a == b for a, b in zip(timed.replies, whole.replies, strict=True)]
            results[case.name] = {
                "split": speed_statistics(ours) | split.summed(traffic),
                "generate": speed_statistics(theirs) | {"peak_mib": peak},
                **{f"llama.cpp {form}": rates(runs) for form, runs in peers.items()},
                "same_replies": mean(same),
            }
        alone = [case for case in cases if case.name in ("1 at once", "rewriting")]
        about |= served.model_dump(include={"model", "split", "device", "dtype"})
        delayed = split.over_a_network(home, model[1], alone, round_trips, progress)
        return about | {"logging_ms": split.logging_ms(home), "cases": results, "round_trips": delayed}


def show_bench(result: dict[str, Any]) -> None:
    show("{model}, {dtype} on {device}, {threads} threads, cut at layer {split}".format(**result))
    table = Table("", *COLUMNS, "MiB", box=box.SIMPLE_HEAD, padding=0)
    for name, case in result["cases"].items():
        table.add_row(name, style="bold")
        timed = {kind: own for kind, own in case.items() if isinstance(own, dict)}
        for kind, own in timed.items():
            memory = "+".join(f"{value:.0f}" for key, value in own.items() if key.endswith("_mib"))
            table.add_row(f" {kind}", *(_number(own.get(key)) for key in COLUMNS.values()), memory)
        if peers := [timed[kind] for form in EXACT_FORMATS if (kind := f"llama.cpp {form}") in timed]:
            keys = [key for key in list(COLUMNS.values())[:2] if peers[0][key]]
            table.add_row(
                " split / peer", *(f"{timed['split'][key] / max(own[key] for own in peers):.2f}x" for key in keys)
            )
        for row in result["round_trips"]:
            if row["case"] == name:
                table.add_row(
                    f" {row['measured_ms']:.0f} ms away", *(_number(row.get(key)) for key in COLUMNS.values())
                )
    out.print(table)
    same = min(case["same_replies"] for case in result["cases"].values())
    show("Tokens a second count the whole wait, and decoding leaves out the prompts. Times are in ms.")
    show(
        "Round trips and bytes are for one token. The peer is the faster of llama.cpp's F32 and BF16, if it was timed."
    )
    show(f"Replies equal to generate's: at least {same:.0%}.")
    show("Streaming the weights once takes {floor_ms:.1f} ms, and logging a step {logging_ms:.2f} ms.".format(**result))


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.{(value < 100) + (value < 10)}f}"
