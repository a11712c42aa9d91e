import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics.pairwise import rbf_kernel

from ipqp import memory, tube
from tests.tube.primal import linear_gap, solve_primal

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate", "ignore:Power atom")

KERNEL = tube.Kernel("rbf", 0.5)
LOSSES = [
    tube.Loss(),
    tube.Loss("squared"),
    tube.Loss("huber", delta=0.2),
    tube.Loss("power", power=1.25),
    tube.Loss("power", power=4.0),
]


def sample(n, d=3, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, d))
    return X, np.sin(2 * X[:, 0]) + 0.5 * X[:, -1] + 0.2 * random.normal(size=n)


def with_priors(n, m, seed=0):
    """n samples, then m weighted sums of values with every kind of limit, cost and offset."""
    X, y = sample(n, seed=seed)
    random = np.random.default_rng(seed)
    points, truth = sample(2 * m, seed=seed + 1)
    W = np.hstack(
        [np.diag(random.choice([1.0, 2.5, -0.5], m)), np.diag(random.choice([0.0, -1.0], m))]
    )
    cross, corner = W @ KERNEL.matrix(points, X), W @ KERNEL.matrix(points, points) @ W.T
    kind, centre = np.arange(m) % 5, W @ truth
    lower = np.where(kind == 0, -np.inf, centre - 0.05 * (kind == 4))
    upper = np.where(kind == 1, np.inf, centre)
    priors = tube.Rows.of(lower, upper, np.where(kind == 2, 0.7, np.inf), offset=W.sum(axis=1))
    rows = tube.Rows.join(tube.Rows.of(y - 0.1, y + 0.1, random.uniform(0.5, 3, n)), priors)
    K = np.block([[rbf_kernel(X, gamma=0.5), cross.T], [cross, corner]])
    return tube.BorderedGram(tube.PointGram(KERNEL, X), cross, corner), rows, K


@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_each_loss_with_prior_rows_matches_its_primal(loss):
    gram, rows, K = with_priors(50, 10)
    loss = loss._replace(rows=50)
    solution = tube.solve(gram, rows, loss=loss)
    objective, values = solve_primal(K, rows, loss)
    assert solution.gap <= 1e-8
    assert solution.objective == pytest.approx(objective, rel=1e-6)
    np.testing.assert_allclose(solution.values, values, atol=2e-4)


@pytest.mark.parametrize("power", [1.01, 1.5, 2.0, 3.0, 8.0])
@pytest.mark.parametrize("C", [0.01, 100.0])
def test_the_power_loss_is_stationary_on_a_working_set(power, C):
    X, y = sample(400)
    X[:20] = X[20:40]  # Between copies, only the loss curves the dual.
    rows, loss = tube.Rows.of(y - 0.2, y + 0.2, C), tube.Loss("power", power=power)
    beta, b, *_ = tube.solve(tube.PointGram(KERNEL, X), rows, loss=loss)
    values, r = rbf_kernel(X, gamma=0.5) @ beta, power / (power - 1)
    excess = np.maximum(abs(y - values - b) - 0.2, 0)
    primal = beta @ values / 2 + C * (excess**power).sum() / power
    dual = y @ beta - 0.2 * abs(beta).sum() - beta @ values / 2 - C * (abs(beta / C) ** r).sum() / r
    assert abs(primal - dual) <= 1e-8 * (primal + 1)
    assert not beta[abs(y - values - b) < 0.19].any()


def test_a_steep_dual_on_a_singular_kernel_converges():
    X, y = sample(150)
    X, kernel = X[np.arange(150) % 30], tube.Kernel("poly", 1 / 3)
    rows, loss = tube.Rows.of(y, y, 1e4), tube.Loss("power", power=1.1)
    solution = tube.solve(tube.PointGram(kernel, X), rows, loss=loss)
    objective, _ = solve_primal((X @ X.T / 3) ** 3, rows, loss)
    assert solution.objective == pytest.approx(objective, rel=1e-7)


def test_exact_data_with_no_tube_is_interpolated():
    X = sample(140, 2, seed=1)[0]
    y = np.sin(2 * X[:, 0]) + X[:, 1]
    rows = tube.Rows.of(y, y, 1e4)
    solution = tube.solve(tube.PointGram(KERNEL, X), rows)
    assert abs(linear_gap(rbf_kernel(X, gamma=0.5), rows, solution)) <= 1e-4
    np.testing.assert_allclose(solution.values, y, atol=1e-4)


@pytest.mark.parametrize(("n", "m"), [(20, 0), (600, 0), (600, 60), (2300, 20)])
def test_the_reported_gap_holds_over_all_rows(n, m):
    if m:
        gram, rows, K = with_priors(n, m)
    else:
        X, y = sample(n)
        gram, K = tube.PointGram(KERNEL, X), rbf_kernel(X, gamma=0.5)
        rows = tube.Rows.of(y - 0.1, y + 0.1, 10.0)
    solution = tube.solve(gram, rows)
    assert abs(linear_gap(K, rows, solution)) <= 1e-8
    assert solution.converged and solution.gap <= 1e-8


