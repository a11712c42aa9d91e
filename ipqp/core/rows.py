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

from ipqp.native.jit import KERNEL_OPTIONS, Floats, implements, kernel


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
    start, stop = C.indptr[i], C.indptr[i + 1]
    return C.data[start:stop], C.indices[start:stop]


@implements(row, Stack)
def _dense_row(C: Stack, i: int) -> tuple[Floats, Any]:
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
