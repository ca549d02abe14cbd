"""Several general secret encoders, changed at each token, with conversations interleaved and no provider cache.

Every token sends its whole conversation again, by a call that names none. The certificate still names the client.
"""

import time
from collections.abc import Sequence
from contextlib import closing
from itertools import repeat

import torch
from pydantic import Field
from torch import Tensor

from splitveil.v1.provider_pb2 import Sampling
from user_node.encoder import Encoder
from user_node.needs import first_layers
from user_node.remote.client_model import ClientModel
from user_node.remote.link import Link
from user_node.rng import KeyedRandom
from user_node.scheme import Scheme
from user_node.traffic import Traffic
from user_node.training.inverter_loss import InverterLossTrainer, random_tokens, secret_layers
from user_node.training.keys import Key, add_prefix
from user_node.training.trainer import KeySpec

SHUFFLE_SECONDS = 0.01


class RotateTrainer(InverterLossTrainer):
    steps, length = 120, 128
    full = {"steps": 8000, "length": 512, "batch": 8, "encoders": 8}  # noqa: RUF012
    paper = {"steps": 1500, "batch": 4, "target": "plain"}, {"batch": 64}

    class Options(InverterLossTrainer.Options):
        encoders: int = Field(default=2, ge=2)

    options: Options

    @classmethod
    def draw(cls, client_model: ClientModel, spec: KeySpec) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for number in range(spec.config.options["encoders"]):
            target = random_tokens(client_model.chat, spec.rng, client_model.model_info.context)
            tensors |= add_prefix(f"{number}.", secret_layers(client_model, spec) | {"target": target})
        return tensors

    def prepare(self) -> None:
        self.private = [self.key.stack(self.client_model, f"{number}.") for number in range(self.options.encoders)]

    def loss(self, step: int, rng: KeyedRandom) -> Tensor:
        number, rows, split = step % len(self.private), self.rows(rng), self.client_model.split
        states = self.private[number].encode(rows[:, :-1], split)
        loss = self.inverter_loss(states, rows[:, 1:-1], self.key.tensors[f"{number}.target"], 1)
        loss = loss + self.anchor_loss(states, rows[:, :-1])
        usual = 2 * self.key.config.steps // 3 if self.as_in_paper else self.key.config.steps // 2
        local_steps = usual if self.options.local_steps is None else self.options.local_steps
        return loss if step < local_steps else loss + self.next_token_loss(states, split, rows)

    def metrics(self) -> dict[str, float]:
        if not self.as_in_paper:
            return {}
        rows = torch.cat([self.rows(self.key.rng().child("check", number))[:, :-1] for number in range(4)])
        targets = (self.key.tensors[f"{number}.target"][: rows.shape[1] - 1] for number in range(len(self.private)))
        return {"target_accuracy": min(map(self.share_read, self.private, repeat(rows), targets))}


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
    about="Sends the whole conversation again for each token, through a different set of private layers. "
    "objective=paper is the published method, and objective=quick is ours.",
)
