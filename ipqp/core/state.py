"""The problem as the loop sees it, and everything that the loop remembers.

The n variables and the m rows of C = [A; G] are treated alike, as N = n + m *entries*. Entry k has
a value v[k] (v = [x; Cx]), limits lo[k] <= v[k] <= hi[k] and a multiplier w[k] (w = [z_box; y; z]).
Each finite limit of an inequality is a *side*, with a slack s > 0 and a multiplier z > 0.
"""

import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ipqp.core.rows import Csr, Stack
from ipqp.native.jit import Floats, kernel

Codes = NDArray[np.uint32]
Info = Any  # One record of dtype INFO.

EPS = float(np.finfo(float).eps)
INFINITE = 9e19  # Limits this large, such as the customary 1e20, are no limits.

# How the loop ended. CROSSED is a lower limit above its upper one.
RUNNING, OPTIMAL, INFEASIBLE, RAY, MAX_ITER, STALLED, CROSSED, NONCONVEX = range(8)
# What the loop does next.
COLD, WARM, START, INTERIOR, ASSESS, ACTIVE_SET = range(6)
# What an entry is. A LOOSE variable has no limits; a LOOSE row is left out.
LOOSE, INEQUALITY, EQUALITY = range(3)
# Where an entry is held.
FREE, AT_LOWER, AT_UPPER, FIXED = range(4)


class Problem(NamedTuple):
    """The caller's data, but for P, which the back end holds. Absent limits are empty."""

    C: Csr | Stack
    diagonal: Floats  # of P
    q: Floats
    b: Floats
    h_lower: Floats
    h: Floats
    lb: Floats
    ub: Floats
    factor_work: float  # Rough nanoseconds.
    solve_work: float
    unchecked: bool  # Whether the loop has to prove P convex.


class Settings(NamedTuple):
    eps_abs: float
    eps_rel: float
    max_iter: int
    loqo: bool
    polish: bool


class Entries(NamedTuple):
    lo: Floats
    hi: Floats
    unit: Floats  # The natural size of v[k]. That of w[k] is info.cost / unit[k].
    kind: Codes
    owner: Codes  # The entries that gave x[j] its lower (at 2j) and upper (2j + 1) limit.


class Point(NamedTuple):
    v: Floats
    w: Floats
    held: Codes
    residual: Floats  # Px + q + C'w + z_box


class Products(NamedTuple):
    """Of the point that was last assessed."""

    Px: Floats
    Aty: Floats
    Gtz: Floats
    size: Floats  # [|x|; |C||x|]


class Sides(NamedTuple):
    """Side i reads  sign[i] * (limit[i] - v[at[i]]) = s[i]."""

    at: Codes
    sign: Floats
    s: Floats
    z: Floats
    shortfall: Floats  # The left of that equation less the right.
    aim: Floats  # The change in s * z that the next direction is to make.


class Direction(NamedTuple):
    step: Floats  # [dx; dw of the rows]
    ds: Floats
    dz: Floats


class System(NamedTuple):
    """The Newton system, and room to refine its solutions."""

    d: Floats
    theta: Floats  # The sum of z / s over an entry's sides.
    pull: Floats
    rhs: Floats
    weight: Floats
    basis: Floats


