"""The one `fit`, and the one evaluation of a fitted model, that every estimator shares."""

import functools
import warnings
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils._param_validation import Interval, StrOptions, make_constraint
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from ipqp import memory, tall, tube
from svr import factored, kernels
from svr.kernels import Floats

FORMAT_VERSION = 1  # Of the fitted attributes, which are what a pickle holds.
POSITIVE = Interval(Real, 0.0, None, closed="neither")
NONNEGATIVE = Interval(Real, 0.0, None, closed="left")


class Training(NamedTuple):
    """The rows of positive weight. X is in the kernel's units: (given[index] - shift) / scale."""

    X: Any
    y: Any
    weight: Floats
    index: NDArray[np.int64]  # type: ignore[assignment]  # It hides tuple.index.
    kernel: Any
    gram: tube.Gram
    shift: Floats | None
    scale: Floats | None
    given: Any


class Fit(NamedTuple):
    """One or more functions, each with a coefficient for every row of the `Training`.

    Where the Gram matrix is F F', `weights` has each function's `Solution.weights` in a row.
    """

    coef: Floats
    intercept: Floats
    gap: float
    iterations: Any
    weights: Floats | None = None

    @classmethod
    def of(cls, solution: tube.Solution) -> "Fit":
        """The one function of a solution."""
        weights = None if solution.weights is None else solution.weights[None]
        intercept = np.array([solution.intercept])
        return cls(solution.beta[None], intercept, solution.gap, solution.iterations, weights)


