"""Reads certificates out of a model whose loop has ended without a solution."""

import numpy as np

from ipqp import conflict
from ipqp.core.state import INFINITE, Problem, carve
from ipqp.data.model import Model
from ipqp.native.jit import Floats
from ipqp.result import Certificate, Result, Status

NEGLIGIBLE = 1e-9  # In natural units, as a share of the largest entry.
STILL = 1e-6  # The same for a ray, whose entries are never thinned.
THINNING = 0.5  # The share of a solve's work that may go to thinning its certificate.


def _important(sizes: Floats, share: float) -> list[int]:
    kept = np.flatnonzero(sizes > share * sizes.max())
    return kept[np.argsort(-sizes[kept], kind="stable")].tolist()


def limits(problem: Problem, size: int) -> tuple[Floats, Floats]:
    """The caller's lower and upper limits on [x; Ax; Gx]."""
    n, p = len(problem.q), len(problem.b)
    lo, hi = np.full(size, -np.inf), np.full(size, np.inf)
    for side, bounds, rows in ((lo, problem.lb, problem.h_lower), (hi, problem.ub, problem.h)):
        side[: len(bounds)], side[n + p : n + p + len(rows)] = bounds, rows
    lo[lo <= -INFINITE], hi[hi >= INFINITE] = -np.inf, np.inf
    lo[n : n + p] = hi[n : n + p] = problem.b
    return lo, hi


def _infeasible(problem: Problem, w: Floats, sides: list[tuple[int, bool]]) -> Certificate:
    """`sides` holds each entry that matters, and whether its upper limit is meant."""
    n, p = len(problem.q), len(problem.b)

    def part(k: int, upper: bool) -> tuple[str, int]:
        if k < n:
            return "ub" if upper else "lb", k
        return ("b", k - n) if k < n + p else ("h" if upper else "h_lower", k - n - p)

    return Certificate(tuple(part(*side) for side in sides), w[n : n + p], w[n + p :], w[:n])


def farkas(model: Model) -> Certificate:
    """The multipliers that the loop has left as its answer, thinned to a few."""
    problem, n, (entries, iterate, *_) = model.problem, len(model.problem.q), carve(model.memory)
    w = model.memory.answer[n:].copy()
    each = problem.factor_work + 8 * problem.solve_work
    work = THINNING * each * int(model.memory.info["iterations"][0])
    # The k-th step takes a pass over the rows, and solves with a factor of order k.
    steps = min(work / problem.solve_work, (3 * work) ** (1 / 3))
    conflict.thin(
        conflict.Proof(problem.C, *limits(problem, len(w)), entries.unit, w), iterate.v[:n], steps
    )
    w /= abs(w).max()
    named = _important(abs(w) * entries.unit, NEGLIGIBLE)
    return _infeasible(problem, w, [(k, w[k] > 0) for k in named])


def crossed(model: Model) -> Certificate:
    """Limits that no number lies between."""
    w = np.zeros(len(model.memory.answer) - len(model.problem.q))
    lo, hi = limits(model.problem, len(w))
    wrong = np.flatnonzero((lo > hi) | (lo == np.inf) | (hi == -np.inf)).tolist()
    sides = [(k, False) for k in wrong if lo[k] > -np.inf]
    sides = sorted(sides + [(k, True) for k in wrong if hi[k] < np.inf])
    return _infeasible(model.problem, w, sides)


def ray(model: Model, x: Floats | None = None) -> Certificate:
    """This direction, or else the one that the loop has found."""
    n = len(model.problem.q)
    x = carve(model.memory)[-1].proof[:n] if x is None else x
    x = x / abs(x).max()
    moving = _important(abs(x) / carve(model.memory)[0].unit[:n], STILL)
    return Certificate(tuple(("x", j) for j in moving), x=x)


def verdict(last: Result, certificate: Certificate) -> Result:
    """A result with no point in it."""
    status, value = (
        (Status.INFEASIBLE, np.inf) if certificate.x is None else (Status.UNBOUNDED, -np.inf)
    )
    x, y, z, z_box = (np.full(len(v), np.nan) for v in (last.x, last.y, last.z, last.z_box))
    errors = np.nan, np.nan, np.nan
    return Result(status, x, y, z, z_box, value, value, *errors, last.iterations, 0.0, certificate)
