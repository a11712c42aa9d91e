"""SVC is scikit-learn's, in every attribute and sign."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from svr import SVC, fit_path

CLOSE = {"atol": 1e-4, "rtol": 0}  # LIBSVM keeps its kernel in float32.


def blobs(k, n=120, d=4, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n) % k)
    return rng.normal(size=(k, d))[y] + rng.normal(size=(n, d)), y


def assert_same_model(ours, theirs, X):
    assert ours.duality_gap_ <= 1e-8
    for name in ("classes_", "support_", "n_support_", "support_vectors_", "class_weight_"):
        assert_array_equal(getattr(ours, name), getattr(theirs, name))
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=2e-3)
    assert_allclose(ours.intercept_, theirs.intercept_, **CLOSE)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), **CLOSE)
    assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"kernel": "linear", "C": 0.3},
        {"kernel": "poly", "coef0": 1.0, "decision_function_shape": "ovo"},
        {"C": 30.0, "gamma": "auto", "break_ties": True},
        {"class_weight": "balanced"},
        {"class_weight": {"b": 4.0}},
    ],
    ids=str,
)
def test_agrees_with_scikit_learn(k, settings):
    X, y = blobs(k, n=160)
    kept = (y != 1) | (np.arange(len(y)) % 2 == 0)
    X, y = X[kept], np.array(list("dbca"))[y[kept]]
    ours, theirs = SVC(**settings).fit(X, y), svm.SVC(tol=1e-10, **settings).fit(X, y)
    assert_same_model(ours, theirs, blobs(k, seed=1)[0])
    if ours.kernel == "linear":
        assert_allclose(ours.coef_, theirs.coef_, **CLOSE)


@given(st.integers(0, 999), st.integers(2, 4), st.integers(8, 60), st.sampled_from([0.01, 1, 50]))
def test_weighted_fits_agree_with_scikit_learn(seed, k, n, C):
    X, y = blobs(k, n, seed=seed)
    weight = np.random.default_rng(seed).uniform(0.2, 3, n)
    settings = {"C": C, "gamma": 0.3, "decision_function_shape": "ovo"}
    ours, theirs = (
        SVC(**settings).fit(X, y, weight),
        svm.SVC(tol=1e-10, **settings).fit(X, y, weight),
    )
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), **CLOSE)


@pytest.mark.parametrize(
    ("k", "n", "d", "kernel"),
    [
        (2, 2500, 4, "rbf"),
        (3, 1200, 4, "rbf"),
        (5, 1500, 4, "rbf"),
        (3, 600, 300, "rbf"),
        (2, 1500, 4, "linear"),
        (3, 1500, 4, "linear"),
    ],
)
def test_fits_that_need_working_sets_agree(k, n, d, kernel):
    X, y = blobs(k, n, d)
    X[-20:], y[-20:] = X[:20], y[:20]
    settings = {"kernel": kernel, "C": 0.5, "decision_function_shape": "ovo"}
    ours, theirs = SVC(**settings).fit(X, y), svm.SVC(tol=1e-8, **settings).fit(X, y)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), **CLOSE)


@pytest.mark.parametrize("k", [2, 3])
def test_a_high_rank_is_near_the_exact_fit(k):
    X, y = blobs(k, n=400, d=2)
    settings = {"decision_function_shape": "ovo"}
    ours, theirs = SVC(rank=150, random_state=0, **settings), svm.SVC(tol=1e-8, **settings)
    values = [model.fit(X, y).decision_function(X) for model in (ours, theirs)]
    assert_allclose(*values, atol=1e-3)


def test_many_classes_are_predicted_in_bounded_memory():
    X, y = blobs(20, n=100)
    ours, theirs = SVC(C=10.0).fit(X, y), svm.SVC(C=10.0, tol=1e-10).fit(X, y)
    many = np.tile(X, (1000, 1))
    tracemalloc.start()
    labels = ours.predict(many)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(labels, np.tile(theirs.predict(X), 1000))
    assert peak < 8 * len(many) * len(ours.intercept_) / 2


def test_tied_votes_go_as_in_scikit_learn():
    X, y = blobs(5, d=2)
    grid = np.random.default_rng(0).uniform(-4, 4, (3000, 2))
    answers = []
    for break_ties in (False, True):
        settings = {"kernel": "linear", "break_ties": break_ties}
        answers.append(SVC(**settings).fit(X, y).predict(grid))
        assert_array_equal(answers[-1], svm.SVC(tol=1e-10, **settings).fit(X, y).predict(grid))
    assert (answers[0] != answers[1]).any()
    with pytest.raises(ValueError, match="break_ties must be False"):
        SVC(break_ties=True, decision_function_shape="ovo").fit(X, y).predict(X)


@pytest.mark.parametrize("k", [2, 3])
def test_every_form_of_a_kernel_gives_one_fit_and_zero_weights_drop_rows(k):
    X, y = blobs(k, d=40)
    X[abs(X) < 2.2] = 0.0
    weight, K = np.arange(len(y)) % 5 > 0, rbf_kernel(X, gamma=0.02)
    reference = SVC(gamma=0.02).fit(X[weight], y[weight])
    for settings, data in [
        ({"gamma": 0.02}, X),
        ({"gamma": 0.02}, sp.coo_array(X)),
        ({"kernel": "precomputed"}, K),
        ({"kernel": lambda A, B: rbf_kernel(A, B, 0.02)}, X),
    ]:
        model = SVC(**settings).fit(data, y, weight)
        assert_array_equal(model.support_, np.flatnonzero(weight)[reference.support_])
        assert_allclose(model.decision_function(data), reference.decision_function(X), atol=1e-7)


@pytest.mark.parametrize("k", [2, 3])
def test_coef_is_in_the_callers_units(k):
    X, y = blobs(k, n=600)
    X *= [1, 10, 100, 1000]
    model = SVC(kernel="linear", standardize=True, decision_function_shape="ovo").fit(X, y)
    values = model.decision_function(X).reshape(len(X), -1)
    assert_allclose(values, X @ model.coef_.T + model.intercept_, atol=1e-9)


def test_a_class_of_no_weight_is_never_predicted():
    X, y = blobs(3)
    expected = SVC(gamma=0.2).fit(X[y != 1], y[y != 1]).predict(X)
    assert_array_equal(SVC(gamma=0.2).fit(X, y, y != 1).predict(X), expected)
    assert_array_equal(SVC(gamma=0.2, class_weight={1: 0}).fit(X, y).predict(X), expected)


def test_infinite_C_gives_a_hard_margin():
    X, y = blobs(2, n=60)
    margins = SVC(C=np.inf, gamma=1.0).fit(X, y).decision_function(X) * (2 * y - 1)
    assert margins.min() == pytest.approx(1.0, abs=1e-6)
    with pytest.raises(ValueError, match="cannot separate class a from class b"):
        SVC(C=np.inf, kernel="linear").fit([[0], [1], [2]], list("aba"))


@pytest.mark.parametrize("k", [2, 3])
def test_a_path_has_the_cold_fits(k):
    X, y = blobs(k)
    for model in fit_path(SVC(), X, y, [5.0, 0.1, 1.0]):
        cold = SVC(C=model.C).fit(X, y)
        assert_allclose(model.decision_function(X), cold.decision_function(X), atol=1e-6)


def test_probabilities_come_from_calibration():
    X, y = blobs(3)
    ours, theirs = (
        CalibratedClassifierCV(model, ensemble=False).fit(X, y).predict_proba(X)
        for model in (SVC(), svm.SVC(tol=1e-10))
    )
    assert_allclose(ours, theirs, atol=1e-3)


def test_an_iteration_limit_warns():
    with pytest.warns(ConvergenceWarning):
        model = SVC(max_iter=1, C=1e6, gamma=0.1).fit(*blobs(2, n=200, d=2))
    assert model.fit_status_ == 1


@pytest.mark.parametrize(
    ("settings", "labels", "message"),
    [
        ({}, np.zeros(120), "two classes"),
        ({}, np.linspace(0, 1, 120), "Unknown label type"),
        ({}, np.full(120, np.nan), "NaN"),
        ({"class_weight": {0: -1.0}}, np.arange(120) % 2, "class_weight"),
        ({"class_weight": {7: 1.0}}, np.arange(120) % 2, "class_weight"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(settings, labels, message):
    X, y = blobs(3)
    model = SVC().fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**settings).fit(X, labels)
    assert_array_equal(model.predict(X), before)
