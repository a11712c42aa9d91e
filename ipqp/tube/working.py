"""The exact solve on a working set of rows, while the other coefficients stay where they are."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf

import ipqp
from ipqp import memory
from ipqp.native.jit import Floats, Ints
from ipqp.tube.conditions import LOWER, OFFSET, SNAP, STIFFNESS, UPPER, snap
from ipqp.tube.gram import EPS, Gram
from ipqp.tube.kernels import times
from ipqp.tube.problem import ConflictError
from ipqp.tube.table import CAPS, COSTS, LIMITS, SIGNS, Table

INDEFINITE = 1e-5  # A negative eigenvalue smaller than this share of the norm counts as rounding.
SLIGHT = 1e-5  # An excess, relative to the spread of the limits.
TRUST = 30.0  # The most that the power loss lets an excess grow in one solve.
BISECTIONS = 12
NEGLIGIBLE = 1e-6  # Of the largest weight in a certificate.
DUST = 1e-12  # Of a budget.


class Outcome(NamedTuple):
    beta: Floats
    intercept: float
    widening: float
    iterations: int


def effort(size: int) -> float:
    """Rough nanoseconds for a cold solve on this many rows."""
    return 20 * factor_effort(size)


def factor_effort(size: int) -> float:
    """Rough nanoseconds for one iteration on this many rows."""
    return 5e4 + size * size * (8 + size / 400)


def require_memory(size: int) -> None:
    memory.require(
        16 * size * size,
        f"An exact fit, which must hold the kernel between at least {size:,} rows,",
        "Set rank (such as rank=500) to fit an approximation, or lower C.",
    )


def require_definite(K: Floats) -> None:
    """Raise unless K is positive semidefinite to within rounding."""
    lifted = K.copy()
    lifted.flat[:: len(K) + 1] += INDEFINITE * (np.linalg.norm(K) or 1.0)
    if dpotrf(lifted.T, overwrite_a=True, clean=False)[1]:
        raise ValueError(
            "the kernel is indefinite: its matrix on these rows has a negative eigenvalue, so the "
            "fit has no optimum to find. Use a positive semidefinite kernel, such as 'rbf'."
        )


def _times(gram: Gram, rows: Ints, K: Any, beta: Floats) -> Floats:
    return times(K, beta) if isinstance(K, np.ndarray) else gram.multiply(rows, rows, beta)


class _Dual:
    """The objective with the loss's term I (see `conditions`), which need not be quadratic."""

    def __init__(self, gram: Gram, table: Table, rows: Ints, K: Any, q: Floats) -> None:
        self.gram, self.rows, self.K, self.q, self.r = gram, rows, K, q, table.r
        costs = table.lines[COSTS, rows].ravel()
        self.stiffness = np.where(costs > 0, np.tile(table.lines[STIFFNESS, rows], 2), 0.0)
        self.costs = np.where(self.stiffness > 0, costs, 1.0)
        # I'' is zero or infinite at 0. It is held at its value for a slight excess.
        self.floor = (SLIGHT * table.spread) ** (1 / (self.r - 1))
        self.typical = table.spread ** (1 / (self.r - 1))
        self.reach = np.tile(gram.diagonal[rows], 2)  # What a unit of x moves its row's value by.

    def trusted(self, x: Floats) -> Floats:
        """Caps that let each excess grow only so far in one solve: I can be extremely steep."""
        shares = np.maximum(self._shares(x), self.typical) * TRUST ** (1 / (self.r - 1))
        return np.where(self.stiffness > 0, shares * self.costs, np.inf)

    def _shares(self, x: Floats) -> Floats:
        return np.where(self.stiffness > 0, x / self.costs, 0.0)

    def pull(self, x: Floats) -> Floats:
        return self.stiffness * self._shares(x) ** (self.r - 1)

    def _curved(self, x: Floats) -> Floats:
        return (SIGNS * _times(self.gram, self.rows, self.K, _beta(x))).ravel()

    def value(self, x: Floats) -> float:
        with np.errstate(over="ignore"):
            return float((x * (self._curved(x) / 2 + self.q + self.pull(x) / self.r)).sum())

    def gradient(self, x: Floats) -> Floats:
        return self._curved(x) + self.q + self.pull(x)

    def towards(self, x: Floats, end: Floats) -> Floats:
        """`end`, unless it is worse than x. Then, near the lowest point between them."""
        step, short, long = end - x, 0.0, 1.0
        if self.value(end) <= self.value(x) + SNAP * abs(self.value(x)):
            return end
        slope, bend = step @ (self._curved(x) + self.q), step @ self._curved(step)
        for _ in range(BISECTIONS):
            t = (short + long) / 2
            rising = slope + t * bend + step @ self.pull(x + t * step) > 0
            short, long = (short, t) if rising else (t, long)
        return x + long * step

    def hessian(self, x: Floats) -> ipqp.Paired:
        bend = (self.r - 1) * np.maximum(self._shares(x), self.floor) ** (self.r - 2)
        return ipqp.Paired(self.K, self.stiffness / self.costs * bend, check=False)


