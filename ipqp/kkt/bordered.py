"""Adds rows to a back end that has none, by a Schur complement.

    [ H   C' ] [ x ]   [ r ]
    [ C  -D  ] [ w ] = [ t ],   W = inv(H) C',   (C W + D) w = C inv(H) r - t,   x = inv(H) r - W w

Each row costs one more solve with H for every factorization, so this suits a few rows.
"""

from typing import Any, NamedTuple

import numpy as np

from ipqp import memory
from ipqp.core.rows import Csr, add_row, row_dot
from ipqp.core.state import EPS, Codes
from ipqp.kkt.interface import factor, multiply, solve
from ipqp.native import blas
from ipqp.native.jit import Floats, implements
from ipqp.native.pointer import wide


class Bordered(NamedTuple):
    inner: Any
    C: Csr
    W: Floats  # Transposed.
    schur: Floats  # Its Cholesky factor, then a row to work in.
    rows: Codes  # Those that are not pinned, then their count.


def build(inner: Any, C: Csr, n: int, most: int) -> Bordered:
    """`most` is the most rows that are ever unpinned at once."""
    memory.require(8 * most * (n + most), f"A Schur complement for {most:,} rows")
    schur = np.empty((most + 1, max(most, 1)))
    return Bordered(inner, C, np.empty((most, n)), schur, np.empty(most + 1, np.uint32))


@implements(factor, Bordered)
def _factor(kkt: Bordered, d: Floats, exact: bool) -> bool:
    n, W, schur, rows = kkt.W.shape[1], kkt.W, kkt.schur, kkt.rows
    if not factor(kkt.inner, d[:n], exact):
        return False
    count = 0
    for i in range(len(d) - n):
        if d[n + i] < np.inf:
            rows[count] = i
            for j in range(n):
                W[count, j] = 0.0
            add_row(kkt.C, i, 1.0, W[count])
            solve(kkt.inner, W[count])
            for a in range(count + 1):
                schur[count, a] = row_dot(kkt.C, wide(rows[a]), W[count])[0]
            schur[count, count] = schur[count, count] * (1.0 + 4 * EPS) + d[n + i]
            count += 1
    rows[-1] = count
    return blas.potrf(blas.UPPER, count, schur, schur.shape[1]) == 0


@implements(solve, Bordered)
def _solve(kkt: Bordered, v: Floats) -> None:
    n, count, schur, w = kkt.W.shape[1], kkt.rows[-1], kkt.schur, kkt.schur[-1]
    solve(kkt.inner, v[:n])
    for a in range(count):
        w[a] = row_dot(kkt.C, wide(kkt.rows[a]), v)[0] - v[n + kkt.rows[a]]
    for way in (blas.TRANSPOSE, blas.PLAIN):
        blas.trsv(blas.UPPER, way, blas.NON_UNIT, count, schur, schur.shape[1], w, 1)
    for k in range(n, len(v)):
        v[k] = 0.0
    for a in range(count):
        v[n + kkt.rows[a]] = w[a]
        for j in range(n):
            v[j] -= w[a] * kkt.W[a, j]


@implements(multiply, Bordered)
def _multiply(kkt: Bordered, x: Floats, out: Floats) -> None:
    multiply(kkt.inner, x, out)
