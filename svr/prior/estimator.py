"""Support vector regression with prior knowledge."""

import warnings
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import StrOptions

from ipqp import memory, tube
from ipqp.native.jit import Floats
from svr import kernels
from svr.base import Fit, Training
from svr.prior.border import Border, FactorBorder
from svr.prior.conflict import explain, require_room
from svr.prior.constraint import Constraint
from svr.prior.exchange import exchange
from svr.prior.inputs import Inputs
from svr.prior.knowledge import Knowledge, read
from svr.prior.report import ConstraintReport, report
from svr.prior.space import Function, Lookup, Space
from svr.regression import SVR

_DEFAULT = SVR()
FEW_WEIGHTS = 256


class PKSVR(SVR):
    """Support vector regression that obeys constraints (An and Sun's PKSVR), over whole regions.

    Parameters
    ----------
    constraints : list of constraints
        `Linear`, `Bounds`, `Equals`, `Order`, `Symmetric`, `Increasing`, `Decreasing`, `Convex`,
        `Concave` and `Slope`, in the units and column names of the X given to `fit`.
    monotonic_cst : array of shape (n_features,) or dict
        1 for increasing, -1 for decreasing and 0 for neither, as in scikit-learn.
    domain : dict from features to (lo, hi)
        Where constraints without `at` hold. By default, it is the box around the training data and
        all that the constraints name.
    out_of_bounds : {"clip", "extrapolate", "raise"}
        What `predict` does outside the domain. "clip" moves a point to the nearest one inside, if
        a constraint over a region could otherwise break.

    The other parameters are those of `SVR`.

    Attributes
    ----------
    constraint_report_ : a `Finding` for each constraint, then for each entry of `monotonic_cst`
    domain_ : dict from each feature to (lo, hi), or None if the features are not numbers

    The other attributes are those of `SVR`. `dual_coef_` has the samples' coefficients alone.
    """

    _takes_dask = False
    _parameter_constraints: ClassVar[dict[str, Any]] = SVR._parameter_constraints | {
        "constraints": [list, tuple, Constraint, None],
        "monotonic_cst": ["array-like", Mapping, None],
        "domain": [Mapping, None],
        "out_of_bounds": [StrOptions({"clip", "extrapolate", "raise"})],
    }

    def __init__(
        self,
        constraints: Any = None,
        *,
        monotonic_cst: Any = None,
        domain: Any = None,
        out_of_bounds: str = "clip",
        kernel: Any = _DEFAULT.kernel,
        degree: int = _DEFAULT.degree,
        gamma: Any = _DEFAULT.gamma,
        coef0: float = _DEFAULT.coef0,
        tol: float = _DEFAULT.tol,
        C: float = _DEFAULT.C,
        epsilon: float = _DEFAULT.epsilon,
        shrinking: bool = _DEFAULT.shrinking,
        cache_size: float = _DEFAULT.cache_size,
        verbose: bool = _DEFAULT.verbose,
        max_iter: int = _DEFAULT.max_iter,
        loss: str = _DEFAULT.loss,
        quantile: float = _DEFAULT.quantile,
        delta: float = _DEFAULT.delta,
        power: float = _DEFAULT.power,
        rank: int | None = _DEFAULT.rank,
        fit_intercept: bool = _DEFAULT.fit_intercept,
        warm_start: bool = _DEFAULT.warm_start,
        random_state: Any = _DEFAULT.random_state,
        standardize: bool = _DEFAULT.standardize,
    ) -> None:
        super().__init__(
            kernel=kernel,
            degree=degree,
            gamma=gamma,
            coef0=coef0,
            tol=tol,
            C=C,
            epsilon=epsilon,
            shrinking=shrinking,
            cache_size=cache_size,
            verbose=verbose,
            max_iter=max_iter,
            loss=loss,
            quantile=quantile,
            delta=delta,
            power=power,
            rank=rank,
            fit_intercept=fit_intercept,
            warm_start=warm_start,
            random_state=random_state,
            standardize=standardize,
        )
        self.constraints = constraints
        self.monotonic_cst = monotonic_cst
        self.domain = domain
        self.out_of_bounds = out_of_bounds

    def predict_derivative(self, X: Any, feature: int | str, order: int = 1) -> Floats:
        """The first or second derivative of `predict` along `feature`, in the units of X.

        It is zero where that feature is clamped.
        """
        X = dense(self._validated(X))
        if order not in (1, 2):
            raise ValueError(f"order must be 1 or 2, not {order!r}")
        function = self._function_
        if function is None:
            space = _space(self._kernel_, self._shift_, self._scale_, X)
            space.require_derivatives()
            function = space.expansion(dense(self._centres_), self._coef_[:, 0], 0.0)
        function.space.require_derivatives()
        j, inside = self._inputs(X, np.arange(len(X))).feature(feature), self._confined(X)
        return np.where(inside[:, j] == X[:, j], function(inside, j, int(order)), 0.0)

    def _weights(self) -> Floats:
        if (function := self._function_) is None:
            return super()._weights()
        if not function.space.affine:
            raise AttributeError("coef_ is not available under a symmetry that is not affine")
        return function.with_gradient(self._box_.lower[None], 0, 0, self._box_)[:, 1:]

    def _inputs(self, X: Floats, kept: Any) -> Inputs:
        names = getattr(self, "feature_names_in_", None)
        if self._precomputed:
            return Inputs(None, np.arange(len(X), dtype=float)[:, None], kept, precomputed=True)
        return Inputs(None if names is None else tuple(map(str, names)), X, kept)

    def _at_origin(self) -> Floats:
        if (function := self._function_) is None:
            return super()._at_origin()
        origin = np.zeros((1, self.n_features_in_))
        return function(origin) if function.space.affine else self._intercept_

    def _optimise(self, data: Training) -> Fit:
        self._function_: Function | None = None
        self.constraint_report_, self._clamps_ = ConstraintReport(), False
        self.domain_: dict[Any, tuple[float, float]] | None = None
        plain = self.monotonic_cst is None and not self.constraints and not self.domain
        if plain and self.out_of_bounds != "raise" and not _is_matrix(data.given, sparse=False):
            return super()._optimise(data)
        if not _is_matrix(data.given, sparse=True):
            raise ValueError("Constraints and a domain need X to hold numbers.")

        inputs = self._inputs(dense(data.given), data.index)
        if self.out_of_bounds == "raise":
            inputs.require_features()
        kernel = Lookup(data.given) if self._precomputed else data.kernel
        space = _space(kernel, data.shift, data.scale, inputs.X)._replace(
            intercept=bool(self.fit_intercept)
        )
        clipped = self.out_of_bounds == "clip"
        knowledge = read(self.constraints, self.monotonic_cst, self.domain, clipped, inputs, space)
        self._box_, self._clamps_, space = knowledge.domain, knowledge.clamps, knowledge.space
        if not self._precomputed:
            ends = zip(*(side.tolist() for side in self._box_), strict=True)
            self.domain_ = {inputs.label(j): interval for j, interval in enumerate(ends)}
        if not knowledge.constraints:
            return super()._optimise(data)

        require_room(knowledge)
        points = inputs.X[data.index]
        spread = _spread(data)
        posed = knowledge.pose(points, spread)
        border = self._border(data, knowledge, points)
        samples = self._rows(data)._replace(offset=np.full(len(points), space.constant))
        loss, start = self._loss(data), self._start(data)
        try:
            outcome = exchange(
                border, self._box_, samples, loss, posed, self._solve, start, bool(self.verbose)
            )
        except (tube.ConflictError, tube.StallError) as failure:
            raise explain(failure, knowledge, posed, border, spread) from None

        function, solution = outcome.trial.function, outcome.solution
        self.constraint_report_ = report(knowledge, posed, function, inputs)
        if self._precomputed:
            function = function._replace(space=space._replace(kernel=Lookup(None)))
        self._function_ = function
        if not outcome.finished:
            self.fit_status_ = 1
            warnings.warn(
                f"The search for violations stopped unfinished after {outcome.rounds} rounds, so "
                "the constraints do not hold everywhere. A smaller gamma, C or domain, or a rank, "
                f"makes it easier.\n{self.constraint_report_}",
                ConvergenceWarning,
                stacklevel=4,
            )
        intercept = np.array([space.constant * solution.intercept])
        return Fit(solution.beta[None, : len(points)], intercept, solution.gap, outcome.iterations)

    def _border(self, data: Training, knowledge: Knowledge, points: Floats) -> Border:
        gram, space = data.gram, knowledge.space
        linear = getattr(data.kernel, "name", None) == "linear"
        if linear and not gram.factored and points.shape[1] <= FEW_WEIGHTS:
            gram = tube.FactorGram(dense(data.X))  # X X' would lose the digits that hard rows need.
        if isinstance(gram, tube.FactorGram):
            return FactorBorder(space, points, gram, knowledge.domain, knowledge.shapes)
        return Border(space, points, gram, lambda Z: self._gram(data.kernel, Z, np.arange(len(Z))))

    def _confined(self, X: Any) -> Any:
        """The points at which the fit is evaluated for X."""
        if self.out_of_bounds == "raise" and self.domain_ is not None:
            X = dense(X)
            if (outside := self._box_.clip(X) != X).any():
                row, j = np.argwhere(outside)[0]
                feature, (lo, hi) = list(self.domain_.items())[j]
                raise ValueError(
                    f"Row {row} of X is outside the domain: feature {feature!r} is {X[row, j]:g}, "
                    f"which is not in ({lo:g}, {hi:g})."
                )
        return self._box_.clip(dense(X)) if self._clamps_ and self.out_of_bounds == "clip" else X

    def _decision(self, X: Any) -> Floats:
        return self._predicted(self._validated(X))

    def _predicted(self, X: Any) -> Floats:
        X = self._confined(X)
        if self._function_ is None:
            return self._evaluate(self._scaled(X))
        return self._function_(dense(X))[:, None]


def _is_matrix(X: Any, sparse: bool) -> bool:
    return (sparse and sp.issparse(X)) or (isinstance(X, np.ndarray) and X.dtype == np.float64)


def dense(X: Any) -> Any:
    """X, with a sparse matrix made an array."""
    if not sp.issparse(X):
        return X
    memory.require(3 * 8 * X.shape[0] * X.shape[1], "Making a sparse X dense for its constraints")
    return X.toarray()


def _space(kernel: Any, shift: Floats | None, scale: Floats | None, X: Floats) -> Space:
    if shift is None or scale is None:
        d = np.shape(X)[-1]
        shift, scale = np.zeros(d), np.ones(d)
    return Space(kernel, shift, scale)


def _spread(data: Training) -> float:
    """What violations are measured against: the standard deviation of y, if it has one."""
    mean, variance = kernels.moments(data.y[:, None], data.weight)
    return float(variance[0] ** 0.5 or abs(mean[0]) or 1.0)
