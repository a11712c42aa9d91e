"""The constraint matrix C = [A; G], dense or sparse, behind one way to walk a row::

    values, columns = row(C, i)
    for t in range(len(values)):
        j = column(columns, t)

On dense rows `column` only adds an offset, so such a loop compiles to vector code.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload
from numpy.typing import NDArray

from ipqp.native.hints import inlined, short_loops, vector_loops
from ipqp.native.jit import KERNEL_OPTIONS, Floats, implements, kernel
from ipqp.native.pointer import Pointer, at, wide
from ipqp.native.tile import add_four, dot_four


class Csr(NamedTuple):
    """Compressed sparse rows: sorted, with no duplicates."""

    indptr: NDArray[np.uint32]
    indices: NDArray[np.uint32]
    data: Floats


class Stack(NamedTuple):
    """The caller's two dense blocks, not copied. Row i is zero outside span[i, 0]:span[i, 1]."""

    A: Floats
    G: Floats
    span: NDArray[np.uint64]


def row(C: Csr | Stack, i: int) -> tuple[Floats, Any]:
    """The stored values of row i, and what `column` needs to place them."""
    raise NotImplementedError


@implements(row, Csr)
def _sparse_row(C: Csr, i: int) -> tuple[Floats, Any]:
    inlined()
    start, stop = C.indptr[i], C.indptr[i + 1]
    return C.data[start:stop], C.indices[start:stop]


@implements(row, Stack)
def _dense_row(C: Stack, i: int) -> tuple[Floats, Any]:
    inlined()
    whole = C.A[i] if i < len(C.A) else C.G[i - len(C.A)]
    return whole[C.span[i, 0] : C.span[i, 1]], C.span[i, 0]


def column(columns: Any, t: int) -> int:
    """The column of a row's t-th stored value."""
    raise NotImplementedError


@overload(column, jit_options=KERNEL_OPTIONS, strict=False)
def _column(columns: Any, t: Any) -> Any:
    if isinstance(columns, types.Integer):
        return lambda columns, t: columns + np.uint64(t)
    return lambda columns, t: columns[t]


@kernel
def row_dot(C: Csr | Stack, i: int, x: Floats) -> tuple[float, float]:
    """Row i times x, and the size of that sum's terms."""
    values, columns = row(C, i)
    total = size = 0.0
    for t in range(len(values)):
        term = values[t] * x[column(columns, t)]
        total += term
        size += abs(term)
    return total, size


@kernel
def add_row(C: Csr | Stack, i: int, weight: float, out: Floats) -> None:
    """Add a multiple of row i to out."""
    if weight != 0.0:
        values, columns = row(C, i)
        for t in range(len(values)):
            out[column(columns, t)] += weight * values[t]


def cross(
    C: Csr | Stack,
    start: int,
    stop: int,
    u: Pointer,
    w: Pointer,
    out: Pointer,
    sizes: Pointer,
    into: Pointer,
) -> None:
    """Multiply both ways by some rows, in one pass over them.

    For each row i, write its product with u to out[i] and the size of that sum's terms to sizes[i],
    and add w[i] times the row to `into`.
    """
    raise NotImplementedError


@implements(cross, Csr)
def _sparse_cross(
    C: Csr,
    start: int,
    stop: int,
    u: Pointer,
    w: Pointer,
    out: Pointer,
    sizes: Pointer,
    into: Pointer,
) -> None:
    short_loops()
    ends, columns, values = at(C.indptr, 1), at(C.indices, 0), at(C.data, 0)
    t = wide(C.indptr[start])
    for i in range(start, stop):
        total, size, weight, end = 0.0, 0.0, w[i], ends[i]
        while t < end:
            j, value = columns[t], values[t]
            total += value * u[j]
            size += abs(value * u[j])
            into[j] += weight * value
            t += 1
        out[i], sizes[i] = total, size


@implements(cross, Stack)
def _dense_cross(
    C: Stack,
    start: int,
    stop: int,
    u: Pointer,
    w: Pointer,
    out: Pointer,
    sizes: Pointer,
    into: Pointer,
) -> None:
    sweep(C, start, stop, u, w, out, sizes, into, True, True)


@kernel
def sweep(
    C: Stack, start: int, stop: int, u: Pointer, w: Pointer, out: Pointer, sizes: Pointer,
    into: Pointer, forward: bool, back: bool,
) -> None:  # fmt: skip
    """`cross`, or just one of its two products."""
    vector_loops()
    (p, n), span, i = C.A.shape, at(C.span, 0), start
    while i < stop:
        last = min(3, stop - 1 - i, p - 1 - i if i < p else 3)
        j, k, m = i + min(last, 1), i + min(last, 2), i + last
        first = wide(min(span[2 * i], span[2 * j], span[2 * k], span[2 * m]))
        count = (
            wide(max(span[2 * i + 1], span[2 * j + 1], span[2 * k + 1], span[2 * m + 1])) - first
        )
        rows = at(C.A, i * n + first) if i < p else at(C.G, (i - p) * n + first)
        if forward:
            totals, terms = dot_four(rows, n, last, at(u, first), count)
            out[i], out[j], out[k], out[m] = totals
            sizes[i], sizes[j], sizes[k], sizes[m] = terms
        if back and abs(w[i]) + abs(w[j]) + abs(w[k]) + abs(w[m]) != 0.0:
            weights = w[i], w[j] * (last > 0), w[k] * (last > 1), w[m] * (last > 2)
            add_four(rows, n, last, weights, at(into, first), count)
        i = m + 1
