"""The paper's reduction (its section 5.2) of a 2n x 2n system to one of order n.

    [ K + D    -K    ] [ u  ]   [ r  ]
    [  -K     K + D* ] [ u* ] = [ r* ]

Rotating by [[I, -I], [I, I]] / sqrt(2) makes the block of u + u* diagonal. Eliminating it leaves,
for the difference t = u - u*, with the shares a = D* / (D + D*) and a* = D / (D + D*):

    (K + a D) t = a r - a* r*
    u = (r + r*) / (D + D*) + a t,    u* = (r + r*) / (D + D*) - a* t

Another back end, with no rows, holds K. This one has no rows either: see `bordered`.
"""

from typing import Any, NamedTuple

import numpy as np

from ipqp.kkt.interface import factor, multiply, solve
from ipqp.native.jit import Floats, implements


class Pairs(NamedTuple):
    inner: Any
    extra: Floats  # Added to the diagonal of P.
    vectors: Floats  # a, a*, 1 / (D + D*), and two to work in.


def build(inner: Any, extra: Floats) -> Pairs:
    return Pairs(inner, extra, np.empty((5, len(extra) // 2)))


@implements(factor, Pairs)
def _factor(kkt: Pairs, d: Floats, exact: bool) -> bool:
    n, vectors = len(d) // 2, kkt.vectors
    for j in range(n):
        # In reciprocals, a pinned variable is no special case.
        first, second = 1.0 / (d[j] + kkt.extra[j]), 1.0 / (d[n + j] + kkt.extra[n + j])
        vectors[3, j] = 1.0 / (first + second)
        vectors[0, j] = first * vectors[3, j] if first else 0.0
        vectors[1, j] = second * vectors[3, j] if second else 0.0
        vectors[2, j] = vectors[0, j] * second
    return factor(kkt.inner, vectors[3], exact)


@implements(solve, Pairs)
def _solve(kkt: Pairs, v: Floats) -> None:
    n, first, second, t = len(v) // 2, kkt.vectors[0], kkt.vectors[1], kkt.vectors[3]
    upper = v[n:]
    for j in range(n):
        t[j] = first[j] * v[j] - second[j] * upper[j]
    solve(kkt.inner, t)
    for j in range(n):
        common = (v[j] + upper[j]) * kkt.vectors[2, j]
        v[j], upper[j] = common + first[j] * t[j], common - second[j] * t[j]


@implements(multiply, Pairs)
def _multiply(kkt: Pairs, x: Floats, out: Floats) -> None:
    n, t, Kt = len(x) // 2, kkt.vectors[3], kkt.vectors[4]
    for j in range(n):
        t[j] = x[j] - x[n + j]
    multiply(kkt.inner, t, Kt)
    for j in range(n):
        out[j] = kkt.extra[j] * x[j] + Kt[j]
        out[n + j] = kkt.extra[n + j] * x[n + j] - Kt[j]
