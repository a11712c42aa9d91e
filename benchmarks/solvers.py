"""ipqp and its peers as contenders on a QP.

Each peer gets the data already in its own layout, so its time is that of set-up and solve alone.
The time for ipqp includes checking and converting its arguments.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

import ipqp
from ipqp.native.jit import Floats

from .check import QP, constraints
from .measure import Contender

ACCURACY = 1e-8  # The default of ipqp, PIQP and Clarabel; asked of the peers whose own is looser.
PIQP_STATUS = {
    "PIQP_SOLVED": "optimal",
    "PIQP_PRIMAL_INFEASIBLE": "infeasible",
    "PIQP_DUAL_INFEASIBLE": "unbounded",
}
CLARABEL_STATUS = {
    "Solved": "optimal",
    "PrimalInfeasible": "infeasible",
    "DualInfeasible": "unbounded",
}
DAQP_STATUS = {1: "optimal", -1: "infeasible", -3: "unbounded"}
PROXQP_STATUS = {
    "PROXQP_SOLVED": "optimal",
    "PROXQP_PRIMAL_INFEASIBLE": "infeasible",
    "PROXQP_DUAL_INFEASIBLE": "unbounded",
}
UNDECIDED = "undecided"
DAQP_EQUALITY = 5

Call = Callable[[], Any]


class Answer(NamedTuple):
    """A peer's result, with ipqp's names and signs."""

    status: str
    iterations: int
    x: Floats
    y: Floats
    z: Floats
    z_box: Floats
    certificate: Any = None


def dense(matrix: Any) -> Floats:
    """A sparse or dense matrix as an array."""
    return matrix.toarray() if sp.issparse(matrix) else matrix


def _is_sparse(qp: QP) -> bool:
    """Whether any of the matrices is held as a sparse one."""
    return any(sp.issparse(qp.get(name)) for name in "PAG")


def _hessian(qp: QP) -> Any:
    n = len(qp["q"])
    return sp.csc_matrix((n, n)) if qp.get("P") is None else qp["P"]


def _ipqp(qp: QP, absolute: float | None = None) -> Call:
    settings: dict[str, Any] = {} if absolute is None else {"eps_abs": absolute, "eps_rel": 0.0}
    return partial(ipqp.solve, **qp, **settings)


def _upper_triangle(qp: QP) -> sp.csc_matrix:
    return sp.csc_matrix(sp.triu(sp.coo_array(_hessian(qp))))


def _piqp_arguments(qp: QP, sparse: bool) -> dict[str, Any]:
    """The keyword arguments of PIQP's `setup`."""
    equal, rows, box = constraints(qp)
    layout = sp.csc_matrix if sparse else lambda matrix: np.asfortranarray(dense(matrix))
    P = _upper_triangle(qp) if sparse else _hessian(qp)
    arguments = {"P": layout(P), "c": qp["q"], "x_l": box.lower, "x_u": box.upper}
    if len(equal.upper):
        arguments |= {"A": layout(equal.matrix), "b": equal.upper}
    if (kept := rows.limited).any():  # PIQP asks that rows without limits be left out.
        G = layout(rows.matrix[kept])
        arguments |= {"G": G, "h_l": rows.lower[kept], "h_u": rows.upper[kept]}
    return arguments


def piqp_solver(qp: QP, method: str | None = None, absolute: float | None = None) -> Call:
    """A call that sets PIQP up, solves, and returns the solver. `method` is a sparse one's name."""
    import piqp

    sparse = method is not None or _is_sparse(qp)
    kind = piqp.SparseSolver if sparse else piqp.DenseSolver
    arguments = _piqp_arguments(qp, sparse)

    def call() -> Any:
        solver = kind()
        if method is not None:
            solver.settings.kkt_solver = getattr(piqp.KKTSolver, method)
        if absolute is not None:
            solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = absolute
            solver.settings.eps_rel = solver.settings.eps_duality_gap_rel = 0
        solver.setup(**arguments)
        solver.solve()
        return solver

    return call


def read_piqp(qp: QP, solver: Any) -> Answer:
    """The answer that a PIQP solver holds."""
    r = solver.result
    status = PIQP_STATUS.get(r.info.status.name, UNDECIDED)
    kept = constraints(qp)[1].limited
    z = np.zeros(len(kept))
    z[kept] = r.z_u - r.z_l
    return Answer(status, r.info.iter, r.x.copy(), r.y.copy(), z, r.z_bu - r.z_bl)


def _one_sided(qp: QP) -> tuple[Any, Floats, Any, int]:
    """Clarabel's rows, equalities first, and the signed selection that makes them from ours."""
    blocks = constraints(qp)
    C = sp.vstack([sp.csr_matrix(rows.matrix) for rows in blocks], format="csr")
    lower = np.concatenate([rows.lower for rows in blocks])
    upper = np.concatenate([rows.upper for rows in blocks])
    equal = lower == upper
    above, below = np.isfinite(upper) & ~equal, np.isfinite(lower) & ~equal
    identity = sp.identity(len(lower), format="csr")
    select = sp.vstack([identity[equal], identity[above], -identity[below]])
    sides = np.concatenate([upper[equal], upper[above], -lower[below]])
    return sp.csc_matrix(select @ C), sides, select, int(equal.sum())


