"""The three things that a constraint can ask of a fit f. The fitting sees only these."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from ipqp.native.jit import Floats, Ints
from svr.prior.inputs import Box


class Functionals(NamedTuple):
    """Linear functionals: `weights` times f's derivative of `order` along `feature` at `points`.

    `weights` is a CSR array with a column for each point. None stands for the identity.
    The derivative is per `step` of the feature.
    """

    points: Floats
    weights: Any = None
    feature: int = 0
    order: int = 0
    step: float = 1.0

    @classmethod
    def pairs(cls, first: Floats, second: Floats, factor: float) -> "Functionals":
        """f(first) + factor f(second), row by row."""
        n = len(first)
        entries = np.tile([1.0, factor], n), np.arange(2 * n).reshape(2, n).T.ravel()
        weights = sp.csr_array((*entries, np.arange(0, 2 * n + 1, 2)), (n, 2 * n))
        return cls(np.vstack([first, second]), weights)

    @property
    def size(self) -> int:
        return len(self.points) if self.weights is None else int(self.weights.shape[0])

    def combine(self, values: Floats) -> Floats:
        """From something for each point (along the first axis) to the same for each functional."""
        return values if self.weights is None else self.weights @ values

    def take(self, rows: Ints) -> "Functionals":
        """Some of the functionals, with only the points that they use."""
        if self.weights is None:
            return self._replace(points=self.points[rows])
        if np.array_equal(rows, np.arange(self.size)):
            return self
        weights = self.weights[rows]
        used = np.unique(weights.indices)
        return self._replace(points=self.points[used], weights=weights[:, used])

    def location(self, row: int) -> Floats:
        """The point that weighs most in one functional."""
        if self.weights is None:
            return self.points[row]
        own = slice(*self.weights.indptr[row : row + 2])
        sizes = np.bincount(self.weights.indices[own], abs(self.weights.data[own]), 1)
        return self.points[sizes.argmax()]


class Mirror(NamedTuple):
    """The claim that f(transform(x)) = sign f(x)."""

    transform: Callable[[Floats], Floats]
    sign: float

    def gaps(self, points: Floats) -> Functionals:
        """The functionals that are zero if it holds at these points."""
        return Functionals.pairs(points, self.transform(points), -self.sign)


class AtPoints(NamedTuple):
    """Each functional lies between its limits."""

    functionals: Functionals
    lower: Floats
    upper: Floats


class OverRegion(NamedTuple):
    """Where `box` meets the domain, a derivative of f (or a mirror's gap) is between the limits."""

    box: Box
    lower: float
    upper: float
    feature: int = 0
    order: int = 0
    mirror: Mirror | None = None
    sliver: bool = False  # It lies along a face where the opposite shape begins: see `seams`.

    def at(self, points: Floats) -> Functionals:
        if self.mirror is not None:
            return self.mirror.gaps(points)
        return Functionals(points, None, self.feature, self.order)


Demand = AtPoints | OverRegion | Mirror
