"""The tube's primal problem in CVXPY, as an independent reference."""

import cvxpy as cp
import numpy as np

from ipqp import tube


def penalty(loss, excess):
    return {
        "linear": lambda: excess,
        "squared": lambda: cp.square(excess),
        "huber": lambda: cp.huber(excess, loss.delta) / (2 * loss.delta),
        "power": lambda: cp.power(excess, loss.power) / loss.power,
    }[loss.name]()


def solve_primal(K, rows, loss=None, budget=None):
    """The optimal objective, and each row's value."""
    loss = loss or tube.Loss()
    eigenvalues, vectors = np.linalg.eigh(K)
    kept = eigenvalues > 1e-13 * eigenvalues.max()
    w, b = cp.Variable(kept.sum()), cp.Variable()
    widening = cp.Variable(nonneg=True) if budget else 0
    values = (vectors[:, kept] * np.sqrt(eigenvalues[kept])) @ w + rows.offset * b
    objective, constraints = cp.sum_squares(w) / 2 + (budget or 0) * widening, []
    lossy = np.arange(len(K)) < (len(K) if loss.rows is None else loss.rows)
    for sign, limit, cost in (1, rows.lower, rows.cost_lower), (-1, rows.upper, rows.cost_upper):
        soft = np.isfinite(cost)
        for chosen, kind in (soft & lossy, loss), (soft & ~lossy, tube.Loss()), (~soft, None):
            if len(i := np.flatnonzero(chosen & np.isfinite(limit))):
                excess = sign * (limit[i] - values[i]) - widening
                if kind is None:
                    constraints.append(excess <= 0)
                else:
                    objective += cost[i] @ penalty(kind, cp.pos(excess))
    problem = cp.Problem(cp.Minimize(objective), constraints)
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    return problem.value, values.value


def linear_gap(K, rows, solution):
    """(primal - dual) / (|primal| + 1) under the linear loss, once beta is seen to be feasible."""
    beta = solution.beta
    assert (beta <= rows.cost_lower).all() and (-beta <= rows.cost_upper).all()
    assert abs(rows.offset @ beta) <= 1e-9 * max(abs(beta).sum(), 1)
    values, norm = K @ beta + rows.offset * solution.intercept, beta @ K @ beta
    primal, dual = norm / 2, -norm / 2
    for sign, limit, cost in (1, rows.lower, rows.cost_lower), (-1, rows.upper, rows.cost_upper):
        excess, hard = np.maximum(sign * (limit - values), 0), np.isinf(cost)
        assert excess[hard].max(initial=0) < 1e-7
        primal += cost[~hard] @ excess[~hard]
        dual += beta[sign * beta > 0] @ limit[sign * beta > 0]
    return (primal - dual) / (abs(primal) + 1)
