"""`rank` fits the Nystrom kernel on its landmarks exactly, and says what that leaves out."""

import pickle
import tracemalloc
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel

from ipqp import memory
from svr import SVC, SVR, NuSVR

GAMMA = 0.3


def sample(n=900, d=3):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    return X, np.sin(X.sum(axis=1)) + 0.2 * rng.standard_normal(n)


def nystrom(model, X, Z):
    """The approximate kernel between the rows of Z and those of X."""
    k = partial(pairwise_kernels, metric=model.kernel, filter_params=True, gamma=GAMMA, coef0=1)
    centres = X[model.landmarks_]
    return k(Z, centres) @ np.linalg.solve(k(centres), k(centres, X))


@pytest.mark.parametrize(
    ("kind", "kernel", "rank"),
    [
        *[(SVR, "rbf", 30), (SVR, "laplacian", 30), (SVR, "poly", 8), (SVR, "linear", 2)],
        *[(NuSVR, "rbf", 30), (SVC, "rbf", 30)],
    ],
)
def test_the_fit_is_that_of_libsvm_on_the_nystrom_kernel(kind, kernel, rank):
    X, y = sample()
    y, Z = np.digitize(y, [-0.3, 0.3]) if kind is SVC else y, X[:50] + 0.3
    model = kind(kernel=kernel, gamma=GAMMA, coef0=1, C=0.3, rank=rank, random_state=0).fit(X, y)
    peer = getattr(sklearn.svm, kind.__name__)(kernel="precomputed", C=0.3, tol=1e-7)
    peer.fit(nystrom(model, X, X), y)
    method = "decision_function" if kind is SVC else "predict"
    expected = getattr(peer, method)(nystrom(model, X, Z))
    np.testing.assert_allclose(getattr(model, method)(Z), expected, atol=2e-4)
    assert len(set(model.landmarks_)) == rank
    assert np.max(model.duality_gap_) <= 1e-8


def test_left_out_is_the_missing_share_of_the_weighted_trace():
    X, y = sample()
    weight, shares = np.arange(len(y)) % 4, []
    for rank in (1, 10, 100):
        model = SVR(gamma=GAMMA, rank=rank, random_state=0).fit(X, y, weight)
        missing = np.average(1 - nystrom(model, X, X).diagonal(), weights=weight)
        assert model.left_out_ == pytest.approx(missing, rel=1e-5)
        assert weight[model.landmarks_].all()
        shares.append(missing)
    assert shares[0] > shares[1] > 100 * shares[2]


def test_landmarks_leave_out_less_than_rows_drawn_at_random():
    X, y = sample()
    model = SVR(gamma=GAMMA, rank=80, random_state=0).fit(X, y)
    model.landmarks_ = np.arange(80)
    assert model.left_out_ < 0.7 * (1 - nystrom(model, X, X).diagonal().mean())


@pytest.mark.parametrize(("kernel", "most"), [("rbf", 200), ("poly", 10)])
def test_a_rank_beyond_the_kernels_own_gives_the_exact_fit(kernel, most):
    X, y = sample(200)
    exact, model = (SVR(kernel=kernel, rank=r, random_state=0).fit(X, y) for r in (None, 10**9))
    np.testing.assert_allclose(model.predict(X), exact.predict(X), atol=1e-5)
    assert len(model.landmarks_) <= most
    assert model.left_out_ < 1e-10


@pytest.mark.parametrize("form", ["sparse", "function", "precomputed", "pickled"])
def test_every_way_in_gives_the_same_fit(form):
    X, y = sample(500)
    weight, kernel = np.arange(len(y)) % 3, partial(rbf_kernel, gamma=GAMMA)
    make = partial(SVR, gamma=GAMMA, rank=20, random_state=1)
    expected = make().fit(X, y, weight)
    model, Z = {
        "sparse": (make(), sp.csr_array(X)),
        "function": (make(kernel=kernel), X),
        "precomputed": (make(kernel="precomputed"), kernel(X)),
        "pickled": (make(), X),
    }[form]
    model.fit(Z, y, weight)
    model = pickle.loads(pickle.dumps(model)) if form == "pickled" else model
    np.testing.assert_array_equal(model.landmarks_, expected.landmarks_)
    np.testing.assert_allclose(model.predict(Z), expected.predict(X), atol=1e-7)


@pytest.mark.parametrize(("kernel", "n"), [("rbf", 1), ("rbf", 501), ("poly", 501)])
def test_identical_rows_give_the_median(kernel, n):
    y = np.arange(1.0, n + 1)
    model = SVR(kernel=kernel, rank=5, epsilon=0).fit(np.zeros((n, 2)), y)
    np.testing.assert_allclose(model.predict(np.zeros((1, 2))), np.median(y), atol=1e-6)


def test_an_indefinite_kernel_is_refused():
    with pytest.raises(ValueError, match="indefinite"):
        SVR(kernel="sigmoid", gamma=2.0, rank=10).fit(*sample())


def test_a_factor_too_large_for_memory_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 2**28)
    with pytest.raises(MemoryError, match=r"rank 2,000 on 50,000 rows needs 0\.\d+ GiB"):
        SVR(rank=2000).fit(*sample(50_000))


def test_the_factor_is_held_once():
    X, y = sample(40_000, 6)
    model = SVR(rank=150, random_state=0).fit(X[:4000], y[:4000])
    tracemalloc.start()
    try:
        model.fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * 8 * 150 * len(y)
