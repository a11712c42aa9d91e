"""Support vector machines for scikit-learn, solved exactly by `ipqp`."""

from svr.path import fit_path
from svr.prior import (
    PKSVR,
    Bounds,
    Concave,
    Constraint,
    ConstraintConflictError,
    Convex,
    Decreasing,
    Equals,
    Increasing,
    Linear,
    Order,
    Slope,
    Symmetric,
    plot_fit,
)
from svr.regression import SVR

__all__ = [
    "PKSVR",
    "SVR",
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
    "fit_path",
    "plot_fit",
]
