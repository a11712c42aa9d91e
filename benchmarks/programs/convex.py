"""Smooth convex objectives: `minimize` beside SciPy's `trust-constr`."""

from functools import partial
from typing import Any

import numpy as np
import scipy.optimize
from scipy.special import expit, xlogy

import ipqp
from ipqp.native.jit import Floats

from ..bench import Bench
from ..check import TOLERANCE, constraints
from ..measure import Case, Contender, Verdict
from ..solvers import Call


class Entropy:
    """The distribution on n outcomes with the most entropy, given five of its moments."""

    def __init__(self, n: int) -> None:
        rng = np.random.default_rng(n)
        A = np.vstack([np.ones(n), rng.standard_normal((5, n))])
        b = A @ rng.dirichlet(np.ones(n))
        self.limits = {"A": A, "b": b, "lb": np.zeros(n), "ub": np.ones(n)}
        self.x0 = np.full(n, 1 / n)

    def fun(self, x: Floats) -> float:
        return float(xlogy(x, x).sum())

    def grad(self, x: Floats) -> Floats:
        return np.log(x) + 1

    def hess(self, x: Floats) -> Floats:
        return np.diag(1 / x)


class Logistic:
    """Logistic regression on n features, with each weight between 0 and 1."""

    def __init__(self, n: int) -> None:
        rng = np.random.default_rng(n)
        X = rng.standard_normal((10 * n, n)) / np.sqrt(n)
        labels = np.sign(X @ rng.uniform(-1, 2, n) + rng.logistic(size=10 * n))
        self.signed = labels[:, None] * X
        self.limits = {"lb": np.zeros(n), "ub": np.ones(n)}
        self.x0 = np.full(n, 0.5)

    def fun(self, x: Floats) -> float:
        return float(np.logaddexp(0, -self.signed @ x).sum())

    def grad(self, x: Floats) -> Floats:
        return -expit(-self.signed @ x) @ self.signed

    def hess(self, x: Floats) -> Floats:
        p = expit(self.signed @ x)
        rows = np.sqrt(p * (1 - p))[:, None] * self.signed
        return rows.T @ rows


def _judge(problem: Any, x: Floats) -> Verdict:
    """By convexity, f(x) - min f is at most the most that the tangent plane at x can fall."""
    gradient = problem.grad(x)
    equal, _, box = constraints(problem.limits | {"q": gradient})
    lowest = scipy.optimize.linprog(
        gradient, A_eq=equal.matrix, b_eq=equal.upper, bounds=np.c_[box.lower, box.upper]
    )
    gap = (gradient @ x - lowest.fun) / (1 + abs(problem.fun(x)))
    violations = np.r_[abs(equal.matrix @ x - equal.upper), box.lower - x, x - box.upper]
    error = float(np.max([abs(gap), *violations]))
    return Verdict(error <= TOLERANCE, error)


def _ipqp(p: Any) -> Call:
    return lambda: ipqp.minimize(p.fun, p.grad, p.hess, p.x0, **p.limits).x


def _trust_constr(p: Any) -> Call:
    limits = p.limits
    rows = (
        [scipy.optimize.LinearConstraint(limits["A"], *[limits["b"]] * 2)] if "A" in limits else []
    )
    settings = {
        "method": "trust-constr",
        "bounds": scipy.optimize.Bounds(limits["lb"], limits["ub"], keep_feasible=True),
        "constraints": rows,
    }
    return lambda: scipy.optimize.minimize(p.fun, p.x0, jac=p.grad, hess=p.hess, **settings).x


def compare(bench: Bench) -> None:
    """Maximum entropy and bounded logistic regression."""
    cases = [
        Case(f"minimize {kind.__name__.lower()} {n}", partial(kind, n), _judge)
        for kind in (Entropy, Logistic)
        for n in (20, 200)
    ]
    contenders = [
        Contender("ipqp", _ipqp),
        Contender("trust-constr", _trust_constr, requires="scipy"),
    ]
    bench.compare("Convex objectives", cases, contenders, accuracy="gap", time_limit=30)
