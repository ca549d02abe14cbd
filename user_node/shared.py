"""What the provider gave away: its first layers and perhaps its last, the config and the tokenizer."""

import json
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import safetensors.torch
import torch
from tokenizers import Tokenizer
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from splitveil.chat import ChatFormat
from splitveil.engine import Engine
from splitveil.errors import Fault, first_line
from splitveil.files import write_private
from splitveil.progress import Progress, silent
from splitveil.share import assemble, config_from_json, layer_weights
from splitveil.stack import Stack
from splitveil.v1.provider_pb2 import ShareReply
from user_node.remote import Remote

_FILES = {
    ShareReply.PART_CONFIG: "config.json",
    ShareReply.PART_TOKENIZER: "tokenizer.json",
    ShareReply.PART_CHAT: "chat.json",
    ShareReply.PART_WEIGHTS: "weights.safetensors",
    ShareReply.PART_TAIL: "tail.safetensors",
    ShareReply.PART_ENCODERS: "encoders.safetensors",
}
_SPECIAL = ("bos_token", "eos_token", "pad_token", "unk_token", "sep_token", "cls_token", "mask_token")


class Shared:
    def __init__(self, remote: Remote, shares: Path, engine: Engine, device: torch.device, progress: Progress = silent):
        self.offer, self.engine, self.device = remote.offer, engine, device
        self.split = self.offer.split
        folder = shares / f"{self.offer.model[:16]}-{self.split}-{self.offer.tail}-{self.offer.share_version:x}"
        if not all((folder / name).exists() for name in _FILES.values()):
            _download(remote, folder, progress)
        try:
            self._config = config_from_json((folder / "config.json").read_bytes())
            self._tensors, self._tail, self._encoders = (
                safetensors.torch.load_file(folder / f"{name}.safetensors", str(device))
                for name in ("weights", "tail", "encoders")
            )
            self.stack = self.private_copy({})
            self.chat = _chat_format(folder)
        except Exception as error:  # Each library has errors of its own for a file that is malformed.
            raise Fault(f"cannot use what the provider shared ({first_line(error)}); remove {folder}") from None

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
        return [self.private_copy(weights) for _, weights in sorted(parts.items())]

    def layer_weights(self) -> dict[str, Tensor]:
        """Copies of the shared first layers' weights, without the embeddings, to start a private encoder from."""
        return layer_weights(self.stack, 0, self.split)

    def private_copy(self, weights: Mapping[str, Tensor], with_tail: bool = False) -> Stack:
        """The shared layers with some weights replaced. In float32, it holds the very tensors given."""
        tensors = self._tensors | self._tail if with_tail else self._tensors
        own = {name: weights[name].to(shared) for name, shared in tensors.items() if name in weights}
        return assemble(self._config, tensors | own, self.offer.cacheable)


def _download(remote: Remote, folder: Path, progress: Progress) -> None:
    parts: dict[int, bytearray] = defaultdict(bytearray)
    expected = remote.offer.shared_parameters * (4 if remote.offer.dtype == "float32" else 2)
    for reply in remote.share():
        parts[reply.part] += reply.data
        fetched = len(parts[ShareReply.PART_WEIGHTS]) + len(parts[ShareReply.PART_TAIL])
        progress("Fetching the shared layers", min(fetched, expected), expected)
    for part, name in _FILES.items():
        write_private(folder / name, parts[part])


def _chat_format(folder: Path) -> ChatFormat:
    chat = json.loads((folder / "chat.json").read_bytes())
    special = {name: token for name, token in chat["special"].items() if name in _SPECIAL}
    backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=chat["template"], **special)
    return ChatFormat(tokenizer, backend)
