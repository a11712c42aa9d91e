"""Constraints on the derivatives of the fit along a feature."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from svr.prior.constraint import Constraint, between
from svr.prior.demands import Demand
from svr.prior.inputs import Inputs


@dataclass(eq=False, repr=False)
class _Signed(Constraint):
    """A derivative along each of `features` keeps its sign."""

    features: Any
    where: Any = None
    penalty: float | None = None
    at: Any = None

    order: ClassVar[int]
    positive: ClassVar[bool]

    def demands(self, inputs: Inputs) -> list[Demand]:
        lower, upper = (0.0, None) if self.positive else (None, 0.0)
        return [
            between(inputs, lower, upper, self.at, self.where, feature, self.order)
            for feature in inputs.features(self.features)
        ]


class Increasing(_Signed):
    """f never falls as one of `features` grows and the others stay as they are."""

    order, positive = 1, True


class Decreasing(_Signed):
    """f never rises as one of `features` grows and the others stay as they are."""

    order, positive = 1, False


class Convex(_Signed):
    """f is convex along each of `features`, one at a time."""

    order, positive = 2, True


class Concave(_Signed):
    """f is concave along each of `features`, one at a time."""

    order, positive = 2, False


@dataclass(eq=False, repr=False)
class Slope(Constraint):
    """`lower <= df/dx <= upper` along `feature`, in units of y per unit of that feature."""

    feature: Any
    lower: Any = None
    upper: Any = None
    where: Any = None
    penalty: float | None = None
    at: Any = None

    def demands(self, inputs: Inputs) -> list[Demand]:
        feature = inputs.feature(self.feature)
        return [between(inputs, self.lower, self.upper, self.at, self.where, feature, 1)]


def monotonic(signs: Any, inputs: Inputs) -> list[Constraint]:
    """The constraints that scikit-learn's `monotonic_cst` stands for."""
    if signs is None:
        return []
    if hasattr(signs, "keys") and any(isinstance(key, str) for key in dict(signs)):
        signs = dict(signs)  # A Series that is labelled by column.
    if not isinstance(signs, Mapping):
        if np.shape(signs) != (inputs.count,):
            raise ValueError(f"it has shape {np.shape(signs)}, but X has {inputs.count} features")
        signs = dict(enumerate(np.asarray(signs).tolist()))
    constraints: list[Constraint] = []
    for key, sign in signs.items():
        label = inputs.label(inputs.feature(key))
        if np.ndim(sign) or sign not in (-1, 0, 1):
            raise ValueError(f"feature {label!r} must have -1, 0 or 1, not {sign!r}")
        if sign:
            constraints.append(Increasing(label) if sign > 0 else Decreasing(label))
    return constraints