def _clarabel(qp: QP, absolute: float | None = None) -> Call:
    import clarabel

    P = _upper_triangle(qp)
    C, sides, _, equalities = _one_sided(qp)
    cones = [clarabel.ZeroConeT(equalities), clarabel.NonnegativeConeT(len(sides) - equalities)]
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    if absolute is not None:  # Its feasibility test has no absolute form.
        settings.tol_gap_abs, settings.tol_gap_rel, settings.tol_feas = absolute, 0, absolute
    return lambda: clarabel.DefaultSolver(P, qp["q"], C, sides, cones, settings).solve()


def _split(qp: QP, multipliers: Floats) -> tuple[Floats, Floats, Floats]:
    """y, z and z_box from one vector in that order."""
    sizes = [len(rows.upper) for rows in constraints(qp)]
    y, z, z_box = np.split(multipliers, np.cumsum(sizes[:2]))
    return y, z, z_box


def _read_clarabel(qp: QP, solution: Any) -> Answer:
    status = CLARABEL_STATUS.get(str(solution.status), UNDECIDED)
    multipliers = _split(qp, _one_sided(qp)[2].T @ np.array(solution.z))
    return Answer(status, solution.iterations, np.array(solution.x), *multipliers)


def daqp_arguments(qp: QP) -> tuple[Any, ...]:
    """DAQP's H, f, A, upper and lower limits, and senses. Bounds, if there are any, come first."""
    equal, rows, box = constraints(qp)
    blocks = [box, equal, rows] if box.limited.any() else [equal, rows]
    lower = np.concatenate([block.lower for block in blocks]).clip(min=-1e30)
    upper = np.concatenate([block.upper for block in blocks]).clip(max=1e30)
    C = np.ascontiguousarray(np.vstack([dense(equal.matrix), dense(rows.matrix)]))
    sense = np.where(lower == upper, DAQP_EQUALITY, 0).astype(np.intc)
    return np.ascontiguousarray(dense(_hessian(qp))), qp["q"], C, upper, lower, sense


def _daqp(qp: QP, absolute: float = ACCURACY) -> Call:
    import daqp

    return partial(daqp.solve, *daqp_arguments(qp), primal_tol=absolute, iter_limit=100_000)


def read_daqp(qp: QP, returned: Any) -> Answer:
    """The answer in what DAQP returns."""
    x, _, flag, info = returned
    equal, rows, _ = constraints(qp)
    bounds = len(info["lam"]) - len(equal.upper) - len(rows.upper)
    z_box = info["lam"][:bounds] if bounds else np.zeros(len(x))
    multipliers = _split(qp, np.concatenate([info["lam"][bounds:], z_box]))
    return Answer(DAQP_STATUS.get(flag, UNDECIDED), info["iterations"], np.array(x), *multipliers)


def _proxqp(qp: QP) -> Call:
    from proxsuite import proxqp

    equal, rows, box = constraints(qp)
    bounded = bool(box.limited.any())
    data = [dense(_hessian(qp)), qp["q"], dense(equal.matrix), equal.upper, dense(rows.matrix)]
    data += [rows.lower, rows.upper, *([box.lower, box.upper] if bounded else [])]

    def call() -> Any:
        solver = proxqp.dense.QP(len(qp["q"]), len(equal.upper), len(rows.upper), bounded)
        solver.settings.eps_abs = solver.settings.eps_rel = ACCURACY
        solver.settings.eps_duality_gap_abs = solver.settings.eps_duality_gap_rel = ACCURACY
        solver.settings.check_duality_gap = True
        solver.init(*data)
        solver.solve()
        return solver

    return call


def _read_proxqp(qp: QP, solver: Any) -> Answer:
    r = solver.results
    y, z, z_box = _split(qp, np.concatenate([r.y, r.z]))
    status = PROXQP_STATUS.get(r.info.status.name, UNDECIDED)
    return Answer(status, r.info.iter, r.x.copy(), y, z, z_box if len(z_box) else 0 * r.x)


IPQP = Contender("ipqp", _ipqp)
PIQP = Contender("PIQP", piqp_solver, read_piqp, requires="piqp")
PIQP_SPARSE = Contender(
    "PIQP-sparse", partial(piqp_solver, method="sparse_ldlt"), read_piqp, "piqp"
)
PIQP_STAGES = Contender(
    "PIQP-stages", partial(piqp_solver, method="sparse_multistage"), read_piqp, "piqp"
)
CLARABEL = Contender("Clarabel", _clarabel, _read_clarabel, requires="clarabel")
DAQP = Contender("DAQP", _daqp, read_daqp, requires="daqp")
PROXQP = Contender("ProxQP", _proxqp, _read_proxqp, requires="proxsuite")
