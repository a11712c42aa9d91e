"""The back end for a `LowRank` P with many sparse rows.

It gives the system of `kkt.lowrank` to the sparse back end, with F's columns as r more rows.
"""

import numpy as np
import scipy.sparse as sp

from ipqp import memory
from ipqp.core.rows import Csr
from ipqp.core.state import EPS
from ipqp.data import compressed
from ipqp.kkt import sparse
from ipqp.kkt.interface import factor, solve
from ipqp.kkt.lowrank import ACCURACY
from ipqp.native.jit import Floats, Unchecked
from ipqp.tall import Tall

ENTRY_BYTES = 64  # For each entry of F, while it is converted and ordered.


@Unchecked
def _operate(kkt: sparse.Sparse, v: Floats, factoring: bool) -> bool:
    if factoring:
        return factor(kkt, v, True)
    solve(kkt, v)
    return True


class Lifted:
    """A `hosted.Host` for P = F F' + diag(diagonal), or, given `extra`, for its `Paired` form."""

    def __init__(self, F: Tall, diagonal: Floats, extra: Floats | None, C: Csr) -> None:
        what = f"A sparse factor for {len(C.indptr) - 1:,} rows and a LowRank of shape {F.shape}"
        memory.require(ENTRY_BYTES * F.size * (1 if extra is None else 2), what)
        columns, rest = sp.csr_array(F.rows(np.arange(len(F))).T), sp.diags_array(diagonal)
        self._squares = F.squares
        if extra is not None:
            columns, self._squares = sp.hstack((columns, -columns)), np.tile(F.squares, 2)
            rest = sp.block_array([[rest, -rest], [-rest, rest]]) + sp.diags_array(extra)
        self._columns, self._rest = sp.csr_array(columns), sp.csr_array(rest)
        rows = compressed.stack(C, compressed.canonical("F", self._columns))
        n = len(self._squares)
        equalities = np.arange(len(rows.indptr) - 1) < len(C.indptr) - 1
        P = compressed.canonical("P", self._rest)
        self._kkt = sparse.build(P, rows, n, None, equalities)
        self.work = self._kkt.factor_work, self._kkt.solve_work + 2e4

    def multiply(self, x: Floats) -> Floats:
        return self._rest @ x + (self._columns @ x) @ self._columns

    def factor(self, d: Floats) -> bool:
        n, d = len(self._squares), np.concatenate((d, np.ones(self._columns.shape[0])))
        d[:n] = np.maximum(d[:n], 4 * EPS * self._squares)
        self._cancels = EPS * (self._squares / (d[:n] + self._rest.diagonal())).sum() > ACCURACY
        return _operate[None](self._kkt, d, True)

    def solve(self, v: Floats) -> None:
        n, N = len(self._squares), len(v)
        u = np.concatenate((v, np.zeros(self._columns.shape[0])))
        _operate[None](self._kkt, u, False)
        if self._cancels:
            correction = np.concatenate((np.zeros(N), u[N:] - self._columns @ u[:n]))
            _operate[None](self._kkt, correction, False)
            u += correction
        v[:] = u[:N]
