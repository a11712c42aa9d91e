"""query ranks rows as refitting scikit-learn's SVC would."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn import svm
from sklearn.metrics.pairwise import rbf_kernel

from svr import SVC, SVR, query

RNG = np.random.default_rng(0)
X, POOL = RNG.normal(size=(45, 3)), RNG.normal(size=(20, 3))
SIGNAL = X[:, 0] + X[:, 1] * X[:, 2]
Y = np.where(SIGNAL > 0.3, "yes", "no")
STRATEGIES = ["simple", "maxmin", "ratio"]


def margin(X, y, **settings):
    model = svm.SVC(gamma=0.4, tol=1e-10, **settings).fit(X, y)
    beta = model.dual_coef_[0]
    return (beta @ rbf_kernel(model.support_vectors_, gamma=0.4) @ beta) ** -0.5


def merit(strategy, X, y, row, **settings):
    if strategy == "simple":
        return -abs(svm.SVC(gamma=0.4, tol=1e-10, **settings).fit(X, y).decision_function([row])[0])
    both = [margin(np.vstack([X, row]), np.append(y, c), **settings) for c in np.unique(y)]
    return min(both) / (max(both) if strategy == "ratio" else margin(X, y, **settings))


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("settings", [{"C": 100.0}, {"class_weight": {"yes": 3.0}}], ids=str)
def test_the_ranking_is_that_of_cold_refits(strategy, settings):
    order = query(SVC(gamma=0.4, **settings), X, Y, POOL, strategy=strategy)
    assert sorted(order) == list(range(len(POOL)))
    assert np.diff([merit(strategy, X, Y, row, **settings) for row in POOL[order]]).max() < 1e-5


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_row_is_judged_between_its_two_leading_classes(strategy):
    y = np.digitize(SIGNAL, [-0.5, 0.5])
    rows = POOL[query(SVC(gamma=0.4, C=10.0), X, y, POOL, strategy)]
    scores = svm.SVC(gamma=0.4, C=10.0, tol=1e-10).fit(X, y).decision_function(rows)
    merits = [
        merit(strategy, X[y != last], y[y != last], row, C=10.0)
        for row, last in zip(rows, scores.argmin(axis=1), strict=True)
    ]
    assert np.diff(merits).max() < 1e-5


def test_the_form_of_the_input_and_an_earlier_fit_change_nothing():
    model = SVC(C=10.0).fit(X[:30], Y[:30])
    before, expected = pickle.dumps(model), query(SVC(C=10.0), X, Y, POOL, "ratio")
    for form in (np.ndarray.tolist, sp.csc_array, lambda A: pd.DataFrame(A).add_prefix("x")):
        assert_array_equal(query(model, form(X), Y, form(POOL), "ratio"), expected)
    assert pickle.dumps(model) == before
    extra = np.vstack([POOL, X]), np.r_[Y[:20], Y], POOL, "ratio", np.arange(65) >= 20
    assert_array_equal(query(model, *extra), expected)


@pytest.mark.parametrize("strategy", STRATEGIES[1:])
def test_a_row_that_leaves_no_hard_margin_comes_last(strategy):
    model, X, pool = SVC(kernel="linear", C=np.inf), [[-1.0], [1.0]], [[3.0], [0.6], [0.1]]
    assert query(model, X, [0, 1], pool, strategy).tolist() == [2, 1, 0]


def test_an_empty_pool_has_an_empty_ranking():
    assert query(SVC(), X, Y, POOL[:0]).tolist() == []


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="strategy"):
        query(SVC(), X, Y, POOL, "best")
    with pytest.raises(TypeError, match="SVC"):
        query(SVR(), X, SIGNAL, POOL)
    with pytest.raises(ValueError, match="features"):
        query(SVC(), X, Y, POOL[:, :2])
    with pytest.raises(ValueError, match="rank"):
        query(SVC(rank=5), X, Y, POOL, "maxmin")
    with pytest.raises(ValueError, match="precomputed"):
        query(SVC(kernel="precomputed"), rbf_kernel(X), Y, rbf_kernel(POOL, X), "ratio")
