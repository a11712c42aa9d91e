"""A fast interior-point solver for convex quadratic programs."""

import importlib
from types import ModuleType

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


def __getattr__(name: str) -> ModuleType:
    """The plug-ins need optional packages, so they are imported on first use."""
    if name in ("cvxpy", "qpsolvers"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
