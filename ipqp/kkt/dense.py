"""The dense back end, on LAPACK.

Pinned variables are left out, and bounds touch only the diagonal. Each row is one of two sorts. A
*slack* row is condensed into H = P + diag(d) + sum of c c' / d. A *tight* row, such as an equality,
would swamp H, so the tight rows B stay in the system and cost a Schur complement::

    [ H   B' ]   [ L  0 ] [ I   0 ] [ L' W' ]
    [ B  -D  ] = [ W  S ] [ 0  -I ] [ 0  S' ],    W = B inv(L'),    S S' = D + W W'

The matrix is scaled to a unit diagonal, so that a large one can be factored in single precision,
at twice the speed. Solves are always in double precision. Storage is by rows, which LAPACK sees
as the transpose: our lower triangle is its upper one.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ipqp import memory
from ipqp.core.rows import Csr, Stack, add_row, column, row, row_dot
from ipqp.core.state import EPS, Codes
from ipqp.kkt.interface import factor, multiply, solve
from ipqp.native import blas
from ipqp.native.jit import Floats, implements, kernel

SINGLE_FROM = 120  # The order from which single precision repays its refinement.
SINGLE_EPS = float(np.finfo(np.float32).eps)
BLOCK = 192  # Rows condensed by one call to BLAS.
ROOM = 1.6  # The most that tight rows may widen the factor, where memory matters.
# The layout of a factor: its counts of variables, tight rows and slack rows, then its row stride
# and whether it is in single precision.
FREE, TIGHT, SLACK, STRIDE, SINGLE = range(5)


class Dense(NamedTuple):
    P: Floats  # Empty for an LP.
    C: Csr | Stack
    store: Floats  # The factor, then one block of slack rows.
    vectors: Floats  # d, each unknown's scale, and two to work in.
    order: Codes  # The unknowns: free variables, tight rows, and from the end, slack rows.
    layout: Codes


def build(P: Floats, C: Csr | Stack, n: int, m: int) -> Dense:
    width = min(n + m, max(int(ROOM * n), min(2 * n + 8, 400)))
    size = width * width + min(m, BLOCK) * n
    memory.require(8 * size, f"The dense factor for {n:,} variables and {m:,} rows")
    codes = np.empty(n + m + 5, np.uint32)
    return Dense(P, C, np.empty(size), np.empty((4, n + m)), codes[5:], codes)


def work(n: int, m: int) -> tuple[float, float]:
    """Rough nanoseconds for a factorization and for a solve."""
    return n * n * (n / 3 + m) / 60 + n * (n + m) + 200, 0.4 * n * (n + m) + 50


@implements(multiply, Dense)
def _multiply(kkt: Dense, x: Floats, out: Floats) -> None:
    n = len(x)
    if len(kkt.P):
        blas.symv(blas.UPPER, n, 1.0, kkt.P, n, x, 1, 0.0, out, 1)
    else:
        for j in range(n):
            out[j] = 0.0


@implements(factor, Dense)
def _factor(kkt: Dense, d: Floats, exact: bool) -> bool:
    N, n, order, layout = len(d), kkt.P.shape[1], kkt.order, kkt.layout
    kept, scale, square = kkt.vectors[0], kkt.vectors[1], kkt.vectors[2]
    free = 0
    for k in range(N):
        kept[k] = d[k]
    for j in range(n):
        square[j] = 1.0 / (abs(kkt.P[j, j]) + d[j] if len(kkt.P) else d[j])
        scale[j] = np.sqrt(square[j])
        if d[j] < np.inf:
            order[free] = j
            free += 1
    rows = 0
    for k in range(n, N):
        if d[k] < np.inf:
            values, columns = row(kkt.C, k - n)
            total = 0.0
            for t in range(len(values)):
                total += values[t] ** 2 * square[column(columns, t)]
            square[k] = total
            rows += 1

    single = not exact and free >= SINGLE_FROM
    room = len(kkt.store) * (2 if single else 1) - min(rows, BLOCK) * free
    widest = min(int(np.sqrt(room)), 2 * free + 8)
    # If the tight rows do not fit, they are enough to fill out H, and all are condensed.
    for swamping in (1e3 if single else 1e7, np.inf):
        tight = slack = 0
        for k in range(n, N):
            if d[k] == np.inf:
                continue
            if square[k] > swamping * d[k]:
                order[free + tight], scale[k] = k, 1.0 / np.sqrt(square[k] + d[k])
                tight += 1
            else:
                slack += 1
                order[N - slack], scale[k] = k, 1.0 / np.sqrt(d[k])
        if free + tight <= widest:
            break
    layout[FREE], layout[TIGHT], layout[SLACK], layout[SINGLE] = free, tight, slack, single
    if single:
        return _decompose(kkt, kkt.store.view(np.float32), SINGLE_EPS)
    return _decompose(kkt, kkt.store, EPS)


@kernel
def _decompose(kkt: Dense, L: Any, eps: float) -> bool:
    d, scale, spread, order = kkt.vectors[0], kkt.vectors[1], kkt.vectors[2], kkt.order
    free, tight, slack = (
        np.int64(kkt.layout[FREE]),
        np.int64(kkt.layout[TIGHT]),
        np.int64(kkt.layout[SLACK]),
    )
    n, N, size = kkt.P.shape[1], len(d), free + tight
    packed = kkt.vectors[3]
    # Adding this to every entry keeps the fill from decaying into slow subnormal numbers.
    dust = eps * eps
    for a in range(free):
        packed[a] = scale[order[a]]
    for a in range(free):
        j, out = order[a], L[a * size :]
        if len(kkt.P) == 0:
            for b in range(a + 1):
                out[b] = dust
        elif free == n:
            for b in range(a + 1):
                out[b] = kkt.P[j, b] * packed[b] * scale[j] + dust
        else:
            for b in range(a + 1):
                out[b] = kkt.P[j, order[b]] * packed[b] * scale[j] + dust
        out[a] += d[j] * scale[j] ** 2

    block = L[size * size :]
    for a in range(tight + slack):
        k = order[free + a] if a < tight else order[N - 1 - (a - tight)]
        out = L[(free + a) * size :] if a < tight else block[(a - tight) % BLOCK * free :]
        for j in range(n):
            spread[j] = 0.0
        add_row(kkt.C, k - n, scale[k], spread)
        if free == n:
            for b in range(free):
                out[b] = spread[b] * packed[b]
        else:
            for b in range(free):
                out[b] = spread[order[b]] * packed[b]
        if a < tight:
            for b in range(a):
                out[free + b] = dust
            out[free + a] = d[k] * scale[k] ** 2
        elif free and ((a - tight + 1) % BLOCK == 0 or a == tight + slack - 1):
            count = (a - tight) % BLOCK + 1
            blas.syrk(blas.UPPER, blas.PLAIN, free, count, 1.0, block, free, 1.0, L, size)

    for start, count in ((0, free), (free, tight)):
        corner = L[start * size + start :]
        if count == 0:
            continue
        if start:
            W = L[free * size :]
            blas.trsm(
                blas.LEFT,
                blas.UPPER,
                blas.TRANSPOSE,
                blas.NON_UNIT,
                free,
                tight,
                1.0,
                L,
                size,
                W,
                size,
            )
            blas.syrk(blas.UPPER, blas.TRANSPOSE, tight, free, 1.0, W, size, 1.0, corner, size)
        for a in range(count):  # Enough to outweigh the rounding in a singular block.
            corner[a * size + a] *= 1.0 + 4 * eps
        if blas.potrf(blas.UPPER, count, corner, size) != 0:
            return False
    total = 0.0
    for a in range(size):
        L[a * size + a] = 1.0 / L[a * size + a]
        total += L[a * size + a]
    return total < np.inf


@implements(solve, Dense)
def _solve(kkt: Dense, v: Floats) -> None:
    d, scale, u, order = kkt.vectors[0], kkt.vectors[1], kkt.vectors[2], kkt.order
    free, slack = np.int64(kkt.layout[FREE]), np.int64(kkt.layout[SLACK])
    n, N, size = kkt.P.shape[1], len(v), free + kkt.layout[TIGHT]
    for a in range(N - slack, N):
        add_row(kkt.C, order[a] - n, v[order[a]] / d[order[a]], v)
    for a in range(size):
        u[a] = v[order[a]] * scale[order[a]]
    if kkt.layout[SINGLE]:
        _substitute(kkt.store.view(np.float32), free, size, u)
    else:
        _substitute(kkt.store, free, size, u)
    for k in range(N):
        if d[k] == np.inf:
            v[k] = 0.0
    for a in range(size):
        v[order[a]] = u[a] * scale[order[a]]
    for a in range(N - slack, N):
        k = order[a]
        v[k] = (row_dot(kkt.C, k - n, v)[0] - v[k]) / d[k]


@kernel
def _substitute(L: Any, free: int, size: int, u: Floats) -> None:
    """Solve with the factor, whose diagonal is stored inverted."""
    for a in range(size):
        line, total = L[a * size :], 0.0
        for b in range(a):
            total += line[b] * u[b]
        u[a] = (u[a] - total) * line[a]
    for a in range(free, size):
        u[a] = -u[a]
    for a in range(size - 1, -1, -1):
        line = L[a * size :]
        u[a] = known = u[a] * line[a]
        for b in range(a):
            u[b] -= known * line[b]
