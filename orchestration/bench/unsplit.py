"""The baseline runs in a process of its own. Like the nodes, it does without cuDNN's attention, which slows it."""

import resource
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from orchestration.bench.cases import Batch, Case, Timed, make_cases
from orchestration.bench.llama_cpp import write_gguf
from provider_node.service.model import Model
from splitveil.model.chat import Message


@cache
def _loaded(source: str, device: str, dtype: str) -> tuple[Model, Any]:
    """Load the model twice: our way for its tokenizer and limits, and transformers' way to time it."""
    ours = Model.load(source, "cpu", dtype)
    stock: Any = AutoModelForCausalLM.from_pretrained(source, dtype=ours.stack.dtype)
    ours.stack.model.to("meta")
    return ours, stock.to(device)


def prepare(
    model: tuple[str, str, str], counts: Sequence[int], new_tokens: int, repeats: int | None
) -> tuple[list[Case], dict[str, Any]]:
    ours, stock = _loaded(*model)
    about = {"threads": torch.get_num_threads(), "floor_ms": _floor_ms(stock)}
    return make_cases(ours.chat, ours.stack.context, counts, new_tokens, repeats), about


def _floor_ms(stock: Any) -> float:
    """Time one reading of the weights. On a CPU, those that bfloat16 holds exactly are read as bfloat16."""
    size = sum(
        2 * weight.numel() if weight.is_cpu and torch.equal(weight.bfloat16(), weight) else weight.nbytes
        for weight in stock.parameters()
    )
    # A buffer far larger than any processor's cache stands for the weights, and spares a second copy of them.
    buffer, times = torch.ones(min(size, 1 << 29) // 4, device=stock.device), []
    for _ in range(10):
        start = time.perf_counter()
        buffer.sum().item()
        times.append(time.perf_counter() - start)
    return float(1000 * min(times) * size / buffer.nbytes)


def convert(model: tuple[str, str, str], path: Path, form: str) -> None:
    write_gguf(_loaded(*model)[1], path, form)


def generate(model: tuple[str, str, str], batch: Batch) -> tuple[Timed, float]:
    """Time the batch, and give this process's peak memory in MiB."""
    (ours, stock), times = _loaded(*model), list[float]()
    stop = ours.chat.tokenizer.eos_token_id

    def note_time(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        scores[0, 0].item()  # Waits for a GPU.
        times.append(time.perf_counter() - start)
        return scores

    start = time.perf_counter()
    rows = [ours.chat.render([Message("user", prompt)]).tokens for prompt in batch.prompts]
    longest = max(map(len, rows))
    padded = torch.tensor([[-1] * (longest - len(row)) + row for row in rows], device=stock.device)
    made = stock.generate(
        input_ids=padded.clamp_min(0),
        attention_mask=(padded >= 0).long(),
        max_new_tokens=batch.new_tokens,
        do_sample=False,
        pad_token_id=stop,
        logits_processor=[note_time],
    )[:, longest:].tolist()
    seconds = time.perf_counter() - start
    replies = [row[: row.index(stop)] if stop in row else row for row in made]
    texts = [ours.chat.decode(reply, skip_special=True) for reply in replies]
    timed = Timed(seconds, sum(map(len, replies)), [times[: len(reply)] for reply in replies], texts)
    return timed, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
