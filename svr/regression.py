"""Support vector regression."""

import warnings
from numbers import Real
from typing import Any, ClassVar

from sklearn.base import RegressorMixin
from sklearn.utils._param_validation import Interval, StrOptions

from ipqp import tube
from svr.base import NONNEGATIVE, POSITIVE, Fit, KernelMachine, Training
from svr.kernels import Floats

LOSSES = {
    "epsilon_insensitive": "linear",
    "squared_epsilon_insensitive": "squared",
    "huber": "huber",
    "quantile": "linear",
    "power": "power",
}


class Regressor(RegressorMixin, KernelMachine):
    """A kernel machine whose one function is its prediction."""

    def predict(self, X: Any) -> Floats:
        """The fit at each row of X, which for a precomputed kernel is (n_test, n_train)."""
        return self._decision(X)[:, 0]


class SVR(Regressor):
    """Support vector regression, solved to a proven duality gap.

    It takes the place of `sklearn.svm.SVR`, and has its parameters and fitted attributes.

    Parameters
    ----------
    kernel : {"rbf", "linear", "poly", "laplacian", "sigmoid", "precomputed"} or callable
        A callable takes two sets of points and returns the matrix between them. A kernel that
        proves indefinite raises an error.
    degree, coef0 : int, float
        The polynomial kernel is (gamma x'y + coef0)^degree.
    gamma : {"scale", "auto"} or float
        "scale" is 1 / (n_features X.var()), with the rows weighted; "auto" is 1 / n_features.
    tol : float
        The duality gap over all rows at which the fit stops, relative to the objective.
    C : float
        The weight of the loss against |f|^2 / 2.
    epsilon : float
        Half the width of the tube in which errors are free. The quantile loss has no tube.
    shrinking : bool
        Accepted for scikit-learn's sake. It has no effect on the fit.
    cache_size : float
        MiB for kernel rows, used where they are dear to compute.
    verbose : bool
        Print the progress of the fit.
    max_iter : int
        A limit on the solver's iterations, or -1 for its own.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive", "huber", "quantile", "power"}
        What an excess e over the tube costs: e, e^2, e^2 / (2 delta) up to delta and then
        e - delta / 2, the pinball loss, or e^power / power.
    quantile, delta, power : float
        The parameter of the loss of that name; `delta` is Huber's.
    rank : int or None
        The rank of an approximation to the kernel. None fits the kernel exactly.
    fit_intercept : bool
    warm_start : bool
        Start from the last fit, rescaled to the new C. The answer is the same.
    random_state : int, RandomState or None
        Seeds the approximation that `rank` asks for. An exact fit does not depend on it.
    standardize : bool
        Give each feature zero mean and unit variance before the kernel sees it.

    Attributes
    ----------
    support_, support_vectors_, n_support_ : the rows with a coefficient, and their number
    dual_coef_ : ndarray of shape (1, n_support)
    intercept_ : ndarray of shape (1,)
    coef_ : ndarray of shape (1, n_features), for the linear kernel
        This and `dual_coef_` are sparse if X was.
    duality_gap_ : float, (primal - dual) / (|primal| + 1) over all rows
    left_out_ : float, the share of the kernel's trace that `rank` left out; 0 for an exact fit
    landmarks_ : the positions of the rows that span a `rank` fit, or None
    n_iter_ : int
    fit_status_ : 1 if `max_iter` stopped the fit, otherwise 0
    shape_fit_, n_features_in_, feature_names_in_ : as in scikit-learn
    """

    _takes_dask = True
    _parameter_constraints: ClassVar[dict[str, Any]] = KernelMachine._parameter_constraints | {
        "epsilon": [NONNEGATIVE],
        "loss": [StrOptions(set(LOSSES))],
        "quantile": [Interval(Real, 0.0, 1.0, closed="neither")],
        "delta": [POSITIVE],
        "power": [Interval(Real, 1.0, None, closed="neither")],
    }

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: Any = "scale",
        coef0: float = 0.0,
        tol: float = 1e-8,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        loss: str = "epsilon_insensitive",
        quantile: float = 0.5,
        delta: float = 1.0,
        power: float = 1.5,
        rank: int | None = None,
        fit_intercept: bool = True,
        warm_start: bool = False,
        random_state: Any = None,
        standardize: bool = False,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.C = C
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.loss = loss
        self.quantile = quantile
        self.delta = delta
        self.power = power
        self.rank = rank
        self.fit_intercept = fit_intercept
        self.warm_start = warm_start
        self.random_state = random_state
        self.standardize = standardize

    def _rows(self, data: Training) -> tube.Rows:
        y, cost, offset = data.y, self.C * data.weight, float(self.fit_intercept)
        if self.loss == "quantile":
            return tube.Rows.of(y, y, self.quantile * cost, (1 - self.quantile) * cost, offset)
        return tube.Rows.of(y - self.epsilon, y + self.epsilon, cost, offset=offset)

    def _loss(self, data: Training) -> tube.Loss:
        return tube.Loss(LOSSES[self.loss], self.delta, self.power, len(data.y))

    def _optimise(self, data: Training) -> Fit:
        rows, loss = self._rows(data), self._loss(data)
        try:
            solution = self._solve(data.gram, rows, loss=loss, start=self._start(data))
        except tube.ConflictError:
            raise ValueError(
                "C=inf asks for every target to lie in the tube, which this kernel cannot do. "
                "Use a finite C, or a larger epsilon."
            ) from None
        if not solution.beta.any() and data.y.min() < data.y.max():
            warnings.warn(
                f"epsilon={self.epsilon} left no support vectors: every target is within it of one "
                "constant, which is all that the model predicts. Lower epsilon, or rescale y.",
                stacklevel=4,
            )
        return Fit.of(solution)
