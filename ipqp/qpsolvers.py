"""ipqp as a solver of qpsolvers. Importing this module needs that package."""

from typing import Any

import qpsolvers
from numpy.typing import ArrayLike
from qpsolvers.solvers import solve_function

from ipqp import Start, solve

NAME = "ipqp"


def register() -> None:
    """Make `solver="ipqp"` work in `solve_qp`, `solve_problem` and `solve_ls`, in this process."""
    solve_function[NAME] = solve_problem
    for names in (qpsolvers.available_solvers, qpsolvers.dense_solvers, qpsolvers.sparse_solvers):
        if NAME not in names:
            names.append(NAME)


def solve_problem(
    problem: qpsolvers.Problem, initvals: ArrayLike | None = None, **settings: Any
) -> qpsolvers.Solution:
    """Solve with the settings of `ipqp.solve`. The `ipqp.Result` is in `extras["result"]`."""
    if initvals is not None:
        settings["warm_start"] = Start(initvals)
    result = solve(*problem.unpack(), **settings)
    bounded = problem.lb is not None or problem.ub is not None
    return qpsolvers.Solution(
        problem,
        extras={"result": result},
        found=result.success,
        obj=result.objective,
        x=result.x,
        y=result.y,
        z=result.z,
        z_box=result.z_box if bounded else result.z_box[:0],  # Empty, as for its other solvers.
        build_time=0.0,
        solve_time=result.solve_time,
    )