SUMMARY = ("objective", "dual_objective", "gap", "primal_residual", "dual_residual", "iterations")
summary = struct.Struct("5dq").unpack_from  # Those fields of an INFO, faster than NumPy gives them.
INFO = np.dtype(
    [
        # For the driver. The objective and errors are those of the best point so far.
        *((name, np.int64 if name == "iterations" else float) for name in SUMMARY),
        ("status", np.int64),
        ("merit", float),  # The worst error over its tolerance: 1 or less is optimal.
        ("latest", float, 4),  # The objective and errors of the latest point.
        ("step", float),
        ("phase", np.int64),
        ("offset", float),  # A constant in the objective.
        ("stepwise", np.int64),  # Whether q is the gradient at x, to be renewed after each move.
        ("convex", np.int64),  # Whether P has been proved convex.
        ("any_point", np.int64),  # Whether a feasible point is all that is wanted.
        ("scaled", np.int64),  # Whether `unit` has been equilibrated for this P and C.
        ("factored", np.int64),  # Whether the factor is that of the trial point's active set.
        ("exact", np.int64),  # Whether rough factors have proved too rough.
        # The interior iterate. Errors and sizes are in natural units.
        ("sides", np.int64),
        ("cost", float),  # The natural size of s * z.
        ("quadratic", np.int64),
        ("primal_reach", float),
        ("dual_reach", float),
        ("short_steps", np.int64),
        ("effort", float),  # The cost of a factorization, in solves.
        ("restarts", np.int64),
        ("warm", np.int64),
        ("mu", float),
        ("least_mu", float),
        ("primal_error", float),
        ("dual_error", float),
        ("primal_size", float),
        ("dual_size", float),
        ("rho", float),
        ("delta", float),
        ("primal_lag", float),  # How much delta holds the iteration back,
        ("dual_lag", float),  # and how much rho does.
        ("careful", np.int64),  # Whether solutions have needed refinement.
        ("progress", float),
        ("stalls", np.int64),
        ("doubt", float),  # Of the best certificate so far.
        # Active-set steps.
        ("resume", np.int64),  # The phase to go back to.
        ("changes", np.int64),
        ("patience", np.int64),
        ("guess_below", float),
        ("t", float, 32),
        ("u", float, 32),
    ]
)

KRYLOV = 5  # The most refinement steps for one solution.
ENTRY_ROWS = 20 + 2 * KRYLOV + 1
SIDE_ROWS = 9
CODE_ROWS = 5


BLANK = np.zeros(1, INFO)
T, U = BLANK['t'][0], BLANK['u'][0]
T[:] = [2, 1.5, 100, 30, 1, 1, 1, 3, 1, 1, 3, 1, 1, 1e-3, 0.5, 3, 1, 1e9, 0.9, 1.5, 0.1, 10, 1e4, 0, 1e-3, 1e-13, 0.01, 1e-6, 0.1, 0.03, 100, 1e-18]
U[:28] = [1e-9, 1e-9, 1e-2, 0.02, 0, 1e-3, 6, 2, 0.7, 3, 1e99, 100, 3, 0.5, 1, 1, 30, 0.25, 3, 5, 1, 40, 0.3, 4, 3, 1e-3, 1e-2, 0.5]


class Memory(NamedTuple):
    """A few blocks, because each array that crosses into compiled code takes time."""

    info: Any
    answer: Floats  # [x; w] in the caller's terms: the best point, a certificate, or a warm start.
    entries: Floats
    sides: Floats
    codes: Codes


def allocate(n: int, m: int) -> Memory:
    N = n + m
    return Memory(
        BLANK.copy(),
        np.empty(n + N),
        np.empty((ENTRY_ROWS, N)),
        np.empty((SIDE_ROWS, 2 * N)),
        np.empty((CODE_ROWS, 2 * N), np.uint32),
    )


def like(memory: Memory) -> Memory:
    """A fresh state in the same working space."""
    return memory._replace(info=BLANK.copy(), answer=np.empty_like(memory.answer))


@kernel
def carve(
    memory: Memory,
) -> tuple[Entries, Point, Point, Products, Sides, Direction, Direction, System]:
    """Name the rows of memory. Arrays over variables or sides use only the start of their row."""
    f, g, c = memory.entries, memory.sides, memory.codes
    return (
        Entries(f[0], f[1], f[2], c[0], c[1]),
        Point(f[3], f[4], c[2], f[5]),
        Point(f[6], f[7], c[3], f[8]),
        Products(f[9], f[10], f[11], f[12]),
        Sides(c[4], g[0], g[1], g[2], g[3], g[4]),
        Direction(f[13], g[5], g[6]),
        Direction(f[14], g[7], g[8]),
        System(f[15], f[16], f[17], f[18], f[19], f[20:]),
    )
