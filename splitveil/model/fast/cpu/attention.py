"""Attention, a vector's worth of queries at a time. A conversation's keys and values are read where they lie."""

import numba
import numpy as np
from numpy.typing import NDArray

from splitveil.compiling import compiled
from splitveil.model.fast.cpu.products import Floats
from splitveil.model.fast.cpu.tiles import Tile
from splitveil.model.fast.cpu.vectors import LANES, exp, full, load, maximum, prefetch, store

ROWS = 8  # Eight sums at once keep both of a core's multipliers busy.
LINE, KEYS_AHEAD = 16, 16  # The processor cannot foresee what a tile reads, so it is told, a line of floats at a time.
QUERIES, COLUMNS = 6, 2 * LANES  # of the outputs, at a time

_scores, _outputs = Tile(ROWS, 1).compiled(), Tile(QUERIES, 2).compiled()


@compiled
def query_blocks(starts: NDArray[np.int64], group: int) -> NDArray[np.int64]:
    """Cuts the queries that share a key head, `group` for each row, into blocks within one conversation.

    Gives the first query of each block, and then the number of queries.
    """
    blocks, first = [], 0
    for row in range(1, len(starts) + 1):
        if row == len(starts) or starts[row] != starts[first]:
            blocks.extend(list(range(group * first, group * row, LANES)))
            first = row
    blocks.append(group * len(starts))
    return np.array(blocks)


@numba.njit(parallel=True)
def attend_blocks(
    qkv: Floats, cache: Floats, starts: NDArray[np.int64], positions: NDArray[np.int64], blocks: NDArray[np.int64]
) -> Floats:
    key_heads, width = len(cache) // 2, cache.shape[2]
    result = np.empty((len(qkv), qkv.shape[1] - len(cache) * width), np.float32)
    count = len(blocks) - 1
    for task in numba.prange(key_heads * count):
        head, turn = divmod(int(np.intp(task)), count)
        # A prefill's later blocks see more keys, so each thread takes blocks from both ends.
        block = count - 1 - turn // 2 if turn % 2 else turn // 2
        _block(qkv, cache, head, blocks[block], blocks[block + 1], starts, positions, result)
    return result


@numba.njit()
def _block(
    qkv: Floats,
    cache: Floats,
    head: int,
    first: int,
    end: int,
    starts: NDArray[np.int64],
    positions: NDArray[np.int64],
    result: Floats,
) -> None:
    """For the scores each lane holds a query, and for the outputs a column, since a decode step has few queries."""
    key_heads, slots, width = len(cache) // 2, cache.shape[1], cache.shape[2]
    group, scores = result.shape[1] // (key_heads * width), width * LANES
    length, scale = positions[(end - 1) // group] + 1, np.float32(width**-0.5)
    keys = (head * slots + starts[first // group]) * width
    values = keys + key_heads * slots * width
    scratch = np.empty((width + length + 1 + 2 * QUERIES, LANES), np.float32)  # queries, scores, totals and outputs

    for at in range(width):
        store(scratch, at * LANES, full(0))
    for query in range(first, end):
        row, column = query // group, (head * group + query % group) * width
        for at in range(width):
            scratch[at, query - first] = qkv[row, column + at] * scale
    for key in range(0, length, ROWS):
        for at in range(key * width, (key + ROWS) * width, LINE):
            prefetch(cache, keys + KEYS_AHEAD * width + at)
            prefetch(cache, values + at)
        own = scratch, scores + key * LANES, LANES
        _scores((cache, keys + key * width, width, 1), (scratch, 0, LANES), own, min(ROWS, length - key), width)
    for query in range(first, end):
        for key in range(positions[query // group] + 1, length):
            scratch[width + key, query - first] = -np.inf

    top, total = load(scratch, scores), full(0)
    for key in range(length):
        top = maximum(top, load(scratch, scores + key * LANES))
    for key in range(length):
        weight = exp(load(scratch, scores + key * LANES) - top)
        store(scratch, scores + key * LANES, weight)
        total = total + weight

    store(scratch, scores + length * LANES, total)

    sums = width + length + 1
    for lane in range(0, end - first, QUERIES):
        count = min(QUERIES, end - first - lane)
        for at in range(0, width, COLUMNS):
            # Lanes past a head's width read the next slots, which the pool always has, and their sums are dropped.
            weights, columns = (scratch, scores + lane, 1, LANES), (cache, values + at, width)
            _outputs(weights, columns, (scratch, sums * LANES, COLUMNS), count, length)
            for row in range(count):
                query, divisor = first + lane + row, scratch[width + length, lane + row]
                outputs = result[query // group, (head * group + query % group) * width + at :]
                found = scratch[sums + 2 * row :].reshape(-1)
                for column in range(min(COLUMNS, width - at)):
                    outputs[column] = found[column] / divisor
