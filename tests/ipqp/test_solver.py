"""An updated `Solver` agrees with a fresh solve."""

import copy
import pickle
import time
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import ipqp
from ipqp.kkt import sparse
from tests.ipqp.problems import BOTH, chain, inf, mixed, passes, same_bits, solved

each_back_end = pytest.mark.parametrize("make", BOTH.values(), ids=BOTH)


def _set(matrix, value, *places):
    changed = sp.lil_matrix(matrix)
    for place in places:
        changed[place] = value
    return changed.tocsc() if sp.issparse(matrix) else changed.toarray()


def _some(vector, value):
    return np.where(np.arange(len(vector)) % 3 == 0, value, vector)


def _lone_entries(qp):
    m, n = qp["G"].shape
    return {"G": sp.eye(m, n, format="csc"), "h": np.full(m, 0.9), "h_lower": np.full(m, -0.9)}


CHANGES = {
    "q": lambda qp: {"q": -qp["q"]},
    "q to zero": lambda qp: {"q": 0 * qp["q"]},
    "q, by far": lambda qp: {"q": 1e8 * qp["q"]},
    "b": lambda qp: {"b": qp["b"] / 2},
    "both limits of the rows": lambda qp: {"h": 2 * qp["h"], "h_lower": qp["h_lower"] - 1},
    "scalar bounds": lambda qp: {"lb": -0.8, "ub": 0.9},
    "P's values": lambda qp: {"P": 3 * qp["P"]},
    "the objective's units": lambda qp: {"P": 1e-9 * qp["P"], "q": 1e-9 * qp["q"]},
    "the rows' units": lambda qp: {k: 1e6 * qp[k] for k in ("G", "h", "h_lower")},
    "P's pattern": lambda qp: {"P": _set(qp["P"], 0.01, (0, -1), (-1, 0))},
    "a diagonal P": lambda qp: {"P": sp.eye(len(qp["q"]))},
    "no P": lambda qp: {"P": None},
    "a low-rank P": lambda qp: {"P": ipqp.LowRank(np.ones((len(qp["q"]), 1)), 2.0)},
    "G's pattern": lambda qp: {"G": _set(qp["G"], 0.1, (0, -1), (3, 9))},
    "a zero in A": lambda qp: {"A": _set(qp["A"], 0, (0, 0))},
    "rows that are bounds": _lone_entries,
    "some bounds to infinity": lambda qp: {
        "lb": _some(qp["lb"], -inf),
        "ub": _some(qp["ub"], 1e20),
    },
    "rows to infinity": lambda qp: {
        "h": _some(qp["h"], inf),
        "h_lower": _some(qp["h_lower"], -inf),
    },
    "a fixed variable": lambda qp: {k: np.r_[0.1, qp[k][1:]] for k in ("lb", "ub")},
    "no bounds": lambda qp: {"lb": None, "ub": None},
    "no equalities": lambda qp: {"A": None, "b": None},
    "no inequalities": lambda qp: {"G": None, "h": None, "h_lower": None},
    "fewer rows": lambda qp: {k: qp[k][:5] for k in ("G", "h", "h_lower")},
    "another problem": lambda qp: chain(200) if len(qp["q"]) < 100 else mixed(7),
    "infeasible": lambda qp: {"b": qp["b"] + 1000},
    "crossed": lambda qp: {"lb": qp["ub"] + 1},
}


def _agrees(solver, qp):
    result, fresh = solver.solve(), ipqp.solve(**qp)
    assert result.status == fresh.status
    assert result.objective == pytest.approx(fresh.objective, rel=1e-6, abs=1e-14)
    if isinstance(qp["P"], ipqp.LowRank):
        qp = qp | {"P": qp["P"].F @ qp["P"].F.T + qp["P"].diagonal * np.eye(len(qp["q"]))}
    if fresh.success:
        passes(qp, result)


@each_back_end
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_and_its_reverse_agree_with_fresh_solves(name, make):
    qp = make()
    changes = CHANGES[name](qp)
    for first, second in ((qp, qp | changes), (qp | changes, qp)):
        solver = ipqp.Solver(**first)
        _agrees(solver, first)
        for problem in (second, first):
            solver.update(**{k: problem[k] for k in changes})
            _agrees(solver, problem)


@each_back_end
@given(st.lists(st.tuples(st.sampled_from(list(CHANGES)), st.booleans()), max_size=5))
def test_any_series_of_updates_agrees_with_fresh_solves(make, series):
    base = qp = make()
    solver = ipqp.Solver(**qp)
    for name, solving in series:
        changed = base | CHANGES[name](base)
        solver.update(**{k: v for k, v in changed.items() if v is not qp[k]})
        qp = changed
        if solving:
            _agrees(solver, qp)
    _agrees(solver, qp)


@each_back_end
def test_it_recovers_from_an_unbounded_problem(make):
    qp = make()
    solver = ipqp.Solver(**qp)
    solver.update(P=None, G=None, h=None, h_lower=None, lb=None, ub=None)
    assert solver.solve().status == "unbounded"
    solver.update(**qp)
    _agrees(solver, qp)


@each_back_end
@pytest.mark.parametrize(
    "fault, error",
    [
        (lambda qp: {"ub": np.nan}, ValueError),
        (lambda qp: {"h": qp["h"][1:]}, ValueError),
        (lambda qp: {"b": inf}, ValueError),
        (lambda qp: {"b": None}, ValueError),
        (lambda qp: {"P": -qp["P"]}, ValueError),
        (lambda qp: {"G": qp["G"][:, 1:]}, ValueError),
        (lambda qp: {"lb": "zero"}, TypeError),
        (lambda qp: {"c": qp["q"]}, TypeError),
    ],
)
def test_a_rejected_update_changes_nothing(make, fault, error):
    qp = make()
    solver, twin = ipqp.Solver(**qp), ipqp.Solver(**qp)
    solver.solve(), twin.solve()
    with pytest.raises(error, match=next(iter(fault(qp)))):
        solver.update(q=-qp["q"], **fault(qp))
    assert same_bits(solver.solve(), twin.solve())


