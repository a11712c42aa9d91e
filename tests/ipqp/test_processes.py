"""Threads, forks, imports and memory."""

import itertools
import multiprocessing
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import ipqp
from benchmarks import families
from tests.ipqp.problems import BOTH, chain, mixed, passes, python, same_bits, small, solved


def _batch():
    qp = mixed(30)
    return ipqp.solve_batch(**qp | {"q": np.outer(np.linspace(-1, 1, 30), qp["q"])})


JOBS = [
    lambda: solved(mixed(40)),
    lambda: solved(chain(1000)),
    lambda: solved(families.network_flow(25)),
    _batch,
]


def test_threads_get_the_answers_of_lone_solves():
    expected = [job() for job in JOBS]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda job: job(), JOBS * 4))
    for result, alone in zip(results, expected * 4, strict=True):
        np.testing.assert_allclose(result.x, alone.x, atol=1e-7)


def test_threads_may_share_a_solver():
    qp = mixed(30)
    solver, signs = ipqp.Solver(**qp), (1, -1)
    objectives = [solved(qp | {"q": sign * qp["q"]}).objective for sign in signs]

    def work(sign):
        solver.update(q=sign * qp["q"])
        return solver.solve().objective

    with ThreadPoolExecutor(4) as pool:
        for objective in pool.map(work, signs * 50):
            assert min(abs(objective - known) for known in objectives) < 1e-6


def test_the_compiled_loop_releases_the_gil():
    assert ipqp.driver.advance.dispatcher.targetoptions["nogil"]


def _job(i):
    return JOBS[i]()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks safely")
def test_a_forked_child_solves_after_its_parent_has():
    expected = [job() for job in JOBS]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        results = pool.map_async(_job, range(len(JOBS))).get(120)
    assert all(map(same_bits, results, expected))


def test_memory_is_flat_over_many_solves():
    qp, process = small(), psutil.Process()
    solver, slopes = ipqp.Solver(**qp), np.random.default_rng(0).standard_normal((1000, 4))

    def resident_after(rounds):
        for q in itertools.islice(itertools.cycle(slopes), rounds):
            solver.update(q=qp["q"] + q)
            solver.solve()
        return process.memory_info().rss

    before = resident_after(1000)
    assert resident_after(100_000) - before < 2**20


@pytest.mark.parametrize("make", BOTH.values(), ids=BOTH)
def test_rebuilding_a_solver_keeps_nothing_of_the_old_one(make):
    qp = make()
    solver = ipqp.Solver(**qp)

    def held_after(rounds):
        for _ in range(rounds):
            solver.update(P=qp["P"], G=qp["G"])
            solver.solve()
        return tracemalloc.get_traced_memory()[0]

    solver.solve()
    tracemalloc.start()
    try:
        before = held_after(20)
        assert held_after(100) - before < 100_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("family", [families.box_equality, families.inequality])
def test_a_dense_solve_takes_at_most_three_matrices(family):
    qp = family(400)
    ipqp.solve(**small())
    tracemalloc.start()
    try:
        result = ipqp.solve(**qp)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    passes(qp, result)
    assert peak <= 3 * qp["P"].nbytes


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap")
def test_an_oversized_problem_is_refused_with_its_size():
    output = python("""
        import resource, psutil, numpy as np, scipy.sparse as sp, ipqp

        n, rng = 20_000, np.random.default_rng(0)
        G = sp.csr_array((np.ones(8 * n), (np.arange(8 * n) // 8, rng.integers(n, size=8 * n))))
        K = np.eye(6000)
        ipqp.solve(sp.eye(500), np.ones(500), lb=0)
        cap = psutil.Process().memory_info().vms + 2**28
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        for P, rows in ((sp.eye(n), {"G": G, "h": 1}), (ipqp.Paired(K, check=False), {})):
            try:
                ipqp.solve(P, 1, **rows)
            except MemoryError as error:
                print(error)
        print(ipqp.solve(sp.eye(500), np.ones(500), lb=0).status)
    """).stdout
    *refusals, status = output.splitlines()
    assert [" GiB, but " in line for line in refusals] == [True, True]
    assert status == "optimal"


def test_importing_compiles_nothing_and_leaves_other_packages_alone(tmp_path):
    done = python(f"""
        import os, sys
        os.environ["NUMBA_CACHE_DIR"] = {str(tmp_path)!r}
        import ipqp, ipqp.tube
        print(sorted(sys.modules.keys() & {{"svr", "sklearn", "cvxpy", "qpsolvers", "pandas"}}))
        import svr
    """)
    assert (done.stdout, done.stderr) == ("[]\n", "")
    assert not list(tmp_path.rglob("*.nbc"))
