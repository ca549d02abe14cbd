"""`splitveil bench` measures speed."""

import json
import math
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from orchestration.commands.options import MODEL_FLAGS, HomePath, node_flags
from orchestration.home import DEFAULT_HOME
from orchestration.nodes.options import NodeOptions
from splitveil.errors import BadInput


@node_flags(*MODEL_FLAGS, "limit")
def bench(
    options: NodeOptions,
    scheme: Annotated[Literal["plain", "sealed", "standin"], Option(help="What to time.")] = "plain",
    conversations: Annotated[
        list[int] | None, Option(min=1, max=128, help="plain: how many at once.", show_default="1, 4, 16 and 64")
    ] = None,
    gap: Annotated[
        int | None, Option(min=0, help="plain: ms between one conversation's start and the next.", show_default="30")
    ] = None,
    new_tokens: Annotated[int | None, Option(min=2, help="For each reply.", show_default="64, or 16 sealed")] = None,
    repeats: Annotated[int | None, Option(min=1, show_default="3, or 1 for plain's long cases")] = None,
    llama_cpp: Annotated[
        Path | None, Option(metavar="PROGRAM", help="plain: time llama.cpp too, by its llama-batched-bench.")
    ] = None,
    context: Annotated[int | None, Option(min=1, help="sealed: the prompt's tokens.", show_default="64")] = None,
    round_trip: Annotated[
        list[float] | None,
        Option(min=0, max=1000, help="A delaying proxy's, in ms.", show_default="20, or 0.2, 1 and 20 sealed"),
    ] = None,
    kl_tokens: Annotated[
        int | None, Option(min=0, help="sealed: how many tokens to compare with plain.", show_default="256")
    ] = None,
    spu: Annotated[
        Path | None, Option(metavar="PYTHON", help="sealed: time SecretFlow's SPU too, under this Python.")
    ] = None,
    kilobytes: Annotated[
        list[int] | None, Option(min=1, max=1000, help="standin: the sizes of new text.", show_default="1 and 10")
    ] = None,
    prose: Annotated[
        Path | None, Option(help="standin: a text file to take prose from.", show_default="the shipped corpus")
    ] = None,
    presidio: Annotated[
        Path | None, Option(metavar="PYTHON", help="standin: time Presidio's analyser too, under this Python.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    home: HomePath = DEFAULT_HOME,
) -> None:
    """Time the split over TLS beside transformers' generate, or time sealed or standin. It leaves the home alone."""
    only_for: dict[str, dict[str, object]] = {
        "plain": {"conversations": conversations, "gap": gap, "llama-cpp": llama_cpp},
        "sealed": {"context": context, "kl-tokens": kl_tokens, "spu": spu},
        "standin": {"kilobytes": kilobytes, "prose": prose, "presidio": presidio},
    }
    for other, flags in only_for.items():
        if other != scheme and (given := [flag for flag, value in flags.items() if value is not None]):
            raise BadInput(f"--{given[0]} is for --scheme {other}")
    if any(map(math.isnan, round_trip or ())):
        raise BadInput("--round-trip takes a number of milliseconds")

    if scheme == "sealed":
        from orchestration.bench.run_sealed import run_sealed_bench, show_sealed_bench

        sizes = context or 64, new_tokens or 16, repeats or 3, round_trip or (0.2, 1, 20)
        result = run_sealed_bench(options, *sizes, 256 if kl_tokens is None else kl_tokens, spu)
        show = show_sealed_bench
    elif scheme == "standin":
        from orchestration.bench.hiding import run_hiding_bench, show_hiding_bench

        timings = {"new-tokens": new_tokens, "round-trip": round_trip}
        if given := [*options.for_provider(), *filter(timings.get, timings)]:
            raise BadInput(f"--{given[0]} is for a split model, and standin is timed in front of an upstream")
        result, show = run_hiding_bench(kilobytes or (1, 10), repeats or 3, prose, presidio), show_hiding_bench
    else:
        from orchestration.bench.run import run_bench, show_bench

        counts, gap = conversations or (1, 4, 16, 64), 30 if gap is None else gap
        result = run_bench(options, counts, new_tokens or 64, repeats, round_trip or (20,), llama_cpp, gap)
        show = show_bench
    if as_json:
        print(json.dumps(result, indent=1))
    else:
        show(result)
