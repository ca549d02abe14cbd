"""One forward pass for many conversations at once."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from splitveil.model.fast.executor import Executor, Segment
from splitveil.model.fast.graphs import TorchExecutor
from splitveil.model.kv_cache import KVCache
from splitveil.model.slice import ModelSlice

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
FIXED_ROTATIONS = ("default", "linear", "llama3", "yarn")


def covers(stack: ModelSlice) -> bool:
    config = stack.model.config
    return (
        config.model_type in FAMILIES
        and stack.cacheable
        and config.hidden_act == "silu"
        and config.rope_parameters["rope_type"] in FIXED_ROTATIONS
        and not any(getattr(config, name, None) for name in ("sliding_window", "attention_bias", "mlp_bias"))
        and not getattr(config, "quantization_config", None)
        and len({weight.device for weight in stack.model.parameters() if not weight.is_meta}) == 1
    )


class Work(NamedTuple):
    kv_cache: KVCache
    inputs: Tensor  # tokens [n] or states [n, width]
    answers: int = 0  # how many of the last positions need logits, if the pass goes through the head


class Runner:
    def __init__(self, stack: ModelSlice, budget: int, adopts: bool = False) -> None:
        self._depth, self._embeddings = stack.depth, stack.embeddings.data
        self.executor = _executor_for(stack)(stack, budget, adopts)
        self.pool = self.executor.pool

    def run(self, batch: Sequence[Work], first_layer: int, end_layer: int | None) -> list[Tensor]:
        """Does what `Engine.extend` does for each of a batch, whose slots have been reserved.

        Results are on the CPU.
        """
        segments = [Segment(self.pool.start(each.kv_cache), len(each.kv_cache), len(each.inputs)) for each in batch]
        sizes, like = [segment.fresh for segment in segments], self._embeddings
        if batch[0].inputs.is_floating_point():
            states = torch.cat([each.inputs.to(like.dtype) for each in batch]).to(like.device)
        else:
            states = like[torch.cat([each.inputs for each in batch]).to(like.device)]
        if first_layer < (end := self._depth if end_layer is None else end_layer):
            states = self.executor.advance(states, segments, first_layer, end)
        for each in batch:
            each.kv_cache.key_values.length += len(each.inputs)
        if end_layer is not None:
            return list(states.cpu().split(sizes))
        answers = [each.answers for each in batch]
        if answers != sizes:
            ends = zip(accumulate(sizes), answers, strict=True)
            states = states[np.concatenate([np.arange(stop - count, stop) for stop, count in ends])]
        return list((self.executor.logits(states) if len(states) else states).cpu().split(answers))


def _executor_for(stack: ModelSlice) -> type[Executor]:
    if stack.device.type == "cpu":
        from splitveil.model.fast.cpu.executor import CompiledExecutor, fits  # Only a CPU needs Numba.

        if fits(stack):
            return CompiledExecutor
    return TorchExecutor
