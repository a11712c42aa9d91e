"""The sparse back end: its factor, its solves and its test of convexity."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numba.core import config

from ipqp import memory
from ipqp.kkt import sparse
from ipqp.kkt.interface import factor, multiply, solve
from ipqp.native.jit import entry
from tests.ldl.patterns import csr, families, laplacian, matrix, no_rows, scattered

FAMILIES = families()


@entry
def _use(kkt, d, v, product):
    multiply(kkt, v[: len(product)], product)
    sound = factor(kkt, d, True)
    solve(kkt, v)
    return sound


def solved(kkt, d, b):
    """The solution, or None after a breakdown."""
    v = b.copy()
    return v if _use(kkt, d, v, np.empty(len(kkt.P.indptr) - 1)) else None


def build(P, C, absent=None, equalities=False):
    return sparse.build(csr(P), csr(C), P.shape[0], absent, np.full(C.shape[0], equalities))


def backward_error(K, v, b):
    return np.max(abs(K @ v - b) / (abs(K) @ abs(v) + abs(b)), initial=0.0)


@pytest.mark.parametrize("family", FAMILIES)
def test_solution_and_product_match_dense_algebra(family):
    P, C = FAMILIES[family]
    rng, n = np.random.default_rng(1), P.shape[0]
    d, b = 10 ** rng.uniform(-1, 1, n + C.shape[0]), rng.normal(size=n + C.shape[0])
    v, product = b.copy(), np.empty(n)
    assert _use(build(P, C), d, v, product)
    np.testing.assert_allclose(v, np.linalg.solve(matrix(P, C, d).toarray(), b), atol=1e-9)
    np.testing.assert_allclose(product, P @ b[:n], atol=1e-9)


@given(st.integers(0, 2**32), st.integers(1, 250), st.integers(0, 200), st.integers(1, 30))
def test_pinned_and_absent_unknowns_are_zero_and_leave_the_rest_alone(seed, n, m, per_row):
    rng = np.random.default_rng(seed)
    F, C = scattered(rng, n // 2, n, 1 + per_row // 8), scattered(rng, m, n, per_row)
    absent, pinned = rng.random((2, n + m)) < rng.choice([0.0, 0.1, 0.5, 1.0], (2, 1))
    d, b = 10 ** rng.uniform(-1, 1, n + m), rng.normal(size=n + m)
    free = ~absent & ~pinned
    v = solved(build(F.T @ F, C, absent, bool(seed % 2)), np.where(pinned, np.inf, d), b)
    assert not v[~free].any()
    assert backward_error(matrix(F.T @ F, C, d)[free][:, free], v[free], b[free]) < 1e-10


@pytest.mark.parametrize("family", ["band", "coupled", "dense rows"])
def test_units_do_not_matter(family):
    P, C = FAMILIES[family]
    rng, n, size = np.random.default_rng(2), P.shape[0], P.shape[0] + C.shape[0]
    d, b, s = rng.uniform(0.1, 1, size), rng.normal(size=size), 2.0 ** rng.integers(-66, 66, size)
    left, right = sp.diags_array(s[n:]), sp.diags_array(s[:n])
    scaled = solved(build(right @ P @ right, left @ sp.csr_array(C) @ right), d * s**2, b * s)
    np.testing.assert_allclose(scaled * s, solved(build(P, C), d, b), rtol=1e-9, atol=1e-12)


def test_equalities_with_almost_no_regularisation_are_solved_accurately():
    rng = np.random.default_rng(3)
    P = sp.block_diag([laplacian(12, 12), sp.eye_array(50)])
    C = sp.kron(sp.eye_array(72, 97), [[0.3, -1.7]])
    d, b = np.full(266, 1e-14), rng.normal(size=266)
    assert backward_error(matrix(P, C, d), solved(build(P, C, None, True), d, b), b) < 1e-12


@pytest.mark.parametrize("n", [6, 200])
def test_a_pivot_lost_to_cancellation_is_no_breakdown(n):
    rng = np.random.default_rng(4)
    rows = rng.normal(size=(n // 2, n))
    C, d = np.vstack([rows, rows[:1] / 3]), np.r_[np.ones(n), np.full(n // 2 + 1, 1e-30)]
    K = matrix(sp.eye_array(n), C, d)
    b = K @ rng.normal(size=len(d))
    v = solved(build(sp.eye_array(n), C, None, True), d, b)
    assert abs(K @ v - b).max() < 1e-10


@pytest.mark.parametrize("poison", [-50.0, np.nan])
@pytest.mark.parametrize("sides", [(30,), (16, 16, 16)])
def test_a_breakdown_is_reported_and_leaves_no_trace(sides, poison):
    P = laplacian(*sides)
    kkt, ones = build(P, no_rows(P.shape[0])), np.ones(P.shape[0])
    before, spoilt = solved(kkt, ones, ones), P.copy()
    spoilt[17, 17] = poison
    assert solved(sparse.rebind(kkt, csr(spoilt), csr(no_rows(len(ones)))), ones, ones) is None
    assert np.array_equal(solved(kkt, ones, ones), before)


def test_new_values_need_no_new_analysis():
    P, C = FAMILIES["coupled"]
    d = b = np.ones(600)
    v = solved(sparse.rebind(build(P, C), csr(3 * P), csr(-2 * C)), d, b)
    assert backward_error(matrix(3 * P, -2 * C, d), v, b) < 1e-12


def _mesh_solution(_=None):
    P = laplacian(150, 150)
    kkt, b = build(sp.eye_array(150**2), P), np.sin(np.arange(2 * 150**2))
    return len(kkt.ldl.slots), kkt.ldl.solve_threads, solved(kkt, np.ones(len(b)), b)


def test_any_number_of_threads_and_of_callers_gives_the_same_bits(monkeypatch):
    monkeypatch.setattr(config, "NUMBA_NUM_THREADS", 1)
    alone = _mesh_solution()
    monkeypatch.setattr(config, "NUMBA_NUM_THREADS", 3)
    with ThreadPoolExecutor(3) as pool:
        for factor_threads, solve_threads, v in pool.map(_mesh_solution, range(3)):
            assert alone[0] == 1 < min(factor_threads, solve_threads)
            assert np.array_equal(v, alone[2])


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_threads_work_in_a_forked_child():
    expected = _mesh_solution()[2]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(_mesh_solution).get(60)[2], expected)


def test_a_factor_that_would_not_fit_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 2**26)
    C = scattered(np.random.default_rng(5), 9000, 18000, 8)
    with pytest.raises(MemoryError, match=r"sparse factor needs 0\.\d\d GiB"):
        build(sp.eye_array(18000), C)


@pytest.mark.parametrize("family", ["band", "mesh", "cube", "dense"])
def test_storage_is_within_twice_a_plain_factor_and_the_data(family):
    P, C = FAMILIES[family]
    ldl = build(P, C).ldl
    K = matrix(P, C, np.ones(len(ldl.order)))[ldl.order][:, ldl.order]
    M = abs(K.toarray())
    entries = np.count_nonzero(np.linalg.cholesky(np.diag(M.sum(axis=0)) - M / 2))
    held = sum(a.nbytes for a in ldl if isinstance(a, np.ndarray)) - ldl.scratch.nbytes
    assert held <= 2 * 12 * entries + 12 * K.nnz


@given(st.integers(0, 2**32), st.integers(2, 150), st.sampled_from([0.0, 1e-7, 1e-3, 0.3]))
def test_convexity_follows_the_scaled_eigenvalues(seed, n, deficit):
    rng = np.random.default_rng(seed)
    F = scattered(rng, n // 2, n, 3)
    P = (F.T @ F).toarray()
    P -= deficit * np.diag(np.diag(P))
    used = np.diag(P) > 0
    root = np.sqrt(np.diag(P)[used])
    eigenvalues = np.linalg.eigvalsh(P[used][:, used] / np.outer(root, root))
    units = 2.0 ** rng.integers(-4, 4, n)
    convex = eigenvalues[0] >= -1e-5 * eigenvalues[-1]
    assert sparse.is_convex(csr(P * np.outer(units, units))) == convex


@pytest.mark.parametrize(
    ("P", "convex"),
    [
        (np.zeros((3, 3)), True),
        (np.diag([1.0, 0.0, 2.0]), True),
        (np.diag([1.0, -1e-3, 2.0]), False),
        (np.diag([1.0, -1e-18, 2.0]), True),
        ([[0.0, 1.0], [1.0, 0.0]], False),
        ([[0.0, 1.0], [1.0, 5.0]], False),
        (laplacian(5, 5), True),
        (-laplacian(5, 5), False),
    ],
)
def test_convexity_of_plain_cases(P, convex):
    assert sparse.is_convex(csr(P)) == convex
