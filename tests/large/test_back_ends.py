"""Every back end keeps the contract of `ipqp.kkt.interface`."""

import numpy as np
import pytest
import scipy.sparse as sp

from ipqp import LowRank, Paired
from ipqp.data import arguments, choice
from ipqp.kkt.interface import factor, multiply, solve
from ipqp.native.jit import Unchecked
from ipqp.tall import Tall

FACTOR, SOLVE, MULTIPLY = range(3)
# For each back end: rows of F, its columns (None for a sparse F), rows of C, and whether paired.
SHAPES = {
    "dense": (30, 12, 14, False),
    "sparse": (300, None, 40, False),
    "paired dense": (30, 12, 3, True),
    "low rank": (500, 6, 4, False),
    "paired low rank": (500, 6, 4, True),
    "blocks of low rank": (500, 6, 4, False),
    "lifted": (500, 3, 200, False),
    "paired lifted": (400, 3, 200, True),
}


@Unchecked
def _operate(kkt, operation, v, out):
    if operation == FACTOR:
        return factor(kkt, v, True)
    if operation == SOLVE:
        solve(kkt, v)
    else:
        multiply(kkt, v, out)
    return True


class Blocks(Tall):
    def whole(self):
        return None


class System:
    """A back end as `solve` would choose it, for data whose unknown k has the unit `units[k]`."""

    def __init__(self, name, decades):
        size, r, m, paired = SHAPES[name]
        self.rng = rng = np.random.default_rng(decades)
        self.n = n = size * (1 + paired)
        columns, rows = (2.0 ** np.round(3.3 * decades * rng.uniform(-1, 1, k)) for k in (size, m))
        self.units = np.r_[np.tile(columns, 1 + paired), rows]
        F = rng.standard_normal((size, r)) if r else np.eye(size) - np.eye(size, k=1)
        F, own = columns[:, None] * F, columns**2 * (rng.random(size) < 0.1)
        C = rng.standard_normal((m, n))
        if m > 20:
            C *= np.isin(np.arange(n) - 2 * np.arange(m)[:, None], (0, 1, 2))
        C *= np.outer(rows, self.units[:n])
        self.P = F @ F.T + np.diag(own)
        P = self.P if "dense" in name else LowRank(F, own) if r else sp.csc_array(self.P)
        if "blocks" in name:
            P = LowRank(Blocks([F[:200], F[200:]], [200, size - 200], r), own)
        if paired:
            extra = self.units[:n] ** 2 * (rng.random(n) < 0.1)
            P, self.P = Paired(P, extra), np.kron([[1, -1], [-1, 1]], self.P) + np.diag(extra)
        self.K = np.block([[self.P, C.T], [C, np.zeros((m, m))]])
        p = m // 3
        data = arguments.check(P, np.ones(n), C[p:], np.ones(m - p), C[:p], np.ones(p), *[None] * 3)
        self.model = model = choice.build(data)
        assert name.endswith(model.key)

    def run(self, operation, v):
        v, out = v.copy(), np.empty(self.n)
        worked = _operate[self.model.key](self.model.kkt, operation, v, out)
        return (worked, v, out)[operation]

    def error(self, d, refinements=0):
        """The backward error of a solve, in the units where the data has size one."""
        units, live = self.units, np.isfinite(d)
        d = d * units**2
        signs = np.where(np.arange(len(d)) < self.n, 1, -1)
        K = self.K + np.diag(np.where(live, signs * d, 0))
        v = K @ (live * self.rng.standard_normal(len(d)) / units)
        assert self.run(FACTOR, d)
        x = self.run(SOLVE, v)
        for _ in range(refinements):
            x += self.run(SOLVE, v - K @ x)
        assert not x[~live].any()
        return (abs(v - K @ x) / (abs(K) @ (1 / units)))[live].max()


@pytest.fixture(params=[0, 6], ids=["unscaled", "12 decades"], scope="module")
def decades(request):
    return request.param


@pytest.fixture(params=SHAPES, scope="module")
def system(request, decades):
    return System(request.param, decades)


def test_multiply_gives_the_product(system):
    x = system.rng.standard_normal(system.n) / system.units[: system.n]
    error = abs(system.run(MULTIPLY, x) - system.P @ x)
    assert (error <= 1e-13 * (abs(system.P) @ abs(x))).all()


@pytest.mark.parametrize("size", [1e-2, 1, 1e8])
def test_solve_gives_the_solution(system, size):
    assert system.error(size * system.rng.uniform(0.5, 2, len(system.K))) < 1e-9


def test_pinned_unknowns_are_left_out(system):
    for share in (0.3, 0.9, 0.0):
        assert system.error(np.where(system.rng.random(len(system.K)) < share, np.inf, 1.0)) < 1e-9


def test_refinement_converges_on_the_diagonal_of_a_last_iteration(system):
    """A few variables are free and the rest at a bound; each row is active or slack."""
    size = len(system.K)
    free = np.r_[system.rng.random(system.n) < 10 / system.n, np.arange(size - system.n) % 2 == 0]
    d = np.where(free, 1e-7, 1e10) * 10 ** system.rng.uniform(0, 2, size)
    assert system.error(d, refinements=3) < 1e-9
