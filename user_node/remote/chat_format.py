"""The provider's tokenizer and chat template, neither of which is trusted."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from splitveil.errors import Fault, SplitveilError
from splitveil.model.chat import SPECIAL_NAMES, ChatFormat, Message, Rendering, ToolUse
from user_node.remote.templating import render_confined

MOST_GROWTH = 4096
SPARE_TOKENS = 4096  # a real tokenizer may have some control tokens that its model lacks
_GROWS_BY = {"ByteLevel": 2, "Metaspace": 3, "BertNormalizer": 3, "NFKC": 18, "NFKD": 18, "Precompiled": 64}


class UntrustedChatFormat(ChatFormat):
    def __init__(self, tokenizer: Any, backend: Tokenizer, vocabulary: int) -> None:
        super().__init__(tokenizer, backend)
        self._vocabulary = vocabulary

    @classmethod
    def load(cls, folder: Path, vocabulary: int) -> "UntrustedChatFormat":
        chat, described = json.loads((folder / "chat.json").read_bytes()), (folder / "tokenizer.json").read_bytes()
        special = {name: token for name, token in chat["special"].items() if name in SPECIAL_NAMES}
        if not all(isinstance(text, str) for text in (chat["template"] or "", *special.values())):
            raise Fault("the chat template and the special tokens must be text")
        backend = Tokenizer.from_buffer(described)
        _check_tokenizer(backend, vocabulary)
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=chat["template"], **special)
        return cls(tokenizer, backend, vocabulary)

    def encode(self, text: str) -> list[int]:
        with _tokenizing():
            return self._in_vocabulary(super().encode(text))

    def render(self, messages: Sequence[Message], tools: ToolUse | None = None) -> Rendering:
        with _tokenizing():
            rendering = super().render(messages, tools)
        if not any(rendering.places) and any(message.content.strip() for message in messages):
            raise Fault("the provider's chat template or tokenizer drops the messages")
        self._in_vocabulary(rendering.tokens)
        return rendering

    def _apply(self, messages: list[dict[str, Any]], tools: list[dict[str, Any]] | None) -> str:
        return render_confined(self.tokenizer.chat_template, messages, self.tokenizer.special_tokens_map, tools)

    def _in_vocabulary(self, tokens: list[int]) -> list[int]:
        # On a GPU, one such token would break every later call of the process.
        if max(tokens, default=0) >= self._vocabulary:
            raise Fault("the provider's tokenizer gives a token that its model lacks")
        return tokens


def is_malformed(error: BaseException) -> bool:
    """Each library has errors of its own for a malformed file, and a Rust panic is not even an `Exception`."""
    return isinstance(error, Exception) or type(error).__name__ == "PanicException"


@contextmanager
def _tokenizing() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if isinstance(error, SplitveilError) or not is_malformed(error):
            raise
        raise Fault("the provider's chat template or tokenizer fails on this text") from None


def _check_tokenizer(backend: Tokenizer, vocabulary: int) -> None:
    # Copying a tokenizer takes memory for every number up to its highest token.
    if max(backend.get_vocab().values(), default=0) >= vocabulary + SPARE_TOKENS:
        raise Fault("the tokenizer has far more tokens than the model")
    for stages in ((backend.normalizer, backend.pre_tokenizer, backend.post_processor), (backend.decoder,)):
        if math.prod(_growth(json.loads(stage.__getstate__())) for stage in stages if stage) > MOST_GROWTH:
            raise Fault("the tokenizer could blow a short text up without bound")


def _growth(stage: dict[str, Any]) -> int:
    """Estimates how many times longer a tokenizer's stage can make a text.

    Stages multiply, so a few dozen could fill any memory.
    """
    if stage["type"] == "Sequence":
        return math.prod(_growth(inner) for value in stage.values() if isinstance(value, list) for inner in value)
    if stage["type"] == "TemplateProcessing":
        return max(len(stage["single"]), 1)
    if stage["type"] == "Replace":
        return len(stage["content"]) + 1
    return _GROWS_BY.get(stage["type"], 1)
