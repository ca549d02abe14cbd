"""This module finds the experiments by name."""

from collections.abc import Callable

from orchestration.experiments import blur, embedding_noise, secrecy
from orchestration.experiments.sweep import Sweep
from orchestration.experiments.tables import Table
from splitveil.errors import BadInput

Experiment = Callable[[Sweep], list[Table]]

PAPERS: dict[str, Experiment] = {
    "plain": secrecy.plain,
    "head-only": secrecy.head_only,
    "descent": secrecy.descent,
    "mixed": secrecy.mixed,
    "rotate": secrecy.rotate,
    "adversarial": secrecy.adversarial,
    "tortuga": secrecy.tortuga,
    "tag": secrecy.tag,
    "parallel": secrecy.parallel,
    "redact": secrecy.redact,
    "sgt": embedding_noise.sgt,
    "noise": embedding_noise.noise,
}
OUR_OWN: dict[str, Experiment] = {"blur": blur.designs}


def find_experiments(name: str | None) -> dict[str, Experiment]:
    known = PAPERS | OUR_OWN
    if name is not None and name not in known:
        raise BadInput(f"there is no experiment {name!r}: use {', '.join(known)}, frontier")
    return {name: known[name]} if name else PAPERS
