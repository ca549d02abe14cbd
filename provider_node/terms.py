"""What a provider is willing to give away."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Terms:
    split: int  # first layers shared
    tail: int = 0  # last layers shared, with the head
    withheld: tuple[str, ...] = ()  # of gradients, logprobs and states
