"""A light presolve that changes limits only, so that the matrices stay the caller's.

Fixed variables are held in place, and rows that limit nothing are left out. A row with one nonzero
becomes a bound, and gets that bound's multiplier back afterwards.
"""

import numpy as np

from ipqp.core.rows import Csr, Stack, column, row
from ipqp.core.state import (
    EPS,
    EQUALITY,
    FIXED,
    FREE,
    INEQUALITY,
    INFINITE,
    LOOSE,
    Entries,
    Info,
    Point,
    Problem,
    Sides,
)
from ipqp.native.hints import short_loops, vector_loops
from ipqp.native.jit import Floats, kernel

SEVERAL, NONE = -2, -1


@kernel
def lone_nonzero(C: Csr | Stack, i: int) -> tuple[int, float]:
    """The column and value of a row's only nonzero; else SEVERAL or NONE for the column."""
    values, columns = row(C, i)
    j, a = NONE, 0.0
    for t in range(len(values)):
        if values[t] != 0.0:
            if j != NONE:
                return SEVERAL, 0.0
            j, a = np.int64(column(columns, t)), values[t]  # type: ignore[assignment]
    return j, a


@kernel
def presolve(problem: Problem, e: Entries, point: Point, sides: Sides, info: Info) -> int:
    """Fill in the limits and sides. Return the number of sides, or -1 if two limits cross."""
    short_loops()
    n, p, N = len(problem.q), len(problem.b), len(e.lo)
    info.borrowed = False
    for k in range(N):
        if n <= k < n + p:
            lo = hi = problem.b[k - n]
        else:
            i = k if k < n else k - n - p
            lower, upper = (problem.lb, problem.ub) if k < n else (problem.h_lower, problem.h)
            lo = lower[i] if len(lower) and lower[i] > -INFINITE else -np.inf
            hi = upper[i] if len(upper) and upper[i] < INFINITE else np.inf
        if lo > hi or lo == np.inf or hi == -np.inf:
            return -1
        e.lo[k], e.hi[k], e.kind[k] = lo, hi, INEQUALITY
        e.lo_from[k] = e.hi_from[k] = k
        # A row that contradicts a bound, or itself, stays: the loop then finds the certificate.
        j, a = lone_nonzero(problem.C, k - n) if k >= n else (SEVERAL, 0.0)
        if j == NONE and lo <= 0.0 <= hi:
            e.kind[k] = LOOSE
        elif j >= 0:
            lo, hi = (lo / a, hi / a) if a > 0.0 else (hi / a, lo / a)
            if lo <= e.hi[j] and hi >= e.lo[j]:
                e.kind[k] = LOOSE
                if lo > e.lo[j]:
                    e.lo[j], e.lo_from[j], info.borrowed = lo, k, True
                if hi < e.hi[j]:
                    e.hi[j], e.hi_from[j], info.borrowed = hi, k, True

    count = 0
    for k in range(N):
        lo, hi, first = e.lo[k], e.hi[k], count
        point.held[k] = FREE
        if e.kind[k] == LOOSE:
            continue
        if hi - lo <= 16 * EPS * min(abs(lo), abs(hi)) < np.inf:
            e.kind[k], point.held[k] = EQUALITY, FIXED
            continue
        if lo > -np.inf:
            sides.at[count], sides.sign[count], sides.limit[count] = k, -1.0, -lo
            count += 1
        if hi < np.inf:
            sides.at[count], sides.sign[count], sides.limit[count] = k, 1.0, hi
            count += 1
        if count == first:
            e.kind[k] = LOOSE
    return count


@kernel
def restore(C: Csr | Stack, e: Entries, x: Floats, w: Floats, answer: Floats, info: Info) -> None:
    """Write [x; w] in the caller's terms: a bound's multiplier goes to the row it came from."""
    vector_loops()
    n = len(answer) - len(w)
    out = answer[n:]
    for k in range(len(w)):
        out[k] = w[k]
    for j in range(n):
        answer[j] = x[j]
    for j in range(n if info.borrowed else 0):
        k = e.hi_from[j] if w[j] > 0.0 else e.lo_from[j]
        if k != j:
            out[k], out[j] = w[j] / lone_nonzero(C, k - n)[1], 0.0
