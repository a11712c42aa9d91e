"""A fast interior-point solver for convex quadratic programs."""

from ipqp.result import Certificate, ConvergenceWarning, Result, Start, Status
from ipqp.solver import solve
from ipqp.structured import LowRank, Paired

__all__ = [
    "Certificate",
    "ConvergenceWarning",
    "LowRank",
    "Paired",
    "Result",
    "Start",
    "Status",
    "solve",
]
