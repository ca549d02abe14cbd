"""A scheme's encoder: tokens to the states that go on the wire."""

from collections.abc import Sequence

import torch
from torch import Tensor

from splitveil.memory import Memory
from splitveil.stack import Stack
from user_node.shared import Shared


class Encoder:
    """One conversation's encoder. With no more than `shared`, it is the shared layers as given."""

    causal = True  # False has the whole conversation encoded and sent again at each turn

    def __init__(
        self, shared: Shared, layer: int | None = None, stack: Stack | None = None, prefix: Sequence[int] = ()
    ) -> None:
        self.layer = shared.split if layer is None else layer
        self._engine, self._stack = shared.engine, stack or shared.stack
        self._prefix = list(prefix)
        self._memory = Memory()

    def close(self) -> None:
        self._memory.close()

    def position(self, index: int) -> int:
        """Where the conversation's token number `index` lies on the wire."""
        return len(self._prefix) + index

    def encode(self, tokens: Sequence[int], kept: int) -> Tensor:
        """States [n, width] for the tokens after the first `kept`. If none is kept, they start at position 0."""
        self._memory.rewind(self.position(kept) if kept else 0)
        fresh = tokens[kept:] if kept else [*self._prefix, *tokens]
        return self._engine.extend(self._stack, self._memory, torch.tensor(fresh), 0, self.layer)
