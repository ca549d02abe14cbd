"""The one thread on which a node runs its models. Several would fight over the same cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor

from splitveil.errors import BadInput
from splitveil.memory import Memory
from splitveil.stack import Stack

Result = TypeVar("Result")


class Engine:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "engine")

    def call(self, work: Callable[[], Result]) -> Result:
        return self._thread.submit(work).result()

    def extend(self, stack: Stack, memory: Memory, inputs: Tensor, enter: int, leave: int | None) -> Tensor:
        """Continue a conversation with tokens [n] or states [n, width].

        Gives the states at `leave` as [n, width] or, if that is None, the last position's logits.
        """

        @torch.no_grad()
        def work() -> Tensor:
            if leave is None:
                return stack.logits(inputs[None], enter, memory, last_only=True)[0, -1]
            if inputs.is_floating_point():
                return stack.advance(inputs[None], enter, leave, memory)[0]
            return stack.encode(inputs[None], leave, memory)[0]

        return self.call(work)


def pick_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError):
        raise BadInput(f"this machine has no device {name!r}") from None
