"""`solve_batch` gives each member what `solve` would."""

import numpy as np
import pytest
import scipy.sparse as sp
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import ipqp
from tests.ipqp.problems import SMALL_X, chain, dense, mixed, passes, same_bits, small, solved

NAMES = list(mixed(2))


def _family(base, count, varied):
    """Problems that differ in the named arguments, and the batch of them."""
    rng = np.random.default_rng(0)
    members = [base | {k: base[k] * rng.uniform(1, 1.1) for k in varied} for _ in range(count)]
    stack = {k: [qp[k] for qp in members] for k in varied}
    return members, base | {k: v if sp.issparse(v[0]) else np.array(v) for k, v in stack.items()}


def _assert_matches(result, members):
    assert result.x.shape == (len(members), len(members[0]["q"]))
    for i, qp in enumerate(members):
        single = ipqp.solve(**qp)
        assert (result.status[i], result.iterations[i]) == (single.status, single.iterations)
        assert same_bits(passes(qp, result[i]), single)


@given(st.sets(st.sampled_from(NAMES), min_size=1), st.integers(1, 6), st.integers(1, 6))
def test_any_arguments_may_have_a_batch_axis(varied, n, count):
    members, batch = _family(mixed(n), count, sorted(varied))
    _assert_matches(ipqp.solve_batch(**batch), members)


@pytest.mark.parametrize("varied", [["q"], NAMES], ids=["q", "all"])
@pytest.mark.parametrize(
    "make", [lambda: mixed(20), lambda: chain(1000), lambda: dense(chain(100))]
)
def test_a_batch_shared_among_threads_matches_single_solves(make, varied):
    members, batch = _family(make(), 40, varied)
    _assert_matches(ipqp.solve_batch(**batch), members)


def test_members_may_have_different_zeros():
    members = [mixed(6, seed) for seed in range(4)]
    members[0]["P"][:], members[0]["G"][:, 2:], members[2]["G"][:, :3] = 0, 0, 0
    members = [qp | {"h": abs(qp["h"]) + 5, "h_lower": -abs(qp["h"]) - 5} for qp in members]
    _assert_matches(ipqp.solve_batch(**{k: [qp[k] for qp in members] for k in NAMES}), members)


def test_a_list_may_mix_forms_of_P():
    F, qp = np.arange(8.0).reshape(4, 2), small()
    P = F @ F.T + np.eye(4)
    result = ipqp.solve_batch(**qp | {"P": [P, sp.csr_array(P), ipqp.LowRank(F, 1.0)]})
    assert_allclose(result.x, np.tile(solved(qp | {"P": P}).x, (3, 1)), atol=1e-8)


def test_every_field_has_the_batch_axis():
    result = ipqp.solve_batch(**small() | {"q": [small()["q"]] * 3})
    for name in [
        "status",
        "success",
        "objective",
        "dual_objective",
        "gap",
        "iterations",
        "solve_time",
    ]:
        assert getattr(result, name).shape == (3,)
    assert (result.y.shape, result.z.shape, result.z_box.shape) == ((3, 1), (3, 2), (3, 4))
    assert [member.status for member in result] == ["optimal"] * 3
    assert result[1:].x.shape == (2, 4)


def test_without_a_batch_axis_there_is_one_problem():
    assert_allclose(ipqp.solve_batch(**small()).x, [SMALL_X], atol=1e-8)


@pytest.mark.parametrize("count", [2, 3, 4])
def test_columns_and_rows_mean_what_they_do_to_solve(count):
    qp = small()
    q = np.tile(qp["q"], (count, 1))
    for changes in (
        {"q": q, "lb": qp["lb"][:, None], "h": qp["h"][:, None], "ub": qp["ub"][None]},
        {"q": q[:, :, None], "P": qp["P"][None], "ub": 4},
        {"q": qp["q"][:, None], "b": np.full((count, 1), 2)},
        {"q": sp.csr_array(q), "A": np.ones((count, 1, 4)), "h_lower": np.empty((count, 0))},
        {"q": np.asfortranarray(q).astype(np.float32), "G": np.asfortranarray([qp["G"]] * count)},
    ):
        assert_allclose(ipqp.solve_batch(**qp | changes).x, [SMALL_X] * count, atol=1e-8)


def test_a_column_is_a_batch_when_there_is_one_variable():
    assert_allclose(ipqp.solve_batch([[1]], [[-1], [-2], [-9]], ub=3).x, [[1], [2], [3]])


