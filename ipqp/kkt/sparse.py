"""The back end for sparse problems: one sparse L D L' of the whole matrix::

[ P + diag(d[:n])        C'       ]
[        C         -diag(d[n:])   ]
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ipqp.core import convexity
from ipqp.core.rows import Csr
from ipqp.kkt.interface import factor, multiply, solve
from ipqp.ldl.analysis import analyse
from ipqp.ldl.layout import Ldl
from ipqp.ldl.numeric import factorize
from ipqp.ldl.substitution import substitute
from ipqp.native.hints import short_loops
from ipqp.native.jit import Floats, Unchecked, implements
from ipqp.native.pointer import at


class Sparse(NamedTuple):
    """The values of P and C are read at every factorization, so they may change between solves."""

    P: Csr
    C_data: Floats
    ldl: Ldl
    factor_work: float  # Estimates, in nanoseconds.
    solve_work: float


def build(
    P: Csr,
    C: Csr,
    n: int,
    absent: NDArray[np.bool_] | None = None,
    equalities: NDArray[np.bool_] | None = None,
) -> Sparse:
    """Order and analyse the matrix. Unknowns marked `absent` stay pinned, and cost nothing."""
    if absent is None:
        absent = np.zeros(n + len(C.indptr) - 1, np.bool_)
    if equalities is None:
        equalities = np.ones(len(C.indptr) - 1, np.bool_)
    return Sparse(P, C.data, *analyse(P, C, absent, equalities))


def rebind(kkt: Sparse, P: Csr, C: Csr) -> Sparse:
    """The back end for new values in the same pattern. It shares the old one's factor."""
    return kkt._replace(P=P, C_data=C.data)


class _Work(NamedTuple):
    """The vectors that `convexity.is_convex` works in."""

    d: Floats
    weight: Floats
    rhs: Floats
    pull: Floats


def is_convex(P: Csr) -> bool:
    """The test of `core.convexity`, with a factor only of the rows that could fail it."""
    n = len(P.indptr) - 1
    diagonal, alone = np.empty(n), np.empty(n, np.bool_)
    if _is_dominant[None](P, diagonal, alone):
        return True
    no_rows = Csr(P.indptr[:1], P.indices[:0], P.data[:0])
    kkt = Sparse(P, no_rows.data, *analyse(P, no_rows, alone, alone[:0], factors=1))
    return _is_convex[None](kkt, diagonal, np.empty((4, n)))


@Unchecked
def _is_dominant(P: Csr, diagonal: Floats, alone: NDArray[np.bool_]) -> bool:
    """Whether Gershgorin's discs prove convexity. Also finds the rows that are convex `alone`."""
    short_loops()
    start, columns, values, dominant = at(P.indptr, 0), at(P.indices, 0), at(P.data, 0), True
    for i in range(len(diagonal)):
        own = others = 0.0
        for e in range(start[i], start[i + 1]):
            own += values[e] * (columns[e] == i)
            others += abs(values[e]) * (columns[e] != i)
        dominant &= others <= (1.0 + convexity.TOLERANCE) * own
        diagonal[i], alone[i] = own, (others == 0.0) & (own >= 0.0)
    return dominant


@Unchecked
def _is_convex(kkt: Sparse, diagonal: Floats, work: Floats) -> bool:
    system: Any = _Work(work[0], work[1], work[2], work[3])
    return convexity.is_convex(kkt, diagonal, system)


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
