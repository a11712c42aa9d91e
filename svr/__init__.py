"""Support vector machines for scikit-learn, solved exactly by `ipqp`."""

from svr.path import fit_path
from svr.regression import SVR

__all__ = ["SVR", "fit_path"]
