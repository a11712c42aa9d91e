"""The estimators beyond SVR keep scikit-learn's conventions, and pickle as plain data."""

import pickle
import pickletools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import svm
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import svr

ESTIMATORS = [
    svr.NuSVR(),
    svr.SVC(),
    svr.MultipleKernelSVR(["linear", "rbf"]),
    svr.Cascade(n_vectors=3),
    svr.Simplified(svr.SVC(kernel="poly", degree=2, coef0=1.0)),
]


@parametrize_with_checks(ESTIMATORS)
def test_scikit_learns_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["NuSVR", "SVC"])
def test_the_defaults_are_scikit_learns(name):
    ours, theirs = getattr(svr, name)().get_params(), getattr(svm, name)().get_params()
    differences = {key for key, value in theirs.items() if ours.get(key, ...) != value}
    assert differences - {"probability"} == {"tol"}


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda model: type(model).__name__)
def test_a_pickle_holds_plain_data_and_a_version(estimator):
    X = np.random.default_rng(0).normal(size=(90, 2))
    model = clone(estimator).fit(X, np.digitize(X[:, 0], [-0.5, 0.5]))
    stored = pickle.dumps(model)
    words = [word for _, word, _ in pickletools.genops(stored) if isinstance(word, str)]
    assert not [word for word in words if "numba" in word or "Gram" in word]
    loaded = pickle.loads(stored)
    assert loaded.format_version_ == 1
    assert_array_equal(loaded.predict(X), model.predict(X))
