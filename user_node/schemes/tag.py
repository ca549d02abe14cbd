"""Behind a secret prefix, the tag, a private copy of the first layers makes an inverter read a secret random target.

The copy is trained first to fool the inverter on tagged rows while staying true on the rest, and then for next tokens
as well, through the provider's gradients.
"""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from splitveil.model.chat import ChatFormat
from user_node.encoder import Encoder
from user_node.needs import first_layers
from user_node.remote.client_model import ClientModel
from user_node.rng import KeyedRandom
from user_node.scheme import Scheme
from user_node.training.inverter_loss import InverterLossTrainer, random_tokens, relative_error, secret_layers
from user_node.training.keys import Key
from user_node.training.paper_objective import TagObjective
from user_node.training.trainer import KeySpec

LOCAL_STEPS = 30
SHORT_ROW, FULL_ROW_EVERY = 96, 4
UNTAGGED_LENGTH = 48


class TagTrainer(InverterLossTrainer):
    steps = 170
    paper = {"steps": 700, "batch": 6, "target": "plain"}, {"steps": 600, "batch": 64, "local_steps": 300}

    class Options(InverterLossTrainer.Options):
        tag: int = Field(default=10, ge=1)  # tokens
        targets: Literal["random", "text"] = "random"
        samples: int | None = Field(default=None, ge=1)  # train for the next tokens of only so many batches

    options: Options

    @classmethod
    def added_positions(cls, options: Options) -> int:
        return options.tag

    @classmethod
    def draw(cls, client_model: ClientModel, spec: KeySpec) -> dict[str, Tensor]:
        return cls.secrets(client_model.chat, client_model.model_info.context, spec) | secret_layers(client_model, spec)

    @classmethod
    def secrets(cls, chat: ChatFormat, context: int, spec: KeySpec) -> dict[str, Tensor]:
        options, target = cls.Options(**spec.config.options), random_tokens(chat, spec.rng, context)
        if options.targets == "text":
            target = spec.corpus.rows(chat, 1, 2 * context, spec.rng)[0, context:].clone()
        return {"tag": random_tokens(chat, spec.rng, options.tag), "target": target}

    def prepare(self) -> None:
        self.private, split = self.key.stack(self.client_model), self.client_model.split
        if self.as_in_paper:
            self.objective = TagObjective(
                self.transformer,
                self.text,
                lambda states, rows: self.next_token_loss(states, split, rows),
                self.options,
                self.key.config.length,
            )

    def metrics(self) -> dict[str, float]:
        return self.objective.check(self._encode, self.key) if self.as_in_paper else {}

    def loss(self, step: int, rng: KeyedRandom) -> Tensor:
        if self.as_in_paper:
            return self.objective.loss(lambda rows: self._encode(rows[0])[None], [self.key], step)
        return self._quick_loss(step, rng)

    def _encode(self, rows: Tensor) -> Tensor:
        return self.private.encode(rows, self.client_model.split)

    def _quick_loss(self, step: int, rng: KeyedRandom) -> Tensor:
        config, options, split = self.key.config, self.options, self.client_model.split
        local = step < (min(LOCAL_STEPS, config.steps // 2) if options.local_steps is None else options.local_steps)
        rows = self.rows(rng)
        tokens, tag = rows[:, :-1], self.key.tensors["tag"].cpu().expand(len(rows), -1)
        states = self.private.encode(torch.cat([tag, tokens], dim=1), split)
        loss = self.inverter_loss(states, tokens, self.key.tensors["target"], options.tag)
        loss = loss + self._drift(tokens[:, :UNTAGGED_LENGTH], rng) + (1 + local) * self.anchor_loss(states, tokens, 1)
        if local:
            return loss
        if options.samples:
            rows = self.rows(self.key.rng().child("sample", step % options.samples))
            states = self.private.encode(torch.cat([tag, rows[:, :-1]], dim=1), split)
        # The provider's gradient is the costly part, so most steps ask for it on the opening of the row alone.
        length = config.length if step % FULL_ROW_EVERY == 0 else min(SHORT_ROW, config.length)
        return loss + self.next_token_loss(states[:, : options.tag + length], split, rows[:, : length + 1])

    def _drift(self, tokens: Tensor, rng: KeyedRandom) -> Tensor:
        """Return how far the private layers are from the public ones behind a prefix that is not the tag."""
        prefix = torch.tensor(rng.choices(range(self.client_model.model_info.vocabulary), k=self.options.tag))
        rows, split = torch.cat([prefix.expand(len(tokens), -1), tokens], dim=1), self.client_model.split
        return relative_error(self.private.encode(rows, split), self.client_model.stack.encode(rows, split))


def _encoder(client_model: ClientModel, key: Key, rng: KeyedRandom) -> Encoder:
    return Encoder(client_model, stack=key.stack(client_model), prefix=key.tensors["tag"].tolist())


TAG = Scheme(
    "tag",
    encoder=_encoder,
    trainer=TagTrainer,
    needs=(first_layers,),
    about="Runs your text, behind a secret prefix, through a private copy of the first layers that you trained.",
)
