"""Embeddings found by gradient descent from a random start, so that the shared layers give what the real text gives.

A prompt's positions are found together. Each reply token is then found alone, behind those already sent.
"""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor

from splitveil.memory import Memory
from user_node import learning, noises
from user_node.draws import Draws
from user_node.encoder import Encoder
from user_node.fooling import distance
from user_node.keys import Key
from user_node.needs import first_layers
from user_node.scheme import Scheme
from user_node.shared import Shared
from user_node.training import Trainer

START_SPREADS, RATE_SPREADS = 1.0, 0.8


class DescentDial(Trainer):
    """Its key holds only the dials: the work is done anew for each message."""

    steps, bounded = 0, False
    full = {"iterations": 500}  # noqa: RUF012

    class Options(learning.Options):
        iterations: int = Field(default=30, ge=1)


class FoundInput(Encoder):
    causal = False

    def __init__(self, shared: Shared, key: Key, draws: Draws) -> None:
        super().__init__(shared)
        self._draws, self._iterations = draws, key.recipe.options["iterations"]
        self._true, self._found = Encoder(shared), Memory()
        self.layer = 0
        self.mismatch: list[float] = []  # at each iteration of the last search

    def close(self) -> None:
        self._true.close()

    def encode(self, tokens: Sequence[int], kept: int) -> Tensor:
        wanted, shared = self._true.encode(tokens, kept), self.shared
        start = [noises.gaussian(draws, shared.offer.width) for draws in noises.per_token(self._draws, tokens, kept)]
        self._found.rewind(kept)
        return shared.engine.call(lambda: self._search(torch.stack(start).to(shared.device), wanted.to(shared.device)))

    def _search(self, start: Tensor, wanted: Tensor) -> Tensor:
        stack, split, spread = self.shared.stack, self.shared.split, self.shared.embedding_spread
        found = (START_SPREADS * spread * start[None]).requires_grad_()
        optimiser, self.mismatch = torch.optim.Adam([found], betas=(0.7, 0.95)), []
        for iteration in range(self._iterations):
            optimiser.param_groups[0]["lr"] = RATE_SPREADS * spread * (1 - iteration / self._iterations)
            loss = distance(stack.advance(found, 0, split, self._found.borrow())[0], wanted)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            self.mismatch.append(loss.item())
        stack.advance(found.detach(), 0, split, self._found)
        return found.detach()[0].to("cpu", stack.dtype)


DESCENT = Scheme("descent", encoder=FoundInput, trainer=DescentDial, needs=(first_layers,))
