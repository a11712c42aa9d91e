import inspect
import pickle
import subprocess
import sys
import warnings

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.tests import solver_test_helpers as standard

import ipqp
from ipqp.cvxpy import IPQP, STATUSES

with warnings.catch_warnings(action="ignore", category=pytest.PytestUnknownMarkWarning):
    from cvxpy.tests import test_qp_solvers as shipped


def arguments(test):
    return list(inspect.signature(test).parameters)


# CVXPY's tests that take any solver. One looks its solver up by name, so its body is listed below.
SHIPPED = [
    test
    for name, test in vars(shipped).items()
    if name.startswith("test_") and name != "test_qp_bound_attr"
    if arguments(test) in (["solver"], ["solver", "use_quad_obj"])
]
STANDARD = [
    *(getattr(standard.StandardTestLPs, f"test_lp_{number}") for number in range(7)),
    standard.StandardTestLPs.test_lp_bound_attr,
    standard.StandardTestQPs.test_qp_0,
    standard.StandardTestQPs.test_qp_bound_attr,
    standard.StandardTestQPs.test_qp_parameter_update,
]


@pytest.mark.filterwarnings("ignore:Reading from a sparse CVXPY expression")
@pytest.mark.parametrize("test", SHIPPED + STANDARD, ids=lambda test: test.__name__)
def test_passes_the_tests_that_cvxpy_ships(test):
    test(IPQP(), *([False] if "use_quad_obj" in arguments(test) else []))


def test_the_shipped_tests_are_found():
    assert len(SHIPPED) >= 20


def test_every_status_has_a_translation():
    assert set(STATUSES) == set(ipqp.Status)


class Model:
    """A problem with a parameter in each of P, q, G, h, A, b and the bounds."""

    def __init__(self):
        rng = np.random.default_rng(0)
        self.cap = cp.Parameter(6, value=np.full(6, 0.6))
        self.x, capped = cp.Variable(6), cp.Variable(6, bounds=(-1, self.cap))
        self.weight = cp.Parameter(nonneg=True, value=1.0)
        self.q = cp.Parameter(6, value=3 * rng.standard_normal(6))
        self.G = cp.Parameter((3, 6), value=np.triu(rng.standard_normal((3, 6))))
        self.h = cp.Parameter(3, value=np.full(3, 0.5))
        self.a = cp.Parameter(6, value=np.ones(6))
        self.b = cp.Parameter(value=0.5)
        self.limits = [self.G @ self.x <= self.h, self.a @ self.x == self.b]
        cost = self.weight * cp.sum_squares(self.x) + self.q @ self.x + 7
        self.problem = cp.Problem(cp.Minimize(cost), [*self.limits, self.x == capped])
        assert self.problem.is_dpp()

    def answer(self, solver, **settings):
        self.problem.solve(solver=solver, **settings)
        duals = [limit.dual_value for limit in self.limits]
        return np.hstack([self.problem.solution.opt_val, self.x.value, *duals])


def test_parameter_changes_update_one_solver_and_agree_with_clarabel(monkeypatch):
    built = []
    monkeypatch.setattr(
        "ipqp.cvxpy.Solver", lambda **given: built.append(given) or ipqp.Solver(**given)
    )
    ours, theirs = Model(), Model()
    for name in ("q", "weight", "G", "h", "a", "b", "cap", "q"):
        for model in (ours, theirs):
            getattr(model, name).value = 0.8 * getattr(model, name).value + 0.1
        expected = theirs.answer(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11)
        np.testing.assert_allclose(ours.answer(IPQP()), expected, atol=1e-5)
    assert len(built) == 1
    ours.answer(IPQP(), warm_start=False)
    ours.answer(IPQP(), eps_abs=1e-9)
    assert len(built) == 3


def test_recovers_after_an_infeasible_parameter_value():
    model = Model()
    expected = model.answer(IPQP())
    model.b.value = 100.0
    assert model.problem.solve(solver=IPQP()) == np.inf
    model.b.value = 0.5
    np.testing.assert_allclose(model.answer(IPQP()), expected, atol=1e-6)


def test_infeasible_duals_are_a_certificate():
    x = cp.Variable(2)
    limits = [x[0] + x[1] == 3, x <= 1]
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x)), limits)
    problem.solve(solver=IPQP())
    y, z = (limit.dual_value for limit in limits)
    assert problem.status == cp.INFEASIBLE
    assert 3 * y + z.sum() < 0
    np.testing.assert_allclose(z, -y, rtol=1e-6)


def test_statistics_are_those_of_the_result():
    model = Model()
    model.answer(IPQP(), use_quad_obj=True)
    statistics = model.problem.solver_stats
    result = statistics.extra_stats
    assert (statistics.solver_name, result.status) == ("IPQP", "optimal")
    assert (statistics.num_iters, statistics.solve_time) == (result.iterations, result.solve_time)


def test_a_limit_gives_the_best_iterate_and_does_not_outlast_its_call():
    model = Model()
    with pytest.warns(Warning):
        assert np.isfinite(model.answer(IPQP(), max_iter=1, polish=False)).all()
    assert model.problem.status == cp.USER_LIMIT
    model.answer(IPQP())
    assert model.problem.status == cp.OPTIMAL


@pytest.mark.filterwarnings("ignore")
def test_a_tolerance_below_rounding_gives_an_inaccurate_optimum():
    model = Model()
    answer = model.answer(IPQP(), eps_abs=1e-30, eps_rel=0, max_iter=1000)
    assert model.problem.status == cp.OPTIMAL_INACCURATE
    assert answer == pytest.approx(model.answer(IPQP()), abs=1e-6)


def test_a_solved_problem_pickles():
    model = Model()
    model.answer(IPQP())
    copy = pickle.loads(pickle.dumps(model.problem))
    assert copy.solve(solver=IPQP()) == pytest.approx(model.problem.value)


def test_an_unknown_setting_is_named():
    with pytest.raises(TypeError, match="tolerance"):
        Model().answer(IPQP(), tolerance=1e-3)


@pytest.mark.parametrize("integer", [False, True])
def test_cones_and_integers_are_refused(integer):
    x = cp.Variable(2, integer=integer)
    limit = x >= 0 if integer else cp.norm2(x) <= 1
    with pytest.raises(cp.SolverError, match="IPQP"):
        cp.Problem(cp.Minimize(cp.sum(x)), [limit]).solve(solver=IPQP())


def test_plug_ins_import_their_packages_only_when_used():
    program = """
import sys, ipqp
assert not {"cvxpy", "qpsolvers", "sklearn"} & set(sys.modules)
assert ipqp.cvxpy.IPQP().name() == "IPQP" and callable(ipqp.qpsolvers.register)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
