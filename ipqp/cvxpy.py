"""ipqp as a CVXPY solver: `problem.solve(solver=IPQP())`. Importing this module needs CVXPY."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from cvxpy import settings as keys
from cvxpy.reductions.solution import Solution, failure_solution
from cvxpy.reductions.solvers.qp_solvers.qp_solver import QpSolver
from cvxpy.reductions.solvers.utilities import extract_dual_value, get_dual_values

from ipqp import Result, Solver

NAME = "IPQP"
ARGUMENTS = {
    "P": keys.P,
    "q": keys.Q,
    "G": keys.F,
    "h": keys.G,
    "A": keys.A,
    "b": keys.B,
    "lb": keys.LOWER_BOUNDS,
    "ub": keys.UPPER_BOUNDS,
}
STATUSES = {
    "optimal": keys.OPTIMAL,
    "infeasible": keys.INFEASIBLE,
    "unbounded": keys.UNBOUNDED,
    "max_iter": keys.USER_LIMIT,
    "time_limit": keys.USER_LIMIT,
    "stopped": keys.USER_LIMIT,
    "numerical_error": keys.SOLVER_ERROR,
}
INACCURATE = 1e-5  # A solve that rounding stops within this is still of use.
CITATION = """
@misc{ipqp,
    author = {{The ipqp developers}},
    title = {ipqp: an interior-point solver for convex quadratic programs},
}
"""


def _same(old: Any, new: Any) -> bool:
    """Whether two of CVXPY's vectors, absent bounds or compressed matrices are stored alike."""
    if sp.issparse(new):
        return all(_same(getattr(old, p), getattr(new, p)) for p in ("indptr", "indices", "data"))
    return np.array_equal(old, new)


class _Session:
    """The `Solver` that CVXPY keeps for a problem, and what it was last given."""

    def __init__(self) -> None:
        self._solver: Solver | None = None
        self._data: dict[str, Any] = {}
        self._settings: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Session, ()  # A pickled problem starts afresh.

    def solve(self, data: dict[str, Any], settings: dict[str, Any], warm: bool) -> Result:
        if warm and self._solver is not None and settings == self._settings:
            self._solver.update(**{k: v for k, v in data.items() if not _same(self._data[k], v)})
        else:
            self._solver = Solver(**data, **settings)
        self._data, self._settings = data, settings
        return self._solver.solve()


class IPQP(QpSolver):
    """Solves the LPs and QPs that CVXPY builds.

    Keywords of `problem.solve` that are not CVXPY's own are settings of `ipqp.solve`. A problem
    that is solved again updates its `ipqp.Solver` and starts from the last answer, unless
    `warm_start=False`. The `ipqp.Result` is in `problem.solver_stats.extra_stats`.
    """

    BOUNDED_VARIABLES = True

    # CVXPY keeps a problem's canonical form and our `Solver` only while the solver compares equal,
    # and users write `solver=IPQP()` inside their loops.
    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(type(self))

    def name(self) -> str:
        return NAME

    def import_solver(self) -> None:
        """ipqp is imported already."""

    def cite(self, data: Any) -> str:
        return CITATION

    def solve_via_data(
        self,
        data: dict[str, Any],
        warm_start: bool,
        verbose: bool,
        solver_opts: dict[str, Any],
        solver_cache: dict[str, Any] | None = None,
    ) -> Result:
        settings = {**solver_opts, "verbose": verbose}
        settings.pop("use_quad_obj", None)  # CVXPY reads this one, and passes it on all the same.
        session = ({} if solver_cache is None else solver_cache).setdefault(NAME, _Session())
        return session.solve({k: data[key] for k, key in ARGUMENTS.items()}, settings, warm_start)

    def invert(self, solution: Result, inverse_data: Any) -> Solution:
        status = STATUSES[solution.status]
        gap = solution.gap / (1 + abs(solution.objective))
        errors = gap, solution.primal_residual, solution.dual_residual
        if status == keys.SOLVER_ERROR and all(error <= INACCURATE for error in errors):
            status = keys.OPTIMAL_INACCURATE
        statistics = {
            keys.SOLVE_TIME: solution.solve_time,
            keys.NUM_ITERS: solution.iterations,
            keys.EXTRA_STATS: solution,
        }
        if status == keys.INFEASIBLE:
            duals = self._duals(solution.certificate, inverse_data)
            return failure_solution(status, statistics, duals)
        if status not in keys.SOLUTION_PRESENT:
            return failure_solution(status, statistics)
        value = solution.objective + inverse_data[keys.OFFSET]
        primal = {inverse_data[self.VAR_ID]: solution.x}
        return Solution(status, value, primal, self._duals(solution, inverse_data), statistics)

    def _duals(self, multipliers: Any, inverse_data: Any) -> dict[int, Any]:
        """Each constraint's part of y or z, whose signs are CVXPY's already."""
        equal = get_dual_values(multipliers.y, extract_dual_value, inverse_data[self.EQ_CONSTR])
        rows = get_dual_values(multipliers.z, extract_dual_value, inverse_data[self.NEQ_CONSTR])
        return equal | rows
