"""The innermost loop of every matrix product: a few rows times a few vectors, with all the sums in registers."""

from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from splitveil.model.fast.cpu.vectors import (
    FLOATS,
    LANES,
    WORDS,
    element,
    load_from,
    multiply_add,
    prefetch_from,
    spread,
    store_to,
)


class Tile(NamedTuple):
    most_rows: int
    vectors: int  # in each w[step]
    narrow: bool = False  # Each w[step] is two vectors of bfloat16, in the low and high halves of 32-bit words.
    ahead: int = 0  # how many words past w[step] to fetch from memory

    def compiled(self) -> Any:
        """Gives `product((x, start, row stride, step stride), (w, start, stride), (y, start, stride), rows, steps)`.

        It sets y[row] to the sum over the steps of x[row, step] * w[step]. Arrays are counted as if they were flat.
        """

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            operands = []
            for kind, operand in zip(signature.args[:3], values, strict=False):
                array, start, *strides = cgutils.unpack_tuple(builder, operand)
                operands += [element(context, builder, kind[0], array, start), *strides]
            for rows in range(1, self.most_rows + 1):
                with builder.if_then(builder.icmp_signed("==", values[3], values[3].type(rows))):
                    self._emit(builder, rows, values[4], *operands)

        def define(_: Any, x: Any, w: Any, y: Any, rows: Any, steps: Any) -> Any:
            kinds = [types.Tuple([each[0], *[types.intp] * (len(each) - 1)]) for each in (x, w, y)]
            return types.void(*kinds, types.intp, types.intp), generate

        return intrinsic(define)

    def _emit(self, builder: Any, rows: int, steps: Any, *operands: Any) -> None:
        def moved(pointer: Any, stride: Any, count: int) -> Any:
            return builder.gep(pointer, [builder.mul(stride, stride.type(count))])

        (x, x_row, x_step, w, w_step, y, y_row), lanes = operands, steps.type(LANES)
        places = [moved(moved(y, y_row, row), lanes, at) for row in range(rows) for at in range(self.vectors)]
        sums = [cgutils.alloca_once_value(builder, FLOATS(None)) for _ in places]
        with cgutils.for_range(builder, steps) as loop:
            w_here = builder.gep(w, [builder.mul(loop.index, w_step)])
            if self.narrow:
                factors = _widened(builder, load_from(builder, w_here, WORDS))
            else:
                factors = [load_from(builder, moved(w_here, lanes, at)) for at in range(self.vectors)]
            if self.ahead:
                prefetch_from(builder, builder.gep(w_here, [lanes.type(self.ahead)]))
            x_here = builder.gep(x, [builder.mul(loop.index, x_step)])
            for row in range(rows):
                value = spread(builder, builder.load(moved(x_here, x_row, row)))
                for factor, total in zip(factors, sums[row * self.vectors :], strict=False):
                    builder.store(multiply_add(builder, value, factor, builder.load(total)), total)
        for place, total in zip(places, sums, strict=True):
            store_to(builder, place, builder.load(total))


def _widened(builder: Any, words: Any) -> list[Any]:
    """A bfloat16 is the high half of the float32 of the same value."""
    halves = builder.shl(words, WORDS([16] * LANES)), builder.and_(words, WORDS([0xFFFF0000] * LANES))
    return [builder.bitcast(half, FLOATS) for half in halves]
