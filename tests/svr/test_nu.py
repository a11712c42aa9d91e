"""NuSVR is scikit-learn's, and nu means what it should."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm

from svr import SVR, NuSVR, fit_path


def wave(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=n)


@pytest.mark.parametrize(
    ("n", "settings"),
    [
        (150, {}),
        (150, {"nu": 0.1, "C": 10.0}),
        (150, {"nu": 1.0}),
        (150, {"kernel": "linear"}),
        (150, {"kernel": "poly", "degree": 2, "coef0": 1.0, "nu": 0.8}),
        (1500, {"nu": 0.3}),
        (2500, {"nu": 0.02}),
        (600, {"nu": 0.951, "C": 0.01}),
        (600, {"nu": 1.0}),
        (1000, {"kernel": "linear", "C": 0.1}),
    ],
    ids=str,
)
def test_agrees_with_scikit_learn(n, settings):
    X, y = wave(n)
    ours, theirs = NuSVR(**settings).fit(X, y), svm.NuSVR(tol=1e-9, **settings).fit(X, y)
    assert ours.duality_gap_ <= 1e-8
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)
    assert_array_equal(ours.support_, theirs.support_)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)


@given(st.integers(0, 999), st.integers(3, 80), st.floats(0.05, 0.95), st.floats(0.05, 30))
def test_nu_lies_between_the_shares_outside_and_on_the_tube(seed, n, nu, C):
    X, y = wave(n, seed)
    weight = np.random.default_rng(seed).uniform(0.5, 2, n)
    model = NuSVR(nu=nu, C=C, gamma=0.5).fit(X, y, weight)
    excess = abs(model.predict(X) - y) - model.epsilon_
    assert np.average(excess > 1e-6, weights=weight) <= nu
    assert np.average(excess > -1e-6, weights=weight) >= nu
    theirs = svm.NuSVR(nu=nu, C=C, gamma=0.5, tol=1e-9).fit(X, y, weight)
    assert_allclose(model.predict(X), theirs.predict(X), atol=1e-4)


def test_it_is_the_svr_with_its_own_epsilon():
    X, y = wave(200)
    model = NuSVR(nu=0.4).fit(X, y)
    assert_allclose(model.predict(X), SVR(epsilon=model.epsilon_).fit(X, y).predict(X), atol=1e-6)


def test_a_high_rank_is_near_the_exact_fit():
    X, y = wave(600)
    ours, theirs = NuSVR(rank=100, random_state=0), svm.NuSVR(tol=1e-8)
    values = [model.fit(X[:, :1], y).predict(X[:, :1]) for model in (ours, theirs)]
    assert_allclose(*values, atol=1e-3)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_units_of_y_do_not_matter(unit):
    X, y = wave(400)
    scaled = NuSVR(C=unit).fit(X, unit * y).predict(X) / unit
    assert_allclose(scaled, NuSVR().fit(X, y).predict(X), atol=1e-6)


@pytest.mark.parametrize(("n", "C"), [(40, 0.01), (200, 0.01), (600, 2**-7), (1000, 0.001)])
def test_a_wall_that_no_row_pins_lies_midway_between_rows(n, C):
    X, y = wave(n)
    model = NuSVR(C=C).fit(X, y)
    beta = np.bincount(model.support_, model.dual_coef_[0], n)
    assert abs(beta[beta != 0]).min() > 1e-9 * C
    for sign in (1, -1):
        excess = np.sort(sign * (y - model.predict(X))) - model.epsilon_
        assert excess[-n // 4] + excess[-n // 4 - 1] == pytest.approx(0, abs=1e-8)


def test_a_path_has_the_cold_fits():
    X, y = wave(200)
    for model in fit_path(NuSVR(), X, y, [0.1, 1.0, 10.0]):
        assert_allclose(model.predict(X), NuSVR(C=model.C).fit(X, y).predict(X), atol=1e-6)


@pytest.mark.parametrize("n", [1, 50])
def test_a_constant_target_is_predicted(n):
    X, _ = wave(n)
    assert_allclose(NuSVR().fit(X, np.full(n, 7.0)).predict(X + 1), 7.0)


def smooth(n, seed):
    """No noise, so the tube shrinks to the size of rounding, and the kernel is singular."""
    X = np.random.default_rng(seed).normal(size=(n, 1))
    return X, np.sin(2 * X[:, 0]) + X[:, 0]


@pytest.mark.parametrize("seed", range(4))
def test_a_large_C_interpolates_a_smooth_target(seed):
    X, y = smooth(120, seed)
    model = NuSVR(C=3e4).fit(X, y)
    assert model.duality_gap_ <= 1e-4
    assert_allclose(model.predict(X), y, atol=1e-3)


@pytest.mark.parametrize("model", [NuSVR(), SVR(epsilon=0)], ids=str)
@pytest.mark.parametrize("unit", [1e-5, 1e-7])
def test_small_targets_are_interpolated_at_the_default_C(model, unit):
    X, y = smooth(120, 0)
    assert_allclose(model.fit(X, y * unit).predict(X) / unit, y, atol=1e-3)
    assert model.duality_gap_ <= 1e-4
