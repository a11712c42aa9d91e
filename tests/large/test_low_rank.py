"""`LowRank`, alone and in `Paired`, at sizes where its own back ends are chosen."""

import gc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import ipqp
from benchmarks import check, planted
from benchmarks.suites import scale
from ipqp import LowRank, Paired
from ipqp.kkt import callback, lowrank
from ipqp.tall import Tall


@pytest.fixture
def in_blocks(monkeypatch):
    monkeypatch.setattr("ipqp.tall.matrix.UNSPLIT_ENTRIES", 0)


def written_out(qp):
    P = qp["P"]
    K = P.K if isinstance(P, Paired) else P
    K = K.F @ K.F.T + np.diag(np.zeros(len(K.F)) if K.diagonal is None else K.diagonal)
    return qp | {"P": np.kron([[1, -1], [-1, 1]], K) if isinstance(P, Paired) else K}


def assert_optimal(qp, result):
    assert result.success
    assert max(check.errors(written_out(qp), result)[1]) <= 1e-8


@pytest.mark.filterwarnings("ignore::ipqp.ConvergenceWarning")
@pytest.mark.parametrize("back_end", ["lowrank", "paired-lowrank"])
def test_planted_problems_get_their_verdicts_without_forming_P(back_end, monkeypatch):
    monkeypatch.setattr(lowrank, "work", lambda n, r, m: (1.0, 1.0))  # They are small.
    problems = [planted.generate(back_end, seed) for seed in range(96)]
    grades = {p.name: planted.grade(p, ipqp.solve(**p.arguments)) for p in problems}
    misses = {name: grade for name, grade in grades.items() if grade != "right"}
    assert list(misses.values()) in ([], ["undecided"]), misses


@pytest.mark.parametrize(("sectors", "decades"), [(0, 0), (12, 0), (200, 0), (0, 6), (200, 6)])
def test_a_portfolio_is_solved_in_any_units(sectors, decades):
    qp = scale.portfolio(1500, 8, sectors, decades)
    if sectors > 100:
        qp["h"] *= 2
    assert_optimal(qp, ipqp.solve(**qp))


@given(st.integers(0, 10**6), st.integers(1, 12), st.booleans(), st.booleans())
def test_the_gap_holds_where_plain_woodbury_fails(seed, r, paired, polish):
    """No diagonal, columns over six decades, and rows over four."""
    rng, n = np.random.default_rng(seed), 400
    F = rng.standard_normal((n, r)) * 10 ** rng.uniform(-4, 2, r) * 10 ** rng.uniform(-4, 0, (n, 1))
    y, signs = rng.standard_normal(n), rng.choice([-1.0, 1.0], n)
    qp = {"P": LowRank(F), "q": -np.ones(n), "A": signs[None]}
    if paired:
        qp = {"P": Paired(LowRank(F)), "q": 0.1 + np.r_[-y, y], "A": np.repeat([[1.0, -1]], n, 1)}
    qp |= {"b": np.zeros(1), "lb": np.zeros(len(qp["q"])), "ub": np.full(len(qp["q"]), 10.0)}
    assert_optimal(qp, ipqp.solve(**qp, polish=polish))


def test_heavy_rows_are_fetched_from_blocks(in_blocks):
    test_the_gap_holds_where_plain_woodbury_fails.hypothesis.inner_test(0, 8, True, False)


@pytest.mark.parametrize(
    "form", [np.asfortranarray, sp.csc_array, np.ndarray.tolist, np.float32, np.int16]
)
def test_any_form_of_F_gives_the_same_answer(form):
    rng = np.random.default_rng(0)
    F, q = rng.integers(-3, 4, (600, 4)).astype(float), rng.standard_normal(600)
    expected = np.linalg.solve(F @ F.T + 2 * np.eye(600), -q)
    np.testing.assert_allclose(ipqp.solve(LowRank(form(F), 2), q).x, expected, atol=1e-8)


def test_a_factor_without_columns_leaves_the_diagonal():
    q = np.linspace(-1, 1, 1000)
    result = ipqp.solve(LowRank(np.empty((1000, 0)), 2.0), q, lb=0)
    np.testing.assert_allclose(result.x, np.maximum(-q / 2, 0), atol=1e-8)


def test_a_solver_owns_its_factor_and_follows_updates():
    qp = scale.portfolio(800, 5)
    F = qp["P"].F.copy()
    solver = ipqp.Solver(**qp | {"P": LowRank(F, qp["P"].diagonal)})
    F[:] = np.nan
    assert_optimal(qp, solver.solve())
    for change in ({"q": qp["q"][::-1]}, {"P": LowRank(qp["P"].F[:, :2], qp["P"].diagonal)}):
        solver.update(**change)
        assert_optimal(qp := qp | change, solver.solve())


def test_ctrl_c_inside_the_back_end_leaves_the_solver_usable(in_blocks, monkeypatch):
    qp = scale.portfolio(800, 5)
    solver, calls, real = ipqp.Solver(**qp), iter(range(3, -1, -1)), Tall.moments

    def interrupted(self, *arguments):
        if next(calls, 1) == 0:
            raise KeyboardInterrupt
        return real(self, *arguments)

    monkeypatch.setattr(Tall, "moments", interrupted)
    with pytest.raises(KeyboardInterrupt):
        solver.solve()
    assert_optimal(qp, solver.solve())


def test_a_solve_leaves_no_back_end_behind(in_blocks):
    gc.collect()
    before = set(callback._functions)
    assert ipqp.solve(**scale.portfolio(800, 5)).success
    assert set(callback._functions) <= before