@pytest.mark.parametrize("settings", [{}, {"callback": lambda _: False}], ids=["stacked", "singly"])
def test_one_failure_spoils_nothing_else(settings):
    good = small() | {"P": np.diag([1.0, 1, 1, 0]), "A": np.array([[1.0, 1, 1, 0]])}
    ray = good | {"lb": np.array([-4, -4, 0, -np.inf])}
    members = [good | {"b": [99]}, good, ray, good | {"ub": [-9, 4, 4, 4]}, good]
    result = ipqp.solve_batch(**{k: [qp[k] for qp in members] for k in good}, **settings)
    assert result.success.tolist() == [False, True, False, False, True]
    for i, status in {0: "infeasible", 1: "optimal", 2: "unbounded", 4: "optimal"}.items():
        passes(members[i], result[i], status)
    assert result.explain().startswith("2 infeasible, 2 optimal, 1 unbounded.\nProblem 0: Infeas")


def test_a_time_limit_counts_for_each_member():
    members, batch = _family(mixed(12), 3, "q")
    _assert_matches(ipqp.solve_batch(**batch, time_limit=1e6), members)
    with pytest.warns(ipqp.ConvergenceWarning, match="time_limit"):
        result = ipqp.solve_batch(**batch, time_limit=0)
    assert result.status.tolist() == ["time_limit"] * 3
    assert np.isfinite(result.x).all()


def test_undecided_members_give_one_warning():
    with pytest.warns(ipqp.ConvergenceWarning, match="3 of 3 problems") as caught:
        result = ipqp.solve_batch(**_family(mixed(12), 3, "q")[1], max_iter=1)
    assert [warning.filename for warning in caught] == [__file__]
    assert result.status.tolist() == ["max_iter"] * 3


@pytest.mark.parametrize("settings", [{}, {"callback": lambda _: False}], ids=["stacked", "singly"])
@pytest.mark.parametrize("member", [0, 2])
@pytest.mark.parametrize(
    "name, index, value, message",
    [
        ("q", 1, np.inf, r"q\[1\] is infinite"),
        ("lb", 1, np.nan, r"lb\[1\] is NaN"),
        ("G", (1, 2), np.nan, r"G\[1, 2\] is NaN"),
        ("P", (0, 1), 2, "P is not symmetric"),
        ("P", (3, 3), -1, "P is not convex"),
    ],
)
def test_a_malformed_member_is_named(name, index, value, message, member, settings):
    batch = _family(small(), 3, [name])[1]
    batch[name][member][index] = value
    with pytest.raises(ValueError, match=rf"{message}.*\(problem {member} of the batch\)"):
        ipqp.solve_batch(**batch, **settings)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"q": np.ones((3, 4)), "h": np.ones((2, 2))}, "q has 3, h has 2"),
        ({"q": np.ones((0, 4))}, "at least 1"),
        ({"q": np.ones((3, 5))}, "q has length 5"),
        ({"lb": np.ones((3, 1))}, "lb has length 1"),
        ({"b": np.ones(3)}, "b has length 3"),
        ({"q": np.ones((3, 2, 2))}, "q must be a vector"),
        ({"G": np.ones((3, 2, 3))}, "G has shape"),
        ({"P": np.ones((3, 3, 4, 4))}, "P must be a square"),
        ({"G": [sp.eye(2, 4), sp.eye(3, 4)], "h": 1}, r"shape of the first \(problem 1"),
        ({"q": np.ones((3, 4)), "warm_start": np.ones((2, 4))}, "warm_start.x has shape"),
    ],
)
def test_shapes_that_disagree_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        ipqp.solve_batch(**small() | changes)


@pytest.mark.parametrize("make", [lambda: mixed(12), chain])
def test_a_batch_starts_from_its_last_result(make):
    batch = _family(make(), 4, "qb")[1]
    batch["b"][1] += 1000
    cold = ipqp.solve_batch(**batch)
    warm = ipqp.solve_batch(**batch, warm_start=cold)
    assert warm.iterations.tolist() == [1, cold.iterations[1], 1, 1]
    assert_allclose(warm.x, cold.x, atol=1e-7)
    assert_array_equal(ipqp.solve_batch(**batch, warm_start=cold[0]).status, cold.status)


def test_a_callback_sees_the_members_in_order_and_stops_only_its_own():
    members, batch = _family(mixed(12), 3, "q")
    seen = []
    result = ipqp.solve_batch(**batch, callback=lambda r: seen.append(r) or len(seen) == 1)
    assert result.status.tolist() == ["stopped", "optimal", "optimal"]
    assert same_bits(seen[-1], solved(members[2]))


def test_blas_gets_its_threads_back():
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threadpoolctl.threadpool_info()
        ipqp.solve_batch(**_family(mixed(40), 20, "q")[1])
        assert threadpoolctl.threadpool_info() == before
