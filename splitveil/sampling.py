"""Picking the next token."""

import math

import torch
from torch import Tensor

from splitveil.errors import BadInput
from splitveil.v1 import provider_pb2 as wire


def check_sampling(sampling: wire.Sampling) -> None:
    if not 0 <= sampling.temperature < math.inf or (sampling.HasField("top_p") and not 0 < sampling.top_p <= 1):
        raise BadInput("the temperature must be 0 or more, and top_p above 0 and at most 1")


def sample(logits: Tensor, sampling: wire.Sampling, position: int) -> int:
    """A function of its arguments alone, so that a repeated step gives the same token."""
    if sampling.temperature == 0:
        return int(logits.numpy().argmax())
    ranked, tokens = logits.double().sort(descending=True)
    chances = (ranked / sampling.temperature).softmax(-1)
    if sampling.HasField("top_p"):
        chances[chances.cumsum(-1) - chances >= sampling.top_p] = 0
    generator = torch.Generator().manual_seed(hash((sampling.seed, position)))
    return int(tokens[torch.multinomial(chances, 1, generator=generator)])
