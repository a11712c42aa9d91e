"""Learns the weights of several kernels together with the fit.

J(w), the optimum of `solve` for the kernel sum(w[m] K[m]), is convex on the simplex. Any feasible
beta gives a plane below it: the dual objective, which is linear in w with slopes
-beta'K[m]beta / 2. Each step minimises the highest plane plus J's curvature at the best weights.
That is Newton's method (Chapelle and Rakotomamonjy 2008), and the planes stop it overshooting.

J has kinks only where a weight is zero, for there K[m] beta is not unique. So the weights stay
positive until the gap has closed, and those that are vanishing are then set to zero.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

import ipqp
from ipqp.native.jit import Floats
from ipqp.tube.driver import TOL, solve
from ipqp.tube.gram import Gram, SumGram
from ipqp.tube.kernels import times
from ipqp.tube.problem import Rows, Solution, StallError
from ipqp.tube.rounds import WORST_KEPT

MOST_STEPS = 200
PATIENCE = 20  # Steps in a row that may fail to narrow the gap.
INNER = 0.1  # The share of `tol` that each fit may use.
RIDGE = 1e-8  # Of the diagonal, so that the curvature is finite.
ROUNDING = 1e-12  # Relative, in J.
KEPT, KEPT_PER_GAP = 0.3, 30.0  # A step keeps this share of each weight, or less near the optimum.
STEP_ACCURACY = 1e-11


class _Trial(NamedTuple):
    weights: Floats
    fit: Solution
    values: Floats  # K[m] beta, a row for each kernel.
    slopes: Floats
    dual: float

    def error(self, floor: float) -> float:
        """How far the objective is above a lower bound, relatively."""
        objective = self.fit.objective
        return max(objective - floor, 0.0) / objective if objective > 0 else 0.0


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
        corners = np.vstack([corners, trial.dual + trial.slopes - trial.slopes @ weights])
        # Near the optimum J is flat to rounding, while its slopes still lead the way.
        if best is None or trial.dual <= best.fit.objective * (1 + ROUNDING):
            best, curvature = trial, _curvature(grams, rows, trial)
        floor, beta = max(floor, corners[-1].min()), best.fit.beta
        kept = min(KEPT, KEPT_PER_GAP * best.error(floor))
        weights, shares = _step(best, corners - best.fit.objective, curvature, kept)
        floor = max(floor, (shares @ corners).min())
        error = best.error(floor)
        if verbose:
            print(f"step {step}: objective {best.fit.objective:.9g}, gap {error:.1e}")
        least, waited = min(least, error), 0 if error < least else waited + 1
        if error <= tol or waited == PATIENCE:
            break

    assert best is not None
    limited = step == max_iter and error > tol
    if not limited:
        best = _pruned(grams, rows, best, floor, max(tol, error))
    gap = max(best.fit.objective - floor, 0.0) / (best.fit.objective + 1.0)
    if not gap <= max(WORST_KEPT, tol) and not limited:
        raise StallError(gap, best.fit.beta)
    return best.weights, best.fit._replace(gap=gap, iterations=step, converged=not limited)


def _pruned(grams: Sequence[Gram], rows: Rows, best: _Trial, floor: float, tol: float) -> _Trial:
    """The fit without the kernels whose weights are vanishing, if that is as good."""
    steepest = best.slopes.min()
    vanishing = (best.weights < tol**0.5) & (best.slopes - steepest > -steepest * best.weights)
    if not vanishing.any() or vanishing.all():
        return best
    weights = np.where(vanishing, 0.0, best.weights)
    trial = _try(grams, rows, weights / weights.sum(), best.fit.beta, INNER * tol)
    return trial if trial.error(floor) <= tol else best


def _try(
    grams: Sequence[Gram], rows: Rows, weights: Floats, start: Floats | None, tol: float
) -> _Trial:
    fit = solve(SumGram(grams, weights), rows, start=start, tol=tol)
    values = np.array([gram.product(fit.beta) for gram in grams])
    dual = fit.objective - fit.gap * (abs(fit.objective) + 1.0)
    return _Trial(weights, fit, values, -0.5 * times(values, fit.beta), dual)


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


def _step(best: _Trial, corners: Floats, curvature: Floats, kept: float) -> tuple[Floats, Floats]:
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
            np.append((kept - 1) * best.weights, -np.inf),
            eps_abs=STEP_ACCURACY,
            eps_rel=STEP_ACCURACY,
            polish=True,
        )
    weights = np.maximum(best.weights + result.x[:m], kept * best.weights)
    shares = np.maximum(result.z, 0.0)
    return weights / weights.sum(), shares / shares.sum()
