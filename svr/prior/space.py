"""The functions among which the fit is chosen, seen in the user's units."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ipqp import tube
from ipqp.native.jit import Floats
from svr.prior.demands import Functionals, Mirror
from svr.prior.inputs import Box
from svr.prior.symmetry import Affine
from svr.prior.trend import Trend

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
    def takes_trend(self) -> bool:
        """Whether the functions fade far from their centres, and no symmetry forbids a `Trend`."""
        return self.smooth and self.degree == np.inf and not self.group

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

    def images(self, points: Floats, feature: int = 0, step: float = 1.0) -> Iterator[Image]:
        share, axis = 1 / (1 + len(self.group)), np.zeros(len(self.scale))
        axis[feature] = step
        yield Image(share, (points - self.shift) / self.scale, axis / self.scale, None)
        for transform, sign in self.group:
            matrix = transform.matrix if isinstance(transform, Affine) else None
            direction = (axis if matrix is None else step * matrix[feature]) / self.scale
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

    def sections(
        self, rows: Functionals, Z: Floats, direction: Floats, order: int = 0, rough: bool = False
    ) -> Any:
        """The functionals applied to the kernel's derivative at each centre in Z (columns)."""

        def block(image: Image) -> Any:
            if not rows.order and not order:
                return self.kernel.matrix(image.points, Z)
            terms = tube.Terms.of([(image.points, image.direction, rows.order)])
            return tube.term_matrix(self.kernel, terms, Z, direction, order, rough)

        return rows.combine(self._mean(rows, block))

    def gram(self, rows: Functionals, columns: Functionals, rough: bool = False) -> Any:
        """The inner products of two sets of functionals. With `rough`, float32 will do."""

        def block(image: Image) -> Any:
            return self.sections(rows, image.points, image.direction, columns.order, rough)

        return columns.combine(self._mean(columns, block).T).T

    def _mean(self, rows: Functionals, block: Callable[[Image], Any]) -> Any:
        images = self.images(rows.points, rows.feature, rows.step)
        if not self.group:
            return block(next(images))
        return sum(image.share * block(image) for image in images)

    def function(self, parts: Sequence[tuple[Functionals, Floats]], intercept: float) -> "Function":
        """The sum of the representers of some functionals, times their coefficients."""
        runs: list[tuple[Floats, Floats, int]] = []
        weights = []
        for rows, beta in sorted(parts, key=lambda part: part[0].order):
            each = beta if rows.weights is None else rows.weights.T @ beta
            if not len(used := np.flatnonzero(each)) and runs:
                continue
            for image in self.images(rows.points[used], rows.feature, rows.step):
                runs.append((image.points, image.direction, rows.order))
                weights.append(image.share * each[used])
        return Function(self, tube.Terms.of(runs), np.concatenate(weights), intercept)

    def expansion(self, centres: Floats, weights: Floats, intercept: float) -> "Function":
        """The function whose g is a plain kernel expansion, on centres in the kernel's units."""
        return Function(
            self, tube.Terms.of([(centres, np.zeros_like(self.scale), 0)]), weights, intercept
        )


class Function(NamedTuple):
    """A member of a space. Its g is a weighted sum of terms, those of order 0 first.

    A `trend` is added to it.
    """

    space: Space
    terms: tube.Terms
    weights: Floats
    intercept: float
    trend: Trend | None = None

    def __call__(
        self, points: Floats, feature: int = 0, order: int = 0, step: float = 1, rough: bool = False
    ) -> Floats:
        """The values at `points`, or the derivatives of `order` along `feature`.

        With `rough`, float32 will do.
        """
        kernel, (centres, ends, directions, orders) = self.space.kernel, self.terms
        plain = (
            0 if order or (rough and self.space.smooth) else int(ends[orders == 0].max(initial=0))
        )
        rest = tube.Terms(centres[plain:], ends - plain, directions, orders), self.weights[plain:]
        total = np.zeros(len(points))
        if self.trend is not None:
            total += self.trend(points, feature, order) * step**order
        for share, Z, direction, _ in self.space.images(points, feature, step):
            if plain:
                total += share * kernel.apply(Z, centres[:plain], self.weights[:plain])
            if plain < len(self.weights):
                total += (
                    share * tube.term_sum(kernel, *rest, Z, direction, order, rough=rough)[:, 0]
                )
        return total if order else total + self.space.constant * self.intercept

    def apply(self, rows: Functionals, rough: bool = False) -> Floats:
        return rows.combine(self(rows.points, rows.feature, rows.order, rows.step, rough))

    def with_gradient(
        self, points: Floats, feature: int, order: int, box: Box, rough: bool = False
    ) -> Floats:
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
        if self.trend is not None:
            out += self.trend.with_gradient(points, feature, order)
        for share, Z, direction, matrix in space.images(points, feature):
            found = tube.term_sum(
                space.kernel, self.terms, self.weights, Z, direction, order, True, rough
            )
            found[:, 1:] /= space.scale
            if matrix is not None:
                found[:, 1:] = np.einsum("ik,jk->ij", found[:, 1:], matrix)
            out += share * found
        if not order:
            out[:, 0] += space.constant * self.intercept
        return out
