"""The user runs every layer, and sends the last position's state alone. The provider keeps just the head."""

from torch import Tensor

from splitveil.v1.provider_pb2 import Sampling
from user_node.needs import all_layers
from user_node.remote.link import Link
from user_node.scheme import Scheme
from user_node.traffic import Traffic


class LastPosition(Traffic):
    """On the wire each turn starts at position 0, so not even the prompt's length is told."""

    def open_turn(self, length: int) -> None:
        self._last = length - 1

    def place(self, position: int) -> int:
        return max(position - self._last, 0)

    def exchange(self, start: int, states: Tensor, sampling: Sampling, link: Link) -> int | Tensor:
        # Positions recur from turn to turn, and the same seed at the same position would pick alike.
        sampling = self.reseeded(sampling)
        return super().exchange(self.place(start + len(states) - 1), states[-1:], sampling, link)


HEAD_ONLY = Scheme(
    "head-only",
    traffic=LastPosition,
    needs=(all_layers,),
    about="Runs every layer on your machine, and leaves the provider only the pick of each next token.",
)
