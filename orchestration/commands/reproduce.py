"""`splitveil reproduce` reruns the papers' experiments."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from orchestration.commands.compare import run_and_show
from orchestration.commands.options import HomePath, RayAddress
from orchestration.home import DEFAULT_HOME, Home
from orchestration.nodes.options import Device
from orchestration.terminal import progress_bars, show
from splitveil.errors import BadInput


def reproduce(
    name: Annotated[
        str | None, Argument(help="A scheme's name, or frontier.", show_default="every paper's experiment")
    ] = None,
    size: Annotated[Literal["quick", "full"], Option(help="For two cores, or for a GPU.")] = "quick",
    model: Annotated[str | None, Option(help="A hub name or a folder.", show_default="the experiment's own")] = None,
    corpus: Annotated[Path | None, Option(help="Public text to train on and to talk about.")] = None,
    seed: Annotated[int, Option(help="Picks the model, the keys and the noise.")] = 0,
    encoders: Annotated[
        int | None, Option(min=10, help="For tag: the most imitation encoders.", show_default="100, or 1000 if full")
    ] = None,
    ray: RayAddress = None,
    device: Device = None,
    home: HomePath = DEFAULT_HOME,
) -> None:
    """Rerun the papers' experiments, beside our best attack. Finished trials are kept, so a run resumes."""
    if corpus and not corpus.is_file():
        raise BadInput(f"there is no corpus file {corpus}")
    if name == "frontier":
        run_and_show(preset=name, size=size, model=model, corpus=corpus, seed=seed, ray=ray, device=device, home=home)
        return

    from orchestration.experiments.catalogue import find_experiments
    from orchestration.experiments.sweep import Sweep
    from orchestration.experiments.tables import show_table, write_tables

    experiments, folder = find_experiments(name), Home(home).path / "reproduce"
    with closing(
        Sweep(folder, size, model, corpus and corpus.resolve(), seed, device or "auto", ray, encoders)
    ) as sweep:
        for title, experiment in experiments.items():
            with progress_bars() as sweep.progress:
                tables = experiment(sweep)
            for table in tables:
                show_table(table)
            write_tables(tables, folder / title, sweep.about)
    show(f"The tables and plots are in {folder}")
