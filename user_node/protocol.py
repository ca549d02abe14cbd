"""A scheme's protocol: how the user node and the provider get from a conversation's tokens to the next one."""

from abc import ABC, abstractmethod
from collections.abc import Sized
from typing import NamedTuple

from torch import Tensor

from splitveil.v1.provider_pb2 import Sampling
from user_node.remote.client_model import ClientModel
from user_node.remote.link import Link
from user_node.rng import KeyedRandom
from user_node.scheme import Scheme
from user_node.settings import ConversationSettings
from user_node.split.prompt import Prompt
from user_node.training.keys import Key


class ProtocolContext(NamedTuple):
    scheme: Scheme
    settings: ConversationSettings
    key: Key | None
    rng: KeyedRandom  # `--seed` repeats it, so a one-time mask must never come from it
    sampling: Sampling
    client_model: ClientModel
    link: Link


class InferenceProtocol(ABC):
    """A protocol is made for each conversation. The backend renders the chat, keeps the limits and ends the reply."""

    prefix_length = 0  # positions of the model's context that the protocol takes for itself
    limit: int | None = None  # the most tokens that it can hold, if that may be fewer than the model's context
    hides_text = False  # True refuses a chat template that could give the text away by its length
    feeds_back = True  # False says that this turn's reply stays here, and later turns send a mask for it
    reply_end = 0  # how many tokens the conversation has at most once this turn's reply is whole, if that is known
    may_run_ahead = False  # True says that this turn's reply has no stop string, which could end it at any token
    ready: Sized = ()  # the tokens that the next steps will give at once

    def __init__(self, context: ProtocolContext) -> None:
        self.context = context

    @abstractmethod
    def step(self, tokens: list[int]) -> int | Tensor:
        """Gives the token that follows `tokens`, or its logits [vocabulary] for the backend to sample from.

        A turn's first call is the prefill, with the whole conversation, which need not begin as the last turn's did.
        Each later call is a decode step, with one token more. `evaluate` scores a scheme through these same calls.
        """

    def open_turn(self, prompt: Prompt) -> None:  # noqa: B027
        """This is called before anything of a turn is sent, so it may still refuse with `BadInput`."""

    def close(self) -> None:  # noqa: B027
        """Frees whatever the conversation holds. The backend closes the link."""

    def length(self, prompt: Prompt) -> int:
        """Counts the tokens that are held against the limit on a conversation's length."""
        return len(prompt.tokens)

    def place(self, index: int) -> int:
        """Says where this turn puts the conversation's token number `index` on the wire."""
        return self.prefix_length + index
