"""Prior knowledge: constraints, and the estimator that obeys them."""

from svr.prior.conflict import ConstraintConflictError
from svr.prior.constraint import Constraint
from svr.prior.estimator import PKSVR
from svr.prior.plot import plot_fit
from svr.prior.shapes import Concave, Convex, Decreasing, Increasing, Slope
from svr.prior.symmetry import Symmetric
from svr.prior.values import Bounds, Equals, Linear, Order

__all__ = [
    "PKSVR",
    "Bounds",
    "Concave",
    "Constraint",
    "ConstraintConflictError",
    "Convex",
    "Decreasing",
    "Equals",
    "Increasing",
    "Linear",
    "Order",
    "Slope",
    "Symmetric",
    "plot_fit",
]
