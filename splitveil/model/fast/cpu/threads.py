"""Calling the compiled kernels from Python, on the cores that PyTorch would use."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numba
import numpy as np
import torch
from torch import Tensor

from splitveil.model.fast.cpu import compiled
from splitveil.model.fast.cpu.products import Packed

# Without OpenMP, Numba's own thread pool aborts the process if two threads use it at once.
_turn = threading.Lock()


@contextmanager
def cores() -> Iterator[None]:
    with _turn:
        numba.set_num_threads(min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        yield


def project(inputs: Tensor, weight: Packed) -> Tensor:
    """Inputs are float32, [..., the weight's inputs]."""
    assert inputs.shape[-1] == weight.panels.shape[1] and inputs.dtype == torch.float32
    rows = np.ascontiguousarray(inputs.detach().numpy()).reshape(-1, inputs.shape[-1])
    with cores():
        return torch.from_numpy(compiled.project(rows, weight).reshape(*inputs.shape[:-1], weight.outputs))
