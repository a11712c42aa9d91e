"""The functions among which the fit is chosen, seen in the user's units."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ipqp import tube
from ipqp.native.jit import Floats
from svr.prior.demands import Functionals, Mirror
from svr.prior.inputs import Box
from svr.prior.symmetry import Affine

DIFFERENCE_STEP = 1e-6  # Of a feature's length, where a gradient has no formula.
LENGTHS_PER_BOX = 2.0  # Even a fit with a very wide kernel can bend within the box.


class Lookup(NamedTuple):
    """A precomputed kernel. A training point is its position in `K`.

    After the fit there is no `K`, and a new point is its kernel against the training rows.
    """

    K: Floats | None

    def matrix(self, X: Floats, Y: Floats) -> Floats:
        columns = Y[:, 0].astype(int)
        return X[:, columns] if self.K is None else self.K[X.astype(int), columns]

    def apply(self, X: Floats, Y: Floats, coef: Floats) -> Floats:
        K = X if self.K is None else self.K
        values = K @ np.bincount(Y[:, 0].astype(int), coef, K.shape[1])
        return values if self.K is None else values[X[:, 0].astype(int)]


class Image(NamedTuple):
    """Functionals' points and direction as the kernel sees them in one mirror."""

    share: float
    points: Floats
    direction: Floats
    matrix: Floats | None  # The mirror's Jacobian. None for the identity, or if it is not constant.


class Space(NamedTuple):
    """Functions f(x) = mean of sign * g((T x - shift) / scale) over the identity and `group`.

    g is in the kernel's space, plus a constant if there is an `intercept`.
    """

    kernel: Any
    shift: Floats
    scale: Floats
    group: tuple[Mirror, ...] = ()
    intercept: bool = True

    @property
    def affine(self) -> bool:
        return all(isinstance(mirror.transform, Affine) for mirror in self.group)

    @property
    def smooth(self) -> bool:
        """Whether derivatives have formulas."""
        return tube.differentiable(self.kernel) and self.affine

    @property
    def degree(self) -> float:
        """Every function is a polynomial of at most this degree, which may be infinite."""
        if not self.smooth or self.kernel.name == "rbf":
            return np.inf
        return 1 if self.kernel.name == "linear" else int(self.kernel.degree)

    @property
    def constant(self) -> float:
        """What the mirrors leave of the constant 1: nothing, if one of them is odd."""
        return float(self.intercept and all(mirror.sign > 0 for mirror in self.group))

    def require_derivatives(self) -> None:
        if not tube.differentiable(self.kernel):
            raise ValueError("derivatives need the kernel 'rbf', 'poly' or 'linear'")
        if not self.affine:
            raise ValueError("derivatives need the transform of a hard Symmetric to be affine")

    def lengths(self, box: Box) -> Floats:
        """For each feature, about the distance over which a function can change in `box`."""
        name, reach = getattr(self.kernel, "name", None), np.inf
        if name in ("rbf", "laplacian") and self.kernel.gamma > 0:
            reach = (2 * self.kernel.gamma) ** -0.5 if name == "rbf" else 1 / self.kernel.gamma
        lengths = np.minimum(reach * self.scale, box.width / LENGTHS_PER_BOX)
        return np.where(lengths > 0, lengths, self.scale)

    def images(self, points: Floats, feature: int = 0) -> Iterator[Image]:
        share, axis = 1 / (1 + len(self.group)), np.zeros(len(self.scale))
        axis[feature] = 1.0
        yield Image(share, (points - self.shift) / self.scale, axis / self.scale, None)
        for transform, sign in self.group:
            matrix = transform.matrix if isinstance(transform, Affine) else None
            direction = (axis if matrix is None else matrix[feature]) / self.scale
            moved = (transform(points) - self.shift) / self.scale
            yield Image(sign * share, moved, direction, matrix)

    def offsets(self, rows: Functionals) -> Floats:
        """The functionals applied to the intercept."""
        ones = np.full(len(rows.points), 0.0 if rows.order else self.constant)
        if rows.weights is None:
            return ones
        sums = rows.combine(ones)  # Weights such as 0.1 + 0.2 - 0.3 are meant to cancel.
        rounding = np.finfo(np.float64).eps * np.diff(rows.weights.indptr)
        return np.where(abs(sums) > rounding * (abs(rows.weights) @ ones), sums, 0.0)

    def sections(self, rows: Functionals, Z: Floats, direction: Floats, order: int) -> Floats:
        """The functionals applied to the kernel's derivative at each centre in Z (columns)."""
        total = None
        for image in self.images(rows.points, rows.feature):
            if rows.order or order:
                terms = _terms(image, rows.order)
                block = tube.term_matrix(self.kernel, terms, Z, direction, order)
            else:
                block = self.kernel.matrix(image.points, Z)
            if not self.group:
                return rows.combine(block)
            total = image.share * block if total is None else total + image.share * block
        return rows.combine(np.asarray(total))

    def gram(self, rows: Functionals, columns: Functionals) -> Floats:
        """The inner products of two sets of functionals."""
        total = None
        for image in self.images(columns.points, columns.feature):
            block = self.sections(rows, image.points, image.direction, columns.order)
            if self.group:
                block *= image.share
            total = block if total is None else total + block
        return columns.combine(np.asarray(total).T).T

    def function(self, parts: Sequence[tuple[Functionals, Floats]], intercept: float) -> "Function":
        """The sum of the representers of some functionals, times their coefficients."""
        pieces = []
        for rows, beta in sorted(parts, key=lambda part: part[0].order):
            weights = beta if rows.weights is None else rows.weights.T @ beta
            used = np.flatnonzero(weights)
            for image in self.images(rows.points[used], rows.feature):
                pieces.append((*_terms(image, rows.order), image.share * weights[used]))
        centres, directions, orders, weights = map(np.concatenate, zip(*pieces, strict=True))
        return Function(self, tube.Terms(centres, directions, orders), weights, intercept)

    def expansion(self, centres: Floats, weights: Floats, intercept: float) -> "Function":
        """The function whose g is a plain kernel expansion, on centres in the kernel's units."""
        terms = tube.Terms(centres, np.zeros_like(centres), np.zeros(len(centres), np.int64))
        return Function(self, terms, weights, intercept)


