"""Fixed Gaussian or Laplace noise on the embeddings: the baseline, and BeamClean's setting."""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from user_node import learning, noises
from user_node.draws import Draws
from user_node.encoder import Encoder
from user_node.keys import Key
from user_node.scheme import Scheme
from user_node.shared import Shared
from user_node.training import Trainer


class NoiseDial(Trainer):
    """Its key holds only the dials."""

    steps, bounded = 0, False

    class Options(learning.Options):
        kind: Literal["gaussian", "laplace"] = "gaussian"
        scale: float = Field(default=0.5, gt=0)  # times the embeddings' own spread


class NoisyEmbeddings(Encoder):
    def __init__(self, shared: Shared, key: Key, draws: Draws) -> None:
        super().__init__(shared, layer=0)
        self._draws, self._noise = draws, getattr(noises, key.recipe.options["kind"])
        self._scale = float(key.recipe.options["scale"]) * shared.embedding_spread

    def encode(self, tokens: Sequence[int], kept: int) -> Tensor:
        states = super().encode(tokens, kept)
        noise = [self._noise(draws, states.shape[1]) for draws in noises.per_token(self._draws, tokens, kept)]
        return states + self._scale * torch.stack(noise).to(states)


NOISE = Scheme("noise", encoder=NoisyEmbeddings, trainer=NoiseDial)
