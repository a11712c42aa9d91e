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

# How the loop ended. CROSSED is a lower limit above its upper one. MARGINAL is optimal, but by less
# than the rounding in the test.
RUNNING, OPTIMAL, MARGINAL, INFEASIBLE, RAY, MAX_ITER, STALLED, CROSSED, NONCONVEX = range(9)
# What the loop does next.
COLD, WARM, START, INTERIOR, ASSESS, ACTIVE_SET = range(6)
# What an entry is. A LOOSE variable has no limits; a LOOSE row is left out.
LOOSE, INEQUALITY, EQUALITY = range(3)
# Where an entry is held.
FREE, AT_LOWER, AT_UPPER, FIXED = range(4)
# What a factor is of: nothing of further use, the trial point's active set, or P alone.
SPENT, OF_TRIAL, OF_P = range(3)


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
    guessable: bool  # Whether to try active-set steps first, if P looks definite.
    shrinks: bool  # Whether holding variables makes a factorization cheaper.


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
    lo_from: Codes  # The entries that gave each variable its limits.
    hi_from: Codes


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
    """Side i reads  limit[i] - sign[i] * v[at[i]] = s[i]."""

    at: Codes
    active: Codes  # Whether it looked so in the last step.
    sign: Floats
    limit: Floats
    s: Floats
    z: Floats
    inverse: Floats  # 1 / s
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
    give: Floats  # Its reciprocal, for rows.
    pull: Floats
    rhs: Floats
    weight: Floats
    spare: Floats
    proof: Floats  # The best certificate so far.
    basis: Floats


SUMMARY = ("objective", "dual_objective", "gap", "primal_residual", "dual_residual", "iterations")
summary = struct.Struct("5dq").unpack_from  # Those fields of an INFO, faster than NumPy gives them.
INFO = np.dtype(
    [
        # For the driver. The objective and errors are those of the best point so far.
        *((name, np.int64 if name == "iterations" else float) for name in SUMMARY),
        ("status", np.int64),
        ("merit", float),  # The worst error over its tolerance: 1 or less is optimal.
        ("marginal", np.int64),  # Whether rounding might tip that over 1.
        ("latest", float, 4),  # The objective and errors of the latest point.
        ("step", float),
        ("phase", np.int64),
        # From the driver.
        ("offset", float),  # A constant in the objective.
        ("stepwise", np.int64),  # Whether q is the gradient at x, to be renewed after each move.
        ("any_point", np.int64),  # Whether a feasible point is all that is wanted.
        ("retrying", np.int64),  # Whether a first attempt has stalled.
        # What is known of the problem.
        ("convex", np.int64),  # Whether P has been proved convex.
        ("definite", np.int64),  # Whether its whole diagonal is positive.
        ("scaled", np.int64),  # Whether `unit` has been equilibrated for this P and C.
        ("borrowed", np.int64),  # Whether any variable has a limit from a row.
        ("sides", np.int64),
        ("equalities", np.int64),
        ("cost", float),  # The natural size of s * z.
        ("effort", float),  # The cost of a factorization, in solves.
        # The Newton system.
        ("factored", np.int64),  # What the back end's factor is of.
        ("exact", np.int64),  # Whether rough factors have proved too rough.
        ("careful", np.int64),  # Whether solutions have needed refinement.
        ("suspicion", float),  # What their error may have grown to since it was measured.
        ("rho", float),  # The regularisation of the variables,
        ("delta", float),  # and of the rows.
        # The interior iterate. Errors and sizes are in natural units.
        ("warm", np.int64),
        ("inside", np.int64),  # Steps since the latest start.
        ("mu", float),
        ("least_mu", float),
        ("primal_error", float),
        ("dual_error", float),
        ("primal_size", float),
        ("dual_size", float),
        # Its progress.
        ("primal_reach", float),  # The margins of the latest start.
        ("dual_reach", float),
        ("short_steps", np.int64),
        ("restarts", np.int64),
        ("lows", float, 3),
        ("stalls", np.int64),
        ("suspect", np.int64),  # The status that the best certificate so far would prove,
        ("doubt", float),  # and the doubt in it.
        # Active-set steps.
        ("resume", np.int64),  # The phase to go back to.
        ("changes", np.int64),  # In the latest guess.
        ("fewest_changes", np.int64),
        ("crowding", float),  # The limits that it holds, for each variable.
        ("patience", np.int64),
        ("guess_below", float),  # The mu at which to guess again.
    ]
)

KRYLOV = 5  # The most refinement steps for one solution.
ENTRY_ROWS = 24 + 2 * KRYLOV
SIDE_ROWS = 11


class Memory(NamedTuple):
    """A few blocks, because each array that is made, or crosses into compiled code, takes time."""

    info: Any
    answer: Floats  # [x; w] in the caller's terms: the best point, a certificate, or a warm start.
    entries: Floats
    sides: Floats
    codes: Codes


def _blank() -> Any:
    return np.ndarray(1, INFO, bytearray(INFO.itemsize))  # np.zeros would visit every field.


def allocate(n: int, m: int) -> Memory:
    return Memory(
        _blank(),
        np.empty(2 * n + m),
        np.empty((ENTRY_ROWS, n + m)),
        np.empty((SIDE_ROWS, 2 * (n + m))),
        np.empty((7, 2 * (n + m)), np.uint32),
    )


def like(memory: Memory) -> Memory:
    """A fresh state in the same working space."""
    return memory._replace(info=_blank(), answer=np.empty_like(memory.answer))


@kernel
def carve(
    memory: Memory,
) -> tuple[Entries, Point, Point, Products, Sides, Direction, Direction, System]:
    """Name the rows of memory. Arrays over variables or sides use only the start of their row."""
    f, g, c = memory.entries, memory.sides, memory.codes
    return (
        Entries(f[0], f[1], f[2], c[0], c[1], c[2]),
        Point(f[3], f[4], c[3], f[5]),
        Point(f[6], f[7], c[4], f[8]),
        Products(f[9], f[10], f[11], f[12]),
        Sides(c[5], c[6], g[0], g[1], g[2], g[3], g[4], g[5], g[6]),
        Direction(f[13], g[7], g[8]),
        Direction(f[14], g[9], g[10]),
        System(f[15], f[16], f[17], f[18], f[19], f[20], f[21], f[22], f[23:]),
    )
