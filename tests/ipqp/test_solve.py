"""Answers of `solve` at its defaults, on the kinds of problem that trouble solvers."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import ipqp
from benchmarks import check, families
from ipqp.data import arguments, choice
from tests.ipqp.problems import (
    BOTH,
    SMALL_OBJECTIVE,
    SMALL_X,
    chain,
    dense,
    floats,
    inf,
    mixed,
    passes,
    same_bits,
    small,
    solved,
)

each_back_end = pytest.mark.parametrize("make", BOTH.values(), ids=BOTH)


def test_a_problem_worked_by_hand():
    result = solved(small())
    assert result.success
    assert_allclose(result.x, SMALL_X, atol=1e-9)
    assert_allclose(np.r_[result.y, result.z, result.z_box], [1, 2, 0, 0, 0, -3, 0], atol=1e-8)
    assert result.objective == pytest.approx(SMALL_OBJECTIVE)
    assert result.dual_objective == pytest.approx(SMALL_OBJECTIVE)


def _with_rows(G, h):
    qp = small()
    return qp | {"G": np.vstack([qp["G"], G]), "h": np.r_[qp["h"], h]}


def _with_equalities(A, b):
    qp = small()
    return qp | {"A": np.vstack([qp["A"], A]), "b": np.r_[qp["b"], b]}


def _with_far_bounds(far):
    return small() | floats(lb=[-far, -far, 0, -far], ub=[far] * 4, h=[5, far], h_lower=[-far] * 2)


RESTATED = {
    **{f"limits of {far:g}": _with_far_bounds(far) for far in (1e6, 1e12, 1e19, 1e20, 1e30, inf)},
    "a repeated row": _with_rows([[1, 2, 0, 0], [3, 6, 0, 0]], [5, 15]),
    "a zero row": _with_rows(np.zeros((2, 4)), [0, 7]),
    "an equality as two rows": _with_rows([[1, 0, 1, 1], [-1, 0, -1, -1]], [0, 0]),
    "dependent equalities": _with_equalities(
        [[2, 2, 2, 2], [1, 1, 0, 0], [0, 0, 1, 1]], [4, 3, -1]
    ),
    "a zero equality": _with_equalities(np.zeros(4), 0),
    "more equalities than variables": _with_equalities(np.eye(4) + 1, SMALL_X + 2),
    "a fixed variable": small() | floats(lb=[1, -4, 0, -4], ub=[1, 4, 4, 4]),
    "every variable fixed": small() | {"lb": SMALL_X, "ub": SMALL_X},
    "one feasible point": small() | {"lb": SMALL_X},
    "a row with equal limits": small() | floats(h_lower=[5, -inf]),
    "lower limits only": small() | {"G": -small()["G"], "h": None, "h_lower": -small()["h"]},
}


@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize("name", RESTATED)
def test_restating_the_constraints_keeps_the_answer(name, polish):
    result = solved(RESTATED[name], polish=polish)
    assert result.objective == pytest.approx(SMALL_OBJECTIVE, rel=1e-7)
    assert_allclose(result.x, SMALL_X, atol=1e-3)


KNOWN = {
    "no constraints": (floats(P=[[2, -1], [-1, 2]], q=[0, -3]), -3),
    "one variable": (floats(P=[[2]], q=[-8], ub=[1]), -7),
    "singular, no constraints": (floats(P=[[1, 1], [1, 1]], q=[-2, -2]), -2),
    "an idle variable": (floats(P=[[2, 0], [0, 0]], q=[-2, 0], lb=[-5, 1], ub=[5, 9]), -1),
    "an idle free variable": (floats(P=[[2, 0], [0, 0]], q=[-2, 0]), -1),
    "no objective": (floats(q=[0, 0], A=[[1, 2]], b=[4], lb=[1, 1]), 0),
    "nothing at all": (floats(q=[0, 0]), 0),
    "an LP": (floats(q=[-3, -5], G=[[1, 0], [0, 2], [3, 2]], h=[4, 12, 18], lb=[0, 0]), -36),
    "an LP with a face of optima": (floats(q=[-1, -1], G=[[1, 1]], h=[3], lb=[0, 0]), -3),
    "an LP with a ray of optima": (floats(q=[1, -1], G=[[-1, 1]], h=[2], lb=[0, 0]), -2),
    "an active huge bound": (floats(q=[-1, 1], lb=[0, 0], ub=[1e15, 1e15]), -1e15),
    "far from the origin": (floats(P=np.eye(2), q=[0, 0], lb=[1e8, -inf], ub=[inf, -1e8]), 1e16),
    "faint curvature": (floats(P=4e-11 * np.eye(2), q=[-2e-6, -8e-6], ub=[1e5, 1e5]), -0.65),
    "a narrow slab": (floats(P=np.eye(2), q=[0, 0], G=[[1, 1]], h_lower=[2], h=[2 + 1e-9]), 1),
}


@pytest.mark.parametrize("name", KNOWN)
def test_degenerate_problems_reach_their_known_objective(name):
    qp, objective = KNOWN[name]
    assert solved({"P": None} | qp).objective == pytest.approx(objective, rel=1e-7, abs=1e-9)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_singular_covariance_is_convex_despite_its_rounding(dtype):
    returns = np.random.default_rng(0).standard_normal((8, 40)).astype(dtype)
    P = (returns.T @ returns).astype(float)
    assert np.linalg.eigvalsh(P)[0] < 0
    solved({"P": P, "q": np.linspace(-1, 1, 40), "A": np.ones((1, 40)), "b": [1], "lb": 0})


@each_back_end
@pytest.mark.parametrize("scale", [1e-10, 1e10])
def test_the_units_of_the_objective_do_not_matter(make, scale):
    qp = make()
    plain, scaled = solved(qp), solved(qp | {"P": scale * qp["P"], "q": scale * qp["q"]})
    assert_allclose(scaled.x, plain.x, atol=1e-6)
    assert scaled.objective / scale == pytest.approx(plain.objective, rel=1e-7)


@pytest.mark.parametrize("scale", [1e-10, 1e10])
def test_a_zero_optimum_is_optimal_in_any_units(scale):
    laplacian = 3 * np.eye(3) - 1
    result = ipqp.solve(scale * laplacian, None, A=[1, 2, 3], b=2, lb=0)
    assert result.success
    assert_allclose(result.x, 1 / 3, atol=1e-6)


@pytest.mark.parametrize("scale", [1e-10, 1e10])
def test_the_units_of_rows_and_variables_do_not_matter(scale):
    qp = mixed(12)
    plain = solved(qp)
    rows = ipqp.solve(**qp | {k: scale * qp[k] for k in ("A", "b", "G", "h", "h_lower")})
    assert rows.success
    assert_allclose(rows.x, plain.x, atol=1e-6)
    sizes = ipqp.solve(**qp | {k: scale * qp[k] for k in ("q", "b", "h", "h_lower", "lb", "ub")})
    assert sizes.success
    assert_allclose(sizes.x / scale, plain.x, atol=1e-6)


@given(st.integers(1, 25), st.integers(0, 10**6), st.integers(0, 5))
def test_a_scale_for_each_variable_only_scales_the_answer(n, seed, decades):
    qp = mixed(n, seed)
    c = 10 ** np.random.default_rng(seed).uniform(-decades, decades, n)
    scaled = qp | {k: qp[k] * c for k in "qAG"} | {k: qp[k] / c for k in ("lb", "ub")}
    result = solved(scaled | {"P": qp["P"] * np.outer(c, c)})
    assert_allclose(c * result.x, solved(qp).x, atol=1e-4)


@given(st.integers(2, 20), st.integers(0, 10**6))
def test_linear_programs_agree_with_highs(n, seed):
    qp = mixed(n, seed) | {"P": None, "h_lower": None}
    reference = scipy.optimize.linprog(*(qp[k] for k in "qGhAb"), bounds=(-1, 1))
    assert solved(qp).objective == pytest.approx(reference.fun, rel=1e-7, abs=1e-7)


@each_back_end
def test_the_reported_errors_are_those_of_the_callers_data(make):
    qp = make()
    with pytest.warns(ipqp.ConvergenceWarning):
        result = ipqp.solve(**qp, max_iter=2, polish=False)
    reported = result.primal_residual, result.dual_residual, result.gap
    assert_allclose(reported, check.errors(qp, result)[0], rtol=1e-6, atol=1e-11)
    assert result.objective == pytest.approx(check.objective(qp, result.x))
    assert abs(result.objective - result.dual_objective) == pytest.approx(result.gap)


@each_back_end
@pytest.mark.parametrize("tolerance", [1e-3, 1e-10])
def test_an_absolute_tolerance_is_met_absolutely(make, tolerance):
    qp = make()
    result = ipqp.solve(**qp, eps_abs=tolerance, eps_rel=0, polish=False)
    assert check.judge(qp, result, absolute=tolerance).ok


def test_a_tolerance_below_rounding_is_not_called_optimal():
    with pytest.warns(ipqp.ConvergenceWarning):
        result = ipqp.solve(**mixed(12), eps_abs=1e-30, eps_rel=0)
    assert not result.success
    assert max(check.errors(mixed(12), result)[1]) < 1e-8


@each_back_end
def test_the_papers_centring_takes_another_path_to_the_same_answer(make):
    qp = make()
    usual, loqo = solved(qp, polish=False), solved(qp, centering="loqo", polish=False)
    assert not same_bits(usual, loqo)
    assert loqo.objective == pytest.approx(usual.objective, rel=1e-7)


@pytest.mark.parametrize("n", [3, 40])
@pytest.mark.parametrize("diagonal", [None, 0.1])
@pytest.mark.parametrize("low_rank", [False, True])
def test_paired_agrees_with_the_full_system(n, diagonal, low_rank):
    rng = np.random.default_rng(n)
    F, y = rng.standard_normal((n, n // 3)), rng.standard_normal(n)
    P = np.kron([[1, -1], [-1, 1]], F @ F.T) + (diagonal or 0) * np.eye(2 * n)
    rest = floats(q=0.1 - np.r_[y, -y], A=[np.repeat([1, -1], n)], b=[0], G=[np.ones(2 * n)])
    rest |= {"h": n / 2, "lb": 0, "ub": 1}
    paired = ipqp.solve(ipqp.Paired(ipqp.LowRank(F) if low_rank else F @ F.T, diagonal), **rest)
    full = rest | {"P": P}
    assert passes(full, paired).objective == pytest.approx(solved(full).objective, rel=1e-7)


def test_low_rank_agrees_with_the_full_system():
    rng = np.random.default_rng(0)
    F, diagonal = rng.standard_normal((400, 4)), rng.uniform(0.1, 1, 400)
    rest = {"q": rng.standard_normal(400), "A": np.ones((1, 400)), "b": [1], "lb": 0}
    full = rest | {"P": F @ F.T + np.diag(diagonal)}
    result = passes(full, ipqp.solve(ipqp.LowRank(F, diagonal), **rest))
    assert_allclose(result.x, solved(full).x, atol=1e-6)


@each_back_end
def test_bounds_sent_as_rows_get_the_bounds_multipliers(make):
    qp = make()
    n, m = len(qp["q"]), len(qp["h"])
    direct, a = solved(qp), np.where(np.arange(n) % 2, 4.0, -0.5)
    rows = {"G": sp.vstack([sp.csr_matrix(qp["G"]), sp.diags(a), sp.diags(a)]), "lb": None}
    rows |= {"h": np.r_[qp["h"], 2 * abs(a), abs(a)], "ub": None}
    result = solved(qp | rows | {"h_lower": np.r_[qp["h_lower"], -2 * abs(a), -abs(a)]})
    assert not result.z_box.any()
    assert not result.z[m : m + n].any()
    assert result.objective == pytest.approx(direct.objective)
    assert_array_equal(abs(a * result.z[m + n :]) > 1e-4, abs(direct.z_box) > 1e-4)


def test_presolved_entries_get_their_multipliers_back():
    qp = floats(P=np.eye(4), q=[1, 1, 1, 1], A=[[0, 2, 0, 0], [0, 0, 0, 0]], b=[6, 0])
    qp |= floats(G=[[0, 0, -4, 0], [1, 1, 1, 1]], h=[-8, inf])
    result = solved(qp | floats(lb=[5, -inf, 0, -inf], ub=[5, inf, inf, inf]))
    assert_allclose(result.x, [5, 3, 2, -1])
    assert_allclose(np.r_[result.y, result.z, result.z_box], [-2, 0, 0.75, 0, -6, 0, 0, 0])


def _back_end(qp):
    return choice.build(arguments.check(**dict.fromkeys(arguments.Data._fields) | qp)).key


def test_the_back_end_follows_the_structure_and_not_the_container():
    full = mixed(60)
    wrapped = full | {k: sp.csc_matrix(full[k]) for k in "PAG"}
    assert _back_end(full) == _back_end(wrapped) == "dense"
    assert _back_end(chain()) == _back_end(dense(chain())) == "sparse"
    assert same_bits(solved(full), solved(wrapped))
    assert same_bits(solved(chain()), solved(dense(chain())))


@pytest.mark.parametrize("n", [20, 150])
@pytest.mark.parametrize("family", [families.portfolio, families.least_squares])
def test_polish_puts_variables_on_their_bounds_and_other_multipliers_at_zero(family, n):
    qp = family(n)
    exact, rough = solved(qp), solved(qp, polish=False)
    on_bound = (exact.x == qp["lb"]) | (exact.x == qp["ub"])
    assert on_bound.any()
    assert_array_equal(exact.z_box != 0, on_bound)
    assert rough.z_box.all()
    assert exact.objective <= rough.objective + 1e-12 * abs(rough.objective)


@each_back_end
def test_a_warm_start_from_the_answer_takes_one_iteration(make):
    qp = make()
    cold = solved(qp)
    warm = solved(qp, warm_start=cold)
    assert warm.iterations == 1 < cold.iterations
    assert_allclose(warm.x, cold.x, atol=1e-8)


@each_back_end
@pytest.mark.parametrize("size", [0, 1, 1e6, 1e30])
def test_a_useless_warm_start_does_no_harm(make, size):
    qp, rng = make(), np.random.default_rng(0)
    cold = solved(qp)
    parts = [size * rng.standard_normal(len(v)) for v in (cold.x, cold.y, cold.z, cold.z_box)]
    for start in (ipqp.Start(*parts), ipqp.Start(parts[0]), parts[0]):
        assert solved(qp, warm_start=start).objective == pytest.approx(cold.objective)


def test_a_result_with_no_point_gives_a_cold_start():
    failed = ipqp.solve(**small() | {"b": [99]})
    assert same_bits(solved(small(), warm_start=failed), solved(small()))


@pytest.mark.parametrize("make", [chain, lambda: mixed(12), lambda: mixed(200)])
def test_the_same_input_gives_the_same_bits(make):
    first, spare = solved(make()), []
    for shift in range(1, 4):  # Leave other litter, at other alignments, for the next solve.
        spare.append(np.empty(shift * 333))
        litter = [np.full(2**k + shift, np.nan) for k in range(17) for _ in range(4)]
        del litter
        assert same_bits(ipqp.solve(**make()), first)
