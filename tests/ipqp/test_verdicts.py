"""Problems with no solution: their status, their certificate and its explanation."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import ipqp
from benchmarks import families
from tests.ipqp.problems import chain, floats, inf, mixed, passes, small, solved

I2 = np.eye(2)
INFEASIBLE = {
    "rows": (floats(G=[[1, 2], [-1, -2]], h=[1, -2]), {("h", 0), ("h", 1)}),
    "rows, narrowly": (floats(G=[[1, 2], [-1, -2]], h=[3, -3.00001]), {("h", 0), ("h", 1)}),
    "equalities": (floats(A=[[1, 1], [2, 2]], b=[1, 3]), {("b", 0), ("b", 1)}),
    "a zero row": (floats(G=[[1, 1], [0, 0]], h=[1, -1]), {("h", 1)}),
    "a zero equality": (floats(A=[[0, 0]], b=[1], lb=[0, 0]), {("b", 0)}),
    "a row and bounds": (
        floats(A=[[1, -1]], b=[5], lb=[0, 0], ub=[1, 1]),
        {("b", 0), ("ub", 0), ("lb", 1)},
    ),
    "a lone entry": (floats(G=[[0, -2]], h_lower=[4], lb=[0, 0]), {("h_lower", 0), ("lb", 1)}),
    "two lone entries": (floats(G=[[3, 0], [-1, 0]], h=[3, -2]), {("h", 0), ("h", 1)}),
    "fixed variables": (
        floats(G=[[1, 1]], h=[1], lb=[1, 1], ub=[1, 1]),
        {("h", 0), ("lb", 0), ("lb", 1)},
    ),
    "with a ray too": (
        floats(P=0 * I2, q=[-1, -1], G=[[1, -1], [-1, 1]], h=[-1, -1]),
        {("h", 0), ("h", 1)},
    ),
}
UNBOUNDED = {
    "a free LP": floats(P=0 * I2, q=[1, 0]),
    "an LP in a cone": floats(P=0 * I2, q=[-1, 0], G=[[1, -1]], h=[1], lb=[0, 0]),
    "along the null space": floats(P=[[4, -2], [-2, 1]], q=[1, -1], lb=[0, 0]),
    "along an equality": floats(P=0 * I2, q=[1, 1], A=[[1, -3]], b=[2]),
    "in one variable": floats(P=[[1, 0], [0, 0]], q=[5, 1e-3], lb=[-1, -inf], ub=[1, 0]),
    "to a limit of 1e20": floats(P=0 * I2, q=[-1, 0], lb=[0, 0], ub=[1e20, 1]),
}


@pytest.mark.parametrize("scale", [1e-10, 1, 1e10])
@pytest.mark.parametrize("name", INFEASIBLE)
def test_infeasible_problems_get_a_certificate_of_the_conflict(name, scale):
    constraints, conflict = INFEASIBLE[name]
    qp = {"P": I2, "q": np.ones(2)} | constraints
    result = solved(qp | {k: scale * qp[k] for k in "Pq"}, "infeasible")
    assert set(result.certificate.parts) == conflict
    assert np.isnan(result.x).all()
    assert (result.objective, result.success) == (inf, False)


@pytest.mark.parametrize("scale", [1e-10, 1, 1e10])
@pytest.mark.parametrize("name", UNBOUNDED)
def test_unbounded_problems_get_a_ray(name, scale):
    qp = UNBOUNDED[name]
    result = ipqp.solve(**qp | {k: scale * qp[k] for k in "Pq"})
    passes(qp, result, "unbounded")
    assert np.isnan(result.x).all()
    assert result.objective == -inf


def test_a_sparse_problem_gets_a_ray():
    qp = chain() | {"P": sp.diags([-1.0, 1.0], [0, 1], shape=(299, 300)), "A": None, "b": None}
    qp |= {"P": qp["P"].T @ qp["P"], "q": qp["q"] - 1, "ub": None}
    np.testing.assert_allclose(solved(qp, "unbounded").certificate.x, 1, atol=1e-6)


@pytest.mark.parametrize(
    "changes, parts",
    [
        ({"ub": [4, 4, -1, 4]}, [("lb", 2), ("ub", 2)]),
        ({"h_lower": [0, 5]}, [("h_lower", 1), ("h", 1)]),
        ({"lb": [0, inf, 0, 0], "ub": None}, [("lb", 1)]),
        ({"h": [-inf, 4]}, [("h", 0)]),
    ],
)
def test_crossed_limits_are_infeasible_and_named(changes, parts):
    result = ipqp.solve(**small() | changes)
    assert result.status == "infeasible"
    assert list(result.certificate.parts) == parts


@pytest.mark.parametrize("n", [10, 120])
@pytest.mark.parametrize("margin", [1e-3, 1, 1e3])
def test_three_rows_in_conflict_are_picked_out_of_many(n, margin):
    qp = families.inequality(n) | {"lb": -5, "ub": 5}
    qp["G"][5], qp["h"][5] = -qp["G"][[1, 8]].sum(0), -qp["h"][[1, 8]].sum() - margin
    result = solved(qp, "infeasible")
    assert np.flatnonzero(result.certificate.z).tolist() == [1, 5, 8]
    assert not result.certificate.z_box.any()
    assert result.explain().splitlines()[1:] == [f"  G[{i}] @ x <= h[{i}]" for i in (1, 5, 8)]


def test_a_conflict_in_a_long_chain_is_named_link_by_link():
    qp = chain(2000)
    qp["lb"][700], qp["ub"][703] = 0.9, -0.9
    links = {("h_lower", i) for i in (700, 701, 702)}
    assert set(solved(qp, "infeasible").certificate.parts) == links | {("lb", 700), ("ub", 703)}


def test_a_conflict_that_needs_many_bounds_still_names_one_row():
    qp = families.portfolio(300) | {"ub": 1 / 600}
    result = solved(qp | {"G": np.arange(300) % 7 == np.arange(5)[:, None], "h": 1}, "infeasible")
    assert set(result.certificate.parts) == {("b", 0), *(("ub", j) for j in range(300))}
    assert len(result.explain().splitlines()) < 25
    assert "more like these" in result.explain()


@given(st.integers(2, 12), st.integers(0, 10**6))
def test_no_named_row_can_be_spared(n, seed):
    qp = mixed(n, seed)
    G = np.vstack([qp["G"], qp["P"], -qp["G"].sum(0), -qp["P"].sum(0)])
    h = np.random.default_rng(seed).uniform(-1, -0.1, len(G))
    named = [
        i
        for _, i in solved(
            {"P": None, "q": qp["q"], "G": G, "h": h}, "infeasible"
        ).certificate.parts
    ]
    for spared in named:
        rest = [i for i in named if i != spared]
        assert scipy.optimize.linprog(np.zeros(n), G[rest], h[rest], bounds=(None, None)).success


def test_a_ray_is_explained_by_the_variables_that_move():
    text = ipqp.solve(**UNBOUNDED["in one variable"]).explain()
    assert text.startswith("Unbounded")
    assert text.splitlines()[1:] == ["  x[1] changes by -1"]


@pytest.mark.filterwarnings("ignore::ipqp.ConvergenceWarning")
@pytest.mark.parametrize("max_iter", range(1, 12))
def test_an_unconfirmed_ray_is_not_returned_as_the_best_point(max_iter):
    q = np.array([-3.0, -3.0, -2.0])
    result = ipqp.solve(None, q, [[2, 1, 0], [-2, -1, -3]], [1, 0], lb=0, max_iter=max_iter)
    assert result.status == "unbounded" or result.objective == pytest.approx(q @ result.x)


@pytest.mark.filterwarnings("ignore::ipqp.ConvergenceWarning")
@pytest.mark.parametrize("jitter", [1e-8, 1e-10, 1e-11])
def test_a_barely_definite_objective_is_not_called_unbounded(jitter):
    t = np.linspace(0, 1, 60)
    P = np.exp(-10 * (t[:, None] - t) ** 2) + jitter * np.eye(60)
    assert ipqp.solve(P, np.random.default_rng(0).normal(size=60)).status != "unbounded"