def _terms(image: Image, order: int) -> tube.Terms:
    count = len(image.points)
    directions = image.direction[None].repeat(count, axis=0)
    return tube.Terms(image.points, directions, np.full(count, order, np.int64))


class Function(NamedTuple):
    """A member of a space. Its g is a weighted sum of terms, those of order 0 first."""

    space: Space
    terms: tube.Terms
    weights: Floats
    intercept: float

    def __call__(self, points: Floats, feature: int = 0, order: int = 0) -> Floats:
        """The values at `points`, or the derivatives of `order` along `feature`."""
        kernel = self.space.kernel
        plain = 0 if order else int(np.searchsorted(self.terms.orders, 1))
        rest = tube.Terms._make(array[plain:] for array in self.terms), self.weights[plain:]
        total = np.zeros(len(points))
        for share, Z, direction, _ in self.space.images(points, feature):
            if plain:
                total += share * kernel.apply(Z, self.terms.centres[:plain], self.weights[:plain])
            if plain < len(self.weights):
                total += share * tube.term_sum(kernel, *rest, Z, direction, order)[:, 0]
        return total if order else total + self.space.constant * self.intercept

    def apply(self, rows: Functionals) -> Floats:
        return rows.combine(self(rows.points, rows.feature, rows.order))

    def with_gradient(self, points: Floats, feature: int, order: int, box: Box) -> Floats:
        """For each point of `box`, a row of what a call gives and then its gradient."""
        space = self.space
        out = np.zeros((len(points), 1 + points.shape[1]))
        if not space.smooth:
            out[:, 0], steps = self(points), DIFFERENCE_STEP * space.lengths(box)
            for j in np.flatnonzero(box.width):
                step = np.where(points[:, j] + steps[j] > box.upper[j], -steps[j], steps[j])
                moved = points.copy()
                moved[:, j] += step
                out[:, 1 + j] = (self(moved) - out[:, 0]) / step
            return out
        for share, Z, direction, matrix in space.images(points, feature):
            found = tube.term_sum(space.kernel, self.terms, self.weights, Z, direction, order, True)
            found[:, 1:] /= space.scale
            if matrix is not None:
                found[:, 1:] = np.einsum("ik,jk->ij", found[:, 1:], matrix)
            out += share * found
        if not order:
            out[:, 0] += space.constant * self.intercept
        return out
