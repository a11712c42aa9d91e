"""The linear kernel on many rows. Each fit is judged by its own primal and dual objectives."""

import json
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.cli import main
from benchmarks.worker import Worker
from svr import SVC, SVR, NuSVR, fit_path


def sample(n=3000, d=6, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d)) + rng.standard_normal((n, 1))
    return X, X @ rng.standard_normal(d) + rng.standard_t(3, n)


def gap(model, X, y, weight=1.0):
    """The relative duality gap of an SVR, from its public attributes alone."""
    beta, w = np.bincount(model.support_, model.dual_coef_[0], len(y)), model.coef_[0]
    C, r, p = model.C * weight, y - model.predict(X), model.power
    epsilon = 0.0 if model.loss == "quantile" else model.epsilon
    e, a, delta = np.maximum(abs(r) - epsilon, 0), abs(beta) / C, model.delta
    share = lambda v: np.where(v > 0, model.quantile, 1 - model.quantile)  # noqa: E731
    loss, conjugate, cap = {
        "epsilon_insensitive": (e, 0, 1),
        "quantile": (share(r) * e, 0, share(beta)),
        "squared_epsilon_insensitive": (e**2, a**2 / 4, np.inf),
        "huber": (np.where(e < delta, e**2 / (2 * delta), e - delta / 2), delta * a**2 / 2, 1),
        "power": (e**p / p, a ** (p / (p - 1)) * (p - 1) / p, np.inf),
    }[model.loss]
    assert (a <= cap * (1 + 1e-12)).all()
    if model.fit_intercept:
        assert abs(beta.sum()) <= 1e-9 * abs(beta).sum()
        X, y = X - X.mean(axis=0), y - y.mean()
    primal = w @ w / 2 + np.sum(C * loss)
    dual = (
        beta @ y - epsilon * abs(beta).sum() - np.sum((beta @ X) ** 2) / 2 - np.sum(C * conjugate)
    )
    return abs(primal - dual) / (primal + 1)


LOSSES = [
    {},
    {"fit_intercept": False},
    {"loss": "quantile", "quantile": 0.95},
    {"loss": "squared_epsilon_insensitive"},
    {"loss": "huber"},
    {"loss": "huber", "delta": 1e-4},
    {"loss": "power"},
    {"loss": "power", "power": 3},
]


@given(
    st.integers(0, 10**6),
    st.sampled_from([70, 350, 3000]),
    st.integers(1, 12),
    st.sampled_from([1e-3, 1, 1e3]),
    st.sampled_from(LOSSES),
)
def test_the_gap_is_closed_with_weights_and_any_loss(seed, n, d, C, settings):
    X, y = sample(n, d, seed)
    weight = np.random.default_rng(seed).uniform(0.1, 3, n)
    model = SVR(kernel="linear", C=C, **settings).fit(X, y, weight)
    assert gap(model, X, y, weight) <= 1e-8
    assert (model.left_out_, model.landmarks_) == (0, None)


@pytest.mark.parametrize("settings", LOSSES[:5], ids=str)
@pytest.mark.parametrize("C", [1, 1e7])
@pytest.mark.parametrize("n", [300, 3000])
def test_unscaled_features_and_a_large_C_still_close_the_gap(n, C, settings):
    X, y = sample(n)
    X = (X + 3) * np.logspace(-3, 4, 6)
    model = SVR(kernel="linear", C=C, **settings).fit(X, y)
    assert max(model.duality_gap_, gap(model, X, y)) <= 1e-8


def test_a_huge_constant_in_a_feature_changes_only_the_intercept():
    X, y = sample()
    X, far = np.round(X * 1024) / 1024, 1e9 * (np.arange(6) == 2)
    plain, moved = (SVR(kernel="linear").fit(Z, y) for Z in (X, X + far))
    np.testing.assert_allclose(moved.coef_, plain.coef_, atol=1e-6)
    np.testing.assert_allclose(moved.predict(X + far), plain.predict(X), atol=1e-5)


