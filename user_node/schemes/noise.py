"""Gaussian or Laplace noise of a fixed scale is added to the embeddings. BeamClean attacks this baseline."""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from user_node import noises, training
from user_node.encoder import Encoder
from user_node.remote.client_model import ClientModel
from user_node.rng import KeyedRandom
from user_node.scheme import Scheme
from user_node.training.keys import Key
from user_node.training.trainer import Trainer


class NoiseSettings(Trainer):
    """The key holds only hyperparameters."""

    steps, bounded = 0, False

    class Options(training.Options):
        kind: Literal["gaussian", "laplace"] = "gaussian"
        scale: float = Field(default=0.5, gt=0)  # times the embeddings' standard deviation


class NoisyEmbeddings(Encoder):
    def __init__(self, client_model: ClientModel, key: Key, rng: KeyedRandom) -> None:
        super().__init__(client_model, layer=0)
        self._rng, self._noise = rng, getattr(noises, key.config.options["kind"])
        self._scale = float(key.config.options["scale"]) * client_model.embedding_spread

    def encode(self, tokens: Sequence[int], kept: int) -> Tensor:
        states = super().encode(tokens, kept)
        noise = [self._noise(rng, states.shape[1]) for rng in noises.per_token(self._rng, tokens, kept)]
        return states + self._scale * torch.stack(noise).to(states)


NOISE = Scheme(
    "noise",
    encoder=NoisyEmbeddings,
    trainer=NoiseSettings,
    about="Adds random noise to the numbers that stand for each token.",
)
