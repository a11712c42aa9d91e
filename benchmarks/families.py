"""Seeded QPs of the kinds that users bring, each a function of a size."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from ipqp.native.jit import Floats

from .check import QP, judge
from .measure import Case

Family = Callable[[int], QP]

CONTROL_STATES = 12


def name(family: Family, size: int) -> str:
    """What the tables call one problem of a family."""
    return f"{family.__name__.replace('_', '-')} {size}"


def case(family: Family, size: int, skip: Iterable[str] = ()) -> Case:
    """One problem of a family, judged as an optimal one."""
    return Case(name(family, size), partial(family, size), judge, tuple(skip))


def _definite(rng: np.random.Generator, n: int) -> Floats:
    M = rng.standard_normal((n, n))
    return M @ M.T / n + 0.01 * np.eye(n)


def box_equality(n: int) -> QP:
    """A box, and one dense equality for every ten variables."""
    rng = np.random.default_rng(n)
    A = rng.standard_normal((max(n // 10, 1), n))
    qp = {"P": _definite(rng, n), "q": rng.standard_normal(n), "lb": -np.ones(n), "ub": np.ones(n)}
    return qp | {"A": A, "b": A @ rng.uniform(-0.5, 0.5, n)}


def inequality(n: int) -> QP:
    """Two dense inequalities for every variable."""
    rng = np.random.default_rng(n)
    G = rng.standard_normal((2 * n, n))
    h = G @ rng.standard_normal(n) + rng.uniform(0.1, 1, 2 * n) * np.sqrt(n)
    return {"P": _definite(rng, n), "q": rng.standard_normal(n), "G": G, "h": h}


def portfolio(n: int) -> QP:
    """Long-only mean-variance weights under a sample covariance, with a cap on each."""
    rng = np.random.default_rng(n)
    days, factors = 2 * n, max(n // 20, 1)
    common = rng.standard_normal((days, factors)) @ rng.standard_normal((factors, n))
    returns = 0.15 * common / np.sqrt(factors) + rng.normal(0, rng.uniform(0.1, 0.4, n), (days, n))
    qp = {"P": returns.T @ returns / days, "q": -rng.normal(0.05, 0.02, n) / 10}
    qp |= {"A": np.ones((1, n)), "b": np.ones(1)}
    return qp | {"lb": np.zeros(n), "ub": np.full(n, min(10 / n, 0.5))}


def least_squares(n: int) -> QP:
    """Least squares in the unit box, where about half of the bounds hold."""
    rng = np.random.default_rng(n)
    M = rng.standard_normal((2 * n, n))
    target = M @ rng.uniform(-0.5, 1.5, n) + rng.standard_normal(2 * n)
    return {"P": M.T @ M, "q": -M.T @ target, "lb": np.zeros(n), "ub": np.ones(n)}


DENSE: tuple[Family, ...] = (box_equality, inequality, portfolio, least_squares)


def _scattered(rng: np.random.Generator, m: int, n: int, per_row: int) -> Any:
    rows, columns = np.repeat(np.arange(m), per_row), rng.integers(n, size=m * per_row)
    return sp.csc_matrix((rng.standard_normal(m * per_row), (rows, columns)), shape=(m, n))


def _diagonal(*parts: Floats) -> Any:
    matrix = sp.diags(np.concatenate(parts), format="csc")
    matrix.eliminate_zeros()
    return matrix


def lasso(n: int) -> QP:
    """|r|^2 / 2 + weight sum(u + v), with r = X (u - v) - y and u, v >= 0, for n features."""
    rng = np.random.default_rng(n)
    m = 2 * n
    X = _scattered(rng, m, n, 10)
    y = X @ (rng.standard_normal(n) * (rng.random(n) < 0.1)) + 0.1 * rng.standard_normal(m)
    weight = 0.1 * abs(X.T @ y).max()
    return {
        "P": _diagonal(np.zeros(2 * n), np.ones(m)),
        "q": np.r_[np.full(2 * n, weight), np.zeros(m)],
        "A": sp.hstack([X, -X, -sp.eye(m)], format="csc"),
        "b": y,
        "lb": np.r_[np.zeros(2 * n), np.full(m, -np.inf)],
    }


def huber(n: int) -> QP:
    """|r|^2 / 2 + sum(u + v), with X w - y = r + u - v and u, v >= 0, for n features."""
    rng = np.random.default_rng(n)
    m = 10 * n
    X, identity = _scattered(rng, m, n, 10), sp.eye(m)
    noise = rng.standard_normal(m) * np.where(rng.random(m) < 0.05, 10, 0.5)
    return {
        "P": _diagonal(np.zeros(n), np.ones(m), np.zeros(2 * m)),
        "q": np.r_[np.zeros(n + m), np.ones(2 * m)],
        "A": sp.hstack([X, -identity, -identity, identity], format="csc"),
        "b": X @ rng.standard_normal(n) + noise,
        "lb": np.r_[np.full(n + m, -np.inf), np.zeros(2 * m)],
    }


def control(horizon: int) -> QP:
    """A stable system with bounded inputs follows a sine. Each stage is (input, state)."""
    rng = np.random.default_rng(0)
    states, inputs = CONTROL_STATES, 4
    dynamics = np.eye(states) + 0.1 * rng.standard_normal((states, states))
    dynamics *= 0.98 / abs(np.linalg.eigvals(dynamics)).max()
    now = np.hstack([-0.2 * rng.standard_normal((states, inputs)), np.eye(states)])
    before = np.hstack([np.zeros((states, inputs)), -dynamics])
    A = sp.csc_matrix(sp.kron(sp.eye(horizon), now) + sp.kron(sp.eye(horizon, k=-1), before))
    A.eliminate_zeros()
    b = np.zeros(horizon * states)
    b[:states] = dynamics @ rng.uniform(-1, 1, states)
    reference = 2 * np.sin(np.arange(horizon)[:, None] / 10 + rng.uniform(0, 6, states))
    limit = np.tile(np.r_[np.full(inputs, 0.5), np.full(states, 10.0)], horizon)
    return {
        "P": _diagonal(np.tile(np.r_[np.full(inputs, 0.1), np.ones(states)], horizon)),
        "q": np.hstack([np.zeros((horizon, inputs)), -reference]).ravel(),
        **{"A": A, "b": b, "lb": -limit, "ub": limit},
    }


def factor_portfolio(n: int) -> QP:
    """Long-only weights on n assets, with the exposures to 50 factors as further variables."""
    rng = np.random.default_rng(n)
    k = 50
    loadings = 0.1 * _scattered(rng, n, k, 10).T
    return {
        "P": _diagonal(rng.uniform(0.01, 0.2, n), np.ones(k)),
        "q": np.r_[-rng.normal(0.05, 0.02, n) / 10, np.zeros(k)],
        "A": sp.bmat([[loadings, -sp.eye(k)], [sp.csr_matrix(np.ones((1, n))), None]], "csc"),
        "b": np.r_[np.zeros(k), 1],
        "lb": np.r_[np.zeros(n), np.full(k, -np.inf)],
    }


def network_flow(side: int) -> QP:
    """Flows with congestion costs on a square grid. One of the balance rows is redundant."""
    rng = np.random.default_rng(side)
    path = sp.eye(side, side - 1) - sp.eye(side, side - 1, k=-1)
    edges = sp.hstack([sp.kron(path, sp.eye(side), "csc"), sp.kron(sp.eye(side), path, "csc")])
    A = sp.hstack([edges, -edges], format="csc")
    n = A.shape[1]
    capacity = rng.integers(2, 10, n).astype(float)
    qp = {"P": _diagonal(rng.uniform(0.01, 0.5, n)), "q": rng.uniform(1, 5, n), "A": A}
    return qp | {"b": A @ np.floor(rng.random(n) * capacity), "lb": np.zeros(n), "ub": capacity}


def trend_filter(n: int) -> QP:
    """|x - y|^2 / 2 + 50 sum(u + v), with the second differences of x equal to u - v."""
    rng = np.random.default_rng(n)
    slopes = np.repeat(rng.normal(0, 0.05, n // 100 + 1), 100)[:n]
    y = np.cumsum(slopes) + rng.standard_normal(n)
    m = n - 2
    second = sp.diags([1.0, -2.0, 1.0], [0, 1, 2], shape=(m, n))
    return {
        "P": _diagonal(np.ones(n), np.zeros(2 * m)),
        "q": np.r_[-y, np.full(2 * m, 50.0)],
        "A": sp.hstack([second, -sp.eye(m), sp.eye(m)], format="csc"),
        "b": np.zeros(m),
        "lb": np.r_[np.full(n, -np.inf), np.zeros(2 * m)],
    }


def banded(n: int) -> QP:
    """A five-diagonal Hessian, a box, and a limit on each step from one variable to the next."""
    rng = np.random.default_rng(n)
    return {
        "P": sp.diags([0.5, -2.0, 4.0, -2.0, 0.5], range(-2, 3), shape=(n, n), format="csc"),
        "q": 2 * rng.standard_normal(n),
        "G": sp.diags([-1.0, 1.0], [0, 1], shape=(n - 1, n), format="csc"),
        **{"h_lower": np.full(n - 1, -0.5), "h": np.full(n - 1, 0.5)},
        **{"lb": -np.ones(n), "ub": np.ones(n)},
    }
