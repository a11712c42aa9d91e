"""Dask arrays, on a cluster of two processes on this machine."""

import itertools
import pickle

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import ipqp
from ipqp.tall import distributed
from svr import PKSVR, SVR, Bounds, NuSVR

ROWS = 4000


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=50,
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def cluster(client):
    with client.as_current(), da.core.config.set(scheduler="distributed"):
        yield client


def sample():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROWS, 4)) * [1, 2, 3, 1] + [0, 0, 1, 1e4]
    return X, np.sin(X[:, 0]) + X[:, 1] + 0.2 * rng.standard_normal(ROWS)


def blocks(X):
    return da.from_array(X, chunks=((1500, 0, ROWS - 1500), 3))


@pytest.mark.parametrize("settings", [{"kernel": "linear"}, {"rank": 20, "standardize": True}])
def test_a_fit_on_the_cluster_is_the_local_fit(cluster, settings):
    X, y = sample()
    weight = np.arange(ROWS) % 3
    local = SVR(random_state=0, **settings).fit(X, y, weight)
    model = SVR(random_state=0, **settings).fit(blocks(X), da.from_array(y), da.from_array(weight))
    assert model.duality_gap_ <= 1e-8
    assert model.support_vectors_.shape == (0, 4)  # X was never gathered.
    np.testing.assert_allclose(model.predict(blocks(X)), local.predict(X), atol=1e-6)
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(model)).predict(X), local.predict(X), 0, 1e-6
    )


def test_the_loop_runs_on_a_factor_that_stays_on_the_workers(cluster, monkeypatch):
    monkeypatch.setattr("ipqp.tall.matrix.UNSPLIT_ENTRIES", 0)  # Or it would be fetched.
    F, q = sample()
    F[:, 3] -= 1e4
    expected = F @ np.linalg.solve(F.T @ F + np.eye(4), F.T @ q) - q
    np.testing.assert_allclose(ipqp.solve(ipqp.LowRank(blocks(F), 1.0), q).x, expected, atol=1e-7)


def test_a_fit_survives_losing_a_worker(cluster, monkeypatch):
    X, y = sample()
    expected = SVR(rank=20, random_state=0).fit(X, y).predict(X)
    real, steps, lost = distributed.Distributed.moments, itertools.count(), []

    def moments(F, *arguments):
        if next(steps) == 2:
            lost.append(cluster.who_has(F.parts)[F.parts[0].key][0])
            (nanny,) = (n for n in cluster.cluster.workers.values() if n.worker_address == lost[0])
            cluster.sync(nanny.process.process.kill)
        return real(F, *arguments)

    monkeypatch.setattr(distributed.Distributed, "moments", moments)
    model = SVR(rank=20, random_state=0).fit(blocks(X), y)
    cluster.wait_for_workers(2, timeout=60)  # Closing a cluster during the restart can hang.
    assert lost[0] not in cluster.nthreads()
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-6)


@pytest.mark.parametrize("kind", [SVR, NuSVR])
def test_rows_of_unknown_number_are_counted(kind):
    X, y = sample()
    Z, kept = blocks(X), X[:, 0] > 0
    model = kind(kernel="linear").fit(Z[Z[:, 0] > 0], y[kept])
    np.testing.assert_allclose(
        model.coef_, kind(kernel="linear").fit(X[kept], y[kept]).coef_, 0, 1e-7
    )


@pytest.mark.parametrize("model", [SVR(), PKSVR([Bounds(upper=1, at="train")], kernel="linear")])
def test_other_fits_gather_the_array(model):
    X, y = (part[:100] for part in sample())
    X = X[:, :3]
    expected = model.fit(X, y).predict(X)
    np.testing.assert_allclose(model.fit(da.from_array(X), y).predict(X), expected, atol=1e-9)


def test_bad_arrays_are_refused_by_name():
    X, y = sample()
    model, broken = SVR(kernel="linear"), X.copy()
    broken[2000, 1] = np.nan
    for Z, error, message in [
        (blocks(broken), ValueError, r"X\[2000, 1\] is NaN"),
        (blocks(X + 0j), TypeError, "real numbers"),
        (da.from_array(y), ValueError, "2D array"),
        (blocks(X)[:0], ValueError, "a row and a feature"),
        (blocks(X)[:10], ValueError, "inconsistent numbers of samples"),
    ]:
        with pytest.raises(error, match=message):
            model.fit(Z, y)
    with pytest.raises(ValueError, match="expecting 4 features"):
        model.fit(X, y).predict(blocks(X)[:, :2])
