"""Arithmetic on one block of rows. Every function releases the GIL and leaves its arguments alone.

Dask pickles these functions by name, so a worker compiles or loads them for itself.
"""

import numpy as np

from ipqp.native import blas
from ipqp.native.hints import inlined_vector_loop
from ipqp.native.jit import Floats, Ints, Unchecked, kernel
from ipqp.native.pointer import Pointer, at
from ipqp.native.tile import add_four, dot_four

PANEL = 384  # Rows given to BLAS at a time.


def times(F: Floats, w: Floats) -> Floats:
    out = np.empty(len(F))
    _times[None](F, w, out)
    return out


def transposed_times(F: Floats, x: Floats) -> Floats:
    out = np.empty(F.shape[1])
    _transposed_times[None](F, x, out)
    return out


def moments(F: Floats, weights: Floats, border: Floats) -> Floats:
    width = F.shape[1] + border.shape[1]
    out = np.zeros((width, width))
    _moments[None](F, weights, border, np.empty((min(PANEL, len(F)), width)), out)
    return out


def squares(F: Floats) -> Floats:
    return np.einsum("ij,ij->i", F, F)


def rows(F: Floats, index: Ints) -> Floats:
    return F.take(index, axis=0)


@kernel
def times_into(F: Floats, w: Floats, out: Floats) -> None:
    (n, r), into = F.shape, at(out, 0)
    for i in range(0, n, 4):
        last = min(3, n - 1 - i)
        totals = dot_four(at(F, i * r), r, last, at(w, 0), r)[0]
        into[i], into[i + min(last, 1)], into[i + min(last, 2)], into[i + last] = totals


@kernel
def transposed_times_into(F: Floats, x: Floats, out: Floats) -> None:
    n, r = F.shape
    for k in range(r):
        out[k] = 0.0
    for i in range(0, n, 4):
        last = min(3, n - 1 - i)
        a, b = x[i], x[i + 1] if last > 0 else 0.0
        c, d = x[i + 2] if last > 1 else 0.0, x[i + 3] if last > 2 else 0.0
        if abs(a) + abs(b) + abs(c) + abs(d) != 0.0:
            add_four(at(F, i * r), r, last, (a, b, c, d), at(out, 0), r)


@kernel
def _scale(factor: float, line: Pointer, into: Pointer, count: int) -> None:
    inlined_vector_loop()
    for k in range(count):
        into[k] = factor * line[k]


@kernel
def moments_into(F: Floats, weights: Floats, border: Floats, panel: Floats, out: Floats) -> None:
    """Add to the upper triangle of `out`. See `Tall.moments`."""
    r, width, count = F.shape[1], len(out), 0
    for i in range(len(F)):
        if weights[i] != 0.0:
            root, line = np.sqrt(weights[i]), count * width
            _scale(root, at(F, i * r), at(panel, line), r)
            _scale(root, at(border, i * (width - r)), at(panel, line + r), width - r)
            count += 1
        if width and count and (count == len(panel) or i == len(F) - 1):
            blas.syrk(blas.LOWER, blas.PLAIN, width, count, 1.0, panel, width, 1.0, out, width)
            count = 0


_times, _transposed_times = Unchecked(times_into), Unchecked(transposed_times_into)
_moments = Unchecked(moments_into)


@Unchecked
def outer(F: Floats, out: Floats) -> None:
    n, r = F.shape
    blas.gemm(blas.TRANSPOSE, blas.PLAIN, n, n, r, 1.0, F, r, F, r, 0.0, out, n)
