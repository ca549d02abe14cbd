"""What the provider gave away: the first layers, the config and the tokenizer."""

import json
from collections import defaultdict
from collections.abc import Mapping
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
from splitveil.share import assemble, config_from_json
from splitveil.stack import Stack
from splitveil.v1.provider_pb2 import ShareReply
from user_node.remote import Remote

_FILES = {
    ShareReply.PART_CONFIG: "config.json",
    ShareReply.PART_TOKENIZER: "tokenizer.json",
    ShareReply.PART_CHAT: "chat.json",
    ShareReply.PART_WEIGHTS: "weights.safetensors",
}
_SPECIAL = ("bos_token", "eos_token", "pad_token", "unk_token", "sep_token", "cls_token", "mask_token")


class Shared:
    def __init__(self, remote: Remote, shares: Path, engine: Engine, device: torch.device, progress: Progress = silent):
        self.offer, self.engine, self.device = remote.offer, engine, device
        self.split = self.offer.split
        folder = shares / f"{self.offer.model[:16]}-{self.split}-{self.offer.share_version:x}"
        if not all((folder / name).exists() for name in _FILES.values()):
            _download(remote, folder, progress)
        try:
            self._config = config_from_json((folder / "config.json").read_bytes())
            self._tensors = safetensors.torch.load_file(folder / "weights.safetensors", str(device))
            self.stack = self.private_copy({})
            self.chat = _chat_format(folder)
        except Exception as error:  # Each library has errors of its own for a file that is malformed.
            raise Fault(f"cannot use what the provider shared ({first_line(error)}); remove {folder}") from None

    def layer_weights(self) -> dict[str, Tensor]:
        """Copies of the shared layers' weights, without the embeddings, to start a private encoder from."""
        layers = {id(weight) for weight in self.stack.layers[: self.split].parameters()}
        named = self.stack.model.named_parameters()
        return {name: weight.detach().float().clone() for name, weight in named if id(weight) in layers}

    def private_copy(self, weights: Mapping[str, Tensor]) -> Stack:
        """The shared layers with some weights replaced. In float32, it holds the very tensors given."""
        own = {name: weights[name].to(shared) for name, shared in self._tensors.items() if name in weights}
        return assemble(self._config, self._tensors | own, self.offer.cacheable)


def _download(remote: Remote, folder: Path, progress: Progress) -> None:
    parts: dict[int, bytearray] = defaultdict(bytearray)
    expected = remote.offer.shared_parameters * (4 if remote.offer.dtype == "float32" else 2)
    for reply in remote.share():
        parts[reply.part] += reply.data
        progress("Fetching the shared layers", min(len(parts[ShareReply.PART_WEIGHTS]), expected), expected)
    for part, name in _FILES.items():
        write_private(folder / name, parts[part])


def _chat_format(folder: Path) -> ChatFormat:
    chat = json.loads((folder / "chat.json").read_bytes())
    special = {name: token for name, token in chat["special"].items() if name in _SPECIAL}
    backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=chat["template"], **special)
    return ChatFormat(tokenizer, backend)