def _beta(x: Floats) -> Floats:
    return x[: len(x) // 2] - x[len(x) // 2 :]


def solve(
    gram: Gram,
    table: Table,
    rows: Ints,
    beta: Floats,
    values: Floats | None,
    budget: float | None,
    widening: float,
    warm: bool,
    settings: dict[str, Any],
    damping: float = 0.0,
) -> Outcome:
    """The best beta[rows], given `values` = K beta unless the other coefficients are all zero.

    The variables are x = [alpha; alpha*]. For the power loss, a warm solve is a damped Newton step.
    `damping` charges for moving from beta, by that share of K's diagonal.
    """
    lines, own, others = table.lines[:, rows], beta[rows], beta.copy()
    others[rows] = 0.0
    if not gram.factored:
        require_memory(len(rows))
    K = gram.operator(rows)
    if not gram.definite:
        require_definite(K)
    known = 0.0 if values is None else values[rows] - _times(gram, rows, K, own)

    lb, ub = np.zeros((2, len(rows))), lines[CAPS]
    q = np.where(ub > 0, SIGNS * (known - lines[LIMITS]), 0.0)
    x = np.maximum(SIGNS * own, 0.0)
    if budget is None and (equal := lines[LOWER] == lines[UPPER]).any():
        # With no tube between them, both of a pair could grow at no cost. They are one variable.
        equal &= (lines[STIFFNESS] == 0.0) & (ub > 0).all(axis=0)
        lb[0, equal], x[0, equal] = -ub[1, equal], own[equal]
        ub[1, equal] = x[1, equal] = 0.0
    arguments: dict[str, Any] = settings | {"lb": lb.ravel(), "ub": ub.ravel()}
    if table.has_intercept:
        arguments["A"] = (SIGNS * lines[OFFSET]).reshape(1, -1)
        arguments["b"] = np.array([-(table.lines[OFFSET] * others).sum()])
    if budget is not None:
        arguments["G"] = np.ones((1, x.size))
        arguments["h"] = np.array([max(budget - abs(others).sum(), 0.0)])

    x, q, spent, newton = x.ravel(), q.ravel(), 0, warm and table.r != 2
    with warnings.catch_warnings(action="ignore", category=ipqp.ConvergenceWarning):
        P = ipqp.Paired(K, check=False)
        if table.stiffness:
            dual = _Dual(gram, table, rows, K, q)
            if table.r != 2:
                arguments["ub"] = np.minimum(arguments["ub"], dual.trusted(x))
            if table.r != 2 and not warm:
                smooth = ipqp.minimize(dual.value, dual.gradient, dual.hessian, x, **arguments)
                if np.isfinite(smooth.x).all():
                    # That point is strictly inside. A Newton step from it lands on the bounds.
                    x, warm = np.where(smooth.x * dual.reach > -smooth.z_box, smooth.x, 0.0), True
                    spent = smooth.iterations
            P = dual.hessian(x)
            q = q + dual.pull(x) - P.diagonal * x if table.r != 2 else q
        if damping:
            extra = np.tile(damping * gram.diagonal[rows], 2)
            P = ipqp.Paired(K, extra + (P.diagonal if table.stiffness else 0.0), check=False)
            q = q - extra * x
        start = ipqp.Start(x, z=None if budget is None else [widening]) if warm else None
        result = ipqp.solve(P, q, warm_start=start, **arguments)

    if result.certificate is not None and result.certificate.x is not None:
        ray = _beta(result.certificate.x)
        involved = (abs(ray) > NEGLIGIBLE * abs(ray).max()) & np.isinf(lines[COSTS]).any(axis=0)
        # The other rows' pull can make a nearly flat ray look like a conflict. The limits decide.
        limits = np.where(ray > 0, lines[LOWER], lines[UPPER])
        if ray[involved] @ limits[involved] > 0:
            raise ConflictError(rows[involved], ray[involved])
    if not np.isfinite(result.x).all():
        return Outcome(beta, 0.0, 0.0, spent + result.iterations)
    others[rows] = _beta(dual.towards(x, result.x) if newton else result.x)
    if table.r != 2:  # Where I is very curved at zero, steps only approach it.
        others[abs(others) < EPS * abs(others).max()] = 0.0
    widening = max(float(result.z.sum()), 0.0)
    if budget is not None and widening:
        _unpin(others, table.lines[CAPS], DUST * budget)
    snap(table.lines, others)
    return Outcome(others, float(result.y.sum()), widening, spent + result.iterations)


def _unpin(beta: Floats, caps: Floats, dust: float) -> None:
    """Rounding in a budget can leave one row free, and so pin a wall of the tube to it.

    A wall with truly free rows is left alone: at a large C, even dust would move the fit.
    """
    for sign, cap in zip(SIGNS, caps, strict=True):
        size = sign * beta
        free = (size > 0) & (size < cap)
        stops = np.where(size < cap / 2, 0.0, sign * cap)[free]
        if (abs(beta[free] - stops) < dust).all():
            beta[free] = stops