def test_a_nonconvex_problem_is_refused_at_set_up():
    with pytest.raises(ValueError, match="P is not convex"):
        ipqp.Solver(-np.eye(2), [0, 0])


@each_back_end
def test_it_shares_no_memory_with_its_arguments_or_results(make):
    qp, later = make(), -make()["q"]
    solver = ipqp.Solver(**qp)
    first = solver.solve()
    kept = copy.deepcopy(first)
    solver.update(q=later, G=qp["G"])
    for value in (*qp.values(), later):
        (value.data if sp.issparse(value) else value)[:] = np.nan
    passes(make() | {"q": -make()["q"]}, solver.solve())
    assert same_bits(first, kept)


def test_one_array_given_twice_is_updated_apart():
    zeros = np.zeros(3)
    solver = ipqp.Solver(np.eye(3), zeros, lb=zeros, ub=zeros)
    solver.update(q=[-1, -1, 1], ub=[5, 0.5, 5])
    assert_allclose(solver.solve().x, [1, 0.5, 0])


@each_back_end
def test_small_changes_take_few_iterations(make):
    qp, rng = make(), np.random.default_rng(0)
    solver = ipqp.Solver(**qp)
    cold, warm = solver.solve().iterations, []
    for _ in range(20):
        qp["q"] = qp["q"] + 1e-3 * rng.standard_normal(len(qp["q"]))
        solver.update(q=qp["q"])
        warm.append(passes(qp, solver.solve()).iterations)
    assert np.median(warm) <= 2 < cold


def test_a_warm_start_may_come_from_another_solve():
    qp = mixed(12)
    assert ipqp.Solver(**qp, warm_start=solved(qp)).solve().iterations == 1
    assert ipqp.Solver(**qp).solve(warm_start=solved(qp)).iterations == 1


def test_new_values_in_the_same_pattern_reuse_the_ordering(monkeypatch):
    qp = chain()
    solver = ipqp.Solver(**qp)
    changes = {"P": 2 * qp["P"], "G": qp["G"] / 2, "q": -qp["q"]}
    monkeypatch.setattr(sparse, "build", None)
    solver.update(**changes)
    passes(qp | changes, solver.solve())


def test_max_iter_counts_for_each_solve():
    solver = ipqp.Solver(**mixed(12), max_iter=1)
    for _ in range(2):
        with pytest.warns(ipqp.ConvergenceWarning):
            assert solver.solve().iterations == 1


@each_back_end
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))])
def test_a_copy_is_independent(make, clone):
    qp = make()
    solver = ipqp.Solver(**qp)
    twin = clone(solver)
    twin.update(q=-qp["q"])
    passes(qp | {"q": -qp["q"]}, twin.solve())
    passes(qp, solver.solve())


@pytest.mark.parametrize(("name", "matrix"), [("h", "G"), ("h_lower", "G"), ("b", "A")])
def test_a_limit_without_its_matrix_is_refused(name, matrix):
    solver = ipqp.Solver(np.eye(2), [1, 2])
    with pytest.raises(ValueError, match=f"without {matrix}"):
        solver.update(**{name: 1})


@each_back_end
def test_rows_of_the_old_width_are_refused(make):
    qp = make()
    solver = ipqp.Solver(**qp)
    with pytest.raises(ValueError, match="columns, but needs 3"):
        solver.update(P=np.eye(3), q=np.ones(3), lb=0, ub=1)
    passes(qp, solver.solve())


def test_a_linear_program_can_change_size():
    solver = ipqp.Solver(None, [1, 1], lb=0)
    solver.update(q=[1, 1, 1], lb=2)
    assert_allclose(solver.solve().x, [2, 2, 2])


def test_a_solve_cut_short_before_its_polish_leaves_nothing_behind(monkeypatch):
    rng = np.random.default_rng(0)
    qp = {"P": None, "q": rng.normal(size=20), "G": rng.normal(size=(10, 20)), "h": 1}
    last = ipqp.solve(**qp, lb=-1, ub=1).iterations
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    for cut in range(1, last + 1):

        def wait(result, cut=cut):
            now[0] += 2 * (result.iterations == cut and abs(result.x).max() < 2)

        solver = ipqp.Solver(**qp, lb=-1, ub=1, time_limit=1, callback=wait)
        with warnings.catch_warnings(action="ignore"):
            solver.solve()
            solver.update(lb=4, ub=5)
            again = solver.solve()
        assert not again.success or again.x.min() >= 4


def test_a_far_answer_does_not_excuse_a_later_conflict():
    solver = ipqp.Solver(None, [0, 0], [[1, -1], [-1, 1]], [1, 1], lb=1e9)
    assert solver.solve().success
    solver.update(lb=0, h=[0, -1e-3])
    assert solver.solve().status == "infeasible"


def test_a_bound_that_goes_to_infinity_keeps_the_warm_start():
    solver = ipqp.Solver(np.eye(3) + 1, [5, -1, 2], lb=0, polish=False)
    solver.solve()
    solver.update(lb=[-inf, 0, 0])
    result = solver.solve()
    assert result.success and result.iterations <= 3
