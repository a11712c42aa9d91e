"""A cascade decides as its full model does, and spares it most rows."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.frozen import FrozenEstimator

from svr import SVC, SVR, Cascade, simplify


def rare(n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, X[:, 0] + X[:, 1] ** 2 / 2 + 0.3 * rng.normal(size=n) > 3


@given(
    st.integers(0, 999),
    st.integers(2, 4),
    st.sampled_from([1, 5, 20]),
    st.sampled_from(
        [{}, {"C": 100.0, "break_ties": True}, {"kernel": "poly"}, {"kernel": "linear"}]
    ),
)
def test_no_decision_changes(seed, k, size, settings):
    rng = np.random.default_rng(seed)
    X, y, points = rng.normal(size=(60, 2)), np.arange(60) % k, 3 * rng.normal(size=(2000, 2))
    X += 2 * rng.normal(size=(k, 2))[y]
    cascade = Cascade(SVC(**settings), n_vectors=size).fit(X, y)
    assert_array_equal(cascade.predict(points), SVC(**settings).fit(X, y).predict(points))


def test_few_rows_of_a_rare_class_task_are_passed_on():
    cascade, points = Cascade().fit(*rare(2000, 0)), rare(5000, 1)[0]
    assert_array_equal(cascade.predict(points), cascade.estimator_.predict(points))
    assert cascade.passed_on(points).mean() < 0.1
    assert cascade.n_vectors_ < len(cascade.estimator_.support_) / 2


def test_a_threshold_replaces_the_bound():
    X, y = rare(500, 0)
    model = SVC(standardize=True).fit(X, y)
    cascade = Cascade(FrozenEstimator(model), n_vectors=4, threshold=0.5).fit(X)
    small, passed = simplify(model, 4), cascade.passed_on(X)
    assert cascade.estimator_ is model
    assert_array_equal(passed, abs(small.decision_function(X)) <= 0.5)
    assert_array_equal(cascade.predict(X), np.where(passed, model.predict(X), small.predict(X)))


def test_wide_sparse_rows_keep_their_decisions():
    X = sp.random_array((200, 300), density=0.03, random_state=0, format="csr")
    y, weight = np.arange(200) % 3, np.linspace(0.5, 2, 200)
    cascade = Cascade().fit(X, y, weight)
    assert_array_equal(cascade.predict(2 * X), SVC().fit(X, y, weight).predict(2 * X))


def test_a_regressor_is_refused():
    with pytest.raises(TypeError, match="SVC"):
        Cascade(SVR()).fit(*rare(50, 0))