@pytest.mark.parametrize("kind", ["ties", "collinear", "outliers", "noiseless", "zero"])
def test_degenerate_data_closes_the_gap(kind):
    X, y = sample()
    X, y = {
        "ties": (np.round(X[:, :2]), np.round(y)),
        "collinear": (np.c_[X, X[:, 0] - X[:, 1], np.ones(len(y))], y),
        "outliers": (X, y + 1e6 * (np.arange(len(y)) % 500 == 0)),
        "noiseless": (X, X.sum(axis=1)),
        "zero": (0 * X, y),
    }[kind]
    assert gap(SVR(kernel="linear", C=100).fit(X, y), X, y) <= 1e-8


@pytest.mark.parametrize(("kind", "classes"), [(SVR, 0), (NuSVR, 0), (SVC, 2), (SVC, 3)])
def test_fits_agree_with_libsvm(kind, classes):
    X, y = sample(1500, 4)
    y = np.digitize(y, [-1, 1][: classes - 1]) if classes else y
    ours = kind(kernel="linear", C=0.1).fit(X, y)
    theirs = getattr(sklearn.svm, kind.__name__)(kernel="linear", C=0.1, tol=1e-7).fit(X, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)
    if classes < 3:
        np.testing.assert_allclose(ours.dual_coef_ @ ours.support_vectors_, ours.coef_, atol=1e-7)


def test_a_hard_margin_is_found_or_refused():
    X, y = sample()
    X = X[abs(X[:, 0] - X[:, 1]) > 0.05]
    labels = X[:, 0] > X[:, 1]
    model = SVC(kernel="linear", C=np.inf).fit(X, labels)
    margins = np.where(labels, 1, -1) * model.decision_function(X)
    assert margins.min() == pytest.approx(1, abs=1e-7)
    assert abs(model.dual_coef_).sum() == pytest.approx(np.sum(model.coef_**2), rel=1e-7)
    with pytest.raises(ValueError, match=r"conflict|separa"):
        SVC(kernel="linear", C=np.inf).fit(X, y[: len(X)] > 0)


def test_sparse_rows_zero_weights_and_a_pickle_change_nothing():
    X, y = sample()
    X[abs(X) < 1] = 0
    kept = np.arange(len(y)) % 3 > 0
    expected = SVR(kernel="linear").fit(X[kept], y[kept])
    model = pickle.loads(pickle.dumps(SVR(kernel="linear").fit(sp.csc_array(X), y, kept)))
    np.testing.assert_allclose(model.predict(sp.csr_array(X)), expected.predict(X), atol=1e-7)
    assert kept[model.support_].all()


def test_a_copy_that_would_not_fit_is_refused(monkeypatch):
    X, y = sample()
    monkeypatch.setattr("ipqp.memory.SMALL", 0)
    monkeypatch.setattr("ipqp.memory.available", lambda: X.nbytes // 2)
    with pytest.raises(MemoryError, match="3,000 rows and 6 columns"):
        SVR(kernel="linear").fit(X + 1e9, y)


def test_warm_starts_reach_the_same_gap():
    X, y = sample()
    for model in fit_path(SVR(kernel="linear"), X, y, [1e-3, 1.001e-3, 1, 1, 100]):
        assert gap(model, X, y) <= 1e-8


def test_the_scale_suite_passes_its_own_checks(tmp_path, monkeypatch):
    monkeypatch.setattr(Worker, "call", lambda _, function, *arguments, **__: function(*arguments))
    monkeypatch.setattr("benchmarks.suites.scale.LINEAR_ROWS", [2000])
    monkeypatch.setattr("benchmarks.suites.scale.RANK_ROWS", [700])
    problems = ["portfolio 500x10 sectors", "linear*", "squared*", "rank*"]
    solvers = ["ipqp", "svr", "piqp"]
    main(["scale", "--problems", *problems, "--solvers", *solvers, "--out", str(tmp_path)])
    sections = json.loads((tmp_path / "scale.json").read_text())["sections"]
    totals = [total for section in sections for total in section["summary"]["totals"].values()]
    assert [total["passed"] for total in totals] == [1] * 5
