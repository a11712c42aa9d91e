"""The back end for P = F F' + diagonal, alone or `Paired`, with rows that may be held densely.

With t = F'x as r more unknowns, the columns of F act just like rows of C. So for U = [F, C'],
G = diag(I, d[n:]) and M all that is diagonal, or 2 x 2 for a pair::

    [ M    U ] [ x ]   [ v ]
    [ U'  -G ] [ w ] = [ g ],    S = G + U' inv(M) U = R'R

That is the Woodbury formula, at O(n (r + m)^2). As it stands it fails near the optimum, where some
of M is tiny (Fine and Scheinberg 2001). It fails in two ways, with one cure each.

- A few heavy rows of U drown the rest of S in their rounding. Those rows are therefore left out of
  the sum, and folded into R by Householder reflections, whose error is that of R and not of R'R.
- x = inv(M) (v - U w) cancels. The error shows in the second block row, and is taken out by solving
  for it alone: the corrected seminormal equations (Bjorck 1987).

For a pair, in the terms of `kkt.paired` and with e the diagonal that is added to K::

    inv(M) = [a, -a*]' [a, -a*] / (e + a D) + [1, 1]' [1, 1] / (D + D*)

So either way U' inv(M) U = [F, border]' diag(weights) [F, border], plus a corner for a pair's rows.
"""

from typing import NamedTuple

import numpy as np

from ipqp import memory
from ipqp.core.rows import Csr, add_row, row_dot
from ipqp.core.state import EPS
from ipqp.kkt import products
from ipqp.kkt.interface import factor, multiply, solve
from ipqp.kkt.products import Products
from ipqp.native import blas
from ipqp.native.jit import Floats, Ints, Unchecked, implements, kernel
from ipqp.native.pointer import wide
from ipqp.tall import Tall

MOST_LOSS = 1e-5  # The relative error that summing may leave in inv(S).
WIDEN = 16  # The heavy rows grow by this factor until that holds.
BISECTIONS = 14  # In the search for the lightest heavy row.
ACCURACY = 1e-9  # Of a solution. The loop refines it further if it needs to.
MOST_PASSES = 5
REFLECTORS = 32

SQUARES, SIZES, WEIGHTS, FIRST, SECOND, COMMON = range(6)  # Lines of `by_row`.
G, SUMMED, W, STEP = range(4)  # Lines of `by_column`.
LEVEL, PASSES, CORNERED = range(3)


class Woodbury(NamedTuple):
    F: Products
    diagonal: Floats
    extra: Floats  # A pair's diagonal. Empty if there are no pairs.
    C: Csr
    rows: Ints  # Those of C that are in U. The others are always pinned.
    common: Floats  # For a pair, the sum of the two halves of C'.
    by_row: Floats
    by_column: Floats
    pull: Floats  # One for each variable.
    R: Floats  # Column-major.
    heavy: Floats  # Some rows of U, column-major.
    reflectors: Floats
    state: Ints


def work(n: int, r: int, m: int) -> tuple[float, float]:
    """Rough nanoseconds for a factorization and for a solve."""
    width = r + m
    return n * (width * (1 + width / 50) + 10) + width**3 / 30 + 3e3, n * (0.7 * width + 8) + 200


def build(F: Tall, diagonal: Floats, extra: Floats | None, C: Csr, rows: Ints) -> Woodbury:
    """`extra` is a `Paired`'s diagonal, or None."""
    (n, r), m, halves = F.shape, len(rows), 1 if extra is None else 2
    memory.require(
        8 * (n * m * halves + (len(F.parts) + 4) * (r + m) ** 2),
        f"The factor for a LowRank of shape {F.shape} with {m:,} dense rows",
    )
    operator, width = products.build(F, m), r + m
    kkt = Woodbury(
        operator,
        diagonal,
        np.empty(0) if extra is None else extra,
        C,
        rows,
        np.zeros((n * (halves - 1), m)),
        np.zeros((COMMON + 1, n)),
        np.empty((STEP + 1, width)),
        np.empty(n * halves),
        np.zeros((width, width)),
        np.empty((width, len(operator.chosen))),
        np.empty((2, REFLECTORS * width)),
        np.zeros(CORNERED + 1, np.int64),
    )
    _prepare[None](kkt, F.squares)
    return kkt


@Unchecked
def _prepare(kkt: Woodbury, squares: Floats) -> None:
    """Spread out the rows, and size each row of U with F and each row of C scaled to norm one."""
    n, C, sizes, total = len(squares), kkt.C, kkt.by_row[SIZES], 0.0
    for j in range(n):
        total += squares[j]
    for j in range(n):
        kkt.by_row[SQUARES, j], sizes[j] = squares[j], squares[j] / total if total else 0.0
    for k in range(len(kkt.rows)):
        first, last, total = C.indptr[kkt.rows[k]], C.indptr[kkt.rows[k] + 1], 0.0
        for t in range(first, last):
            total += C.data[t] ** 2
        for t in range(first, last):
            j = wide(C.indices[t])
            sizes[j % n] += C.data[t] ** 2 / total if total else 0.0
            if j < n:
                kkt.F.border[j, k] = C.data[t]
            if len(kkt.extra):
                kkt.common[j % n, k] += C.data[t]
    for j in range(len(kkt.common)):
        for k in range(len(kkt.rows)):
            kkt.state[CORNERED] |= kkt.common[j, k] != 0.0


