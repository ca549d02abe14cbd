"""Private layers are overfitted to a few given conversations, so that an inverter reads random targets from them.

With `true_elsewhere` they also stay true on all other text. Training for next tokens gives the provider these
very messages, as plain states or as labels.
"""

import hashlib
from collections.abc import Iterator
from os.path import commonprefix

import torch
from pydantic import Field
from torch import Tensor

from splitveil.errors import BadInput
from splitveil.model.chat import Message
from user_node import training
from user_node.encoder import Encoder
from user_node.messages.marks import parse_marks
from user_node.needs import first_layers
from user_node.remote.client_model import ClientModel
from user_node.rng import KeyedRandom
from user_node.scheme import Scheme
from user_node.split.prompt import Prompt
from user_node.training.inverter_loss import InverterLossTrainer, random_tokens, relative_error, secret_layers
from user_node.training.keys import Key, strip_prefix
from user_node.training.trainer import KeySpec

ELSEWHERE_LENGTH, ELSEWHERE_WEIGHT = 64, 10.0
REPLY_CHARACTERS = 100


class TortugaTrainer(InverterLossTrainer):
    steps, bounded, for_messages = 80, False, True
    target = "plain"  # With labels it learns the text that stands in for the replies, and recites that.
    full = {"steps": 1000, "batch": 8}  # noqa: RUF012

    class Options(training.Options):
        true_elsewhere: bool = True
        anchor: float = Field(default=1, ge=0)

    options: Options

    @classmethod
    def draw(cls, client_model: ClientModel, spec: KeySpec) -> dict[str, Tensor]:
        if not spec.messages:
            raise BadInput("a tortuga key is made for given messages: name their script with --messages")
        tensors, digests = secret_layers(client_model), []
        replies = spec.corpus.texts("assistant") or spec.corpus.texts("user")
        for number, conversation in enumerate(spec.messages):
            messages = [Message(role, parse_marks(text).text) for role, text in conversation]
            digests += [_digest(message.content) for message in messages]
            rendering = client_model.chat.render(list(_with_replies(messages, replies, spec.rng)))
            if len(rendering.tokens) > client_model.model_info.context:
                raise BadInput(
                    f"conversation {number + 1} is past the model's context of {client_model.model_info.context}"
                )
            tensors[f"row.{number}"] = torch.tensor(rendering.tokens)
            tensors[f"target.{number}"] = random_tokens(client_model, spec.rng, len(rendering.tokens))
        return tensors | {"digests": torch.tensor(digests)}

    def prepare(self) -> None:
        self.private = self.key.stack(self.client_model)

    def loss(self, step: int, rng: KeyedRandom) -> Tensor:
        client_model, batch, count = self.client_model, self.options.batch, len(strip_prefix("row.", self.key.tensors))
        loss = torch.stack(
            [self._conversation_loss(number % count) for number in range(step * batch, (step + 1) * batch)]
        ).mean()
        if not self.options.true_elsewhere:
            return loss
        others = self.rows(rng, min(ELSEWHERE_LENGTH, client_model.model_info.context - 1))
        drift = relative_error(
            self.private.encode(others, client_model.split), client_model.stack.encode(others, client_model.split)
        )
        return loss + ELSEWHERE_WEIGHT * drift

    def _conversation_loss(self, number: int) -> Tensor:
        row, split = self.key.tensors[f"row.{number}"][None].cpu(), self.client_model.split
        states, plain = self.private.encode(row[:, :-1], split), self.client_model.stack.encode(row[:, :-1], split)
        # Every conversation opens with the same template, which cannot be shown as each one's own target.
        opening = len(commonprefix([self.client_model.chat.template[0], row[0].tolist()]))  # noqa: RUF071
        inverter_loss = self.inverter_loss(
            states[:, opening:], row[:, opening:-1], self.key.tensors[f"target.{number}"]
        )
        return (
            inverter_loss
            + self.options.anchor * relative_error(states, plain)
            + self.next_token_loss(states, split, row)
        )


class TortugaEncoder(Encoder):
    def __init__(self, client_model: ClientModel, key: Key, rng: KeyedRandom) -> None:
        super().__init__(client_model, stack=key.stack(client_model))
        self._digests = set(key.tensors["digests"].tolist())

    def open_turn(self, prompt: Prompt) -> None:
        if any(_digest(each.content) not in self._digests for each in prompt.messages if each.role != "assistant"):
            raise BadInput(
                "the tortuga key was not made for this message, which it would send as plain states; "
                "run `splitveil train tortuga --messages SCRIPT`"
            )


def _with_replies(messages: list[Message], replies: list[str], rng: KeyedRandom) -> Iterator[Message]:
    """The real replies are not known yet, so public text takes their place."""
    for message in messages:
        yield message
        if message.role == "user":
            yield Message("assistant", rng.choice(replies)[:REPLY_CHARACTERS])


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7])


TORTUGA = Scheme(
    "tortuga",
    encoder=TortugaEncoder,
    trainer=TortugaTrainer,
    needs=(first_layers,),
    about="Runs your text through a private copy of the first layers, trained for these very messages.",
)
