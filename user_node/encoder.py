"""A scheme's encoder: tokens to the states that go on the wire."""

from collections.abc import Sequence

import torch
from torch import Tensor

from splitveil.memory import Memory
from splitveil.stack import Stack
from user_node.prompt import Prompt
from user_node.shared import Shared


class Encoder:
    """One conversation's encoder. With no more than `shared`, it is the shared layers as given."""

    causal = True  # False has the whole conversation encoded and sent again at each turn

    def __init__(
        self, shared: Shared, layer: int | None = None, stack: Stack | None = None, prefix: Sequence[int] = ()
    ) -> None:
        self.layer = shared.split if layer is None else layer
        self.shared, self._stack = shared, stack or shared.stack
        self._prefix = list(prefix)
        self._memory = Memory()
        self.prompt = Prompt([])

    def close(self) -> None:
        self._memory.close()

    def open_turn(self, prompt: Prompt) -> None:
        """Called before anything of a turn is sent, so it may still refuse with `BadInput`."""
        self.prompt = prompt

    def position(self, index: int) -> int:
        """Where the conversation's token number `index` lies on the wire."""
        return len(self._prefix) + index

    def encode(self, tokens: Sequence[int], kept: int) -> Tensor:
        """States [n, width] for the tokens after the first `kept`. If none is kept, they start at position 0."""
        self._memory.rewind(self.position(kept) if kept else 0)
        fresh = tokens[kept:] if kept else [*self._prefix, *tokens]
        return self.shared.engine.extend(self._stack, self._memory, torch.tensor(fresh), 0, self.layer)
