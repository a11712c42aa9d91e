"""Faster predictors from fitted models."""

import copy
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags
from sklearn.utils._param_validation import Interval
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ipqp import tube
from svr.base import FORMAT_VERSION, KernelMachine
from svr.kernels import Floats, count
from svr.pairs import OneAgainstOne

TOLERANCE = 0.02  # By default a reduced set grows until it is this near, at the support vectors,
MOST_SHARE, MOST_VECTORS = 0.5, 1000  # or has this share of the model's vectors, or this many.
OF_THE_FULL_MODEL = ("support_", "support_vectors_", "dual_coef_", "n_support_")


class Wrapper(MetaEstimatorMixin, BaseEstimator):
    """Fits `estimator`, unless it is a `FrozenEstimator`, and builds something from the fit."""

    estimator: Any
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "estimator": [KernelMachine, FrozenEstimator],
        "n_vectors": [Interval(Integral, 1, None, closed="left"), None],
    }

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the estimator and reduce it. If that fails, this is left as it was."""
        self._validate_params()
        if isinstance(self._template, FrozenEstimator):
            return self._adopt(self._template.estimator, X)
        return self._adopt(clone(self._template).fit(X, y, sample_weight), X)

    @property
    def _template(self) -> Any:
        return self.estimator

    def _adopt(self, model: Any, X: Any) -> Self:
        if not isinstance(model, KernelMachine):
            raise TypeError(
                f"the model must be one of svr's estimators, not {type(model)}. "
                "In a Pipeline, pass the last step."
            )
        check_is_fitted(model)
        self._build(model, X)
        self.format_version_ = FORMAT_VERSION
        for name in ("classes_", "n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
            if hasattr(model, name):
                setattr(self, name, getattr(model, name))
        return self

    def _build(self, model: Any, X: Any) -> None:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        return get_tags(self._template)


class Simplified(Wrapper):
    """An estimator that predicts from fewer vectors than its fit has. `simplify` makes one.

    Parameters
    ----------
    estimator : one of svr's estimators, or a `FrozenEstimator` of one
    n_vectors : int or None
        As for `simplify`.

    Attributes
    ----------
    n_vectors_ : int
    error_bound_ : float
        The distance from the full function in the kernel's norm, or zero for an exact form. No
        prediction or decision value at x is off by more than this times sqrt(kernel(x, x)), and
        that root is one for the RBF and Laplacian kernels.
    """

    def __init__(self, estimator: Any, n_vectors: int | None = None) -> None:
        self.estimator = estimator
        self.n_vectors = n_vectors

    def predict(self, X: Any) -> Any:
        """As the estimator's."""
        return self._fitted().predict(X)

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: Any) -> Floats:
        """As the estimator's."""
        return self._fitted().decision_function(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """As the estimator's."""
        return self._fitted().score(X, y, sample_weight)

    def error_bound(self, X: Any) -> Floats:
        """A bound on the error at each row of X, which near the data is well below `error_bound_`.

        With over two classes, it has a column for each pair's decision value.
        """
        model = self._fitted()
        X = model._validated(X)
        Z = model._scaled(model._confined(X) if hasattr(model, "_confined") else X)
        reduced = tube.Reduced(*self._reduced_)
        bound = reduced.bound(Z, reduced.factor())
        return bound[:, 0] if bound.shape[1] == 1 else bound

    def _fitted(self) -> Any:
        if not hasattr(self, "_model_"):
            check_is_fitted(self, "_model_")
        return self._model_

    def _build(self, model: Any, X: Any) -> None:
        reduced, small = Reduction(model).to(self.n_vectors), copy.copy(model)
        for name in OF_THE_FULL_MODEL:
            delattr(small, name)
        function = getattr(small, "_function_", None)
        if function or len(reduced.coef) < len(model._coef_):
            small._kernel_, small._centres_, small._coef_ = reduced[:3]
        if function:  # A trend is outside the kernel's space, so it is kept as it is.
            constant = bool(function.space.constant)
            space = function.space._replace(kernel=reduced.kernel, group=(), intercept=constant)
            short = space.expansion(reduced.centres, reduced.coef[:, 0], function.intercept)
            small._function_ = short._replace(trend=function.trend)
        self._model_, self._reduced_ = small, tuple(reduced)
        self.n_vectors_, self.error_bound_ = len(small._coef_), float(reduced.distance.max())


def simplify(model: Any, n_vectors: int | None = None) -> Simplified:
    """A faster predictor from a fitted model, which is left unchanged.

    The linear kernel and polynomials of degree two have exact forms. For other kernels, or with an
    `n_vectors` too small for the exact form, the result is a reduced set with an `error_bound_`.
    By default that grows until its typical error at the support vectors is under 2% of the spread
    of the model's values there, but to no more than half of the model's vectors, or 1,000.

    Raises `ValueError` rather than approximate a model with hard constraints.
    """
    small = Simplified(clone(model) if isinstance(model, KernelMachine) else model, n_vectors)
    if isinstance(model, KernelMachine):
        small._validate_params()
    return small._adopt(model, None)


class Reduction:
    """A fitted model's functions, without their intercepts, and the ways to shorten them."""

    def __init__(self, model: Any) -> None:
        if model._precomputed:
            raise ValueError("a precomputed kernel cannot be simplified: it is not a function")
        self._hard = [
            f[0] for f in getattr(model, "constraint_report_", ()) if f[0].cost() == np.inf
        ]
        self._original = self.target = _functions(model)
        if isinstance(self.target, tube.Expansion):
            self.target = self.target.shortened()
        elif self.target.function.space.degree <= 2:
            self.target = tube.quadratic_through(self.target.values, self.target.centres)
        self.size = count(self.target.centres)
        if not getattr(self.target.kernel, "definite", True):
            raise ValueError("an error bound needs a kernel that is always positive semidefinite")
        self._reducer: tube.Reducer | None = None

    @property
    def closed(self) -> bool:
        """Whether the default is an exact form."""
        kernel = self.target.kernel
        name = kernel.name if isinstance(kernel, tube.Kernel) else None
        low = name == "linear" or (name == "poly" and kernel.degree == 2)
        return isinstance(self.target, tube.Expansion) and (low or self.size <= 1)

    def to(self, size: int | None) -> tube.Reduced:
        enough = self.closed if size is None else size >= self.size
        if enough and isinstance(self.target, tube.Expansion):
            return tube.Reduced.exact(self.target, self._original)
        if self._hard:
            raise ValueError(
                f"An approximation could break the hard constraint {self._hard[0]}. "
                "Fit with `rank` for a smaller model that keeps it."
            )
        self._reducer = self._reducer or tube.Reducer(self.target)
        if size is None:
            most = max(min(int(MOST_SHARE * self.size), MOST_VECTORS), 1)
            return self._reducer.reduce(most, TOLERANCE)
        return self._reducer.reduce(min(size, self.size))


def _functions(model: Any) -> Any:
    if function := getattr(model, "_function_", None):
        terms = function.terms
        if function.space.group or terms.orders.any():
            return _Constrained(function._replace(intercept=0.0, trend=None))
        return tube.Expansion(function.space.kernel, terms.centres, function.weights[:, None])
    kernel, coef = model._kernel_, model._coef_
    if isinstance(kernel, OneAgainstOne):
        kernel, coef = kernel.kernel, kernel.spread(coef)
    return tube.Expansion(kernel, model._centres_, coef)


class _Constrained(NamedTuple):
    """A `PKSVR`'s function that has derivative terms or mirrors, with an `Expansion`'s methods."""

    function: Any

    @property
    def kernel(self) -> Any:
        return self.function.space.kernel

    @property
    def centres(self) -> Floats:
        return self.function.terms.centres

    def values(self, Z: Floats) -> Floats:
        space = self.function.space
        return self.function(Z * space.scale + space.shift)

    def __call__(self, Z: Floats) -> Floats:
        return self.values(Z)[:, None]

    def squares(self, values: Floats) -> Floats:
        terms, weights = self.function.terms, self.function.weights
        slopes = values[:, 0].copy()
        for own, direction, order in self._derivatives():
            Z = terms.centres[own]
            slopes[own] = tube.term_sum(self.kernel, terms, weights, Z, direction, order)[:, 0]
        return np.array([weights @ slopes])

    def mass(self) -> Floats:
        terms, squares = self.function.terms, self.kernel.diagonal(self.centres)
        for own, direction, order in self._derivatives():
            some = tube.Terms.of([(terms.centres[own], direction, order)])
            matrix = tube.term_matrix(self.kernel, some, some.centres, direction, order)
            squares[own] = abs(matrix.diagonal())
        return np.array([abs(self.function.weights) @ np.sqrt(squares)])

    def _derivatives(self) -> Any:
        """The terms of each direction and nonzero order."""
        terms = self.function.terms
        runs = map(slice, [0, *terms.ends[:-1]], terms.ends)
        return [run for run in zip(runs, terms.directions, terms.orders, strict=True) if run[2]]