@kernel
def _weigh(kkt: Woodbury, d: Floats) -> tuple[int, float]:
    """Invert M. Return how many weights are not zero, and their sum with F's squares."""
    n, lines, live, trace = len(kkt.diagonal), kkt.by_row, 0, 0.0
    weights, after = lines[WEIGHTS], d[n:]
    if len(kkt.extra):
        for j in range(n):
            first, second = 1.0 / (d[j] + kkt.extra[j]), 1.0 / (after[j] + kkt.extra[n + j])
            weights[j] = both = 1.0 / (first + second)
            lines[FIRST, j] = first * both if first else 0.0
            lines[SECOND, j] = second * both if second else 0.0
            lines[COMMON, j] = lines[FIRST, j] * second
    own = weights if len(kkt.extra) else d
    for j in range(n):
        weights[j] = 1.0 / max(own[j] + kkt.diagonal[j], 4 * EPS * lines[SQUARES, j])
        live, trace = live + (weights[j] != 0.0), trace + weights[j] * lines[SQUARES, j]
    if kkt.state[CORNERED]:
        for k in range(len(kkt.rows)):
            for j in range(n):
                kkt.F.border[j, k] = 0.0
            for t in range(kkt.C.indptr[kkt.rows[k]], kkt.C.indptr[kkt.rows[k] + 1]):
                j = wide(kkt.C.indices[t])
                share = lines[FIRST, j] if j < n else -lines[SECOND, j - n]
                kkt.F.border[j % n, k] += share * kkt.C.data[t]
    return live, trace


@kernel
def _divide(kkt: Woodbury, v: Floats) -> None:
    """Overwrite the variables' part of v with inv(M) times it."""
    n, lines, weights = len(kkt.diagonal), kkt.by_row, kkt.by_row[WEIGHTS]
    if not len(kkt.extra):
        for j in range(n):
            v[j] *= weights[j]
        return
    after, first, second, common = v[n:], lines[FIRST], lines[SECOND], lines[COMMON]
    for j in range(n):
        t, both = weights[j] * (first[j] * v[j] - second[j] * after[j]), v[j] + after[j]
        v[j], after[j] = common[j] * both + first[j] * t, common[j] * both - second[j] * t


