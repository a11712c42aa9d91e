import numpy as np
import pytest
import qpsolvers
import scipy.optimize
import scipy.sparse as sp
from qpsolvers import problems

from ipqp.qpsolvers import register

register()

P, q = np.array([[2.0, 1.0], [1.0, 2.0]]), np.array([-7.0, -8.0])
G, h = np.array([[1.0, 1.0]]), np.array([2.0])


def test_registering_again_lists_it_once():
    register()
    for names in (qpsolvers.available_solvers, qpsolvers.dense_solvers, qpsolvers.sparse_solvers):
        assert names.count("ipqp") == 1


@pytest.mark.parametrize("layout", [np.array, sp.csc_matrix])
@pytest.mark.parametrize("initvals", [None, np.array([3.0, -4.0])])
def test_solve_qp_finds_the_minimiser(layout, initvals):
    x = qpsolvers.solve_qp(layout(P), q, layout(G), h, solver="ipqp", initvals=initvals)
    np.testing.assert_allclose(x, [0.5, 1.5], atol=1e-7)


@pytest.mark.parametrize("name", ["qpsut01", "qpsut02", "qpsut03", "qpsut04", "qpsut05", "qptest"])
def test_solves_the_problems_that_qpsolvers_ships(name):
    problem, expected = getattr(problems, f"get_{name}")()
    solution = qpsolvers.solve_problem(problem, solver="ipqp", eps_abs=1e-9, eps_rel=0)
    assert solution.found
    assert max(solution.primal_residual(), solution.dual_residual()) < 1e-8
    np.testing.assert_allclose(solution.x, expected.x, atol=1e-4)
    assert solution.obj == pytest.approx(solution.x @ (problem.P @ solution.x / 2 + problem.q))


def test_multipliers_pass_its_own_optimality_test():
    limits = {"A": np.array([1.0, -1.0]), "b": np.array([-0.5]), "ub": np.array([5.0, 1.0])}
    for problem in (qpsolvers.Problem(P, q, G, h), qpsolvers.Problem(P, q, G, h, **limits)):
        assert qpsolvers.solve_problem(problem, solver="ipqp").is_optimal(1e-6)


def test_solve_ls_agrees_with_scipy():
    rng = np.random.default_rng(0)
    R, s = rng.standard_normal((20, 5)), rng.standard_normal(20)
    x = qpsolvers.solve_ls(R, s, lb=np.zeros(5), solver="ipqp")
    np.testing.assert_allclose(x, scipy.optimize.nnls(R, s)[0], atol=1e-6)


def test_an_infeasible_problem_is_not_found_and_keeps_its_status():
    assert qpsolvers.solve_qp(P, q, G, h, lb=np.full(2, 5.0), solver="ipqp") is None
    solution = qpsolvers.solve_problem(qpsolvers.Problem(P, q, G, h, lb=np.full(2, 5.0)), "ipqp")
    assert solution.extras["result"].status == "infeasible"
