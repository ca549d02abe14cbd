"""The user's side of the schemes in which it picks the token: a side stack, a bridge, and the model's last layers.

The side stack is a private copy of the first layers, run on the real text. The bridge carries its states to the depth
at which the provider hands its own back, a gate blends the two, and the last layers and the head do the rest.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, pad

from splitveil.errors import BadInput
from splitveil.memory import Memory
from user_node.finisher import Finisher
from user_node.keys import Key, under
from user_node.prompt import Prompt
from user_node.shared import Shared

JOINED, ALONE = "joined.", "alone."  # the key's two networks: the one in use, and the control


class Side:
    def __init__(self, shared: Shared, key: Key, part: str) -> None:
        if shared.offer.tail < key.recipe.tail:
            raise BadInput(f"this key needs more last layers: start the provider with --tail {key.recipe.tail}")
        self.stack, self.own = key.stack(shared, part, with_tail=True), under(part, key.tensors)
        self.depth = key.recipe.options["side"] or shared.split
        self.leave = shared.offer.depth - key.recipe.tail

    def features(self, side: Tensor) -> Tensor:
        return pad(layer_norm(side.float(), side.shape[-1:]), (0, 1), value=1)

    def logits(
        self,
        real: Tensor,
        provided: Tensor | None,
        hidden: Tensor | None = None,
        memories: tuple[Memory, Memory] | tuple[None, None] = (None, None),
        last_only: bool = False,
    ) -> Tensor:
        """Tokens and `hidden` are [rows, positions]; the gate is another where the provider did not see the token."""
        opens = memories[0] is None or not len(memories[0])
        side = self.stack.encode(real, self.depth, memories[0]).float()
        states = side + self.features(side) @ self.own["bridge"]
        if opens:
            # The first position's state is far larger than the rest, and attention relies on that.
            states = torch.cat([side[:, :1] + self.own["first"], states[:, 1:]], dim=1)
        if provided is not None and hidden is not None:
            states = states.lerp(provided.to(states), self.own["gate"][hidden.long()])
        return self.stack.logits(states, self.leave, memories[1], last_only)


class SideFinisher(Finisher):
    def __init__(self, shared: Shared, key: Key) -> None:
        self._shared, self._key, self._side = shared, key, Side(shared, key, JOINED)
        self._veiled = set(key.tensors["veiled"].nonzero()[:, 0].tolist())
        self._memories, self._prompt = (Memory(), Memory()), Prompt([])
        self._mask_state = torch.zeros(1, shared.offer.width)
        self.leave = self._side.leave

    def feeds_back(self, anything_hidden: bool) -> bool:
        return self._key.recipe.options["feed"] or not (anything_hidden or self._veiled)

    def open_turn(self, prompt: Prompt) -> None:
        self._prompt = prompt

    def logits(self, tokens: Sequence[int], kept: int, states: Tensor | None, last_only: bool = True) -> Tensor:
        for memory in self._memories:
            memory.rewind(len(self._prompt.real(tokens[:kept])))
        places, real = zip(*self._prompt.real(tokens, kept), strict=True)
        if states is None:
            provided, hidden = self._mask_state, [True]
        else:
            provided = states[[at - kept for at in places]]
            hidden = [at in self._prompt.hidden or tokens[at] in self._veiled for at in places]
        rows = torch.tensor([real]), provided[None], torch.tensor([hidden])
        return self._side.logits(*rows, self._memories, last_only)[0]

    def lean_on(self, state: Tensor) -> None:
        self._mask_state = state

    def alone(self, tokens: Sequence[int]) -> Tensor:
        real = [token for _, token in self._prompt.real(tokens)]
        return Side(self._shared, self._key, ALONE).logits(torch.tensor([real]), None)[0]