class KernelMachine(BaseEstimator):
    """A model that is a kernel expansion over training rows. A subclass defines `_optimise`."""

    kernel: Any
    degree: int
    gamma: Any
    coef0: float
    tol: float
    cache_size: float
    verbose: bool
    max_iter: int
    standardize: bool = False
    warm_start: bool = False
    rank: int | None = None
    random_state: Any = None
    dual_coef_: Any
    _intercept_: Floats
    _takes_dask = False  # Whether a linear or `rank` fit leaves a Dask array on its workers.

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "kernel": [StrOptions(kernels.NAMES), callable],
        "degree": [Interval(Integral, 0, None, closed="left")],
        "gamma": [StrOptions({"scale", "auto"}), NONNEGATIVE],
        "coef0": [Interval(Real, None, None, closed="neither")],
        "tol": [POSITIVE],
        "C": [Interval(Real, 0.0, None, closed="right")],
        "shrinking": ["boolean"],
        "cache_size": [POSITIVE],
        "verbose": ["verbose"],
        "max_iter": [Interval(Integral, -1, None, closed="left")],
        "rank": [Interval(Integral, 1, None, closed="left"), None],
        "fit_intercept": ["boolean"],
        "warm_start": ["boolean"],
        "random_state": ["random_state"],
        "standardize": ["boolean"],
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A weight scales a row's C: zero drops the row, and two repeats it.

        With `kernel="precomputed"`, X is the square kernel matrix. If the fit fails, the estimator
        is left as it was.
        """
        before = dict(self.__dict__)
        try:
            self._validate_params()
            self._train(self._training(X, y, sample_weight))
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def _validate_params(self) -> None:
        # scikit-learn rebuilds its constraints on each call, which takes longer than a small fit.
        kind: Any = type(self)
        for name, constraints in _constraints(kind):
            value = getattr(self, name)
            if not any(constraint.is_satisfied_by(value) for constraint in constraints):
                super()._validate_params()

    def _train(self, data: Training) -> None:
        self.fit_status_ = 0
        self._store(data, self._optimise(data))
        if self.kernel == "linear":
            self.intercept_ = self._at_origin()
        if sp.issparse(data.given):
            self.dual_coef_ = type(data.given)(self.dual_coef_)

    def _training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        given = self._checked(X, reset=True)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        n = kernels.count(given)
        if sample_weight is None:
            weight = np.ones(n)
        else:
            weight = _check_sample_weight(
                sample_weight, np.empty((n, 0)), dtype=np.float64, ensure_non_negative=True
            )
        if not (type(y) is np.ndarray and y.shape == (n,)):
            y = column_or_1d(y, warn=True)
            check_consistent_length(weight, y)
        y, weight = self._targets(y, weight)
        index = np.flatnonzero(weight)
        if not len(index):
            raise ValueError("Sample weights must contain at least one non-zero number.")
        X = given
        if len(index) < n:
            y, weight = y[index], weight[index]
            X = X if self._precomputed else tube.pick(X, index)

        shift = scale = None
        if self.standardize:
            shift, scale = self._standardisation(X, weight)
            X = _rescale(X, shift, scale)
        kernel = self._kernel(X, weight)
        factor = factored.gram(kernel, X, index, weight, self.rank, self.random_state)
        gram = self._gram(kernel, X, index) if factor is None else factor
        return Training(X, y, weight, index, kernel, gram, shift, scale, given)

    def _standardisation(self, X: Any, weight: Floats) -> tuple[Floats, Floats]:
        if self._precomputed or not _is_numeric(X):
            raise ValueError("standardize=True needs numeric features, not a precomputed kernel")
        if sp.issparse(X):
            memory.require(
                3 * 8 * X.shape[0] * X.shape[1],
                "Centring a sparse X",
                "Use StandardScaler(with_mean=False) in place of standardize=True.",
            )
        mean, variance = kernels.moments(X, weight)
        return mean, np.where(variance > 0, np.sqrt(variance), 1.0)

    def _targets(self, y: Any, weight: Floats) -> tuple[Any, Floats]:
        """The targets as `_optimise` wants them, and the weight of each row."""
        if not _is_clean(y):
            y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        return y, weight

    def _kernel(self, X: Any, weight: Floats) -> Any:
        """An object with `matrix` and `apply`, as `tube.Kernel` has."""
        if callable(self.kernel):
            return kernels.Function(self.kernel)
        if self._precomputed:
            return kernels.Precomputed()
        gamma = 1.0 if self.kernel == "linear" else kernels.resolve_gamma(self.gamma, X, weight)
        return tube.Kernel(self.kernel, gamma, int(self.degree), float(self.coef0))

    def _gram(self, kernel: Any, X: Any, index: NDArray[np.int64]) -> tube.Gram:
        if isinstance(kernel, kernels.Precomputed):
            gram = tube.MatrixGram(X)
            return gram if len(index) == gram.size else gram.take(index)
        if isinstance(kernel, kernels.Function):
            return tube.FunctionGram(kernel.function, X, self.cache_size)
        return tube.PointGram(kernel, X, self.cache_size)

    def _optimise(self, data: Training) -> Fit:
        raise NotImplementedError

    def _solve(self, gram: tube.Gram, rows: tube.Rows, **more: Any) -> tube.Solution:
        return self._noted(tube.solve(gram, rows, **self._settings() | more))

    def _settings(self) -> dict[str, Any]:
        limit = None if self.max_iter == -1 else max(self.max_iter, 1)
        return {"tol": self.tol, "max_iter": limit, "verbose": bool(self.verbose)}

    def _noted(self, solution: tube.Solution) -> tube.Solution:
        if not solution.converged:
            self.fit_status_ = 1
            message = (
                f"Stopped at max_iter={self.max_iter}, with a duality gap of {solution.gap:.1e}."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=6)
        return solution

    def _start(self, data: Training) -> Floats | None:
        """Where a warm fit of one function starts."""
        if not self.warm_start or not hasattr(self, "_coef_") or self._coef_.shape[1] != 1:
            return None
        return self._last(data)[0]

    def _last(self, data: Training) -> Floats:
        """The stored coefficients on the rows of `data`, rescaled to the new C: the paper's (4)."""
        stored = self.dual_coef_.toarray() if sp.issparse(self.dual_coef_) else self.dual_coef_
        coef = np.zeros((len(stored), max(kernels.count(data.given), self.shape_fit_[0])))
        ratio = getattr(self, "C", 1.0) / self._C_
        coef[:, self.support_] = stored * (ratio if 0 < ratio < np.inf else 1.0)
        return coef[:, data.index]

    def _store(self, data: Training, fit: Fit) -> None:
        used = np.flatnonzero(fit.coef.any(axis=0))
        self.support_ = data.index[used].astype(np.int32)
        self.dual_coef_ = fit.coef[:, used]
        self.intercept_ = fit.intercept
        self.duality_gap_, self.n_iter_ = fit.gap, fit.iterations
        self.n_support_ = np.array([len(used)], dtype=np.int32)
        self.shape_fit_ = getattr(data.given, "shape", (kernels.count(data.given),))
        self.format_version_ = FORMAT_VERSION
        if self._precomputed:
            self.support_vectors_, self._centres_ = np.empty((0, 0)), self.support_
        elif isinstance(data.given, tall.Tall):
            self.support_vectors_ = np.empty((0, self.n_features_in_))
        else:
            self.support_vectors_ = tube.pick(data.given, data.index[used])
            self._centres_ = self.support_vectors_ if data.scale is None else data.X[used]
        self._coef_ = np.ascontiguousarray(self.dual_coef_.T)
        self.left_out_, self.landmarks_ = factored.report(data.gram, data.index)
        if isinstance(data.gram, tube.FactorGram):
            self._centres_, self._coef_ = factored.compress(data.gram, fit.coef, fit.weights)
        self._intercept_, self._C_ = fit.intercept, getattr(self, "C", 1.0)
        self._kernel_, self._shift_, self._scale_ = data.kernel, data.shift, data.scale

    @property
    def coef_(self) -> Any:
        """The weight of each feature, in the units of X. Only the linear kernel has them."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        check_is_fitted(self)
        stored = self.dual_coef_
        return type(stored)(self._weights()) if sp.issparse(stored) else self._weights()

    def _weights(self) -> Floats:
        """`coef_` as an array."""
        weights = (self._centres_.T @ self._coef_).T
        return weights if self._scale_ is None else weights / self._scale_

    def _at_origin(self) -> Floats:
        """A linear fit's intercept in the units of X, like `coef_`."""
        if self._shift_ is None:
            return self._intercept_
        return self._intercept_ - self._weights() @ self._shift_

    @property
    def _precomputed(self) -> bool:
        return self.kernel == "precomputed"

    def _checked(self, X: Any, reset: bool) -> Any:
        """X as float64, dense or CSR. A kernel function may also take objects, such as strings."""
        # scikit-learn's checks take longer than a small fit, so clean arrays go around them.
        if _is_clean(X) and X.ndim == 2 and not hasattr(self, "feature_names_in_"):
            if reset:
                self.n_features_in_ = X.shape[1]
            if X.shape[1] == getattr(self, "n_features_in_", None):
                return X
        if self._takes_dask and factored.stays_distributed(X, self.kernel, self.rank):
            return factored.distribute(self, X, reset)
        if callable(self.kernel) and not _is_numeric(X):
            for name in ("n_features_in_", "feature_names_in_") if reset else ():
                self.__dict__.pop(name, None)
            return X
        if sp.issparse(X) and X.ndim == 2:  # This checks the indices, and sums duplicates.
            X = tube.triplets("X", X).tocsr()
        sparse = False if self._precomputed else "csr"
        return validate_data(
            self, X, reset=reset, dtype=np.float64, order="C", accept_sparse=sparse
        )

    def _validated(self, X: Any) -> Any:
        """X in the caller's units, once it is known to suit the fitted model."""
        if not hasattr(self, "format_version_"):
            check_is_fitted(self, "format_version_")
        if self.format_version_ > FORMAT_VERSION:
            raise ValueError("this model was saved by a later release of ipqp. Upgrade to use it.")
        return self._checked(X, reset=False)

    def _scaled(self, X: Any) -> Any:
        return X if self._scale_ is None else _rescale(X, self._shift_, self._scale_)

    def _evaluate(self, Z: Any) -> Floats:
        """Each fitted function, in a column, at points in the kernel's units."""
        return self._kernel_.apply(Z, self._centres_, self._coef_) + self._intercept_

    def _decision(self, X: Any) -> Floats:
        Z = self._scaled(self._validated(X))
        if isinstance(Z, tall.Tall):
            return factored.apply(self._kernel_, Z, self._centres_, self._coef_) + self._intercept_
        return self._evaluate(Z)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._precomputed
        tags.input_tags.sparse = not self._precomputed
        return tags


