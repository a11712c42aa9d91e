"""The exact solve on a working set of rows, while the other coefficients stay where they are."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf

import ipqp
from ipqp import memory
from ipqp.native.jit import Floats, Ints
from ipqp.tube.conditions import LOWER, OFFSET, STIFFNESS, UPPER, snap
from ipqp.tube.gram import Gram
from ipqp.tube.kernels import times
from ipqp.tube.problem import ConflictError
from ipqp.tube.table import CAPS, COSTS, LIMITS, SIGNS, Table

INDEFINITE = 1e-5  # A negative eigenvalue smaller than this share of the norm counts as rounding.
NEGLIGIBLE = 1e-6  # Of the largest weight in a certificate.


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


def solve(
    gram: Gram,
    table: Table,
    rows: Ints,
    beta: Floats,
    values: Floats | None,
    budget: float | None,
    warm: bool,
    settings: dict[str, Any],
) -> Outcome:
    """The best beta[rows], given `values` = K beta unless the other coefficients are all zero.

    The variables are x = [alpha; alpha*].
    """
    lines, own, others = table.lines[:, rows], beta[rows], beta.copy()
    others[rows] = 0.0
    if not gram.factored:
        require_memory(len(rows))
    K = gram.operator(rows)
    if not gram.definite:
        require_definite(K)
    known = 0.0 if values is None else values[rows] - times(K, own)

    lb, ub = np.zeros((2, len(rows))), lines[CAPS]
    q = np.where(ub > 0, SIGNS * (known - lines[LIMITS]), 0.0)
    x = np.maximum(SIGNS * own, 0.0)
    if table.has_hard and budget is None:
        # As a pair, a hard equality would be unbounded at no cost. It is one free variable.
        equal = np.isinf(lines[COSTS]).all(axis=0) & (lines[LOWER] == lines[UPPER])
        lb[0, equal], ub[1, equal], x[0, equal], x[1, equal] = -np.inf, 0.0, own[equal], 0.0
    arguments = settings | {"lb": lb.ravel(), "ub": ub.ravel()}
    if table.has_intercept:
        arguments["A"] = (SIGNS * lines[OFFSET]).reshape(1, -1)
        arguments["b"] = np.array([-(table.lines[OFFSET] * others).sum()])
    if budget is not None:
        arguments["G"] = np.ones((1, x.size))
        arguments["h"] = np.array([max(budget - abs(others).sum(), 0.0)])

    with warnings.catch_warnings(action="ignore", category=ipqp.ConvergenceWarning):
        if not table.stiffness:
            P = ipqp.Paired(K, check=False)
        else:
            costs = np.where(ub > 0, lines[COSTS], np.inf)
            P = ipqp.Paired(K, (lines[STIFFNESS] / costs).ravel(), check=False)
        start = ipqp.Start(x.ravel()) if warm else None
        result = ipqp.solve(P, q.ravel(), warm_start=start, **arguments)

    if result.certificate is not None and result.certificate.x is not None:
        ray = np.subtract(*result.certificate.x.reshape(2, -1))
        involved = (abs(ray) > NEGLIGIBLE * abs(ray).max()) & np.isinf(lines[COSTS]).any(axis=0)
        if involved.any():
            raise ConflictError(rows[involved], ray[involved])
    if not np.isfinite(result.x).all():
        return Outcome(beta, 0.0, 0.0, result.iterations)
    others[rows] = np.subtract(*result.x.reshape(2, -1))
    widening = max(float(result.z.sum()), 0.0)
    snap(table.lines, others)
    return Outcome(others, float(result.y.sum()), widening, result.iterations)
