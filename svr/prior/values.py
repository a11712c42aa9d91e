"""Constraints on the values of the fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from svr.prior.constraint import Constraint, between
from svr.prior.demands import AtPoints, Demand, Functionals
from svr.prior.inputs import Inputs, is_train, limits, per_row, reals


@dataclass(eq=False, repr=False)
class Linear(Constraint):
    """`lower <= weights @ f(at) <= upper`, the general constraint (8) of An and Sun.

    `weights` is a vector, or a dense or sparse matrix, with a column for each point of `at`.
    """

    weights: Any
    lower: Any = None
    upper: Any = None
    at: Any = "train"
    penalty: float | None = None

    def demands(self, inputs: Inputs) -> list[Demand]:
        points = inputs.X if is_train(self.at) else inputs.points(self.at)
        weights = self.weights if sp.issparse(self.weights) else reals(self.weights, "weights")
        if weights.ndim < 2:
            weights = weights.reshape((1, -1))
        if weights.ndim > 2 or weights.shape[1] != len(points) or not weights.shape[0]:
            raise ValueError(
                f"weights has shape {weights.shape}, "
                f"but needs a column for each of the {len(points)} points"
            )
        weights = sp.csr_array(weights, copy=True)
        weights.data = reals(weights.data, "weights")
        if not np.isfinite(weights.data).all():
            raise ValueError("weights must be finite")
        weights.sum_duplicates()
        weights.eliminate_zeros()
        low, high = limits(self.lower, self.upper, weights.shape[0])
        used = np.unique(weights.indices) if weights.nnz else np.arange(1)
        return [AtPoints(Functionals(points[used], weights[:, used]), low, high)]


@dataclass(eq=False, repr=False)
class Bounds(Constraint):
    """`lower <= f <= upper`: at the points `at`, over `where`, or over the whole domain."""

    lower: Any = None
    upper: Any = None
    at: Any = None
    where: Any = None
    penalty: float | None = None

    def demands(self, inputs: Inputs) -> list[Demand]:
        return [between(inputs, self.lower, self.upper, self.at, self.where)]


@dataclass(eq=False, repr=False)
class Equals(Constraint):
    """`f(at) = value`, with one value for all the points or one for each."""

    value: Any
    at: Any
    penalty: float | None = None

    def demands(self, inputs: Inputs) -> list[Demand]:
        points = inputs.X if is_train(self.at) else inputs.points(self.at)
        value = per_row(self.value, len(points), "value")
        if not np.isfinite(value).all():
            raise ValueError("value must be finite")
        return [between(inputs, value, value, self.at, None)]


@dataclass(eq=False, repr=False)
class Order(Constraint):
    """`f(smaller) + margin <= f(larger)`, row by row. Either side may be a single point."""

    smaller: Any
    larger: Any
    margin: Any = 0
    penalty: float | None = None

    def demands(self, inputs: Inputs) -> list[Demand]:
        smaller = inputs.points(self.smaller, "smaller")
        larger = inputs.points(self.larger, "larger")
        if len(smaller) != len(larger) and min(len(smaller), len(larger)) > 1:
            raise ValueError(f"smaller has {len(smaller)} points, but larger has {len(larger)}")
        smaller, larger = np.broadcast_arrays(smaller, larger)
        margin = per_row(self.margin, len(larger), "margin")
        if not np.isfinite(margin).all():
            raise ValueError("margin must be finite")
        rises = Functionals.pairs(larger, smaller, -1.0)
        return [AtPoints(rises, margin, np.full(len(margin), np.inf))]
