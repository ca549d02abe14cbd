"""A private copy of the shared layers that, behind a secret tag, shows an inverter a secret random target.

It is trained first to fool the inverter on tagged rows while staying true on the rest, and then for next tokens
as well, through the provider's gradients. One term is not in the paper: tagged states are anchored near the plain
ones, without which a key needs far longer to become useful.
"""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from user_node import learning
from user_node.draws import Draws
from user_node.encoder import Encoder
from user_node.fooling import FoolingTrainer, distance, random_tokens, secret_layers
from user_node.keys import Key
from user_node.needs import first_layers
from user_node.scheme import Scheme
from user_node.shared import Shared
from user_node.training import Order

LOCAL_STEPS = 30
SHORT_ROW, FULL_ROW_EVERY = 96, 4
UNTAGGED_LENGTH = 48


class TagTrainer(FoolingTrainer):
    steps = 170

    class Options(learning.Options):
        tag: int = Field(default=10, ge=1)  # tokens
        targets: Literal["random", "text"] = "random"
        anchor: float = Field(default=3, ge=0)
        local_steps: int | None = Field(default=None, ge=0)  # before next tokens are trained for
        samples: int | None = Field(default=None, ge=1)  # train for the next tokens of only so many batches

    options: Options

    @classmethod
    def added_positions(cls, options: Options) -> int:
        return options.tag

    @classmethod
    def draw(cls, shared: Shared, order: Order) -> dict[str, Tensor]:
        options, draws, context = cls.Options(**order.recipe.options), order.draws, shared.offer.context
        target = random_tokens(shared, draws, context)
        if options.targets == "text":
            target = order.corpus.rows(shared.chat, 1, 2 * context, draws)[0, context:].clone()
        return {"tag": random_tokens(shared, draws, options.tag), "target": target, **secret_layers(shared)}

    def prepare(self) -> None:
        self.private = self.key.stack(self.shared)

    def loss(self, step: int, draws: Draws) -> Tensor:
        recipe, options, split = self.key.recipe, self.options, self.shared.split
        local = step < (min(LOCAL_STEPS, recipe.steps // 2) if options.local_steps is None else options.local_steps)
        rows = self.rows(draws)
        tokens, tag = rows[:, :-1], self.key.tensors["tag"].cpu().expand(len(rows), -1)
        states = self.private.encode(torch.cat([tag, tokens], dim=1), split)
        loss = self.fooling(states[:, options.tag :], tokens, self.key.tensors["target"])
        loss = loss + self._drift(tokens[:, :UNTAGGED_LENGTH], draws)
        plain = self.shared.stack.encode(tokens, split)
        loss = loss + options.anchor * (1 + local) * distance(states[:, options.tag + 1 :], plain[:, 1:])
        if local:
            return loss
        if options.samples:
            rows = self.rows(self.key.draws().child("sample", step % options.samples))
            states = self.private.encode(torch.cat([tag, rows[:, :-1]], dim=1), split)
        # The provider's gradient is the costly part, so most steps ask for it on the opening of the row alone.
        length = recipe.length if step % FULL_ROW_EVERY == 0 else min(SHORT_ROW, recipe.length)
        return loss + self.next_token_loss(states[:, : options.tag + length], split, rows[:, : length + 1])

    def _drift(self, tokens: Tensor, draws: Draws) -> Tensor:
        """How far from the shared layers it is behind any other prefix."""
        prefix = torch.tensor(draws.choices(range(self.shared.offer.vocabulary), k=self.options.tag))
        rows, split = torch.cat([prefix.expand(len(tokens), -1), tokens], dim=1), self.shared.split
        return distance(self.private.encode(rows, split), self.shared.stack.encode(rows, split))


def _encoder(shared: Shared, key: Key, draws: Draws) -> Encoder:
    return Encoder(shared, stack=key.stack(shared), prefix=key.tensors["tag"].tolist())


TAG = Scheme("tag", encoder=_encoder, trainer=TagTrainer, needs=(first_layers,))
