"""Scheduling a node's model work. Decode steps that wait together run as one batch, and prefills go in chunks."""

import atexit
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar, cast

import torch
from torch import Tensor

from splitveil.batching import Arrivals
from splitveil.errors import BadInput, Fault, SplitveilError
from splitveil.model.fast.executor import LONGEST_STEP
from splitveil.model.fast.runner import Runner, Work, covers
from splitveil.model.heap import give_back
from splitveil.model.kv_cache import KVCache
from splitveil.model.slice import ModelSlice

SPREAD = "spread"  # over all devices, by accelerate's device map
DEFAULT_CACHE_BYTES = 4 << 30
CHUNK_ALONE, CHUNK_SHARED = 1024, 256

Result = TypeVar("Result")


@dataclass(eq=False)
class Job:
    """Its result is the states at the route's end layer or, if that is None, logits [answers, vocabulary]."""

    route: tuple[ModelSlice, int, int | None]  # the first layer and the end layer
    kv_cache: KVCache
    inputs: Tensor  # what is still to be run
    answers: int  # how many of the last positions need logits
    outputs: list[Tensor] = field(default_factory=list)
    result: Future[Tensor] = field(default_factory=Future)


class Engine:
    def __init__(self, cache_bytes: int = DEFAULT_CACHE_BYTES, adopts: bool = False) -> None:
        """With `adopts`, a model's layers are held only as the engine packs them, and can no longer be trained."""
        self._cache_bytes, self._adopts = cache_bytes, adopts
        self._arrivals = Arrivals[Job](lambda job: id(job.kv_cache))
        self._aside = threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="engine", daemon=True)
        self._thread.start()
        atexit.register(self.close)  # A thread still inside PyTorch at exit aborts the process.

    def close(self) -> None:
        atexit.unregister(self.close)
        self._arrivals.close()
        self._thread.join()
        with self._aside:
            pass

    def call(self, work: Callable[[], Result]) -> Result:
        """Long work, such as a gradient, takes its turn on a thread of its own and so stalls no conversation."""
        with self._aside:
            return apart(work)

    def runner(self, stack: ModelSlice) -> Runner | None:
        if self not in stack.runners:
            stack.runners[self] = Runner(stack, self._cache_bytes, self._adopts) if covers(stack) else None
            give_back()
        return cast(Runner | None, stack.runners[self])

    def extend(
        self, stack: ModelSlice, kv_cache: KVCache, inputs: Tensor, first_layer: int, end_layer: int | None
    ) -> Tensor:
        """Continue a conversation with tokens [n] or states [n, width].

        Gives the states at `end_layer` as [n, width] or, if that is None, the last position's logits; on the CPU.
        """
        self.start([job := Job((stack, first_layer, end_layer), kv_cache, inputs, 1)])
        return job.result.result()[0] if end_layer is None else job.result.result()

    def start(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            job.kv_cache.final_length = len(job.kv_cache) + len(job.inputs)
        if not self._arrivals.put(jobs):
            raise Fault("the node is stopping")

    @torch.no_grad()
    def _serve(self) -> None:
        waiting: list[Job] = []
        while jobs := self._arrivals.take(waiting):
            batch = [job for job in jobs if job.route == jobs[0].route]
            self._run(batch)
            self._arrivals.ran(batch)
            waiting = [job for job in sorted(jobs, key=batch.__contains__) if not job.result.done()]
            del jobs, batch  # An idle engine must not keep a conversation's cache alive.

    def _run(self, batch: list[Job]) -> None:
        stack, first_layer, end_layer = batch[0].route
        try:
            runner = self.runner(stack)
            chunks = _chunks([job for job in batch if runner is None or _reserved(runner, job)])
            work = [each for _, each in chunks]
            if runner and work:
                outputs = runner.run(work, first_layer, end_layer)
            else:
                outputs = [_run_alone(stack, each, first_layer, end_layer) for each in work]
        except Exception as error:  # It belongs to the callers, and the engine goes on.
            for job in batch:
                if not job.result.done():
                    job.result.set_exception(error)
            return
        for (job, done), output in zip(chunks, outputs, strict=True):
            if len(output):
                job.outputs.append(output)
            if len(done.inputs) < len(job.inputs):
                job.inputs = job.inputs[len(done.inputs) :]
            else:
                job.result.set_result(output if len(job.outputs) == 1 else torch.cat(job.outputs))


def _reserved(runner: Runner, job: Job) -> bool:
    try:
        runner.pool.reserve(job.kv_cache, len(job.kv_cache) + len(job.inputs))
    except SplitveilError as error:
        job.result.set_exception(error)
    return not job.result.done()


def _chunks(jobs: list[Job]) -> list[tuple[Job, Work]]:
    """Picks every decode step, with its guesses, and as much of the prefills as keeps the pass short."""
    room, chunks = CHUNK_ALONE if len(jobs) == 1 else CHUNK_SHARED, []
    for job in jobs:
        if (left := len(job.inputs)) <= LONGEST_STEP:
            chunks.append((job, Work(job.kv_cache, job.inputs, min(job.answers, left))))
        elif size := min(left, room):
            chunks.append((job, Work(job.kv_cache, job.inputs[:size], min(max(job.answers - left + size, 0), size))))
            room -= size
    return chunks


def extend_alone(
    stack: ModelSlice, kv_cache: KVCache, inputs: Tensor, first_layer: int, end_layer: int | None
) -> Tensor:
    """Does what `Engine.extend` does, by the stock modules and on the caller's thread."""
    output = _run_alone(stack, Work(kv_cache, inputs, 1), first_layer, end_layer)
    return output[0] if end_layer is None else output


def _run_alone(stack: ModelSlice, work: Work, first_layer: int, end_layer: int | None) -> Tensor:
    kv_cache, inputs, answers = work
    if end_layer is None:
        final = stack.advance(inputs[None], first_layer, stack.depth, kv_cache)
        return stack.logits(final[:, -max(answers, 1) :], stack.depth)[0, :answers].cpu()
    if inputs.is_floating_point():
        return stack.advance(inputs[None], first_layer, end_layer, kv_cache)[0].cpu()
    return stack.encode(inputs[None], end_layer, kv_cache)[0].cpu()


def apart(work: Callable[[], Result]) -> Result:
    """Run on a thread that then ends.

    A thread that has used PyTorch keeps its team of helpers, and while there are more of those than cores, every team
    goes to sleep between operations. That costs the engine a quarter of its speed.
    """
    with ThreadPoolExecutor(1, "apart") as thread:
        return thread.submit(work).result()


def pick_device(name: str) -> torch.device:
    # In 16 bits PyTorch prefers cuDNN's attention, which builds a new plan for every length, at great cost.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if name in ("auto", SPREAD):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError):
        raise BadInput(f"this machine has no device {name!r}") from None
