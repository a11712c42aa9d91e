"""`minimize`, against closed forms and CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax, xlogy

import ipqp
from benchmarks import check, planted
from benchmarks.programs.convex import Entropy, Logistic
from tests.ipqp.problems import BOTH, passes, solved


def separable(f, slope, curvature):
    return lambda x: f(x).sum(), slope, lambda x: np.diag(curvature(x))


def _positive(function):
    def guarded(x):
        assert (x > 0).all()
        return function(x)

    return guarded


def _hypot(x):
    return np.sqrt(1 + x * x)


ENTROPY = separable(lambda x: xlogy(x, x), lambda x: np.log(x) + 1, lambda x: 1 / x)
LOG = separable(lambda x: -np.log(x), lambda x: -1 / x, lambda x: x**-2.0)
EXP = separable(lambda x: np.exp(x) - x, lambda x: np.exp(x) - 1, np.exp)
LINEAR = separable(lambda x: x, np.ones_like, np.zeros_like)
SQUARE = separable(np.square, lambda x: 2 * x, lambda x: 2 + 0 * x)
QUARTIC = separable(lambda x: x**4 + 4 * x, lambda x: 4 * x**3 + 4, lambda x: 12 * x**2)
HYPERBOLA = separable(_hypot, lambda x: x / _hypot(x), lambda x: _hypot(x) ** -3)
HUBER = separable(
    lambda x: np.where(abs(x) < 1, x * x / 2, abs(x) - 0.5),
    lambda x: np.clip(x, -1, 1),
    lambda x: 1.0 * (abs(x) < 1),
)
CUSP = separable(
    lambda x: abs(x) ** 1.5,
    lambda x: 1.5 * np.sign(x) * abs(x) ** 0.5,
    lambda x: 0.75 / np.sqrt(abs(x) + 1e-300),
)
SIMPLEX = {"A": np.ones((1, 4)), "b": 1, "lb": 0}
HARD = {
    "x0 on a bound": (ENTROPY, [0, 0, 0, 1], SIMPLEX, -np.log(4)),
    "x0 outside": (ENTROPY, [-5, 1, 1, 1e6], SIMPLEX, -np.log(4)),
    "a domain with no bounds": (LOG, [1e-4, 1, 1, 1e3], SIMPLEX | {"lb": None}, 4 * np.log(4)),
    "no interior": (ENTROPY, [1] * 4, SIMPLEX | {"G": [1, 1, 0, 0], "h": 0}, -np.log(2)),
    "a distant bound": (LOG, [1], {"lb": 0, "ub": 1e6}, -np.log(1e6)),
    "steep at x0": (EXP, [100], {}, 1),
    "flat at x0": (EXP, [-800], {}, 1),
    "no curvature at x0": (QUARTIC, [0, 0], {}, -6),
    "no curvature anywhere": (LINEAR, [3, 3], {"lb": 1}, 2),
    "Newton diverges": (HYPERBOLA, [10, -1e3], {}, 2),
    "Newton diverges, on a plane": (HYPERBOLA, [10, -1e3], {"A": [1, 1], "b": 2}, 8**0.5),
    "Newton diverges, to a bound": (HYPERBOLA, [10, 1e6], {"lb": [2, -5]}, 1 + 5**0.5),
    "Newton cycles": (CUSP, [1, -3], {}, 0),
    "linear pieces": (HUBER, [10, -33, 0.5], {}, 0),
    "linear pieces, in a box": (HUBER, [10, -33, 0.5], {"lb": -100, "ub": 100}, 0),
    "x0 is the answer": (SQUARE, [0, 0], {}, 0),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_functions_reach_their_known_minimum(name):
    functions, x0, limits, least = HARD[name]
    result = ipqp.minimize(*functions, x0, **limits)
    assert result.success
    assert result.objective == pytest.approx(least, rel=1e-7, abs=1e-7)


def _is_stationary(gradient, limits, result):
    tangent = limits | {"q": gradient(result.x)}
    return result.success and max(check.errors(tangent, result)[1]) < 1e-6


@pytest.mark.parametrize("n", [8, 60])
def test_maximum_entropy_agrees_with_cvxpy_and_stays_inside_its_bounds(n):
    p, x = Entropy(n), cp.Variable(n)
    result = ipqp.minimize(*map(_positive, (p.fun, p.grad, p.hess)), p.x0, **p.limits)
    moments = p.limits["A"] @ x == p.limits["b"]
    most = cp.Problem(cp.Maximize(cp.sum(cp.entr(x))), [moments]).solve("CLARABEL")
    assert result.objective == pytest.approx(-most, rel=1e-6)
    assert_allclose(result.y, moments.dual_value, atol=1e-3)
    assert _is_stationary(p.grad, p.limits, result)


@pytest.mark.parametrize("scale", [1e-10, 1, 1e10])
def test_bounded_logistic_regression_agrees_with_cvxpy_in_any_units(scale):
    p, x = Logistic(10), cp.Variable(10, bounds=(0, 1))
    functions = [lambda x, f=f: scale * f(x) for f in (p.fun, p.grad, p.hess)]
    result = ipqp.minimize(*functions, p.x0, **p.limits)
    least = cp.Problem(cp.Minimize(cp.sum(cp.logistic(-p.signed @ x)))).solve("CLARABEL")
    assert result.objective / scale == pytest.approx(least, rel=1e-6)
    assert_allclose(result.x, x.value, atol=1e-3)


@given(st.integers(2, 30), st.integers(0, 10**6), st.sampled_from([1, 10, 100]))
def test_entropy_plus_a_cost_gives_the_softmax(n, seed, spread):
    c = spread * np.random.default_rng(seed).random(n)
    fun, grad, hess = map(_positive, ENTROPY)
    limits = {"A": np.ones(n), "b": 1, "lb": 0}
    result = ipqp.minimize(lambda x: fun(x) + c @ x, lambda x: grad(x) + c, hess, c, **limits)
    assert result.success
    assert_allclose(result.x, softmax(-c), atol=1e-6)


@pytest.mark.parametrize("limits", [{}, {"lb": -5, "ub": 5}, {"G": np.ones((1, 10)), "h": -1}])
def test_a_sharp_log_sum_exp_is_minimised_from_afar(limits):
    M = 10 * np.random.default_rng(0).standard_normal((60, 10))

    def grad(x):
        return softmax(M @ x + M[:, 0] ** 2 / 10) @ M

    def hess(x):
        return (M.T * softmax(M @ x + M[:, 0] ** 2 / 10)) @ M - np.outer(grad(x), grad(x))

    result = ipqp.minimize(
        lambda x: logsumexp(M @ x + M[:, 0] ** 2 / 10), grad, hess, [3] * 10, **limits
    )
    assert _is_stationary(grad, limits, result)


def _as_functions(qp):
    limits, P, q = {k: v for k, v in qp.items() if k not in "Pq"}, qp["P"], qp["q"]
    return limits, (lambda x: x @ (P @ x / 2 + q), lambda x: P @ x + q, lambda x: P)


@pytest.mark.parametrize("make", BOTH.values(), ids=BOTH)
def test_a_quadratic_gives_the_answer_of_solve(make):
    qp = make()
    limits, functions = _as_functions(qp)
    result = passes(qp, ipqp.minimize(*functions, np.zeros(len(qp["q"])), **limits))
    assert result.objective == pytest.approx(solved(qp).objective, rel=1e-7)


@pytest.mark.parametrize("form", [sp.diags, lambda d: ipqp.LowRank(np.zeros((len(d), 1)), d)])
def test_the_hessian_may_be_sparse_or_structured(form):
    limits = {"A": np.ones(500), "b": 1, "lb": 0}
    result = ipqp.minimize(*ENTROPY[:2], lambda x: form(1 / x), np.arange(500), **limits)
    assert result.success
    assert_allclose(result.x, 1 / 500, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("form", [np.diag, sp.diags])
def test_a_variable_may_be_fixed_where_the_gradient_is_infinite(form):
    result = ipqp.minimize(*ENTROPY[:2], lambda x: form(1 / x), [1] * 4, **SIMPLEX, ub=[0, 1, 1, 1])
    assert_allclose(result.x, [0, 1 / 3, 1 / 3, 1 / 3], atol=1e-7)


def test_a_row_may_fix_a_variable_on_the_edge_of_the_domain():
    result = ipqp.minimize(*map(_positive, ENTROPY), [3, 3], A=[1, 0], b=0, lb=0)
    assert result.success
    assert_allclose(result.x, [0, 1 / np.e], atol=1e-7)


@pytest.mark.filterwarnings("ignore::ipqp.ConvergenceWarning")
def test_planted_quadratics_get_no_false_verdict():
    grades = []
    for problem in (planted.generate("dense", seed) for seed in range(64)):
        limits, functions = _as_functions(problem.qp)
        result = ipqp.minimize(*functions, np.zeros(len(problem.point)), **limits)
        grades.append(planted.grade(problem, result))
    assert set(grades) <= {"right", "undecided"}
    assert grades.count("right") >= 56


def test_infeasible_constraints_get_a_certificate():
    limits = {"A": np.array([[1.0, 1, 1], [0, 1, 2]]), "b": [1, 3], "lb": 0}
    result = ipqp.minimize(*map(_positive, ENTROPY), np.ones(3), **limits)
    passes(limits | {"q": np.zeros(3)}, result, "infeasible")
    assert ipqp.minimize(*ENTROPY, [1], lb=2, ub=1).status == "infeasible"


VALLEY = (
    lambda x: (x[0] - 2 * x[1]) ** 2 - x[1],
    lambda x: 2 * (x[0] - 2 * x[1]) * np.array([1, -2]) - [0, 1],
    lambda x: [[2, -4], [-4, 8]],
)


@pytest.mark.parametrize(
    "functions, limits, ray",
    [
        (LINEAR, {"lb": [0, -np.inf]}, [0, -1]),
        (LINEAR, {"A": [1, -2], "b": 5}, [-1, -0.5]),
        (LOG, {"lb": 0, "ub": [3, np.inf]}, [0, 1]),
        (VALLEY, {}, [1, 0.5]),
    ],
)
def test_an_objective_that_falls_for_ever_is_unbounded(functions, limits, ray):
    result = ipqp.minimize(*functions, [1, 2], **limits)
    assert result.status == "unbounded"
    assert_allclose(result.certificate.x, ray, atol=1e-6)


@pytest.mark.filterwarnings("ignore::ipqp.ConvergenceWarning")
def test_an_objective_that_levels_off_or_turns_far_away_is_not_unbounded():
    reciprocal = separable(lambda x: 1 / x, lambda x: -(x**-2.0), lambda x: 2 * x**-3.0)
    assert ipqp.minimize(*reciprocal, [1], lb=0).objective == pytest.approx(0, abs=1e-7)
    shifted = [lambda x, f=f: f(x - 1e13) for f in HYPERBOLA]
    assert ipqp.minimize(*shifted, [0]).x == pytest.approx([1e13], rel=1e-3)


def test_limits_and_callbacks_work_as_in_solve():
    with pytest.warns(ipqp.ConvergenceWarning) as caught:
        result = ipqp.minimize(*EXP, [10], max_iter=3)
    assert (result.status, result.iterations, caught[0].filename) == ("max_iter", 3, __file__)
    assert result.objective == pytest.approx(EXP[0](result.x))
    assert ipqp.minimize(*EXP, [10], callback=lambda r: r.iterations == 2).status == "stopped"


COSINE = separable(np.cos, lambda x: -np.sin(x), lambda x: -np.cos(x))


@pytest.mark.parametrize(
    "functions, x0, message",
    [
        (COSINE, [0.1, 3], "not convex"),
        (COSINE, [0, 0], "not convex"),
        (LOG, [-1, 1], r"fun\(x0\) is nan"),
        (SQUARE, [np.nan, 1], r"x0\[0\] is NaN"),
        (SQUARE, [], "x0 is empty"),
        ((np.square, *SQUARE[1:]), [1, 1], "fun must return one number"),
        ((SQUARE[0], np.sum, SQUARE[2]), [1, 1], r"grad\(x\) is for 1 variables"),
        ((SQUARE[0], lambda x: np.nan * x, SQUARE[2]), [1, 1], r"grad\(x\)\[0\] is NaN"),
        ((*SQUARE[:2], lambda x: np.eye(3)), [1, 1], r"hess\(x\) is for 3 variables"),
        ((*SQUARE[:2], np.ones_like), [1, 1], r"hess\(x\) must be a square matrix"),
    ],
)
def test_a_faulty_function_is_named(functions, x0, message):
    with pytest.raises(ValueError, match=message):
        ipqp.minimize(*functions, x0)


def test_functions_may_overwrite_their_argument():
    def spoiling(function):
        return lambda x: (function(x), x.fill(np.nan))[0]

    x0 = np.array([3.0, -2.0])
    assert_allclose(ipqp.minimize(*map(spoiling, EXP), x0).x, 0, atol=1e-6)
    assert x0.tolist() == [3, -2]
