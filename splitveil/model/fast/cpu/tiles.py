"""The innermost loop of every matrix product: a few rows times a few vectors, with all the sums in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from splitveil.model.fast.cpu.vectors import FLOATS, LANES, WORDS, element, load_from, multiply_add, spread, store_to

PREFETCH_WORDS = 512


def tile(rows: int, vectors: int, narrow: bool = False, adds: bool = False) -> Any:
    """Makes `product((x, start, row stride, step stride), (w, start), (y, start, row stride), depth)`.

    It sets y[row] to the sum over steps of x[row, step] * w[step], or with `adds` continues the sums in y. Each w[step]
    is `vectors` vectors. If it is `narrow`, it is two vectors of bfloat16, in the low and high halves of 32-bit words.
    """

    def define(_: Any, left: Any, right: Any, result: Any, depth: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            def located(number: int) -> list[Any]:
                array, start, *strides = cgutils.unpack_tuple(builder, values[number])
                return [element(context, builder, signature.args[number][0], array, start), *strides]

            def moved(pointer: Any, stride: Any, count: int) -> Any:
                return builder.gep(pointer, [builder.mul(stride, stride.type(count))])

            (x, x_row, x_step), (w,), (y, y_row) = map(located, range(3))
            lanes = x_row.type(LANES)
            places = [[moved(moved(y, y_row, row), lanes, at) for at in range(vectors)] for row in range(rows)]
            starts = [[load_from(builder, each) if adds else FLOATS(None) for each in row] for row in places]
            sums = [[cgutils.alloca_once_value(builder, each) for each in row] for row in starts]
            with cgutils.for_range(builder, values[3]) as loop:
                w_here = moved(w, loop.index, LANES * vectors // (1 + narrow))
                if narrow:
                    factors = _widened(builder, load_from(builder, w_here, WORDS))
                else:
                    factors = [load_from(builder, moved(w_here, lanes, at)) for at in range(vectors)]
                if vectors > 1:  # These are a layer's weights, which come from memory.
                    _prefetch(builder, builder.gep(w_here, [lanes.type(PREFETCH_WORDS)]))
                x_here = builder.gep(x, [builder.mul(loop.index, x_step)])
                for row, totals in enumerate(sums):
                    value = spread(builder, builder.load(moved(x_here, x_row, row)))
                    for factor, total in zip(factors, totals, strict=True):
                        builder.store(multiply_add(builder, value, factor, builder.load(total)), total)
            for row_places, totals in zip(places, sums, strict=True):
                for place, total in zip(row_places, totals, strict=True):
                    store_to(builder, place, builder.load(total))

        kinds = [types.Tuple([each[0], *[types.intp] * (len(each) - 1)]) for each in (left, right, result)]
        return types.void(*kinds, types.intp), generate

    return intrinsic(define)


def _widened(builder: Any, words: Any) -> list[Any]:
    """A bfloat16 is the high half of the float32 of the same value."""
    halves = builder.shl(words, WORDS([16] * LANES)), builder.and_(words, WORDS([0xFFFF0000] * LANES))
    return [builder.bitcast(half, FLOATS) for half in halves]


def _prefetch(builder: Any, pointer: Any) -> None:
    word = WORDS.element
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t), word(0), word(3), word(1)])
