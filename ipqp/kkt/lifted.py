"""The back end for a `LowRank` P with many sparse rows.

It gives the system of `kkt.lowrank` to the sparse back end, with F's columns as r more rows.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ipqp import memory
from ipqp.core.rows import Csr, add_row, row_dot
from ipqp.core.state import EPS
from ipqp.data import compressed
from ipqp.kkt import sparse
from ipqp.kkt.interface import factor, multiply, solve
from ipqp.kkt.lowrank import ACCURACY
from ipqp.native.jit import Floats, implements
from ipqp.tall import Tall

ENTRY_BYTES = 64  # For each entry of F, while it is converted and ordered.


class Lifted(NamedTuple):
    inner: sparse.Sparse
    columns: Csr  # F', or [F', -F'] for a pair.
    squares: Floats  # The diagonal of the part of P that those make,
    rest: Floats  # and of the rest.
    vectors: Floats  # Two of the inner system's order.
    cancels: Floats  # The error that cancellation may leave in a solution.


def build(F: Tall, diagonal: Floats, extra: Floats | None, C: Csr) -> Lifted:
    """`extra` is a `Paired`'s diagonal, or None."""
    m, r = len(C.indptr) - 1, F.shape[1]
    what = f"A sparse factor for {m:,} rows and a LowRank of shape {F.shape}"
    memory.require(ENTRY_BYTES * F.size * (1 if extra is None else 2), what)
    part, rest = sp.csr_array(F.rows(np.arange(len(F))).T), sp.diags_array(diagonal)
    squares = F.squares
    if extra is not None:
        part, squares = sp.hstack((part, -part)), np.tile(squares, 2)
        rest = sp.block_array([[rest, -rest], [-rest, rest]]) + sp.diags_array(extra)
    n, columns = len(squares), compressed.canonical("F", sp.csr_array(part))
    P = compressed.canonical("P", sp.csr_array(rest))
    inner = sparse.build(P, compressed.stack(C, columns), n, None, np.arange(m + r) < m)
    return Lifted(inner, columns, squares, rest.diagonal(), np.empty((2, n + m + r)), np.empty(1))


@implements(factor, Lifted)
def _factor(kkt: Lifted, d: Floats, exact: bool) -> bool:
    longer, total = kkt.vectors[0], 0.0
    for k in range(len(longer)):
        longer[k] = d[k] if k < len(d) else 1.0
    for j in range(len(kkt.squares)):
        longer[j] = max(d[j], 4 * EPS * kkt.squares[j])
        total += kkt.squares[j] / (longer[j] + kkt.rest[j])
    kkt.cancels[0] = EPS * total
    return factor(kkt.inner, longer, exact)


@implements(solve, Lifted)
def _solve(kkt: Lifted, v: Floats) -> None:
    u, correction, N = kkt.vectors[0], kkt.vectors[1], len(v)
    for k in range(len(u)):
        u[k], correction[k] = v[k] if k < N else 0.0, 0.0
    solve(kkt.inner, u)
    if kkt.cancels[0] > ACCURACY:
        for k in range(N, len(u)):
            correction[k] = u[k] - row_dot(kkt.columns, k - N, u)[0]
        solve(kkt.inner, correction)
    for k in range(N):
        v[k] = u[k] + correction[k]


@implements(multiply, Lifted)
def _multiply(kkt: Lifted, x: Floats, out: Floats) -> None:
    multiply(kkt.inner, x, out)
    for k in range(len(kkt.columns.indptr) - 1):
        add_row(kkt.columns, k, row_dot(kkt.columns, k, x)[0], out)
