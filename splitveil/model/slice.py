"""Running any span of a transformers model's layers.

The stock forward pass always runs, so masks, positions and scaling stay the family's own. A gate on each
layer skips it before the span, and ends the pass after it. "Layer n" names the states that enter layer n,
so layer `depth` is what the last layer puts out, before the final norm.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from splitveil.errors import BadInput
from splitveil.model.kv_cache import KeyValues, KVCache

UNSTATED_CONTEXT = 8192


@dataclass
class _Span:
    first_layer: int
    end_layer: int | None  # None runs on through the head
    states: Tensor | None  # None starts from tokens
    final_length: int


class _Left(Exception):
    """Ends the stock forward pass at the end of a span."""


_span: ContextVar[_Span | None] = ContextVar("span", default=None)
# A longrope module writes the frequencies of each call into a buffer, which threads and copies of a stack share.
_rotating = threading.Lock()


class ModelSlice:
    """Runs a causal model, whole or in part. Tokens are [rows, positions], states [rows, positions, width]."""

    def __init__(self, model: Any, cacheable: bool = True) -> None:
        config = model.config.get_text_config()
        self.model = model.eval().requires_grad_(False)
        self.cacheable = cacheable
        self.depth: int = config.num_hidden_layers
        self.width: int = config.hidden_size
        self.context: int = getattr(config, "max_position_embeddings", None) or UNSTATED_CONTEXT
        self.embeddings: Tensor = model.get_input_embeddings().weight
        self.vocabulary = len(self.embeddings)
        self.device, self.dtype = self.embeddings.device, self.embeddings.dtype
        self.layers = _find_layers(model, self.depth)
        self.runners: WeakKeyDictionary[object, object] = WeakKeyDictionary()  # by engine; they die with the stack
        self._layers_return_tuples = False
        self._switches = _rope_switches(config)
        for module in model.modules() if self._switches else ():
            if hasattr(module, "rope_type"):
                module.forward = partial(_rotate, module.forward)
        for index, layer in enumerate(self.layers):
            layer.forward = partial(self._gate, index, layer.forward)
        if not next(self.layers[0].parameters()).is_meta:
            # A skipped layer must answer in the family's own form, which only a real call shows.
            self.encode(torch.zeros(1, 1, dtype=torch.long), 1)

    def switch_between(self, cached: int, length: int) -> int | None:
        """Gives the length past which longrope rotates every position anew, if it parts these two lengths.

        States and keys that were made on one side of it are then of no use on the other.
        """
        crossed = [at for at in self._switches if (cached > at) != (length > at)]
        return max(crossed) if crossed else None

    def encode(self, tokens: Tensor, end_layer: int, kv_cache: KVCache | None = None) -> Tensor:
        return self._run(tokens, 0, end_layer, kv_cache)

    def advance(self, states: Tensor, first_layer: int, end_layer: int, kv_cache: KVCache | None = None) -> Tensor:
        if first_layer < end_layer:
            return self._run(states, first_layer, end_layer, kv_cache)
        if kv_cache is not None:
            kv_cache.key_values.length += states.shape[1]
        return states

    def logits(
        self, states: Tensor, first_layer: int, kv_cache: KVCache | None = None, last_only: bool = False
    ) -> Tensor:
        final = self.advance(states, first_layer, self.depth, kv_cache)
        return self._run(final[:, -1:] if last_only else final, self.depth, None, None).float()

    def _run(self, inputs: Tensor, first_layer: int, end_layer: int | None, kv_cache: KVCache | None) -> Tensor:
        inputs = inputs.to(self.device, self.dtype if inputs.is_floating_point() else None)
        if kv_cache is None:
            return self._forward(inputs, first_layer, end_layer, None, 0)
        if not self.cacheable:
            return self._forward(kv_cache.replay(inputs), first_layer, end_layer, None, kv_cache.final_length)[
                :, -inputs.shape[1] :
            ]
        outputs = self._forward(inputs, first_layer, end_layer, kv_cache.key_values, kv_cache.final_length)
        kv_cache.key_values.length += inputs.shape[1]
        return outputs

    def _forward(
        self, inputs: Tensor, first_layer: int, end_layer: int | None, cache: KeyValues | None, final_length: int
    ) -> Tensor:
        given_states = inputs.is_floating_point()
        span = _Span(first_layer, end_layer, inputs if given_states else None, final_length)
        tokens = inputs.new_zeros(inputs.shape[:2], dtype=torch.long) if given_states else inputs
        caching = {"use_cache": False} if cache is None else {"use_cache": True, "cache": cache}
        previous = _span.set(span)
        try:
            with suppress(_Left):
                span.states = self.model(input_ids=tokens, **caching).logits
        finally:
            _span.reset(previous)
        assert span.states is not None
        return span.states

    def _gate(self, index: int, forward: Callable[..., Any], hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        span = _span.get()
        if span is None:
            return forward(hidden_states, *args, **kwargs)
        if index < span.first_layer:
            return (span.states, None, None) if self._layers_return_tuples else span.states
        if index == span.first_layer and span.states is not None:
            hidden_states = span.states
        if span.end_layer == 0:
            span.states = hidden_states
            raise _Left
        output = forward(hidden_states, *args, **kwargs)
        self._layers_return_tuples = not isinstance(output, Tensor)
        if index + 1 == span.end_layer:
            span.states = output[0] if self._layers_return_tuples else output
            raise _Left
        return output


def _rope_switches(config: Any) -> list[int]:
    """Some families give their rope parameters once, and some for each type of layer."""
    given = getattr(config, "rope_parameters", None) or {}
    ropes = [each for each in (given, *given.values()) if isinstance(each, dict)]
    return [int(rope["original_max_position_embeddings"]) for rope in ropes if rope.get("rope_type") == "longrope"]


def _rotate(forward: Callable[..., Any], states: Tensor, position_ids: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Longrope goes by the last position that it is given, so the text's last is added and its result dropped."""
    span = _span.get()
    positions = nn.functional.pad(position_ids, (0, 1), value=span.final_length - 1 if span else 0)
    with _rotating:
        return tuple(table[:, :-1] for table in forward(states, positions, *args, **kwargs))


def _find_layers(model: Any, depth: int) -> nn.ModuleList:
    for module in (*model.get_decoder().modules(), *model.modules()):
        if isinstance(module, nn.ModuleList) and len(module) == depth:
            return module
    raise BadInput(f"{type(model).__name__} has no single list of {depth} layers to cut")
