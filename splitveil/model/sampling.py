"""Picking the next token."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from splitveil.errors import BadInput
from splitveil.v1 import provider_pb2 as wire


def check_sampling(sampling: wire.Sampling) -> None:
    if not 0 <= sampling.temperature < math.inf or (sampling.HasField("top_p") and not 0 < sampling.top_p <= 1):
        raise BadInput("the temperature must be 0 or more, and top_p above 0 and at most 1")
    if not 0 <= sampling.min_p <= 1:
        raise BadInput("min_p must be from 0 to 1")


def sampling_of(generation_config: Any) -> wire.Sampling:
    """Describes what transformers' `generate` does with this config.

    Penalties need the tokens, which a provider lacks.
    """
    given = {"temperature": 1, "top_k": 50} | generation_config.to_diff_dict()
    if not given.get("do_sample") or not given["temperature"]:
        return wire.Sampling()
    top_k = max(given["top_k"] or 0, 0)  # Some configs turn it off with -1.
    return wire.Sampling(
        temperature=given["temperature"], top_p=given.get("top_p"), top_k=top_k, min_p=given.get("min_p")
    )


def sample(logits: Tensor | NDArray[np.float32], sampling: wire.Sampling, position: int) -> int:
    """The pick depends on the arguments alone, so that a repeated step gives the same token."""
    # NumPy, because PyTorch would start a team of threads in every caller's thread.
    scores = logits.detach().float().numpy() if isinstance(logits, Tensor) else logits
    if sampling.temperature == 0:
        return int(scores.argmax())
    ranked = np.sort(scores)[::-1][: sampling.top_k or None]
    weights = np.exp((ranked.astype(np.float64) - ranked[0]) / sampling.temperature)
    totals = weights[weights >= sampling.min_p].cumsum()
    if sampling.HasField("top_p"):
        totals = totals[: totals.searchsorted(sampling.top_p * weights.sum()) + 1]
    draws = np.random.default_rng([sampling.seed, position])
    rank = totals[:-1].searchsorted(draws.random() * totals[-1], "right")
    # Sorting scores alone is many times quicker than sorting tokens by them. Equal scores rank in the tokens' order.
    return int(np.flatnonzero(scores == ranked[rank])[rank - np.count_nonzero(scores > ranked[rank])])