@functools.cache
def _constraints(kind: type[KernelMachine]) -> list[tuple[str, list[Any]]]:
    """The constraints on each of an estimator's parameters."""
    stated = kind._parameter_constraints
    names = [name for name in kind._get_param_names() if isinstance(stated.get(name), list)]
    return [(name, [make_constraint(c) for c in stated[name]]) for name in names]


def _is_clean(X: Any) -> bool:
    plain = type(X) is np.ndarray and X.dtype == np.float64 and X.flags.c_contiguous
    return bool(plain and X.size and np.isfinite(X).all())


def _is_numeric(X: Any) -> bool:
    if sp.issparse(X) or isinstance(X, tall.Tall):
        return True
    if hasattr(X, "iloc") and X.ndim == 2:  # As one array, booleans and numbers would be objects.
        return all(kind.kind in "biufc" for kind in X.dtypes)
    try:
        return np.asarray(X).dtype.kind in "biufc" and np.ndim(X) == 2
    except ValueError:  # Rows of different lengths.
        return False


def _rescale(X: Any, shift: Any, scale: Floats) -> Any:
    if isinstance(X, tall.Tall):
        return X.map(functools.partial(_rescale, shift=shift, scale=scale), X.shape[1])
    return ((X.toarray() if sp.issparse(X) else X) - shift) / scale
