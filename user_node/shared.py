"""What the provider gave away: its first layers and perhaps its last, the config and the tokenizer."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from splitveil.engine import Engine
from splitveil.errors import Fault, first_line
from splitveil.progress import Progress, silent
from splitveil.share import assemble, config_from_json, layer_weights, shared_tensors
from splitveil.stack import Stack
from user_node.download import MOST_ENCODERS, fetched_share
from user_node.remote import Remote
from user_node.shared_chat import SharedChat, is_malformed


class Shared:
    def __init__(self, remote: Remote, shares: Path, engine: Engine, device: torch.device, progress: Progress = silent):
        self.offer, self.engine, self.device = remote.offer, engine, device
        self.split = self.offer.split
        folder = fetched_share(remote, shares, progress)
        try:
            self._config = config_from_json((folder / "config.json").read_bytes())
            self._tensors, self._tail, self._encoders = (
                safetensors.torch.load_file(folder / f"{name}.safetensors", str(device))
                for name in ("weights", "tail", "encoders")
            )
            self.stack = self.private_copy({})
            self._check_stack()
            self.chat = SharedChat.load(folder, self.offer.vocabulary)
        except BaseException as error:
            if not is_malformed(error):
                raise
            raise Fault(f"cannot use what the provider shared ({first_line(error)[:200]}); remove {folder}") from None

    @cached_property
    def embedding_spread(self) -> float:
        """The standard deviation of one coordinate of the states at layer 0, over the vocabulary."""
        tokens = torch.arange(0, self.offer.vocabulary, max(self.offer.vocabulary // 4096, 1))
        return float(self.stack.encode(tokens[:, None], 0)[:, 0].float().var(0).mean().sqrt())

    @cached_property
    def other_stacks(self) -> list[Stack]:
        """The other first layers that the provider's model was trained to follow."""
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for full_name, tensor in self._encoders.items():
            number, _, name = full_name.partition(".")
            parts[number][name] = tensor
        if not parts:
            raise Fault("the provider shared no other encoders; its model's folder lacks encoders.safetensors")
        if len(parts) > MOST_ENCODERS:
            raise Fault(f"the provider shared more than {MOST_ENCODERS} other encoders")
        return [self.private_copy(weights) for _, weights in sorted(parts.items())]

    def layer_weights(self) -> dict[str, Tensor]:
        """Copies of the shared first layers' weights, without the embeddings, to start a private encoder from."""
        return layer_weights(self.stack, 0, self.split)

    def private_copy(self, weights: Mapping[str, Tensor], with_tail: bool = False) -> Stack:
        """The shared layers with some weights replaced. In float32, it holds the very tensors given."""
        tensors = self._tensors | self._tail if with_tail else self._tensors
        own = {name: weights[name].to(shared) for name, shared in tensors.items() if name in weights}
        return assemble(self._config, tensors | own, self.offer.cacheable)

    def _check_stack(self) -> None:
        stack, offer = self.stack, self.offer
        described = offer.depth, offer.width, offer.vocabulary, offer.context
        if (stack.depth, stack.width, stack.vocabulary, stack.context) != described:
            raise Fault("the shared config is not that of the model described")
        if any(tensor.is_meta for tensor in shared_tensors(stack, self.split).values()):
            raise Fault("some of the shared weights are missing")
