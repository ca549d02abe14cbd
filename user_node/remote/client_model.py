"""The client's part of the model: the first layers and perhaps the last, the config and the tokenizer."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from splitveil.errors import BadInput, Fault, first_line
from splitveil.model.engine import Engine
from splitveil.model.slice import ModelSlice
from splitveil.model.weights import assemble, by_encoder, client_tensors, config_from_json, layer_weights
from splitveil.progress import Progress, silent
from user_node.remote.chat_format import UntrustedChatFormat, is_malformed
from user_node.remote.connection import Connection
from user_node.remote.download import MOST_ENCODERS, download_weights


class ClientModel:
    def __init__(
        self, remote: Connection, downloads: Path, engine: Engine, device: torch.device, progress: Progress = silent
    ):
        self.model_info, self.engine, self.device = remote.model_info, engine, device
        self.split, self.pinned = self.model_info.split, False
        folder = download_weights(remote, downloads, progress)
        try:
            self._config = config_from_json((folder / "config.json").read_bytes())
            self._tensors, self._tail, self._encoders = (
                safetensors.torch.load_file(folder / f"{name}.safetensors", str(device))
                for name in ("weights", "tail", "encoders")
            )
            self.stack = self.private_copy({})
            self._check_stack()
            self.chat = UntrustedChatFormat.load(folder, self.model_info.vocabulary)
        except BaseException as error:
            if not is_malformed(error):
                raise
            raise Fault(f"cannot use what the provider sent ({first_line(error)[:200]}); remove {folder}") from None

    def pin(self, digest: str) -> None:
        """Refuses any other tokenizer and chat template, and trusts these."""
        if self.chat.digest != digest.strip().lower():
            raise BadInput(f"the provider's tokenizer and chat template have the hash {self.chat.digest}, not {digest}")
        self.pinned = True

    @cached_property
    def embedding_spread(self) -> float:
        """Gives the standard deviation of one coordinate of the states at layer 0, over the vocabulary."""
        tokens = torch.arange(0, self.model_info.vocabulary, max(self.model_info.vocabulary // 4096, 1))
        return float(self.stack.encode(tokens[:, None], 0)[:, 0].float().var(0).mean().sqrt())

    @cached_property
    def other_stacks(self) -> list[ModelSlice]:
        """Gives the other first layers that the provider's model was trained to follow."""
        parts = by_encoder(self._encoders)
        if not parts:
            raise Fault("the provider sent no other encoders; its model's folder lacks encoders.safetensors")
        if len(parts) > MOST_ENCODERS:
            raise Fault(f"the provider sent more than {MOST_ENCODERS} other encoders")
        return [self.private_copy(weights) for weights in parts]

    @cached_property
    def stack_with_tail(self) -> ModelSlice:
        return self.private_copy({}, with_tail=True)

    def layer_weights(self) -> dict[str, Tensor]:
        """Copies the weights of the client's first layers, without the embeddings, to start a private encoder from."""
        return layer_weights(self.stack, 0, self.split)

    def private_copy(self, weights: Mapping[str, Tensor], with_tail: bool = False) -> ModelSlice:
        """Gives the client's layers with some weights replaced. In float32, it holds the very tensors given."""
        tensors = self._tensors | self._tail if with_tail else self._tensors
        own = {name: weights[name].to(tensor) for name, tensor in tensors.items() if name in weights}
        return assemble(self._config, tensors | own, self.model_info.cacheable)

    def _check_stack(self) -> None:
        stack, model_info = self.stack, self.model_info
        described = model_info.depth, model_info.width, model_info.vocabulary, model_info.context
        if (stack.depth, stack.width, stack.vocabulary, stack.context) != described:
            raise Fault("the provider's config is not that of the model described")
        if any(tensor.is_meta for tensor in client_tensors(stack, self.split).values()):
            raise Fault("some of the client's weights are missing")
