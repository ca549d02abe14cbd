"""Several general secret encoders, changed at each token, with conversations interleaved and no provider cache.

Every token sends its whole conversation again, by a call that names none. The certificate still names the client.
"""

import time
from collections.abc import Sequence
from contextlib import closing

from pydantic import Field
from torch import Tensor

from splitveil.v1.provider_pb2 import Sampling
from user_node import training
from user_node.encoder import Encoder
from user_node.needs import first_layers
from user_node.remote.client_model import ClientModel
from user_node.remote.link import Link
from user_node.rng import KeyedRandom
from user_node.scheme import Scheme
from user_node.traffic import Traffic
from user_node.training.inverter_loss import InverterLossTrainer, random_tokens, relative_error, secret_layers
from user_node.training.keys import Key, add_prefix
from user_node.training.trainer import KeySpec

SHUFFLE_SECONDS = 0.01


class RotateTrainer(InverterLossTrainer):
    steps, length = 120, 128
    full = {"steps": 8000, "length": 512, "batch": 8, "encoders": 8}  # noqa: RUF012

    class Options(training.Options):
        encoders: int = Field(default=2, ge=2)
        anchor: float = Field(default=3, ge=0)

    options: Options

    @classmethod
    def draw(cls, client_model: ClientModel, spec: KeySpec) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for number in range(spec.config.options["encoders"]):
            target = random_tokens(client_model, spec.rng, client_model.model_info.context)
            tensors |= add_prefix(f"{number}.", secret_layers(client_model) | {"target": target})
        return tensors

    def prepare(self) -> None:
        self.private = [self.key.stack(self.client_model, f"{number}.") for number in range(self.options.encoders)]

    def loss(self, step: int, rng: KeyedRandom) -> Tensor:
        number, rows, split = step % len(self.private), self.rows(rng), self.client_model.split
        states = self.private[number].encode(rows[:, :-1], split)
        loss = self.inverter_loss(states[:, 1:], rows[:, 1:-1], self.key.tensors[f"{number}.target"])
        loss = loss + self.options.anchor * relative_error(states, self.client_model.stack.encode(rows[:, :-1], split))
        return loss if step < self.key.config.steps // 2 else loss + self.next_token_loss(states, split, rows)


class Rotating(Encoder):
    def __init__(self, client_model: ClientModel, key: Key, rng: KeyedRandom) -> None:
        super().__init__(client_model)
        self._stacks = [key.stack(client_model, f"{number}.") for number in range(key.config.options["encoders"])]
        self._rng, self._current = rng, rng.choice(self._stacks)

    def encode(self, tokens: Sequence[int], kept: int) -> Tensor:
        self._current = self._rng.choice([stack for stack in self._stacks if stack is not self._current])
        with closing(Encoder(self.client_model, stack=self._current)) as encoder:
            return encoder.encode(tokens, 0)[kept:]


class Interleaved(Traffic):
    cached, interleaved = False, True

    def exchange(self, start: int, states: Tensor, sampling: Sampling, link: Link) -> int:
        # A steady order would link the steps, and so would one seed.
        time.sleep(self.rng.random() * SHUFFLE_SECONDS)
        return link.next_token(self.first_layer, states, self.reseeded(sampling))


ROTATE = Scheme(
    "rotate",
    encoder=Rotating,
    traffic=Interleaved,
    trainer=RotateTrainer,
    needs=(first_layers,),
    about="Sends the whole conversation again for each token, through a different set of private layers.",
)
