"""Dense QPs of 10 to 2,000 variables beside PIQP, DAQP and ProxQP, and the gain from Paired."""

import numpy as np
from scipy.spatial.distance import cdist

import ipqp

from ..bench import Bench
from ..check import QP
from ..families import DENSE, case
from ..measure import Contender
from ..solvers import DAQP, IPQP, PIQP, PROXQP, Call

SMALL = (10, 30, 100)
LARGE = (300, 1000, 2000)
PROXQP_LARGEST = 1000  # Beyond this it would take most of the suite's time.
PAIRED_ROWS = (100, 300, 1000)


def svr_dual(rows: int) -> QP:
    """The dual of an RBF regression, with its Hessian [[K, -K], [-K, K]] written out."""
    rng = np.random.default_rng(rows)
    X = rng.standard_normal((rows, 5))
    y = np.sin(X.sum(axis=1)) + 0.1 * rng.standard_normal(rows)
    K = np.exp(-cdist(X, X, "sqeuclidean") / 5)
    qp = {"P": np.block([[K, -K], [-K, K]]), "q": 0.1 + np.r_[-y, y]}
    qp |= {"A": np.repeat([[1.0, -1.0]], rows, axis=1), "b": np.zeros(1)}
    return qp | {"lb": np.zeros(2 * rows), "ub": np.full(2 * rows, 10.0)}


def _paired(qp: QP) -> Call:
    rows = len(qp["q"]) // 2
    K = qp["P"][:rows, :rows].copy()
    rest = {name: value for name, value in qp.items() if name != "P"}
    return lambda: ipqp.solve(ipqp.Paired(K), **rest)


def run(bench: Bench) -> None:
    contenders = [IPQP, PIQP, DAQP, PROXQP]
    cases = [case(family, n) for family in DENSE for n in SMALL]
    bench.compare("Small dense problems", cases, contenders)
    cases = [
        case(family, n, skip=[PROXQP.name] if n > PROXQP_LARGEST else [])
        for family in DENSE
        for n in LARGE
    ]
    bench.compare("Large dense problems", cases, contenders, time_limit=20)
    bench.compare(
        "Paired beside the full system",
        [case(svr_dual, rows) for rows in PAIRED_ROWS],
        [Contender("ipqp-paired", _paired), IPQP, PIQP],
    )