@pytest.mark.parametrize("C", [3e3, 1e6])
def test_a_large_cost_on_a_smooth_kernel_needs_few_rows(C, monkeypatch):
    monkeypatch.setattr(memory, "SMALL", 0)
    monkeypatch.setattr(memory, "available", lambda: 10**7)  # A working set of 790 rows.
    X, y = sample(2500, 1)
    rows = tube.Rows.of(y - 0.1, y + 0.1, C)
    solution = tube.solve(tube.PointGram(KERNEL, X), rows)
    assert abs(linear_gap(rbf_kernel(X, gamma=0.5), rows, solution)) <= 1e-7


@given(st.integers(1, 330), st.integers(0, 99), st.sampled_from([1e-3, 1.0, 1e3]), st.booleans())
def test_random_sides_costs_and_repeats_close_the_gap(n, seed, C, intercept):
    random = np.random.default_rng(seed)
    X, y = (np.round(a * 2) / 2 for a in sample(n, 2, seed))
    lower = np.where(random.random(n) < 0.2, -np.inf, y)
    upper = np.where(random.random(n) < 0.2, np.inf, y + random.choice([0, 0.3], n))
    rows = tube.Rows.of(lower, upper, *(C * random.integers(0, 3, (2, n))), float(intercept))
    solution = tube.solve(tube.PointGram(KERNEL, X), rows)
    assert abs(linear_gap(rbf_kernel(X, gamma=0.5), rows, solution)) <= 1e-8
    assert intercept or solution.intercept == 0


@pytest.mark.parametrize(("C", "nu"), [(0.01, 0.5), (1.0, 0.3), (30.0, 0.95)])
def test_a_budget_matches_its_primal(C, nu):
    X, y = sample(300, 1)
    rows, budget = tube.Rows.of(y, y, C), nu * C * len(y)
    solution = tube.solve(tube.PointGram(KERNEL, X), rows, budget=budget)
    objective, _ = solve_primal(rbf_kernel(X, gamma=0.5), rows, budget=budget)
    assert solution.objective == pytest.approx(objective, rel=1e-7)
    assert abs(solution.beta).sum() <= budget * (1 + 1e-9)
    assert np.mean(abs(solution.values - y) > solution.widening + 1e-7) <= nu


def test_any_start_gives_the_same_answer():
    gram, rows, _ = with_priors(400, 20)
    cold = tube.solve(gram, rows)
    for start in cold.beta, np.full(420, 50.0), np.r_[cold.beta[:400], np.zeros(20)]:
        np.testing.assert_allclose(
            tube.solve(gram, rows, start=start).values, cold.values, atol=1e-6
        )


def test_the_same_input_gives_the_same_bits():
    X, y = sample(2500)
    rows = tube.Rows.of(y - 0.1, y + 0.1, 1.0)
    first, second = (tube.solve(tube.PointGram(KERNEL, X), rows).beta for _ in range(2))
    assert first.tobytes() == second.tobytes()


@pytest.mark.parametrize("n", [20, 400])
def test_conflicting_hard_rows_are_named(n):
    X, y = sample(n)
    X = np.vstack([X, [[0.0, 0, 0], [1, 1, 1], [0, 0, 0]]])
    priors = tube.Rows.of([1, 0, -np.inf], [np.inf, 0, 0.5], np.inf)
    with pytest.raises(tube.ConflictError) as caught:
        tube.solve(tube.PointGram(KERNEL, X), tube.Rows.join(tube.Rows.of(y, y, 1.0), priors))
    assert pickle.loads(pickle.dumps(caught.value)).rows.tolist() == [n, n + 2]


def test_with_no_free_row_the_intercept_is_midway():
    y = np.array([0.0, 1.0, 3.0, 10.0])
    solution = tube.solve(tube.MatrixGram(np.zeros((4, 4))), tube.Rows.of(y, y, 1.0))
    assert solution.intercept == pytest.approx(2.0)


def test_too_many_free_rows_are_refused_with_advice(monkeypatch):
    monkeypatch.setattr(memory, "SMALL", 0)
    monkeypatch.setattr(memory, "available", lambda: 10**6)
    X, y = sample(1000)
    with pytest.raises(MemoryError, match="rank"):
        tube.solve(tube.PointGram(KERNEL, X), tube.Rows.of(y, y, 1.0), loss=tube.Loss("squared"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rows": tube.Rows.of([0, 2], 1, 1)}, "lower <= upper"),
        ({"rows": tube.Rows.of([0, np.nan], 1, 1)}, "NaN"),
        ({"rows": tube.Rows.of([0, 0], 1, -1)}, "costs"),
        ({"rows": tube.Rows.of([0, 0], 1, 1, offset=np.inf)}, "offsets"),
        ({"rows": tube.Rows.of([0, 0, 0], 1, 1)}, "shape"),
        ({"loss": tube.Loss("power", power=1.0)}, "power > 1"),
        ({"start": [0.0]}, "start"),
        ({"budget": -1.0}, "budget"),
        ({"gram": tube.MatrixGram([[1.0, 2.0], [2.0, 1.0]])}, "indefinite"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    arguments = {"gram": tube.MatrixGram(np.eye(2)), "rows": tube.Rows.of([0, 0], 1, 1)}
    with pytest.raises(ValueError, match=message):
        tube.solve(**arguments | change)