@kernel
def _gather(kkt: Woodbury, x: Floats) -> None:
    """Put F' times x, or times the difference of its halves, in `kkt.F.short`."""
    n, long = len(kkt.diagonal), kkt.F.long
    for j in range(n):
        long[j] = x[j]
    after = x[n:]
    for j in range(len(kkt.extra) // 2):
        long[j] -= after[j]
    products.transposed_times(kkt.F)


@kernel
def _scatter(kkt: Woodbury, out: Floats) -> None:
    """The transpose of `_gather`."""
    n, long = len(kkt.diagonal), kkt.F.long
    products.times(kkt.F)
    for j in range(n):
        out[j] = long[j]
    after = out[n:]
    for j in range(len(kkt.extra) // 2):
        after[j] = -long[j]


@kernel
def _bar(kkt: Woodbury, count: int) -> float:
    """A heaviness that `count` rows reach, or somewhat more."""
    weights, sizes, low, high = kkt.by_row[WEIGHTS], kkt.by_row[SIZES], np.inf, 0.0
    for j in range(len(weights)):
        heaviness = weights[j] * sizes[j]
        low, high = min(low, heaviness if heaviness > 0.0 else np.inf), max(high, heaviness)
    for _ in range(BISECTIONS):
        middle, reached = np.sqrt(low) * np.sqrt(high), 0
        for j in range(len(weights)):
            reached += weights[j] * sizes[j] >= middle
        low, high = (middle, high) if reached >= count else (low, middle)
        if count <= reached <= 1.25 * count:
            break
    return low


@kernel
def _reflect(kkt: Woodbury, count: int) -> None:
    """Fold the rows `kkt.F.chosen[:count]` of U into R."""
    F, heavy, width, r = kkt.F, kkt.heavy, len(kkt.R), len(kkt.F.short)
    products.fetch(F, count)
    for i in range(count):
        root = np.sqrt(kkt.by_row[WEIGHTS, F.chosen[i]])
        for k in range(r):
            heavy[k, i] = root * F.panel[i, k]
        for k in range(r, width):
            heavy[k, i] = root * F.border[F.chosen[i], k - r] * (kkt.by_column[G, k] < np.inf)
    step, T, spare = min(REFLECTORS, width), kkt.reflectors[0], kkt.reflectors[1]
    blas.tpqrt(count, width, 0, step, kkt.R, width, heavy, heavy.shape[1], T, step, spare)


@kernel
def _decompose(kkt: Woodbury, bar: float) -> tuple[float, float]:
    """Find R. Return the relative error in inv(S), and the scaled condition number of S."""
    F, R, S, width, r = kkt.F, kkt.R, kkt.F.moments, len(kkt.R), len(kkt.F.short)
    weights, sizes, g = kkt.by_row[WEIGHTS], kkt.by_row[SIZES], kkt.by_column[G]
    for j in range(len(weights)):
        F.long[j] = 0.0 if weights[j] * sizes[j] >= bar else weights[j]
    products.sum_moments(F)
    if kkt.state[CORNERED]:
        for j in range(len(weights)):
            for i in range(r, width):
                scale = kkt.by_row[COMMON, j] * kkt.common[j, i - r]
                if scale != 0.0:
                    for k in range(i, width):
                        S[i, k] += scale * kkt.common[j, k - r]
    for i in range(width):
        for k in range(i):
            R[i, k] = S[k, i] if max(g[i], g[k]) < np.inf else 0.0
        R[i, i] = S[i, i] * (1.0 + 4 * EPS) + g[i] if g[i] < np.inf else 1.0
        kkt.by_column[SUMMED, i] = R[i, i]
    if blas.potrf(blas.UPPER, width, R, width):
        return np.inf, np.inf
    count = 0
    for j in range(len(weights) if bar < np.inf else 0):
        F.chosen[count] = j
        count += weights[j] * sizes[j] >= bar
        if count == len(F.chosen) or (count and j == len(weights) - 1):
            _reflect(kkt, count)
            count = 0
    norms, loss, condition = kkt.by_column[STEP], 0.0, 0.0
    for i in range(width):
        norms[i] = 0.0
        for k in range(i + 1):
            S[i, k] = R[i, k]
            norms[i] += R[i, k] ** 2
    blas.trtri(blas.UPPER, blas.NON_UNIT, width, S, width)
    for i in range(width):
        for k in range(i + 1):
            loss += kkt.by_column[SUMMED, k] * S[i, k] ** 2
            condition += norms[k] * S[i, k] ** 2
    return EPS * loss, condition


@implements(factor, Woodbury)
def _factor(kkt: Woodbury, d: Floats, exact: bool) -> bool:
    r, width, state = len(kkt.F.short), len(kkt.R), kkt.state
    live, trace = _weigh(kkt, d)
    if not width:
        return True
    for k in range(width):
        kkt.by_column[G, k] = 1.0 if k < r else d[len(kkt.pull) + kkt.rows[k - r]]
    while True:
        count = min((width + 8) * WIDEN ** state[LEVEL] // 8 if state[LEVEL] else 0, live)
        loss, condition = _decompose(kkt, _bar(kkt, count) if count else np.inf)
        if loss <= MOST_LOSS or count == live:
            break
        state[LEVEL] += 1
    if count == live or loss < MOST_LOSS**2:
        state[LEVEL] = max(state[LEVEL] - 1, 0)
    error, state[PASSES] = EPS * max(trace, condition), 1
    gain = max(loss, np.sqrt(EPS * error))
    while error > ACCURACY and state[PASSES] < MOST_PASSES and gain < 1.0:
        error *= gain
        state[PASSES] += 1
    return condition < np.inf


@implements(solve, Woodbury)
def _solve(kkt: Woodbury, v: Floats) -> None:
    short, pull, rows, width = kkt.F.short, kkt.pull, kkt.rows, len(kkt.R)
    g, w, step = kkt.by_column[G], kkt.by_column[W], kkt.by_column[STEP]
    r, n = len(short), len(pull)
    _divide(kkt, v)
    for k in range(width):
        w[k] = 0.0
    for _ in range(kkt.state[PASSES]):
        _gather(kkt, v)
        for k in range(width):
            step[k] = 0.0
            if k < r:
                step[k] = short[k] - w[k]
            elif g[k] < np.inf:
                step[k] = row_dot(kkt.C, rows[k - r], v)[0] - v[n + rows[k - r]] - g[k] * w[k]
        for way in (blas.TRANSPOSE, blas.PLAIN):
            blas.trsv(blas.UPPER, way, blas.NON_UNIT, width, kkt.R, width, step, 1)
        for k in range(r):
            short[k] = step[k]
        _scatter(kkt, pull)
        for k in range(width):
            w[k] += step[k]
            if k >= r:
                add_row(kkt.C, rows[k - r], step[k], pull)
        _divide(kkt, pull)
        for j in range(n):
            v[j] -= pull[j]
    for k in range(n, len(v)):
        v[k] = 0.0
    for k in range(len(rows)):
        v[n + rows[k]] = w[r + k]


@implements(multiply, Woodbury)
def _multiply(kkt: Woodbury, x: Floats, out: Floats) -> None:
    n, diagonal = len(kkt.diagonal), kkt.diagonal
    _gather(kkt, x)
    _scatter(kkt, out)
    if not len(kkt.extra):
        for j in range(n):
            out[j] += diagonal[j] * x[j]
        return
    for j in range(n):
        own = diagonal[j] * (x[j] - x[n + j])
        out[j] += kkt.extra[j] * x[j] + own
        out[n + j] += kkt.extra[n + j] * x[n + j] - own
