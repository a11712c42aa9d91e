"""Simplified models are exact where they claim to be, and within their bounds elsewhere."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline

import svr
from svr import PKSVR, SVC, SVR, simplify

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 3))
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * RNG.normal(size=300)
NEAR_AND_FAR = np.vstack([X, RNG.normal(size=(200, 3)), 5 * RNG.normal(size=(200, 3))])


def errors(small, model, points=NEAR_AND_FAR):
    method = "decision_function" if isinstance(model, SVC) else "predict"
    return abs(getattr(small, method)(points) - getattr(model, method)(points))


@pytest.mark.parametrize(
    ("model", "y", "size"),
    [
        (SVR(kernel="poly", degree=2, coef0=2.0), Y, 4),
        (SVR(kernel="poly", degree=2, standardize=True), Y, 3),
        (svr.NuSVR(kernel="linear"), Y, 1),
        (SVC(kernel="poly", degree=2, coef0=1.0), Y > 0, 4),
        (SVC(kernel="poly", degree=2, decision_function_shape="ovo"), np.digitize(Y, [-1, 1]), 9),
    ],
)
def test_closed_forms_have_the_same_outputs(model, y, size):
    small = simplify(model.fit(X, y))
    assert (small.n_vectors_, small.error_bound_) == (size, 0)
    assert (errors(small, model) <= np.minimum(small.error_bound(NEAR_AND_FAR), 1e-9)).all()
    assert small.score(X, y) == pytest.approx(model.score(X, y))


def test_a_model_that_is_shorter_than_its_closed_form_is_kept():
    model = SVC(kernel="poly", degree=2).fit(X[:20], np.arange(20) % 5)
    small = simplify(model)
    assert (small.n_vectors_, small.error_bound_) == (len(model.support_), 0)
    assert not errors(small, model).any()


def test_the_closed_form_survives_constant_columns_sparsity_and_frames():
    wide = np.column_stack([X, np.zeros((len(X), 40))])
    for data in (wide, sp.csr_array(wide), pd.DataFrame(wide).add_prefix("x")):
        model = SVR(kernel="poly", degree=2, coef0=1.0).fit(data, Y)
        small = simplify(model)
        assert small.n_vectors_ == 44
        assert errors(small, model, data).max() < 1e-9


@pytest.mark.parametrize(
    "model",
    [
        SVR(C=100.0, standardize=True),
        SVR(kernel="laplacian"),
        SVR(rank=60, random_state=0),
        SVR(kernel="poly", coef0=1.0),
        SVR(kernel="poly", degree=2, coef0=1.0),
        SVR(kernel=lambda A, B: 3 * rbf_kernel(A, B)),
        svr.MultipleKernelSVR(["linear", {"features": [1, 2]}]),
        SVC(decision_function_shape="ovo"),
        PKSVR([svr.Increasing(0, penalty=1.0), svr.Convex(1, penalty=1.0)], standardize=True),
        PKSVR(
            [svr.Increasing(0, penalty=10.0)], rank=60, random_state=0, out_of_bounds="extrapolate"
        ),
        PKSVR([svr.Symmetric(penalty=1.0)]),
        PKSVR([svr.Bounds(lower=0, at="train", penalty=1.0)]),
    ],
    ids=lambda model: type(model).__name__,
)
def test_errors_are_within_the_bound_which_falls_with_size(model):
    model.fit(X[:120], np.digitize(Y, [-1, 1])[:120] if isinstance(model, SVC) else Y[:120])
    bounds = []
    for size in (2, 40):
        small = simplify(model, size)
        assert small.n_vectors_ <= size
        assert (errors(small, model) <= small.error_bound(NEAR_AND_FAR)).all()
        bounds.append(small.error_bound_)
    assert bounds[1] < 0.7 * bounds[0]


@given(st.integers(0, 999), st.integers(1, 30), st.floats(-2, 1), st.floats(-1, 3))
def test_the_bound_holds_everywhere_for_the_rbf_kernel(seed, size, log_gamma, log_C):
    rows = np.random.default_rng(seed).integers(len(X), size=60)
    model = SVR(gamma=10**log_gamma, C=10**log_C).fit(X[rows], Y[rows])
    small = simplify(model, size)
    bound = small.error_bound(NEAR_AND_FAR)
    assert (errors(small, model) <= bound).all()
    assert bound.max() <= small.error_bound_ + 1e-6


def test_the_bound_is_the_distance_between_the_functions():
    model = SVR(gamma=0.3).fit(X, Y)
    small = simplify(model, 10)
    centres, coef = small._reduced_[1:3]
    both, signed = (
        np.vstack([model.support_vectors_, centres]),
        np.r_[model.dual_coef_[0], -coef[:, 0]],
    )
    distance = np.sqrt(signed @ rbf_kernel(both, gamma=0.3) @ signed)
    assert distance <= small.error_bound_ <= 1.01 * distance


def test_the_default_is_small_close_and_leaves_the_model_alone():
    model = SVR().fit(X, Y)
    before = pickle.dumps(model)
    small = simplify(model)
    assert pickle.dumps(model) == before
    assert small.n_vectors_ <= len(model.support_) / 2
    assert np.sqrt(np.mean(errors(small, model, X) ** 2)) < 0.02 * model.predict(X).std()
    assert_array_equal(simplify(model, 10**9).predict(X), model.predict(X))


def test_a_model_without_support_vectors_stays_constant():
    assert_allclose(simplify(SVR().fit(X, np.ones(len(X)))).predict(X), 1.0)


@pytest.mark.parametrize(
    "settings", [{"constraints": [svr.Symmetric()]}, {"monotonic_cst": [1, 0, 0]}]
)
def test_hard_constraints_allow_only_exact_forms(settings):
    with pytest.raises(ValueError, match="hard constraint"):
        simplify(PKSVR(**settings).fit(X[:40], Y[:40]))
    for kernel in ({"kernel": "poly", "degree": 2, "coef0": 1.0}, {"kernel": "linear"}):
        model = PKSVR(standardize=True, **kernel, **settings).fit(X[:40] + 1, Y[:40])
        assert errors(simplify(model), model).max() < 1e-9
    model.set_params(kernel="poly", degree=2).fit(X[:40], Y[:40])
    with pytest.raises(ValueError, match="hard constraint"):
        simplify(model, 1)


def test_what_cannot_be_simplified_says_why():
    with pytest.raises(NotFittedError):
        simplify(SVR())
    with pytest.raises(TypeError, match="last step"):
        simplify(make_pipeline(SVR()).fit(X, Y))
    with pytest.raises(ValueError, match="precomputed"):
        simplify(SVR(kernel="precomputed").fit(rbf_kernel(X), Y))
    with pytest.raises(ValueError, match="n_vectors"):
        simplify(SVR().fit(X, Y), 0)
