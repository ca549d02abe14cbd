"""`splitveil soak` holds the nodes under load."""

import tempfile
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from orchestration.commands.options import MODEL_FLAGS, HomePath, node_flags
from orchestration.home import DEFAULT_HOME, Home
from orchestration.nodes import processes
from orchestration.nodes.options import DEFAULT_MODEL, NodeOptions
from orchestration.terminal import note, progress_bars, show


@node_flags(*MODEL_FLAGS)
def soak(
    options: NodeOptions,
    conversations: Annotated[int, Option(min=1, max=128, help="How many at once.")] = 64,
    seconds: Annotated[int, Option(min=1, help="For how long.")] = 300,
    seed: Annotated[int, Option(help="Picks the prompts, and the clients to drop.")] = 0,
    home: HomePath = DEFAULT_HOME,
) -> None:
    """Check for wrong tokens and growing memory under load. It uses nodes of its own, and leaves the home alone."""
    from orchestration.soak.checks import Growth, check_tokens, count_misdelivered
    from orchestration.soak.load import put_under_load
    from provider_node.service.model import Model
    from user_node.records.ledger import Ledger

    with tempfile.TemporaryDirectory(prefix="splitveil-soak-") as folder:
        own = Home(Path(folder))
        with processes.running(own, options), progress_bars() as progress:
            load = put_under_load(own, conversations, seconds, seed, progress)
        with closing(Ledger(own.ledger)) as ledger:
            recorded = list(ledger)
    whole = Model.load(options.model or DEFAULT_MODEL, options.device or "auto", options.dtype or "float32")
    with progress_bars() as progress:
        tokens = check_tokens(recorded, whole, progress)
    strays = count_misdelivered(recorded, load.replies)
    growths = {name: Growth.of(samples) for name, samples in load.memory.items()}
    dropped, failed = load.endings.count("dropped"), load.errors.total()
    show(f"conversations: {len(load.endings)}, of which {dropped} were dropped and {failed} failed")
    show(f"tokens: {tokens.checked}, of which {tokens.wrong} are not the unsplit model's")
    show(f"whole replies: {len(load.replies)}, of which {strays} reached the wrong client")
    for name, (early, late) in growths.items():
        show(f"{name} memory: {early / 2**20:.0f} MiB in the second quarter, {late / 2**20:.0f} in the last")
    failures = [f"{times} conversations ended with: {error}" for error, times in load.errors.items()]
    failures += ["some tokens or replies were wrong"] if tokens.wrong or strays else []
    failures += ["no token was made"] if not tokens.checked else []
    failures += [f"the {name} node's memory grew" for name, growth in growths.items() if not growth.flat]
    for failure in failures:
        note(f"soak failed: {failure}", "red")
    if failures:
        raise Exit(1)
