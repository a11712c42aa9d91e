"""MultipleKernelSVR finds the best weights, as a cone program does."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel

from svr import SVR, MultipleKernelSVR

EACH = [{"features": [j], "gamma": 0.5} for j in range(4)]
MIXED = [{"kernel": "linear"}, {"gamma": 0.1}, {"gamma": 2.0}, {"kernel": "laplacian", "gamma": 1}]
LINEAR = [{"kernel": "linear", "features": [j]} for j in range(4)]


def sample(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    return X, np.sin(2 * X[:, 0]) + 0.7 * X[:, 1] + 0.1 * rng.normal(size=n)


def matrices(kernels, X):
    for spec in kernels:
        Z, settings = X[:, spec.get("features", slice(None))], {"gamma": spec.get("gamma")}
        K = pairwise_kernels(Z, metric=spec.get("kernel", "rbf"), filter_params=True, **settings)
        yield K / K.diagonal().mean()


def objectives(model, X, y):
    """The primal and the dual objective, from the public attributes."""
    beta = np.zeros(len(y))
    beta[model.support_] = model.dual_coef_[0]
    squares = np.array([beta @ K @ beta for K in matrices(model.kernels, X)])
    loss = model.C * np.maximum(abs(y - model.predict(X)) - model.epsilon, 0).sum()
    dual = y @ beta - model.epsilon * abs(beta).sum() - squares.max() / 2
    return squares @ model.kernel_weights_ / 2 + loss, dual


def optimum(model, X, y):
    """By Clarabel, from the dual as a cone program."""
    beta, spectra = cp.Variable(len(y)), map(np.linalg.eigh, matrices(model.kernels, X))
    roots = [V[:, w > 1e-11] * np.sqrt(w[w > 1e-11]) for w, V in spectra]
    largest = cp.max(cp.hstack([cp.norm(root.T @ beta) for root in roots]))
    dual = cp.Maximize(y @ beta - model.epsilon * cp.norm1(beta) - cp.square(largest) / 2)
    return cp.Problem(dual, [cp.sum(beta) == 0, cp.abs(beta) <= model.C]).solve(solver="CLARABEL")


@pytest.mark.parametrize("kernels", [EACH, MIXED, LINEAR], ids=["each", "mixed", "linear"])
@pytest.mark.parametrize("rounded", [False, True])
def test_the_objective_is_the_cone_programs(kernels, rounded):
    X, y = sample(40)
    if rounded:  # Ties put kinks in the objective.
        X, y = X.round(), y.round()
    model = MultipleKernelSVR(kernels, C=0.5).fit(X, y)
    assert objectives(model, X, y)[0] == pytest.approx(optimum(model, X, y), rel=1e-6)
    assert model.duality_gap_ <= 1e-8


@given(
    st.integers(0, 999), st.integers(10, 60), st.floats(0.02, 20), st.sampled_from([EACH, MIXED])
)
def test_the_gap_closes(seed, n, C, kernels):
    X, y = sample(n, seed)
    model = MultipleKernelSVR(kernels, C=C).fit(X, y)
    primal, dual = objectives(model, X, y)
    assert model.duality_gap_ <= 1e-8
    assert abs(primal - dual) <= 1e-4 * primal
    assert model.kernel_weights_.min() >= 0
    assert model.kernel_weights_.sum() == pytest.approx(1)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("C", [1.0, 1000.0])
def test_the_gap_closes_where_many_weights_vanish(kernel, C):
    X = np.random.default_rng(0).normal(size=(60, 20)).round()
    y = (np.sin(2 * X[:, 0]) + X[:, 1]).round()
    kernels = [{"kernel": kernel, "features": [j], "gamma": 0.5} for j in range(20)]
    model = MultipleKernelSVR(kernels, C=C, epsilon=0.0).fit(X, y)
    assert model.duality_gap_ <= 1e-8
    assert objectives(model, X, y)[0] == pytest.approx(optimum(model, X, y), rel=1e-5)


def test_kernels_on_noise_get_no_weight():
    weights = MultipleKernelSVR(EACH, C=0.1).fit(*sample(300)).kernel_weights_
    assert weights[:2].min() > 0.2
    assert weights[2:].tolist() == [0, 0]


def test_it_is_the_svr_on_the_learnt_kernel():
    X, y = sample(100)
    model = MultipleKernelSVR(MIXED).fit(X, y)
    K = np.tensordot(model.kernel_weights_, list(matrices(MIXED, X)), 1)
    assert_allclose(model.predict(X), SVR(kernel="precomputed").fit(K, y).predict(K), atol=1e-6)
    assert_allclose(model.kernel_scales_, [1 / np.square(X).sum(axis=1).mean(), 1, 1, 1])


def test_names_callables_and_sparse_data_give_the_same_fit():
    X, y = sample(80)
    expected = MultipleKernelSVR(EACH).fit(X, y).predict(X)
    named = [{"features": name, "gamma": 0.5} for name in "abcd"]
    called = [lambda A, B, j=j: 9 * rbf_kernel(A[:, [j]], B[:, [j]], 0.5) for j in range(4)]
    frame = pd.DataFrame(X, columns=list("abcd"))
    for kernels, data in [(named, frame), (called, X), (EACH, sp.csc_array(X))]:
        assert_allclose(MultipleKernelSVR(kernels).fit(data, y).predict(data), expected, atol=1e-5)


@pytest.mark.parametrize("kernels", [["rbf"], ["rbf", "rbf"]])
def test_one_kernel_is_plain_svr(kernels):
    X, y = sample(80)
    model = MultipleKernelSVR(kernels).fit(X, y)
    assert_allclose(model.predict(X), SVR().fit(X, y).predict(X), atol=1e-6)


def test_an_iteration_limit_warns_and_reports_the_gap():
    X, y = sample(80)
    with pytest.warns(ConvergenceWarning):
        model = MultipleKernelSVR(EACH, max_iter=1).fit(X, y)
    primal, dual = objectives(model, X, y)
    assert model.duality_gap_ == pytest.approx((primal - dual) / (primal + 1), rel=1e-5)


@pytest.mark.parametrize(
    ("kernels", "message"),
    [
        ([], "at least one"),
        ("rbf", "kernels"),
        (["rbf", "rfb"], r"kernels\[1\].*rfb"),
        ([{"gama": 1}], "gama"),
        ([{"features": [4]}], "no feature 4"),
        ([{"features": "age"}], "no feature 'age'"),
        ([{"features": [True, False]}], "no feature True"),
        ([{"features": []}], "empty"),
        (["precomputed"], "precomputed"),
        ([{"kernel": "sigmoid", "gamma": 5}], "indefinite"),
    ],
)
def test_a_bad_kernel_is_named(kernels, message):
    with pytest.raises(ValueError, match=message):
        MultipleKernelSVR(kernels).fit(*sample(40))
