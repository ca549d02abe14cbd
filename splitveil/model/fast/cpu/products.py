"""A linear layer's weights in the order that its product reads them, and that product."""

from typing import NamedTuple

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from splitveil.model.fast.cpu.tiles import Tile
from splitveil.model.fast.cpu.vectors import LANES

Floats = NDArray[np.float32]
PANEL = 2 * LANES  # outputs
ROWS = 6  # Their twelve sums, two weights and one input fill AVX2's sixteen registers.
CACHED_INPUTS = 48 << 10  # So many inputs stay in a core's own cache while the weights pass by.
PREFETCH_WORDS = 512
BLOCK_WORDS, LINE_BYTES = 32 << 20, 64  # Pages take memory only once they are written.


class Packed(NamedTuple):
    """Weights that bfloat16 holds exactly, as most checkpoints' are, take half the memory and half the time to read."""

    panels: NDArray[np.int32]  # [outputs / PANEL, inputs, LANES] of bfloat16 pairs, or [..., PANEL] of float32
    outputs: int


def pack(weight: Tensor) -> Packed:
    """`weight` is float32, [outputs, inputs]."""
    narrow = weight.bfloat16()
    rows = narrow if torch.equal(narrow, weight) else weight
    rows = pad(rows, (0, 0, 0, -len(rows) % PANEL)).reshape(-1, 2, LANES, weight.shape[1])
    panels = rows.permute(0, 3, 2, 1) if rows.dtype == torch.bfloat16 else rows.permute(0, 3, 1, 2)
    return Packed(panels.contiguous().flatten(2).view(torch.int32).numpy(), len(weight))


class Arena:
    """Keeps packed weights side by side in large blocks, for which NumPy asks the system for huge pages.

    A step reads every weight, and with small pages a tenth of its time goes to looking up their addresses.
    """

    def __init__(self) -> None:
        self._free = np.empty(0, np.int32)

    def keep(self, packed: Packed) -> Packed:
        if len(self._free) < (size := packed.panels.size):
            block = np.empty(max(size, BLOCK_WORDS) + LINE_BYTES, np.int32)
            self._free = block[-block.ctypes.data % LINE_BYTES // block.itemsize :]
        kept, self._free = self._free[:size].reshape(packed.panels.shape), self._free[size:]
        kept[:] = packed.panels
        return Packed(kept, packed.outputs)


def unpack(packed: Packed) -> Tensor:
    panels = torch.from_numpy(packed.panels)
    if panels.shape[2] == LANES:
        rows = panels.view(torch.bfloat16).unflatten(2, (LANES, 2)).permute(0, 3, 2, 1).flatten(0, 2)
    else:
        rows = panels.view(torch.float32).mT.flatten(0, 1)
    weight: Tensor = rows[: packed.outputs].float().contiguous()
    return weight


_narrow, _wide = (Tile(ROWS, 2, narrow, PREFETCH_WORDS).compiled() for narrow in (True, False))


@numba.njit()
def _panel(inputs: Floats, first: int, end: int, panels: NDArray[np.int32], panel: int, result: Floats) -> None:
    (_, depth, words), width = panels.shape, result.shape[1]
    w, row = panel * depth * words, first
    while row < end:
        # Very few rows leave the multipliers waiting, so the last two tiles share what is left.
        count = (end - row + 1) // 2 if ROWS < end - row < 2 * ROWS else min(end - row, ROWS)
        x, y = (inputs, row * depth, depth, 1), (result, row * width + panel * PANEL, width)
        if words == LANES:
            _narrow(x, (panels, w, LANES), y, count, depth)
        else:
            _wide(x, (panels, w, PANEL), y, count, depth)
        row += count


@numba.njit(parallel=True)
def project(inputs: Floats, weight: Packed) -> Floats:
    (rows, depth), panels = inputs.shape, weight.panels
    result = np.empty((rows, len(panels) * PANEL), np.float32)
    block = max(CACHED_INPUTS // (depth * ROWS), 4) * ROWS
    for first in range(0, rows, block):
        for panel in numba.prange(len(panels)):
            _panel(inputs, first, min(first + block, rows), panels, int(np.intp(panel)), result)
    return result if result.shape[1] == weight.outputs else result[:, : weight.outputs].copy()
