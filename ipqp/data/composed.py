"""Builds the back end for a `Paired` or `LowRank` P: whichever is quickest for its shape."""

from typing import Any

import numpy as np

from ipqp import tall
from ipqp.core.rows import Csr, Stack
from ipqp.core.state import Memory
from ipqp.data import choice, compressed
from ipqp.data.arguments import Data, Square, no_rows
from ipqp.data.model import Model, find_pinned, pose, sparse_rows
from ipqp.kkt import bordered, dense, lowrank, paired
from ipqp.memory import require
from ipqp.native.jit import Floats
from ipqp.structured import LowRank, Paired

FEW_ROWS = 8  # Not worth asking the presolve how many it leaves.
SOLVES = 6  # Solves and products in an iteration.
LIFT_FROM = 150  # With fewer rows, dense arithmetic on them is quick whatever their pattern.
LIFT_GAIN = 5  # How many times fewer operations the sparse back end needs, to be the quicker.


def build(data: Data, memory: Memory) -> Model:
    P = data.P.matrix
    K, extra = (P.K, P.diagonal) if isinstance(P, Paired) else (data.P, None)
    if not isinstance(K.matrix, LowRank):
        return _paired(data, memory, K)
    F: tall.Tall = K.matrix.F
    (n, r), rows = F.shape, data.A.wide + data.G.wide
    formed, factored = dense.work(n, rows), lowrank.work(n, r, rows)
    if formed[0] + SOLVES * formed[1] > factored[0] + SOLVES * factored[1] or _lifts(data, r):
        return _low_rank(data, memory, F, K.matrix.diagonal, extra)
    # Too small or too wide to gain from its form.
    require(8 * n * (n + r), f"A dense P of order {n:,}")
    K = Square(tall.outer(F.rows(np.arange(n))), K.diagonal, n * n, True)
    np.fill_diagonal(K.matrix, K.diagonal)
    return choice.build(data._replace(P=K)) if extra is None else _paired(data, memory, K)


def _low_rank(
    data: Data, memory: Memory, F: tall.Tall, diagonal: Floats, extra: Floats | None
) -> Model:
    n, C = len(data.q), sparse_rows(data)
    if _lifts(data, F.shape[1]):
        from ipqp.kkt import lifted

        wider = lifted.build(F, diagonal, extra, C)
        work = wider.inner.factor_work, wider.inner.solve_work
        return Model("lifted", wider, pose(data, C, work, False), memory, None)
    pinned = _pinned_rows(data, memory, C)
    rows = np.arange(len(C.indptr) - 1) if pinned is None else np.flatnonzero(~pinned[n:])
    kkt, work = lowrank.build(F, diagonal, extra, C, rows), lowrank.work(*F.shape, len(rows))
    return Model("low rank", kkt, pose(data, C, work, False)._replace(shrinks=True), memory, pinned)


def _lifts(data: Data, r: int) -> bool:
    """Whether the rows are so many and so sparse that the sparse back end should have them."""
    rows, per_column = data.A.wide + data.G.wide, (data.A.nonzeros + data.G.nonzeros) / len(data.q)
    return rows >= LIFT_FROM and (r + rows) ** 2 > LIFT_GAIN * (r + 4 * per_column + 20) ** 2


def _pinned_rows(data: Data, memory: Memory, C: Csr) -> Any:
    """As `Model.pinned`, for a back end that has room for every variable."""
    if len(C.indptr) - 1 <= FEW_ROWS:
        return None
    pinned = find_pinned(pose(data, C, (0.0, 0.0), False), memory)
    pinned[: len(data.q)] = False
    return pinned


def _paired(data: Data, memory: Memory, K: Square) -> Model:
    """Rows, around pairs, around a dense K."""
    P, n, C = data.P.matrix, len(K.diagonal), sparse_rows(data)
    assert isinstance(P, Paired)
    none, pinned = no_rows(n), _pinned_rows(data, memory, C)
    rows = len(C.indptr) - 1 - (0 if pinned is None else int(pinned.sum()))
    core = dense.build(
        compressed.densify(K.matrix, n), Stack(none.matrix, none.matrix, none.span), n, 0
    )
    kkt = bordered.build(paired.build(core, P.diagonal), C, 2 * n, rows)
    factor_work, solve_work = dense.work(n, 0)
    solve_work += 2 * n * (rows + 10)
    work = factor_work + rows * solve_work, solve_work
    unchecked = P.check and not (data.P.convex or K.convex)
    return Model("paired dense", kkt, pose(data, C, work, unchecked), memory, pinned)
