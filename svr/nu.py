"""Regression that finds the width of its own tube (Schölkopf, Smola, Williamson, Bartlett 2000)."""

from numbers import Real
from typing import Any, ClassVar

from sklearn.utils._param_validation import Interval

from ipqp import tube
from svr.base import POSITIVE, Fit, Training
from svr.regression import Regressor


class NuSVR(Regressor):
    """Support vector regression with a share `nu` of support vectors, in place of `epsilon`.

    It takes the place of `sklearn.svm.NuSVR`. The other parameters and attributes are `SVR`'s.

    Parameters
    ----------
    nu : float in (0, 1]
        At most this share of the rows lie outside the tube, and at least this share on or outside.

    Attributes
    ----------
    epsilon_ : float
        Half the width of the tube. `SVR` with this epsilon has the same fit.
    """

    _takes_dask = True
    _parameter_constraints: ClassVar[dict[str, Any]] = Regressor._parameter_constraints | {
        "nu": [Interval(Real, 0.0, 1.0, closed="right")],
        "C": [POSITIVE],
    }

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: Any = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-8,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        rank: int | None = None,
        random_state: Any = None,
        warm_start: bool = False,
        standardize: bool = False,
    ) -> None:
        self.nu = nu
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.tol = tol
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.rank = rank
        self.random_state = random_state
        self.warm_start = warm_start
        self.standardize = standardize

    def _optimise(self, data: Training) -> Fit:
        cost = self.C * data.weight
        rows, budget = tube.Rows.of(data.y, data.y, cost), self.nu * cost.sum()
        solution = self._solve(data.gram, rows, budget=budget, start=self._start(data))
        self.epsilon_ = solution.widening
        return Fit.of(solution)
