"""Support vector machines for scikit-learn, solved exactly by `ipqp`."""

from svr.active import query
from svr.cascade import Cascade
from svr.classification import SVC
from svr.multiple import MultipleKernelSVR
from svr.nu import NuSVR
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
from svr.simplified import Simplified, simplify

__all__ = [
    "PKSVR",
    "SVC",
    "SVR",
    "Bounds",
    "Cascade",
    "Concave",
    "Constraint",
    "ConstraintConflictError",
    "Convex",
    "Decreasing",
    "Equals",
    "Increasing",
    "Linear",
    "MultipleKernelSVR",
    "NuSVR",
    "Order",
    "Simplified",
    "Slope",
    "Symmetric",
    "fit_path",
    "plot_fit",
    "query",
    "simplify",
]
