"""Several general secret encoders, changed at each token, with conversations interleaved and no provider cache.

Every token sends its whole conversation again, by a call that names none. The certificate still names the client.
"""

import time
from collections.abc import Sequence
from contextlib import closing

from pydantic import Field
from torch import Tensor

from splitveil.v1.provider_pb2 import Sampling
from user_node import learning
from user_node.draws import Draws
from user_node.encoder import Encoder
from user_node.fooling import FoolingTrainer, distance, random_tokens, secret_layers
from user_node.keys import Key, named
from user_node.needs import first_layers
from user_node.remote import Record
from user_node.scheme import Scheme
from user_node.shared import Shared
from user_node.traffic import Traffic
from user_node.training import Order

SHUFFLE_SECONDS = 0.01


class RotateTrainer(FoolingTrainer):
    steps, length = 120, 128
    full = {"steps": 8000, "length": 512, "batch": 8, "encoders": 8}  # noqa: RUF012

    class Options(learning.Options):
        encoders: int = Field(default=2, ge=2)
        anchor: float = Field(default=3, ge=0)

    options: Options

    @classmethod
    def draw(cls, shared: Shared, order: Order) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for number in range(order.recipe.options["encoders"]):
            target = random_tokens(shared, order.draws, shared.offer.context)
            tensors |= named(f"{number}.", secret_layers(shared) | {"target": target})
        return tensors

    def prepare(self) -> None:
        self.private = [self.key.stack(self.shared, f"{number}.") for number in range(self.options.encoders)]

    def loss(self, step: int, draws: Draws) -> Tensor:
        number, rows, split = step % len(self.private), self.rows(draws), self.shared.split
        states = self.private[number].encode(rows[:, :-1], split)
        loss = self.fooling(states[:, 1:], rows[:, 1:-1], self.key.tensors[f"{number}.target"])
        loss = loss + self.options.anchor * distance(states, self.shared.stack.encode(rows[:, :-1], split))
        return loss if step < self.key.recipe.steps // 2 else loss + self.next_token_loss(states, split, rows)


class Rotating(Encoder):
    def __init__(self, shared: Shared, key: Key, draws: Draws) -> None:
        super().__init__(shared)
        self._stacks = [key.stack(shared, f"{number}.") for number in range(key.recipe.options["encoders"])]
        self._draws, self._current = draws, draws.choice(self._stacks)

    def encode(self, tokens: Sequence[int], kept: int) -> Tensor:
        self._current = self._draws.choice([stack for stack in self._stacks if stack is not self._current])
        with closing(Encoder(self.shared, stack=self._current)) as encoder:
            return encoder.encode(tokens, 0)[kept:]


class Interleaved(Traffic):
    cached, interleaved = False, True

    def exchange(self, start: int, states: Tensor, sampling: Sampling, record: Record) -> int:
        # A steady order would link the steps, and so would one seed.
        time.sleep(self.draws.random() * SHUFFLE_SECONDS)
        return self.remote.next_token(states, self.enter, self.reseeded(sampling), record)


ROTATE = Scheme("rotate", encoder=Rotating, traffic=Interleaved, trainer=RotateTrainer, needs=(first_layers,))
