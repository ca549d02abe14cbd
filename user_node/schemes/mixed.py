"""Each token's state comes from one of several encoders, picked at random, and the decoder is trained for the mix.

First each encoder is trained apart, on its own shard of the text, from a start of its own: the first layers with
noise on their weights. Then the provider's layers learn to follow any mix of them.
"""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor

from splitveil.corpus import Corpus
from splitveil.model.slice import ModelSlice
from splitveil.model.weights import layer_weights
from user_node import noises, training
from user_node.encoder import Encoder
from user_node.needs import trained_for
from user_node.remote.client_model import ClientModel
from user_node.rng import KeyedRandom
from user_node.scheme import Scheme
from user_node.training.keys import TrainingConfig, add_prefix, strip_prefix
from user_node.training.model_trainer import ModelTrainer


class MixedTrainer(ModelTrainer):
    steps = 120

    class Options(training.Options):
        batch: int = Field(default=2, ge=1)
        encoders: int = Field(default=2, ge=2)
        apart: float = Field(default=0.3, ge=0)  # the noise at the start, times each matrix's standard deviation

    @classmethod
    def draw(cls, stack: ModelSlice, config: TrainingConfig, rng: KeyedRandom) -> dict[str, Tensor]:
        tensors = layer_weights(stack, config.split, stack.depth)
        for number in range(config.options["encoders"]):
            own = layer_weights(stack, 0, config.split)
            for matrix in (weight for weight in own.values() if weight.ndim == 2):
                matrix += config.options["apart"] * matrix.std() * noises.gaussian(rng, *matrix.shape).to(matrix)
            tensors |= add_prefix(f"encoder.{number}.", own)
        return tensors

    def prepare(self) -> None:
        self.own = [self.trainable_encoder(f"encoder.{number}.") for number in range(self.options.encoders)]

    def rate(self, name: str) -> float:
        return self.learning_rate * (5 if name.startswith("encoder.") else 1)

    def encoders(self) -> dict[str, Tensor]:
        return strip_prefix("encoder.", self.key.tensors)

    def loss(self, step: int, rng: KeyedRandom) -> Tensor:
        count = len(self.own)
        if step < self.key.config.steps // 2:
            shard = Corpus(self.corpus.documents[step % count :: count] or self.corpus.documents)
            rows = self.rows(shard, rng)
            return self.next_token_loss(self.own[step % count].encode(rows[:, :-1], self.split), rows)
        rows = self.rows(self.corpus, rng)
        with torch.no_grad():
            states = torch.stack([encoder.encode(rows[:, :-1], self.split) for encoder in self.own])
        picks = (count * noises.uniform(rng, 1, *states.shape[1:3], 1)).long().to(states.device)
        return self.next_token_loss(states.take_along_dim(picks, 0)[0], rows)


class MixedEncoder(Encoder):
    def __init__(self, client_model: ClientModel, key: None, rng: KeyedRandom) -> None:
        super().__init__(client_model)
        self._rng = rng
        self._encoders = [Encoder(client_model, stack=stack) for stack in client_model.other_stacks]

    def close(self) -> None:
        for encoder in self._encoders:
            encoder.close()

    def encode(self, tokens: Sequence[int], kept: int) -> Tensor:
        states = [encoder.encode(tokens, kept) for encoder in self._encoders]
        picks = noises.per_token(self._rng, tokens, kept)
        return torch.stack([rng.choice(states)[index] for index, rng in enumerate(picks)])


MIXED = Scheme(
    "mixed",
    encoder=MixedEncoder,
    model_trainer=MixedTrainer,
    needs=(trained_for("mixed"),),
    about="Runs each token through one of several sets of first layers, picked at random.",
)
