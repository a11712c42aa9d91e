"""Builds the back end for a structured P: rows, around pairs if any, around a core."""

from typing import Any

from ipqp.core.rows import Stack
from ipqp.core.state import Memory
from ipqp.data import compressed
from ipqp.data.arguments import Data, Square, no_rows
from ipqp.data.model import Model, find_pinned, pose, sparse_rows
from ipqp.kkt import bordered, dense, paired
from ipqp.structured import LowRank, Paired

FEW_ROWS = 8  # Not worth asking the presolve how many it leaves.


def build(data: Data, memory: Memory) -> Model:
    P, n, C = data.P, len(data.q), sparse_rows(data)
    pairs = P.matrix if isinstance(P.matrix, Paired) else None
    key, kkt, (factor_work, solve_work) = _core(pairs.K if pairs else P)
    unchecked = bool(pairs and pairs.check and key == "dense" and not P.convex)
    if pairs:
        key, kkt = "paired " + key, paired.build(kkt, pairs.diagonal)
    rows, pinned = len(C.indptr) - 1, None
    if rows > FEW_ROWS:
        pinned = find_pinned(pose(data, C, (0.0, 0.0), False), memory)
        pinned[:n] = False
        rows -= int(pinned.sum())
    solve_work += n * (rows + 10)
    problem = pose(data, C, (factor_work + rows * solve_work, solve_work), unchecked)
    return Model(key, bordered.build(kkt, C, n, rows), problem, memory, pinned)


def _core(P: Square) -> tuple[str, Any, tuple[float, float]]:
    """A back end for P alone, with its key and work."""
    n, none = len(P.diagonal), no_rows(len(P.diagonal))
    if isinstance(P.matrix, LowRank):
        raise NotImplementedError
    C = Stack(none.matrix, none.matrix, none.span)
    return "dense", dense.build(compressed.densify(P.matrix, n), C, n, 0), dense.work(n, 0)
