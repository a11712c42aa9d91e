"""Kernel derivatives, the search for low points, and the rough solve from a near start."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import pairwise_kernels

from ipqp import tube

RANDOM = np.random.default_rng(0)
X, Z, (V, W) = RANDOM.normal(size=(11, 3)), RANDOM.normal(size=(37, 3)), RANDOM.normal(size=(2, 3))
WEIGHTS = RANDOM.normal(size=len(Z))
KERNELS = [tube.Kernel(name, 0.4, 4, 1.0) for name in ("rbf", "poly", "linear")]
STEP = 0.02
STENCILS = np.array([[0, 0, 12, 0, 0], [1, -8, 0, 8, -1], [-1, 16, -30, 16, -1]]) / 12


def differences(kernel, X, q, o):
    """The derivative of order q along V at X, and of order o along W at Z."""
    own = {"metric": kernel.name, "filter_params": True, "gamma": 0.4, "degree": 4, "coef0": 1.0}
    return sum(
        a * b * pairwise_kernels(Z + j * STEP * W, X + i * STEP * V, **own)
        for i, a in enumerate(STENCILS[q], -2)
        for j, b in enumerate(STENCILS[o], -2)
        if a * b
    ) / STEP ** (q + o)


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
@pytest.mark.parametrize(("q", "o"), list(itertools.product(range(3), repeat=2)))
def test_terms_and_their_gradients_agree_with_differences(kernel, q, o):
    terms, expected = tube.Terms.of([(Z[:5], W, o), (Z[5:], W, o)]), differences(kernel, X, q, o)
    tolerance = 1e-4 * max(abs(expected).max(), 0.1)
    for rough in (False, True):
        assert_allclose(tube.term_matrix(kernel, terms, X, V, q, rough), expected, atol=tolerance)
    found = tube.term_sum(kernel, terms, WEIGHTS, X, V, q, gradient=True)
    assert_allclose(found[:, 0], WEIGHTS @ expected, atol=10 * tolerance)
    for k, step in enumerate(1e-6 * np.eye(3), 1):
        up, down = (tube.term_sum(kernel, terms, WEIGHTS, X + s, V, q)[:, 0] for s in (step, -step))
        assert_allclose(found[:, k], (up - down) / 2e-6, atol=tolerance)


def test_terms_of_the_wrong_size_are_refused():
    with pytest.raises(ValueError, match="differ in size"):
        tube.term_sum(KERNELS[0], tube.Terms.of([(Z, W, 1)]), WEIGHTS[:5], X, V, 0)


def test_descent_finds_the_lowest_point_on_a_face_of_the_box():
    def bowl(points):
        away = points - [0.3, 7.0, -0.2]
        return np.column_stack([away**2 @ [1, 2, 9], 2 * away * [1, 2, 9]])

    box, limits = (-np.ones(3), np.ones(3)), {"resolution": 1e-8, "level": np.inf, "reach": 1.0}
    points, _ = tube.descend(bowl, X.clip(-1, 1), box, np.ones(3), widths=(len(X),) * 40, **limits)
    assert_allclose(points, np.tile([0.3, 1.0, -0.2], (len(X), 1)), atol=1e-5)


def test_separated_points_are_the_first_of_each_cluster():
    points = np.array([[0.0], [0.4], [1.0], [1.2], [3.0], [5.0]])
    assert tube.separated(points, 0.5, 3).tolist() == [0, 2, 4]


@pytest.mark.parametrize("name", ["linear", "squared", "huber"])
def test_a_rough_solve_reaches_the_fit_after_the_limits_move(name):
    points = np.random.default_rng(1).normal(size=(200, 3))
    gram, y, loss = tube.PointGram(KERNELS[0], points), np.sin(points.sum(axis=1)), tube.Loss(name)
    near = tube.solve(gram, tube.Rows.of(y - 0.1, y + 0.1, 2.0), loss=loss)
    y = y + 0.1 * points[:, 0] ** 2
    rows = tube.Rows.of(y - 0.1, y + 0.1, 2.0)
    rough = tube.approach(gram, rows, loss, near.beta, near.intercept, 1e-4, 0.0)
    assert_allclose(rough.values, tube.solve(gram, rows, loss=loss).values, atol=1e-3)
    assert not rough.converged
