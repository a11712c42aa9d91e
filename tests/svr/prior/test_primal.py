"""PKSVR finds the optimum of the paper's primal (9), which Clarabel solves on explicit features."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import pairwise_kernels

from svr import PKSVR, SVR, Bounds, Concave, Equals, Increasing, Linear, Order, Slope, Symmetric

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-2, 2, (70, 2))
y = np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] + RANDOM.normal(0, 0.2, len(X))
A, B, NEW = RANDOM.uniform(-2, 2, (3, 4, 2))
W = RANDOM.normal(size=(3, len(X))) / 8
SETTINGS = {"C": 3.0, "epsilon": 0.1, "gamma": 0.7, "coef0": 1.0}
LOSSES = {
    "epsilon_insensitive": lambda e, r: e,
    "squared_epsilon_insensitive": lambda e, r: e**2,
    "huber": lambda e, r: cp.huber(e, 1.0) / 2,
    "quantile": lambda e, r: cp.abs(r) / 2,
    "power": lambda e, r: e**1.5 / 1.5,
}


def primal(model, X, y, places, knowledge, landmarks=None):
    """The optimal f at each of `places`. `knowledge(f(X), *f(places))` gives limits and a cost."""
    points = np.vstack([X, *places])
    basis = points if landmarks is None else landmarks
    own = {"metric": model.kernel, "filter_params": True, "gamma": model.gamma, "coef0": 1.0}
    sizes, vectors = np.linalg.eigh(pairwise_kernels(basis, **own))
    kept = sizes > 1e-13 * sizes.max()
    features = pairwise_kernels(points, basis, **own) @ (vectors[:, kept] / np.sqrt(sizes[kept]))
    w, b = cp.Variable(kept.sum()), cp.Variable() if model.fit_intercept else 0.0
    ends = np.cumsum([len(X), *map(len, places[:-1])])
    fit, *values = (part @ w + b for part in np.split(features, ends))
    limits, cost = knowledge(fit, *values)
    losses = LOSSES[model.loss](cp.pos(cp.abs(y - fit) - model.epsilon), y - fit)
    objective = cp.sum_squares(w) / 2 + model.C * cp.sum(losses) + cost
    cp.Problem(cp.Minimize(objective), limits).solve(solver="CLARABEL", tol_gap_rel=1e-9)
    return [value.value for value in values]


def agree(constraints, knowledge, tolerance=2e-4, **settings):
    model = PKSVR(constraints, **SETTINGS | settings).fit(X, y)
    landmarks = None if model.rank is None else X[model.landmarks_]
    *_, expected = primal(
        model, X, y, [A, B, -A, NEW], lambda f, a, b, mirrored, _: knowledge(f, a, b, mirrored),
        landmarks,
    )  # fmt: skip
    assert_allclose(model.predict(NEW), expected, atol=tolerance)
    assert all(finding.binds for finding in model.constraint_report_)
    assert model.duality_gap_ <= 1e-8


HARD = {
    "linear": (Linear(W, lower=1.0), lambda f, a, b, m: [W @ f >= 1]),
    "two-sided": (Linear(sp.csr_array(W), 0.5, 0.6), lambda f, *_: [W @ f >= 0.5, W @ f <= 0.6]),
    "sum": (Linear([1, -2, 3, 0.5], upper=-4, at=A), lambda f, a, *_: [a @ [1, -2, 3, 0.5] <= -4]),
    "bounds": (Bounds(-0.5, 0.8, at="train"), lambda f, *_: [f >= -0.5, f <= 0.8]),
    "equals": (Equals([1, 0, 2, -1], A), lambda f, a, *_: [a == [1, 0, 2, -1]]),
    "order": (Order(A, B, margin=0.5), lambda f, a, b, m: [a + 0.5 <= b]),
    "even": (Symmetric(at=A), lambda f, a, b, m: [a == m]),
    "odd": (Symmetric(odd=True, at=A), lambda f, a, b, m: [a == -m]),
}
SOFT = {
    "linear": (Linear(W, lower=1.0, penalty=2.0), lambda f, a, b, m: 2 * cp.pos(1 - W @ f)),
    "bounds": (Bounds(upper=0, at="train", penalty=2.0), lambda f, a, b, m: 2 * cp.pos(f)),
    "equals": (Equals(2, A, penalty=1.5), lambda f, a, b, m: 1.5 * cp.abs(a - 2)),
    "order": (Order(A, B, 1, penalty=1.0), lambda f, a, b, m: cp.pos(a + 1 - b)),
    "even": (Symmetric(at=A, penalty=1.0), lambda f, a, b, m: cp.abs(a - m)),
}


@pytest.mark.parametrize("name", HARD)
def test_a_hard_constraint_gives_the_primal_optimum(name):
    constraint, limits = HARD[name]
    agree([constraint], lambda *values: (limits(*values), 0))


@pytest.mark.parametrize("name", SOFT)
def test_a_soft_constraint_costs_its_penalty(name):
    constraint, costs = SOFT[name]
    agree([constraint], lambda *values: ([], cp.sum(costs(*values))), loss="huber")


@pytest.mark.parametrize(
    "settings",
    [
        *({"loss": loss} for loss in LOSSES),
        *({"kernel": kernel} for kernel in ("linear", "poly", "laplacian")),
        {"fit_intercept": False},
        {"rank": 20, "random_state": 0},
        {"rank": 20, "random_state": 0, "loss": "power"},
    ],
    ids=str,
)
def test_every_loss_kernel_and_rank_gives_the_primal_optimum(settings):
    constraints = [Bounds(upper=0.5, at="train"), Order(A[:1], B[:1], margin=1.5)]
    agree(constraints, lambda f, a, b, m: ([f <= 0.5, a[0] + 1.5 <= b[0]], 0), **settings)


def test_a_hard_symmetry_is_the_fit_with_a_row_for_every_point():
    model = PKSVR([Symmetric()], **SETTINGS).fit(X, y)
    _, expected = primal(model, X, y, [-X, NEW], lambda f, mirrored, _: ([f == mirrored], 0))
    assert_allclose(model.predict(NEW), expected, atol=2e-4)


def test_many_rows_at_points_give_the_same_fit_as_all_at_once():
    grid = np.linspace([-2, -2], [2, 2], 700)
    model = PKSVR([Bounds(-0.3, 0.3, at=grid)], **SETTINGS).fit(X, y)
    halves = [Bounds(-0.3, 0.3, at=grid[::2]), Bounds(-0.3, 0.3, at=grid[1::2])]
    assert abs(model.predict(grid)).max() <= 0.3 + 1e-7
    assert_allclose(model.predict(X), PKSVR(halves, **SETTINGS).fit(X, y).predict(X), atol=1e-4)


GRID, STEP = np.linspace(-2, 2, 201, retstep=True)
REGIONS = {
    "bounds": (Bounds(-0.5, 0.7), lambda g: ([g >= -0.5, g <= 0.7], 0)),
    "rising": (Increasing(0), lambda g: ([cp.diff(g) / STEP >= 0], 0)),
    "slope": (
        Slope(0, -0.3, 1),
        lambda g: ([cp.diff(g) / STEP >= -0.3, cp.diff(g) / STEP <= 1], 0),
    ),
    "concave": (Concave(0, where={0: (-1, 2)}), lambda g: ([cp.diff(g[49:], 2) / STEP**2 <= 0], 0)),
    "soft": (Increasing(0, penalty=30), lambda g: ([], 30 * cp.mean(cp.pos(-cp.diff(g) / STEP)))),
}


@pytest.mark.parametrize("name", REGIONS)
def test_a_constraint_over_a_region_is_the_limit_of_a_fine_grid(name):
    (constraint, knowledge), x, grid = REGIONS[name], X[:, :1], GRID[:, None]
    model = PKSVR([constraint], domain={0: (-2, 2)}, loss="huber", **SETTINGS).fit(x, y)
    (expected,) = primal(model, x, y, [grid], lambda f, g: knowledge(g))
    assert_allclose(model.predict(grid), expected, atol=0.02)
    assert abs(SVR(loss="huber", **SETTINGS).fit(x, y).predict(grid) - expected).max() > 0.1
