"""A polynomial in the fit, which keeps a shape far from the data.

Away from its centres an RBF fit is flat, so it sits on the limit of every constraint on the sign of
a derivative, and the faintest ripple is a violation. In many features that takes thousands of rows
to cure. So the margin of such a constraint is also added to the fit as a fixed slope or curvature,
and the kernel's part may then ripple by that much. The solver sees only shifted limits.

A fit with `rank` cannot add centres where a shape needs them, so it learns a trend as well.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ipqp.native.jit import Floats
from svr.prior.demands import Functionals
from svr.prior.inputs import Box


class Trend(NamedTuple):
    """The sum over the features of slope u + curvature u^2 / 2, where u = x - centre."""

    centre: Floats
    slope: Floats
    curvature: Floats

    @classmethod
    def of(cls, domain: Box, derivatives: Iterable[tuple[int, int, float]]) -> "Trend":
        """From the feature, the order and the size of each derivative at the domain's centre."""
        sizes = np.zeros((3, len(domain.lower)))
        for feature, order, size in derivatives:
            sizes[order, feature] += size
        return cls(domain.lower + domain.width / 2, *sizes[1:])

    @classmethod
    def leaning(cls, domain: Box, margins: Iterable[tuple[int, int, float]]) -> "Trend | None":
        """The same, but each slope is the least on the domain. None if all the margins are 0."""
        centre, slope, curvature = cls.of(domain, margins)
        slope = slope + np.sign(slope) * abs(curvature) * domain.width / 2
        return cls(centre, slope, curvature) if slope.any() or curvature.any() else None

    def plus(self, other: "Trend", factor: float) -> "Trend":
        """This and a multiple of another on the same domain."""
        slope, curvature = factor * other.slope, factor * other.curvature
        return Trend(self.centre, self.slope + slope, self.curvature + curvature)

    def __call__(self, points: Floats, feature: int = 0, order: int = 0) -> Floats:
        if order == 2:
            return np.full(len(points), self.curvature[feature])
        u = points - self.centre
        if order == 1:
            return self.slope[feature] + self.curvature[feature] * u[:, feature]
        return ((self.slope + self.curvature / 2 * u) * u).sum(axis=1)

    def apply(self, rows: Functionals) -> Floats:
        return rows.combine(self(rows.points, rows.feature, rows.order)) * rows.step**rows.order

    def with_gradient(self, points: Floats, feature: int, order: int) -> Floats:
        out = np.zeros((len(points), 1 + points.shape[1]))
        out[:, 0] = self(points, feature, order)
        if order == 0:
            out[:, 1:] = self.slope + self.curvature * (points - self.centre)
        elif order == 1:
            out[:, 1 + feature] = self.curvature[feature]
        return out
