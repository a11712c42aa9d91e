"""The innermost steps of dense linear algebra, each on four lines of a matrix at once.

A *tile* is two vectors high and four columns wide, so it stays in registers. Matrices are given by
the address of their first entry, in single or double precision, and the step between their lines.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ipqp.native.hints import inlined_vector_loop
from ipqp.native.jit import kernel
from ipqp.native.pointer import Pointer, address, intrinsic
from ipqp.native.simd import FUSE, LANES, broadcast

TILE_BYTES = 16 * LANES  # Of each column.


class _Matrix:
    """For code generators: a column-major matrix, read and written a vector at a time."""

    def __init__(self, context: Any, builder: Any, kind: Any, first: Any, step: Any) -> None:
        self.builder, self.first, self.step = builder, address(context, builder, kind, first), step
        self.bytes = kind.dtype.bitwidth // 8
        self.vector = ir.VectorType(
            context.get_data_type(kind.dtype), TILE_BYTES // 2 // self.bytes
        )

    def entry(self, i: int, j: Any) -> Any:
        index, builder = self.step.type, self.builder
        column = builder.mul(index(j) if isinstance(j, int) else j, self.step)
        return builder.gep(self.first, [builder.add(column, index(i))])

    def repeated(self, i: int, j: Any) -> Any:
        return broadcast(self.builder, self.builder.load(self.entry(i, j)), self.vector)

    def _slot(self, half: int, j: Any) -> Any:
        first = self.entry(half * self.vector.count, j)
        return self.builder.bitcast(first, self.vector.as_pointer())

    def load(self, half: int, j: Any) -> Any:
        return self.builder.load(self._slot(half, j), align=self.bytes)

    def store(self, half: int, j: Any, value: Any) -> None:
        self.builder.store(value, self._slot(half, j), align=self.bytes)

    def plus_product(self, total: Any, u: Any, v: Any) -> Any:
        return self.builder.fadd(total, self.builder.fmul(u, v, flags=FUSE), flags=FUSE)


@intrinsic
def tile_height(typing_context: Any, matrix: Any) -> Any:
    height = 8 * TILE_BYTES // matrix.dtype.bitwidth
    return types.intp(matrix), lambda context, *_: context.get_constant(types.intp, height)


@intrinsic
def add_tile(
    typing_context: Any, C: Any, c_step: Any, sign: Any, A: Any, B: Any, step: Any, depth: Any
) -> Any:
    """Add sign A B' to the tile C, where A and B have `depth` columns."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        c, c_step, sign, a, b, step, depth = values
        c = _Matrix(context, builder, C, c, c_step)
        a, b = (_Matrix(context, builder, A, first, step) for first in (a, b))
        cells = [(half, j) for j in range(4) for half in range(2)]
        sums = {cell: cgutils.alloca_once_value(builder, c.vector(None)) for cell in cells}
        with cgutils.for_range(builder, depth) as loop:
            for (half, j), total in sums.items():
                factors = a.load(half, loop.index), b.repeated(j, loop.index)
                builder.store(c.plus_product(builder.load(total), *factors), total)
        sign = broadcast(builder, sign, c.vector)
        for cell, total in sums.items():
            c.store(*cell, c.plus_product(c.load(*cell), builder.load(total), sign))
        return context.get_dummy_value()

    return types.none(C, types.intp, C.dtype, A, B, types.intp, types.intp), generate


@intrinsic
def divide_tile(typing_context: Any, C: Any, L: Any, step: Any) -> Any:
    """Overwrite the tile C with C inv(L'). L is lower triangular, with its diagonal inverted."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        c, lower = (_Matrix(context, builder, C, first, values[2]) for first in values[:2])
        factors = {(j, k): lower.repeated(j, k) for j in range(4) for k in range(j + 1)}
        for half in range(2):
            done: list[Any] = []
            for j in range(4):
                rest = c.load(half, j)
                for k in range(j):
                    rest = c.plus_product(rest, builder.fneg(done[k]), factors[j, k])
                done.append(builder.fmul(rest, factors[j, j]))
                c.store(half, j, done[j])
        return context.get_dummy_value()

    return types.none(C, L, types.intp), generate


Four = tuple[float, float, float, float]


@kernel
def add_four(M: Pointer, step: int, last: int, weights: Four, into: Pointer, count: int) -> None:
    """Add a weighted sum of four lines. Those past line `last` repeat it."""
    inlined_vector_loop()
    a, b, c, d = weights
    i, j, k = min(last, 1) * step, min(last, 2) * step, last * step
    for t in range(count):
        into[t] += (a * M[t] + b * M[i + t]) + (c * M[j + t] + d * M[k + t])


@kernel
def dot_four(M: Pointer, step: int, last: int, x: Pointer, count: int) -> tuple[Four, Four]:
    """Four lines times x, and the size of each sum's terms. Those past line `last` repeat it."""
    inlined_vector_loop()
    i, j, k = min(last, 1) * step, min(last, 2) * step, last * step
    a = b = c = d = size_a = size_b = size_c = size_d = 0.0
    for t in range(count):
        p, q, r, s = M[t] * x[t], M[i + t] * x[t], M[j + t] * x[t], M[k + t] * x[t]
        a, b, c, d = a + p, b + q, c + r, d + s
        size_a, size_b = size_a + abs(p), size_b + abs(q)
        size_c, size_d = size_c + abs(r), size_d + abs(s)
    return (a, b, c, d), (size_a, size_b, size_c, size_d)
