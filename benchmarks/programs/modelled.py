"""Parametrised problems through CVXPY, with its own work included in every time."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from .. import families
from ..bench import Bench
from ..check import constraints
from ..measure import Case, Contender
from ..solvers import ACCURACY, UNDECIDED, Answer, Call
from .resolve import Sequence, circling, judge_sequence

STEPS = 10
PROBLEMS = (
    (families.portfolio, 30),
    (families.portfolio, 300),
    (families.inequality, 100),
    (families.control, 100),
    (families.factor_portfolio, 2000),
)


def _through_cvxpy(solver: Any, settings: dict[str, Any], sequence: Sequence) -> Call:
    import cvxpy as cp

    from ipqp.cvxpy import IPQP

    qp, changes = sequence
    n = len(qp["q"])
    x, q = cp.Variable(n), cp.Parameter(n, value=qp["q"])
    equal, rows, box = constraints(qp)
    above, below = np.isfinite(box.upper), np.isfinite(box.lower)
    identity = sp.eye_array(n, format="csr")
    limits = [
        equal.matrix @ x == equal.upper if len(equal.upper) else None,
        rows.matrix @ x <= rows.upper if len(rows.upper) else None,
        identity[above] @ x <= box.upper[above] if above.any() else None,
        identity[below] @ x >= box.lower[below] if below.any() else None,
    ]
    objective = cp.Minimize(cp.quad_form(x, qp["P"], assume_PSD=True) / 2 + q @ x)
    problem = cp.Problem(objective, [limit for limit in limits if limit is not None])
    solver = solver or IPQP()
    problem.solve(solver=solver, **settings)  # CVXPY's own set-up, the same for every solver.

    def step(change: dict[str, Any]) -> Answer:
        q.value = change["q"]
        problem.solve(solver=solver, **settings)
        y, z, up, down = (np.zeros(0) if c is None else np.array(c.dual_value) for c in limits)
        z_box = np.zeros(n)
        z_box[above] += up
        z_box[below] -= down
        status = problem.status if problem.status == cp.OPTIMAL else UNDECIDED
        return Answer(status, problem.solver_stats.num_iters or 0, np.array(x.value), y, z, z_box)

    return lambda: [step(change) for change in changes]


def compare(bench: Bench) -> None:
    """A drifting linear cost, as a CVXPY parameter."""
    cases = [
        Case(f"cvxpy {families.name(f, n)}", partial(circling, f, n, "q", STEPS), judge_sequence)
        for f, n in PROBLEMS
    ]
    if not any(bench.wants(case.name) for case in cases) or not bench.has("cvxpy", "CVXPY"):
        return
    tight = {"eps_abs": ACCURACY, "eps_rel": ACCURACY, "max_iter": 100_000}
    contenders = [
        Contender("ipqp", partial(_through_cvxpy, None, {})),
        Contender("PIQP", partial(_through_cvxpy, "PIQP", {}), requires="piqp"),
        Contender("Clarabel", partial(_through_cvxpy, "CLARABEL", {}), requires="clarabel"),
        Contender("OSQP", partial(_through_cvxpy, "OSQP", tight), requires="osqp"),
    ]
    bench.compare(f"{STEPS} solves through CVXPY", cases, contenders, time_limit=30)
