"""A checked problem together with its back end and memory: all that the loop needs."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from ipqp.core import loop
from ipqp.core.rows import Csr, Stack
from ipqp.core.state import Memory, Problem
from ipqp.data import compressed
from ipqp.data.arguments import Data
from ipqp.structured import Paired

NOT_CONVEX = "P is not convex: it has a negative eigenvalue that is too large to be rounding"


class Model(NamedTuple):
    key: Hashable  # Tells apart the compiled forms of the loop.
    kkt: Any
    problem: Problem
    memory: Memory
    pinned: Any  # Marks unknowns for which the back end has left no room. None if there are none.


def pose(data: Data, C: Csr | Stack, work: tuple[float, float], unchecked: bool) -> Problem:
    P, q, _, h, _, b, lb, ub, h_lower = data
    return Problem(
        C,
        P.diagonal,
        q,
        b,
        h_lower,
        h,
        lb,
        ub,
        *work,
        unchecked,
        type(P.matrix) is not Paired,
        type(C) is Stack or type(P.matrix) is Paired,
    )


def sparse_rows(data: Data) -> Csr:
    A, G = data.A, data.G
    return compressed.stack(
        compressed.sparsify(A.matrix, A.nonzeros), compressed.sparsify(G.matrix, G.nonzeros)
    )


def find_pinned(problem: Problem, memory: Memory) -> Any:
    """Mark the unknowns that the presolve takes out. The rows must be sparse."""
    pinned = np.empty(memory.entries.shape[1], bool)
    loop.find_pinned[None](problem, memory, pinned)
    return pinned
