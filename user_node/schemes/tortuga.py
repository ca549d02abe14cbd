"""Private layers overfitted to a few given conversations, which then show an inverter random targets.

With `true_elsewhere` they also stay true on all other text. Training for next tokens gives the provider these
very messages, as plain states or as labels.
"""

import hashlib
from collections.abc import Iterator
from os.path import commonprefix

import torch
from pydantic import Field
from torch import Tensor

from splitveil.chat import Message
from splitveil.errors import BadInput
from user_node import learning
from user_node.draws import Draws
from user_node.encoder import Encoder
from user_node.fooling import FoolingTrainer, distance, random_tokens, secret_layers
from user_node.keys import Key, under
from user_node.marks import parse_marks
from user_node.needs import first_layers
from user_node.prompt import Prompt
from user_node.scheme import Scheme
from user_node.shared import Shared
from user_node.training import Order

ELSEWHERE_LENGTH, ELSEWHERE_WEIGHT = 64, 10.0
REPLY_CHARACTERS = 100


class TortugaTrainer(FoolingTrainer):
    steps, bounded, for_messages = 80, False, True
    target = "plain"  # With labels it learns the text that stands in for the replies, and recites that.
    full = {"steps": 1000, "batch": 8}  # noqa: RUF012

    class Options(learning.Options):
        true_elsewhere: bool = True
        anchor: float = Field(default=1, ge=0)

    options: Options

    @classmethod
    def draw(cls, shared: Shared, order: Order) -> dict[str, Tensor]:
        if not order.messages:
            raise BadInput("a tortuga key is made for given messages: name their script with --messages")
        tensors, digests = secret_layers(shared), []
        replies = order.corpus.texts("assistant") or order.corpus.texts("user")
        for number, conversation in enumerate(order.messages):
            messages = [Message(role, parse_marks(text).text) for role, text in conversation]
            digests += [_digest(message.content) for message in messages]
            rendering = shared.chat.render(list(_with_replies(messages, replies, order.draws)))
            if len(rendering.tokens) > shared.offer.context:
                raise BadInput(f"conversation {number + 1} is past the model's context of {shared.offer.context}")
            tensors[f"row.{number}"] = torch.tensor(rendering.tokens)
            tensors[f"target.{number}"] = random_tokens(shared, order.draws, len(rendering.tokens))
        return tensors | {"digests": torch.tensor(digests)}

    def prepare(self) -> None:
        self.private = self.key.stack(self.shared)

    def loss(self, step: int, draws: Draws) -> Tensor:
        shared, batch, count = self.shared, self.options.batch, len(under("row.", self.key.tensors))
        loss = torch.stack([self._own(number % count) for number in range(step * batch, (step + 1) * batch)]).mean()
        if not self.options.true_elsewhere:
            return loss
        others = self.rows(draws, min(ELSEWHERE_LENGTH, shared.offer.context - 1))
        drift = distance(self.private.encode(others, shared.split), shared.stack.encode(others, shared.split))
        return loss + ELSEWHERE_WEIGHT * drift

    def _own(self, number: int) -> Tensor:
        row, split = self.key.tensors[f"row.{number}"][None].cpu(), self.shared.split
        states, plain = self.private.encode(row[:, :-1], split), self.shared.stack.encode(row[:, :-1], split)
        # Every conversation opens with the same template, which cannot be shown as each one's own target.
        opening = len(commonprefix([self.shared.chat.template[0], row[0].tolist()]))  # noqa: RUF071
        fooling = self.fooling(states[:, opening:], row[:, opening:-1], self.key.tensors[f"target.{number}"])
        return fooling + self.options.anchor * distance(states, plain) + self.next_token_loss(states, split, row)


class ForGivenMessages(Encoder):
    def __init__(self, shared: Shared, key: Key, draws: Draws) -> None:
        super().__init__(shared, stack=key.stack(shared))
        self._digests = set(key.tensors["digests"].tolist())

    def open_turn(self, prompt: Prompt) -> None:
        if any(_digest(each.content) not in self._digests for each in prompt.messages if each.role != "assistant"):
            raise BadInput(
                "the tortuga key was not made for this message, which it would send as plain states; "
                "run `splitveil train tortuga --messages SCRIPT`"
            )


def _with_replies(messages: list[Message], replies: list[str], draws: Draws) -> Iterator[Message]:
    """The real replies are not known yet, so public text takes their place."""
    for message in messages:
        yield message
        if message.role == "user":
            yield Message("assistant", draws.choice(replies)[:REPLY_CHARACTERS])


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7])


TORTUGA = Scheme("tortuga", encoder=ForGivenMessages, trainer=TortugaTrainer, needs=(first_layers,))
