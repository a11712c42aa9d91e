"""Regression that learns which of several kernels to use."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ipqp import tube
from svr.base import NONNEGATIVE, POSITIVE, Fit, Training
from svr.kernels import Floats
from svr.regression import SVR, Regressor

KEYS = ("kernel", "gamma", "degree", "coef0", "features")


class Part(NamedTuple):
    """`factor` times a kernel on some `features`. None stands for all of them."""

    kernel: Any
    features: NDArray[np.int64] | None
    factor: float

    def view(self, X: Any) -> Any:
        return X if self.features is None else X[:, self.features]


class Mixture(NamedTuple):
    """A sum of kernels."""

    parts: tuple[Part, ...]

    @property
    def definite(self) -> bool:
        return all(getattr(part.kernel, "definite", True) for part in self.parts)

    def diagonal(self, X: Any) -> Floats:
        return np.sum([p.factor * p.kernel.diagonal(p.view(X)) for p in self.parts], axis=0)

    def matrix(self, X: Any, Y: Any) -> Any:
        return sum(p.factor * p.kernel.matrix(p.view(X), p.view(Y)) for p in self.parts)

    def apply(self, X: Any, Y: Any, coef: Floats) -> Any:
        return sum(p.factor * p.kernel.apply(p.view(X), p.view(Y), coef) for p in self.parts)


class MultipleKernelSVR(Regressor):
    """Support vector regression on the best weighted sum of some kernels.

    Each kernel is first scaled so that its mean on the diagonal is one. The parameters and
    attributes that are not below are `SVR`'s.

    Parameters
    ----------
    kernels : list
        Each is a kernel's name, a callable, or a dict with any of `SVR`'s "kernel", "gamma",
        "degree" and "coef0", and "features": the positions or names of the columns that it sees.
    tol : float
        The duality gap, over the weights and the coefficients together, at which the fit stops.
    max_iter : int
        A limit on the number of weightings tried, or -1 for the solver's own.

    Attributes
    ----------
    kernel_weights_ : ndarray of shape (n_kernels,), not negative and summing to one
    kernel_scales_ : ndarray of shape (n_kernels,)
        The model's kernel is the sum of weight times scale times kernel.
    n_iter_ : int, the number of weightings tried
    """

    kernel = None
    _parameter_constraints: ClassVar[dict[str, Any]] = Regressor._parameter_constraints | {
        "kernels": [list, tuple],
        "C": [POSITIVE],
        "epsilon": [NONNEGATIVE],
    }

    def __init__(
        self,
        kernels: Sequence[Any] = ("linear", "poly", "rbf"),
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        tol: float = 1e-8,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        standardize: bool = False,
    ) -> None:
        self.kernels = kernels
        self.C = C
        self.epsilon = epsilon
        self.tol = tol
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.standardize = standardize

    def _kernel(self, X: Any, weight: Floats) -> Mixture:
        if not len(self.kernels):
            raise ValueError("kernels must hold at least one kernel")
        parts = []
        for position, given in enumerate(self.kernels):
            try:
                parts.append(self._part(given, X, weight))
            except ValueError as error:
                raise ValueError(f"kernels[{position}]: {error}") from None
        return Mixture(tuple(parts))

    def _part(self, given: Any, X: Any, weight: Floats) -> Part:
        settings = dict(given) if isinstance(given, Mapping) else {"kernel": given}
        if unknown := [key for key in settings if key not in KEYS]:
            raise ValueError(f"{unknown[0]!r} is not one of {KEYS}")
        part = Part(None, self._columns(settings.pop("features", None)), 1.0)
        single = SVR(**settings)
        single._validate_params()
        if single._precomputed:
            raise ValueError("a precomputed kernel cannot be mixed. Give a callable.")
        kernel = single._kernel(part.view(X), weight)
        mean = np.average(kernel.diagonal(part.view(X)), weights=weight)
        if not 0 <= mean < np.inf:
            raise ValueError(f"the mean of its diagonal is {mean:g}: it is indefinite or overflows")
        return part._replace(kernel=kernel, factor=1 / float(mean or 1.0))

    def _columns(self, features: Any) -> NDArray[np.int64] | None:
        if features is None:
            return None
        names, d, columns = list(getattr(self, "feature_names_in_", ())), self.n_features_in_, []
        for feature in [features] if isinstance(features, str | Integral) else features:
            if isinstance(feature, str) and feature in names:
                columns.append(names.index(feature))
            elif isinstance(feature, Integral) and type(feature) is not bool and -d <= feature < d:
                columns.append(int(feature))
            else:
                raise ValueError(f"X has no feature {feature!r}; it has {names or f'0 to {d - 1}'}")
        if not columns:
            raise ValueError("features is empty")
        return np.array(columns)

    def _gram(self, kernel: Any, X: Any, index: NDArray[np.int64]) -> tube.Gram:
        single = SVR(cache_size=self.cache_size / len(kernel.parts))
        grams = [single._gram(part.kernel, part.view(X), index) for part in kernel.parts]
        return tube.SumGram(grams, [part.factor for part in kernel.parts])

    def _optimise(self, data: Training) -> Fit:
        rows = tube.Rows.of(data.y - self.epsilon, data.y + self.epsilon, self.C * data.weight)
        kernels = cast(tube.SumGram, data.gram)
        self.kernel_weights_, solution = tube.solve_mixture(kernels, rows, **self._settings())
        return Fit.of(self._noted(solution))

    def _store(self, data: Training, fit: Fit) -> None:
        self.kernel_scales_ = np.array([part.factor for part in data.kernel.parts])
        weighted = zip(data.kernel.parts, self.kernel_weights_.tolist(), strict=True)
        parts = tuple(part._replace(factor=part.factor * w) for part, w in weighted if w)
        super()._store(data._replace(kernel=Mixture(parts)), fit)
