"""Chooses the back end by a problem's structure, whatever containers it came in, and builds it."""

from typing import Any

import numpy as np

from ipqp.core import state
from ipqp.core.rows import Csr, Stack
from ipqp.core.state import Memory
from ipqp.data import compressed
from ipqp.data.arguments import Data, block
from ipqp.data.model import NOT_CONVEX, Model, find_pinned, pose, sparse_rows
from ipqp.kkt import dense

SMALL = 30e3  # Nanoseconds for a dense factorization too quick for a sparse analysis to repay.
FULL = 0.25  # The share of nonzeros from which the data counts as dense without an analysis.


def build(data: Data, previous: Model | None = None) -> Model:
    """`previous` lends its ordering if the pattern is the same. It stays fit for use."""
    P, A, G, n = data.P, data.A, data.G, len(data.q)
    m, wide = A.rows + G.rows, A.wide + G.wide
    memory = state.allocate(n, m)
    if not isinstance(P.matrix, (np.ndarray, Csr)):
        from ipqp.data import composed  # Imports here and below spare dense users their time.

        return composed.build(data, memory)
    work = dense.work(n, wide)
    if (
        work[0] + (m - wide) * n > SMALL
        and P.nonzeros + A.nonzeros + G.nonzeros < FULL * n * (n + m)
        and (P.nonzeros < FULL * n * (n + wide) or (G.span is None and m > 8 * n))
    ):
        model = _sparse(data, memory, previous)
        if model.problem.factor_work + 4 * model.problem.solve_work < 1.5 * (work[0] + 4 * work[1]):
            return model
        data = data._replace(P=P._replace(convex=True))  # The sparse analysis has proved that.
    return _dense(data, memory, work)


def _dense(data: Data, memory: Memory, work: tuple[float, float]) -> Model:
    A, G, n = data.A, data.G, len(data.q)
    if A.span is None:
        A = block("A", compressed.densify(A.matrix, n), n)
    if G.span is None:
        G = block("G", compressed.densify(G.matrix, n), n)
    span = np.concatenate((A.span, G.span)) if A.rows and G.rows else A.span if A.rows else G.span
    C = Stack(A.matrix, G.matrix, span)
    P = data.P
    matrix = compressed.densify(P.matrix, n) if P.coupled else P.diagonal[None]
    kkt = dense.build(matrix, C, n, len(span))
    return Model("dense", kkt, pose(data, C, work, P.nonzeros > 0 and not P.convex), memory, None)


def _same_pattern(M: Csr, other: Any) -> bool:
    return np.array_equal(M.indptr, other.indptr) and np.array_equal(M.indices, other.indices)


def _sparse(data: Data, memory: Memory, previous: Model | None) -> Model:
    from ipqp.kkt import sparse

    n, C = len(data.q), sparse_rows(data)
    if data.P.nonzeros:
        P = compressed.sparsify(data.P.matrix, data.P.nonzeros)
    else:
        P = Csr(np.zeros(n + 1, np.uint32), np.empty(0, np.uint32), np.empty(0))
    old = previous if previous and previous.key == "sparse" else None
    if not (data.P.convex or (old and old.kkt.P is P) or sparse.is_convex(P)):
        raise ValueError(NOT_CONVEX)
    pinned = find_pinned(pose(data, C, (0.0, 0.0), False), memory)
    if (
        old
        and _same_pattern(P, old.kkt.P)
        and _same_pattern(C, old.problem.C)
        and np.array_equal(pinned, old.pinned)
    ):
        kkt = sparse.rebind(old.kkt, P, C)
    else:
        kkt = sparse.build(P, C, n, pinned)
    problem = pose(data, C, (kkt.factor_work, kkt.solve_work), False)
    return Model("sparse", kkt, problem, memory, pinned)
