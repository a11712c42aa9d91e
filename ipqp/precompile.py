"""Fills the cache, by running small problems that between them reach every compiled entry point."""

import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

import ipqp
from ipqp import tube
from ipqp.data.compressed import canonical
from ipqp.ldl.dissection import nested_dissection
from ipqp.ldl.graph import kkt_graph
from ipqp.native import cache

N = 500  # Large enough for each structure to get its own back end, and for a fit to be screened.


def _points(features: int) -> Any:
    return np.random.default_rng(0).standard_normal((N, features))


def _solve_with(P: Any, n: int, **limits: Any) -> None:
    """An optimal problem, an infeasible one and a smooth objective, on one back end."""
    q = np.cos(np.arange(n))
    budget: Any = {"A": np.ones((1, n)), "lb": 0, "ub": 1} | limits
    for b in (1, 2 * n):
        ipqp.solve(P, q, b=b, **budget)
    ipqp.minimize(np.sum, np.ones_like, lambda x: P, q, b=1, **budget, callback=lambda _: True)


def dense() -> None:
    P = np.eye(30) + 1
    _solve_with(P, 30)
    _solve_with(sp.csr_array(P), 30, G=sp.csr_array(np.ones((N, 30))), h=100)
    ipqp.solve(ipqp.LowRank(P), 1, lb=0)
    ipqp.solve_batch([P, 2 * P], None, lb=1)


def sparse() -> None:
    second = sp.diags([1.0, -2.0, 1.0], [0, 1, 2], shape=(N - 2, N))
    _solve_with(second.T @ second, N, G=second.toarray(), h=1)
    # Only a large problem would ask for this ordering.
    P = canonical("P", second.T @ second)
    none = np.zeros(N, bool)
    nested_dissection(kkt_graph(P, P._replace(indptr=P.indptr[:1]), none, none[:0]))


def paired() -> None:
    _solve_with(ipqp.Paired(np.eye(30) + 1), 60)


def low_rank() -> None:
    _solve_with(ipqp.LowRank(_points(2), 1.0), N)


def kernels() -> None:
    X, kernel = _points(2), tube.Kernel("rbf")
    terms = tube.Terms.of([(X, X[0], 1)])

    def bump(points: Any) -> Any:
        return tube.term_sum(kernel, terms, np.ones(N), points, X[0], 1, gradient=True)

    settings: Any = {"widths": (1,), "resolution": 1.0, "level": 0.0, "reach": 1.0}
    tube.descend(bump, X, (X.min(0), X.max(0)), np.ones(2), **settings)
    tube.term_matrix(kernel, terms, X, X[0], 1, rough=True)
    tube.separated(X, 1.0, 1)
    kernel.apply(X, X, np.ones(N))
    kernel.matrix(sp.eye(N), sp.eye(N))


def fits() -> None:
    X, kernel = _points(2), tube.Kernel("rbf")
    rows = tube.Rows.of(np.sin(X[:, 0]) - 0.1, np.sin(X[:, 0]) + 0.1, 1.0)
    tube.solve(tube.PointGram(kernel, X), rows)
    tube.solve(tube.MatrixGram(kernel.matrix(X, X)), rows)
    tube.solve(tube.FunctionGram(kernel.matrix, X), rows)
    tube.solve(tube.FactorGram(1000 * X), rows)


def lifted() -> None:
    steps = sp.diags([-1.0, 1.0], [0, 1], shape=(N - 1, N))
    _solve_with(ipqp.LowRank(_points(2), 1.0), N, G=steps, h=1)


# The jobs of a stage share no large piece of code. The longest come first.
STAGES = ((sparse, dense, lifted, low_rank, paired, kernels), (fits,))


def _writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def main() -> None:
    """Run the jobs on all cores, and say where the result is."""
    began = time.perf_counter()
    if (folder := next(filter(_writable, cache.folders()), None)) is None:
        tried = " or ".join(map(str, cache.folders()))
        sys.exit(f"ipqp: cannot write to {tried}. Set NUMBA_CACHE_DIR to a writable folder.")
    workers = min(os.cpu_count() or 1, len(STAGES[0]))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        for stage in STAGES:
            for job, running in [(job, pool.submit(job)) for job in stage]:
                running.result()
                print(f"{job.__name__:10}{time.perf_counter() - began:5.0f} s", flush=True)
    print(f"The compiled code is in {folder}")
