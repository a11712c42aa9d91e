"""Learns the weights of several kernels together with the fit.

J(w), the optimum of `solve` for the kernel sum(w[m] K[m]), is convex on the simplex. Any feasible
beta gives a plane below it: the dual objective, which is linear in w with slopes
-beta'K[m]beta / 2. Each step minimises the highest plane plus J's curvature at the best weights
(Chapelle and Rakotomamonjy 2008). That is Newton's method where J is smooth, and a bundle method at
its kinks.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

import ipqp
from ipqp.native.jit import Floats
from ipqp.tube.gram import Gram, SumGram
from ipqp.tube.kernels import times
from ipqp.tube.problem import Rows, Solution, StallError
from ipqp.tube.rounds import TOL, WORST_KEPT, solve

MOST_STEPS = 200
PATIENCE = 20  # Steps in a row that may fail to narrow the gap.
INNER = 0.1  # The share of `tol` that each fit may use.
RIDGE = 1e-8  # Of the diagonal, so that the curvature is finite.
NEGLIGIBLE = 1e-12  # A weight below this is rounding.
STEP_ACCURACY = 1e-11


class _Trial(NamedTuple):
    weights: Floats
    fit: Solution
    values: Floats  # K[m] beta, a row for each kernel.
    slopes: Floats
    doubt: float  # The fit's absolute duality gap.


def solve_mixture(
    kernels: SumGram,
    rows: Rows,
    *,
    tol: float = TOL,
    max_iter: int | None = None,
    verbose: bool = False,
) -> tuple[Floats, Solution]:
    """The weights on the terms of `kernels`, summing to one, of least objective; and their fit.

    The solution's gap is that of the whole problem, and `max_iter` bounds the number of fits, which
    its `iterations` counts. Scale the kernels alike first, or the largest takes all the weight.
    """
    grams = [SumGram([gram], [factor]) for factor, gram in kernels.terms]
    weights, beta = np.full(len(grams), 1 / len(grams)), None
    corners = np.empty((0, len(grams)))  # Each plane, by its heights at the simplex's corners.
    best, floor, least, waited = None, -np.inf, np.inf, 0
    for step in range(1, (max_iter or MOST_STEPS) + 1):
        trial = _try(grams, rows, weights, beta, INNER * tol)
        dual = trial.fit.objective - trial.doubt
        corners = np.vstack([corners, dual + trial.slopes - trial.slopes @ weights])
        # Near the optimum J is flat to rounding, while its slopes still lead the way.
        if best is None or dual <= best.fit.objective * (1 + NEGLIGIBLE):
            best, curvature = trial, _curvature(grams, rows, trial)
        weights, shares = _step(best, corners - best.fit.objective, curvature)
        floor = max(floor, corners[-1].min(), (shares @ corners).min())
        objective, beta = best.fit.objective, best.fit.beta
        gap = max(objective - floor, 0.0)
        error = gap / objective if objective > 0 else 0.0
        if verbose:
            print(f"step {step}: objective {objective:.9g}, gap {error:.1e}")
        least, waited = min(least, error), 0 if error < least else waited + 1
        if error <= tol or waited == PATIENCE:
            break

    assert best is not None
    limited, gap = step == max_iter and error > tol, gap / (objective + 1.0)
    if not gap <= max(WORST_KEPT, tol) and not limited:
        raise StallError(gap, best.fit.beta)
    return best.weights, best.fit._replace(gap=gap, iterations=step, converged=not limited)


def _try(
    grams: Sequence[Gram], rows: Rows, weights: Floats, start: Floats | None, tol: float
) -> _Trial:
    fit = solve(SumGram(grams, weights), rows, start=start, tol=tol)
    values = np.array([gram.product(fit.beta) for gram in grams])
    doubt = fit.gap * (abs(fit.objective) + 1.0)
    return _Trial(weights, fit, values, -0.5 * times(values, fit.beta), doubt)


def _curvature(grams: Sequence[Gram], rows: Rows, trial: _Trial) -> Floats:
    """J's Hessian: V K^-1 V' on the free rows, which stay on their limits and keep the equality."""
    beta = trial.fit.beta
    free = np.flatnonzero((beta != 0) & (beta < rows.cost_lower) & (-beta < rows.cost_upper))
    if not len(free):
        return np.zeros((len(grams), len(grams)))
    K = SumGram(grams, trial.weights).block(free, free)
    K.flat[:: len(K) + 1] += RIDGE * (np.trace(K) or 1.0)
    V = np.vstack([trial.values[:, free], rows.offset[free]])
    H = times(V, cho_solve(cho_factor(K.T, overwrite_a=True), V.T))
    if H[-1, -1] > 0:
        H -= np.outer(H[-1], H[-1]) / H[-1, -1]
    roots, vectors = np.linalg.eigh(H[:-1, :-1])
    return (vectors * np.maximum(roots, 0.0)) @ vectors.T


def _step(best: _Trial, corners: Floats, curvature: Floats) -> tuple[Floats, Floats]:
    """The next weights, and a mixture of the planes whose lowest corner bounds J from below."""
    count, m = corners.shape
    unit = abs(best.slopes).max() or 1.0
    # The variables are the change of the weights, and the height of the highest plane.
    P = np.zeros((m + 1, m + 1))
    P[:m, :m] = curvature / unit + RIDGE * np.eye(m)
    with warnings.catch_warnings(action="ignore", category=ipqp.ConvergenceWarning):
        result = ipqp.solve(
            P,
            np.append(np.zeros(m), 1.0),
            np.column_stack([corners / unit, -np.ones(count)]),
            -corners @ best.weights / unit,
            np.append(np.ones(m), 0.0)[None],
            np.zeros(1),
            np.append(-best.weights, -np.inf),
            eps_abs=STEP_ACCURACY,
            eps_rel=STEP_ACCURACY,
            polish=True,
        )
    weights, shares = best.weights + result.x[:m], np.maximum(result.z, 0.0)
    weights[weights < np.maximum(-result.z_box[:m], NEGLIGIBLE).clip(max=RIDGE)] = 0.0
    return weights / weights.sum(), shares / shares.sum()
