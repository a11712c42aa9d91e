"""A fast interior-point solver for convex quadratic programs."""

from ipqp.batch import solve_batch
from ipqp.convex import minimize
from ipqp.result import Certificate, ConvergenceWarning, Result, Start, Status
from ipqp.solver import Solver, solve
from ipqp.structured import LowRank, Paired

__all__ = [
    "Certificate",
    "ConvergenceWarning",
    "LowRank",
    "Paired",
    "Result",
    "Solver",
    "Start",
    "Status",
    "minimize",
    "solve",
    "solve_batch",
]
