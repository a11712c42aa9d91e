"""The back end for sparse problems: one sparse L D L' of the whole matrix::

[ P + diag(d[:n])        C'       ]
[        C         -diag(d[n:])   ]
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ipqp.core.rows import Csr
from ipqp.kkt.interface import factor, multiply, solve
from ipqp.ldl.analysis import analyse
from ipqp.ldl.convexity import is_convex
from ipqp.ldl.layout import Ldl
from ipqp.ldl.numeric import factorize
from ipqp.ldl.pointer import at, short_loops
from ipqp.ldl.substitution import substitute
from ipqp.native.jit import Floats, implements

__all__ = ["Sparse", "build", "is_convex"]


class Sparse(NamedTuple):
    """The values of P and C are read at every factorization, so they may change between solves."""

    P: Csr
    C_data: Floats
    ldl: Ldl
    factor_work: float  # Estimates, in nanoseconds.
    solve_work: float


def build(P: Csr, C: Csr, n: int, absent: NDArray[np.bool_] | None = None) -> Sparse:
    """Order and analyse the matrix. Unknowns marked `absent` stay pinned, and cost nothing."""
    if absent is None:
        absent = np.zeros(n + len(C.indptr) - 1, np.bool_)
    return Sparse(P, C.data, *analyse(P, C, absent))


@implements(factor, Sparse)
def _factor(kkt: Sparse, d: Floats, exact: bool) -> bool:
    return factorize(kkt.ldl, kkt.P.data, kkt.C_data, d)


@implements(solve, Sparse)
def _solve(kkt: Sparse, v: Floats) -> None:
    substitute(kkt.ldl, v)


@implements(multiply, Sparse)
def _multiply(kkt: Sparse, x: Floats, out: Floats) -> None:
    short_loops()
    start, columns, values = at(kkt.P.indptr, 0), at(kkt.P.indices, 0), at(kkt.P.data, 0)
    for i in range(len(kkt.P.indptr) - 1):
        product = 0.0
        for e in range(start[i], start[i + 1]):
            product += values[e] * x[columns[e]]
        out[i] = product
