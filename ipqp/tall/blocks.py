"""Arithmetic on one block of rows. Every function releases the GIL and leaves its arguments alone.

Dask pickles these functions by name, so a worker compiles or loads them for itself.
"""

import numpy as np

from ipqp.native import blas
from ipqp.native.jit import Floats, Ints, Unchecked, kernel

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
    if F.shape[1] == 1:
        for i in range(len(F)):
            out[i] = F[i, 0] * w[0]
        return
    for i in range(len(F)):
        total = 0.0
        for k in range(len(w)):
            total += F[i, k] * w[k]
        out[i] = total


@kernel
def transposed_times_into(F: Floats, x: Floats, out: Floats) -> None:
    if F.shape[1] == 1:
        total = 0.0
        for i in range(len(F)):
            total += F[i, 0] * x[i]
        out[0] = total
        return
    for k in range(len(out)):
        out[k] = 0.0
    for i in range(len(F)):
        weight = x[i]
        if weight != 0.0:
            for k in range(len(out)):
                out[k] += weight * F[i, k]


@kernel
def moments_into(F: Floats, weights: Floats, border: Floats, panel: Floats, out: Floats) -> None:
    """Add to the upper triangle of `out`. See `Tall.moments`."""
    r, width, count = F.shape[1], len(out), 0
    for i in range(len(F)):
        if weights[i] != 0.0:
            root, left, right = np.sqrt(weights[i]), panel[count], panel[count, r:]
            for k in range(r):
                left[k] = root * F[i, k]
            for k in range(width - r):
                right[k] = root * border[i, k]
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
