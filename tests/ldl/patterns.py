"""Sparse matrices with the structures that the factorization treats differently."""

import numpy as np
import scipy.sparse as sp

from ipqp.core.rows import Csr
from ipqp.ldl.graph import kkt_graph


def csr(M):
    M = sp.csr_array(M, dtype=float)
    M.sum_duplicates()
    return Csr(M.indptr.astype(np.uint32), M.indices.astype(np.uint32), M.data)


def laplacian(*sides):
    M = sp.csr_array((1, 1))
    for k in sides:
        M = sp.kronsum(M, sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(k, k)))
    return sp.csr_array(M)


def scattered(rng, rows, columns, per_row):
    where = np.repeat(np.arange(rows), per_row), rng.integers(columns, size=rows * per_row)
    return sp.csr_array((rng.normal(size=rows * per_row), where), shape=(rows, columns))


def no_rows(n):
    return sp.csr_array((0, n))


def families():
    """Name -> (P, C)."""
    rng = np.random.default_rng(0)
    F, wide = scattered(rng, 300, 400, 3), rng.normal(size=(230, 230))
    differences = sp.diags_array([1.0, -2.0, 1.0], offsets=[0, 1, 2], shape=(498, 500))
    return {
        "one variable": (sp.eye_array(1), no_rows(1)),
        "empty": (sp.csr_array((4, 4)), sp.csr_array((3, 4))),
        "band": (sp.eye_array(500), differences),
        "linear": (sp.csr_array((300, 300)), scattered(rng, 120, 300, 6)),
        "mesh": (sp.eye_array(400), laplacian(20, 20)),
        "cube": (laplacian(9, 9, 9), no_rows(729)),
        "coupled": (F.T @ F, scattered(rng, 200, 400, 3)),
        "dense": (wide @ wide.T, rng.normal(size=(20, 230))),
        "dense rows": (sp.eye_array(600), rng.normal(size=(30, 600))),
        "long rows": (sp.eye_array(700), scattered(rng, 60, 700, 150)),
        "tall": (sp.eye_array(25), rng.normal(size=(400, 25))),
        "blocks": (
            sp.block_diag([sp.coo_array(np.ones((k, k))) for k in range(1, 40)]),
            no_rows(780),
        ),
    }


def graph_of(P, C, absent=None, equalities=False):
    n, m = P.shape[0], C.shape[0]
    absent = np.zeros(n + m, bool) if absent is None else absent
    return kkt_graph(csr(P), csr(C), absent, np.full(m, equalities))


def matrix(P, C, d):
    n = P.shape[0]
    P, C = sp.csr_array(P), sp.csr_array(C)
    K = sp.block_array([[P, C.T], [C, sp.csr_array((C.shape[0],) * 2)]])
    return sp.csr_array(K + sp.diags_array(np.r_[d[:n], -d[n:]]))
