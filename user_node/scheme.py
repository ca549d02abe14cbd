"""A scheme is a named preset of steps on the one path that every conversation takes."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from splitveil.errors import BadInput
from user_node.draws import Draws
from user_node.encoder import Encoder
from user_node.keys import Key
from user_node.shared import Shared
from user_node.standin.policy import Policy
from user_node.text import TextStep
from user_node.training import Trainer


@dataclass(frozen=True)
class Scheme:
    """Each maker is called once for a conversation, with a private stream of draws of its own."""

    name: str
    text_step: Callable[[Policy, Draws], TextStep] | None = None
    encoder: Callable[[Shared, Key | None, Draws], Encoder] | None = None
    trainer: type[Trainer] | None = None
    proof: str = ""  # what is proved about it, if anything
    key_name: str = ""  # of the part that has the trainer

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w+-]+", self.name):
            raise BadInput("a scheme's name may hold only letters, digits, - and _")
        object.__setattr__(self, "key_name", self.key_name or self.name)

    def __add__(self, other: Scheme) -> Scheme:
        for part in ("text_step", "encoder", "trainer"):
            if getattr(self, part) and getattr(other, part):
                raise BadInput(f"{self.name} and {other.name} cannot combine: each has a {part.replace('_', ' ')}")
        return Scheme(
            f"{self.name}+{other.name}",
            self.text_step or other.text_step,
            self.encoder or other.encoder,
            self.trainer or other.trainer,
            self.proof or other.proof,
            (self if self.trainer else other).key_name,
        )

    def start_text_step(self, policy: Policy, draws: Draws) -> TextStep:
        return self.text_step(policy, draws.child("text")) if self.text_step else TextStep()

    def start_encoder(self, shared: Shared, key: Key | None, draws: Draws) -> Encoder:
        return self.encoder(shared, key, draws.child("encoder")) if self.encoder else Encoder(shared)
