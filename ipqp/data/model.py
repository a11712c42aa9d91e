"""Chooses the back end that suits a problem's structure, and builds it."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from ipqp.core import loop, state
from ipqp.core.rows import Csr, Stack
from ipqp.core.state import Memory, Problem
from ipqp.data import compressed
from ipqp.data.arguments import Data, Square, no_rows
from ipqp.kkt import bordered, dense, paired
from ipqp.structured import LowRank, Paired

SMALL = 15e3  # Nanoseconds for a dense factorization that no sparse analysis could pay for.
FULL = 0.25  # The share of nonzeros from which the data counts as dense without an analysis.
NOT_CONVEX = "P is not convex: it has a negative eigenvalue that is too large to be rounding"


class Model(NamedTuple):
    """All that the loop needs."""

    key: Hashable  # Tells apart the compiled forms of the loop.
    kkt: Any
    problem: Problem
    memory: Memory
    factor_work: float  # Rough nanoseconds.
    solve_work: float
    unchecked: bool  # Whether the loop has yet to prove P convex.
    pinned: Any  # Unknowns for which the back end has left no room, or None.


def pose(data: Data, C: Csr | Stack) -> Problem:
    return Problem(C, data.P.diagonal, data.q, data.b, data.h_lower, data.h, data.lb, data.ub)


def find_pinned(problem: Problem, memory: Memory) -> Any:
    pinned = np.empty(memory.entries.shape[1], bool)
    loop.find_pinned[None](problem, memory, pinned)
    return pinned


def build(data: Data, previous: Model | None = None) -> Model:
    """`previous` lends its ordering if the pattern is the same. It is left as it was."""
    P, A, G, n = data.P, data.A, data.G, len(data.q)
    memory = state.allocate(n, A.rows + G.rows)
    if isinstance(P.matrix, Paired | LowRank):
        return _structured(data, memory)
    wide = A.wide + G.wide
    work = dense.work(n, wide)
    nonzeros = P.nonzeros + A.nonzeros + G.nonzeros
    thin = nonzeros < FULL * n * (n + A.rows + G.rows) and P.nonzeros < FULL * n * (n + wide)
    if thin and (work[0] > SMALL or A.rows + G.rows > 50 * n + 1000):
        model = _sparse(data, memory, previous)
        if model.factor_work + 4 * model.solve_work < 1.5 * (work[0] + 4 * work[1]):
            return model
    return _dense(data, memory, work)


def _dense(data: Data, memory: Memory, work: tuple[float, float]) -> Model:
    P, A, G, n = data.P.matrix, data.A, data.G, len(data.q)
    if type(P) is Csr:
        P = compressed.densify(P, n)
    if A.span is None:
        A = dense_block(A.matrix, n)
    if G.span is None:
        G = dense_block(G.matrix, n)
    span = np.concatenate((A.span, G.span)) if A.rows and G.rows else A.span if A.rows else G.span
    C = Stack(A.matrix, G.matrix, span)
    kkt = dense.build(P, C, n, len(span))
    return Model("dense", kkt, pose(data, C), memory, *work, data.P.nonzeros > 0, None)


def dense_block(M: Any, n: int) -> Any:
    from ipqp.data.arguments import block

    return block("", compressed.densify(M, n), n)


def _rows(data: Data) -> Csr:
    return compressed.stack(*(compressed.sparsify(M.matrix, M.nonzeros) for M in (data.A, data.G)))


def _sparse(data: Data, memory: Memory, previous: Model | None) -> Model:
    from ipqp.kkt import sparse

    n, problem = len(data.q), pose(data, _rows(data))
    if data.P.nonzeros:
        P = compressed.sparsify(data.P.matrix, data.P.nonzeros)
        P = Csr(P.indptr, P.indices[: P.indptr[-1]], P.data[: P.indptr[-1]])
    else:
        P = Csr(np.zeros(n + 1, np.uint32), np.empty(0, np.uint32), np.empty(0))
    if not sparse.is_convex(P):
        raise ValueError(NOT_CONVEX)
    pinned = find_pinned(problem, memory)
    kkt = sparse.build(P, problem.C, n, pinned)
    return Model("sparse", kkt, problem, memory, kkt.factor_work, kkt.solve_work, False, pinned)


def _structured(data: Data, memory: Memory) -> Model:
    """[rows around] [the paired reduction around] a dense or low-rank matrix."""
    P, n, problem = data.P, len(data.q), pose(data, _rows(data))
    pairs = P.matrix if isinstance(P.matrix, Paired) else None
    key, kkt, (factor_work, solve_work) = _core(pairs.K if pairs else P)
    unchecked = bool(pairs and pairs.check and key == "dense")
    if pairs:
        key, kkt = "paired " + key, paired.build(kkt, pairs.diagonal)
    rows, pinned = len(problem.C.indptr) - 1, None
    if rows > 8:
        pinned = find_pinned(problem, memory)
        pinned[:n] = False
        rows -= int(pinned.sum())
    kkt = bordered.build(kkt, problem.C, n, rows)
    solve_work += n * (rows + 10)
    return Model(
        key, kkt, problem, memory, factor_work + rows * solve_work, solve_work, unchecked, pinned
    )


def _core(P: Square) -> tuple[str, Any, tuple[float, float]]:
    """A back end for P alone, with its key and work."""
    n, none = len(P.diagonal), no_rows(len(P.diagonal))
    if isinstance(P.matrix, LowRank):
        raise NotImplementedError
    C = Stack(none.matrix, none.matrix, none.span)
    return "dense", dense.build(compressed.densify(P.matrix, n), C, n, 0), dense.work(n, 0)
