"""Constrained decoding: only tokens that keep the reply within a JSON schema can be sampled."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import torch
from llguidance import LLMatcher, LLTokenizer
from torch import Tensor

from splitveil.errors import BadInput, Fault, first_line
from splitveil.model.chat import ChatFormat
from user_node.remote.client_model import ClientModel

NO_LOGITS = "the provider picks each token, so this node cannot constrain it; an upstream can, and so may sealed"
# With spaces left free, a small model can write nothing else.
_LAYOUT: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Constraint:
    """One is made for each reply, before anything is sent."""

    def __init__(self, schema: Mapping[str, Any], client_model: ClientModel) -> None:
        tokenizer = _tokenizer(client_model.chat, tuple(client_model.model_info.stop_tokens))
        self._matcher = LLMatcher(tokenizer, LLMatcher.grammar_from_json_schema(dict(schema), _LAYOUT), log_level=0)
        if self._matcher.is_error():
            raise BadInput(f"this JSON schema cannot be enforced: {first_line(Exception(self._matcher.get_error()))}")

    def masked(self, answer: int | Tensor) -> Tensor:
        if isinstance(answer, int):
            raise BadInput(f"this scheme cannot follow a JSON schema: {NO_LOGITS}")
        allowed = torch.frombuffer(bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8)[: len(answer)] > 0
        logits = torch.full((len(answer),), -torch.inf)
        logits[: len(allowed)] = answer.cpu().float()[: len(allowed)].where(allowed, -torch.inf)
        return logits

    def take(self, token: int) -> None:
        if not self._matcher.consume_token(token):
            raise Fault("the reply could not be kept within its JSON schema")


@lru_cache(4)
def _tokenizer(chat: ChatFormat, stop_tokens: tuple[int, ...]) -> LLTokenizer:
    try:
        return LLTokenizer(chat.backend.to_str(), eos_token=list(stop_tokens))
    except ValueError:
        raise BadInput("constrained decoding cannot use this model's tokenizer") from None
