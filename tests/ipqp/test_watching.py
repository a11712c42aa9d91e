"""Printing, callbacks, limits and Ctrl-C."""

import itertools
import threading
import time

import numpy as np
import pytest

import ipqp
from benchmarks import check
from tests.ipqp.problems import BOTH, mixed, passes, same_bits, small, solved

each_back_end = pytest.mark.parametrize("make", BOTH.values(), ids=BOTH)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("changes", [{}, {"b": [99]}, {"P": None, "lb": None, "ub": None}])
def test_a_solve_with_a_verdict_is_silent(changes, capfd):
    ipqp.solve(**small() | changes)  # This one may have to compile.
    capfd.readouterr()
    ipqp.solve(**small() | changes)
    assert capfd.readouterr() == ("", "")


@each_back_end
def test_verbose_prints_an_aligned_row_for_each_iteration(make, capsys):
    result = solved(make(), verbose=True)
    header, *rows, ending = capsys.readouterr().out.splitlines()
    assert header.split()[:3] == ["iter", "objective", "gap"]
    assert {len(row) for row in rows} == {len(header)}
    assert [int(row.split()[0]) for row in rows] == list(range(1, result.iterations + 1))
    assert float(rows[-1].split()[1]) == pytest.approx(result.objective)
    assert "optimal" in ending


@each_back_end
def test_watching_does_not_change_the_answer(make):
    seen = []
    result = solved(make(), callback=seen.append, time_limit=1e6)
    assert same_bits(result, solved(make()))
    assert [r.iterations for r in seen] == list(range(1, result.iterations + 1))
    assert not same_bits(seen[0], seen[-1])


@pytest.mark.filterwarnings("error")
@each_back_end
def test_a_callback_stops_the_solve_without_a_warning(make):
    result = ipqp.solve(**make(), callback=lambda r: r.iterations == 2)
    assert (result.status, result.iterations, result.success) == ("stopped", 2, False)
    assert result.objective == pytest.approx(check.objective(make(), result.x))


def test_an_error_in_the_callback_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        ipqp.solve(**small(), callback=lambda result: 1 / 0)


@each_back_end
@pytest.mark.parametrize("most", [0, 1, 3])
def test_max_iter_gives_the_best_point_and_warns_at_the_callers_line(make, most):
    with pytest.warns(ipqp.ConvergenceWarning, match="max_iter") as caught:
        result = ipqp.solve(**make(), max_iter=most)
    assert [warning.filename for warning in caught] == [__file__]
    assert (result.status, result.iterations) == ("max_iter", most)
    assert result.objective == pytest.approx(check.objective(make(), result.x))


@each_back_end
def test_a_spent_time_limit_ends_the_solve_within_an_iteration(make):
    with pytest.warns(ipqp.ConvergenceWarning, match="time_limit"):
        result = ipqp.solve(**make(), time_limit=0)
    assert result.status == "time_limit"
    assert result.iterations <= 1
    assert np.isfinite(result.x).all()


def test_a_time_limit_counts_for_each_solve(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    solver = ipqp.Solver(**small(), time_limit=10, callback=lambda _: now.insert(0, now[0] + 0.01))
    for q in ([1, 2, 3, 4], [-9, 0, 0, 9]):
        now[0] += 100
        solver.update(q=q)
        result = solver.solve()
        assert result.success
        assert result.solve_time == pytest.approx(0.01 * result.iterations)


def test_ctrl_c_acts_within_an_iteration_and_leaves_a_solver_usable(monkeypatch):
    qp = mixed(150)
    solver, loop = ipqp.Solver(**qp), ipqp.driver.advance
    compiled, budgets = loop["dense"], []

    def interrupted(*arguments):
        budgets.append(arguments[-1])
        compiled(*arguments)
        raise KeyboardInterrupt  # Where Python would, for a signal that came meanwhile.

    monkeypatch.setattr(ipqp.driver, "SLICE", 1e5)  # As for a much larger problem.
    with monkeypatch.context() as patch:
        patch.setitem(loop, "dense", interrupted)
        with pytest.raises(KeyboardInterrupt):
            solver.solve()
    assert budgets == [1]
    passes(qp, solver.solve())


@pytest.mark.parametrize("iteration", [1, 2, 4])
def test_a_solver_stopped_at_any_iteration_takes_updates(iteration):
    calls, qp = itertools.count(1), mixed(12)

    def interrupt(_):
        if next(calls) == iteration:
            raise KeyboardInterrupt

    solver = ipqp.Solver(**qp, callback=interrupt)
    with pytest.raises(KeyboardInterrupt):
        solver.solve()
    solver.update(q=-qp["q"])
    other = threading.Thread(target=solver.solve, daemon=True)  # The lock has been released.
    other.start()
    other.join(60)
    assert not other.is_alive()
    passes(qp | {"q": -qp["q"]}, solver.solve())
