"""A scheme's logits for given tokens, got through the same protocol and traffic pattern as its replies."""

from dataclasses import replace

import torch
from torch import Tensor

from splitveil.errors import BadInput
from splitveil.model.kv_cache import KVCache
from splitveil.model.slice import ModelSlice
from splitveil.v1.provider_pb2 import Sampling
from user_node.protocol import InferenceProtocol
from user_node.remote.link import Link
from user_node.remote.provider import Provider
from user_node.scheme import Scheme
from user_node.split.prompt import Prompt

UNCACHED_STEPS = 32  # With no KV cache each step runs the whole text, so only this many of a piece are scored.


class NoLoss(BadInput):
    """The scheme works, but its loss cannot be measured."""


class ScoringLink(Link):
    """Runs the provider's layers here on whatever a scheme sends, since no call returns all of the logits."""

    def __init__(self, provider: Provider, stack: ModelSlice) -> None:
        super().__init__(provider)
        self._stack, self._kv_cache = stack, KVCache()
        self.logits: Tensor | None = None  # [positions, vocabulary], for the last request

    def converse(
        self, first_layer: int, end_layer: int | None, start: int, states: Tensor, sampling: Sampling
    ) -> int | Tensor:
        self._kv_cache.rewind(start)
        if end_layer is not None:
            return self._stack.advance(states[None], first_layer, end_layer, self._kv_cache)[0].cpu()
        self.logits = self._stack.logits(states[None], first_layer, self._kv_cache)[0]
        return int(self.logits[-1].argmax())

    def next_token(self, first_layer: int, states: Tensor, sampling: Sampling) -> int:
        self.logits = self._stack.logits(states[None], first_layer, last_only=True)[0]
        return int(self.logits[-1].argmax())


def step_by_step(
    scheme: Scheme, protocol: InferenceProtocol, link: ScoringLink, prompt: Prompt
) -> tuple[list[int], Tensor]:
    """Prefills half of the tokens and decodes the rest. Gives the indices that were scored, and the logits of each."""
    tokens = prompt.tokens
    half = (len(tokens) + 1) // 2
    stride = max(half // UNCACHED_STEPS, 1) if scheme.traffic and not scheme.traffic.cached else 1
    protocol.open_turn(replace(prompt, tokens=tokens[:half]))
    scored, rows = list(range(half - 1, len(tokens), stride)), []
    for at in scored:
        link.logits = None
        answer = protocol.step(tokens[: at + 1])
        rows.append(_logits_behind(answer, link, scheme.name) if isinstance(answer, int) else answer)
    return scored, torch.stack(rows)


def _logits_behind(token: int, link: ScoringLink, scheme: str) -> Tensor:
    if link.logits is None or token != link.logits[-1].argmax():
        raise NoLoss(f"{scheme} picks its tokens itself and gives no logits, so it has no loss; use --questions")
    return link.logits[-1].clone()
