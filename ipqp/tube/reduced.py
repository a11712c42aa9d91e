"""Reduced sets: an expansion on a few centres that is provably close to a longer one.

The short function is the projection of g on the span of its centres Z. The rest, r, is orthogonal
to that span, so only the part of kernel(x, .) outside the span sees it:

    |r(x)| <= |r| sqrt(kernel(x, x) - k' K^-1 k),   with k = kernel(Z, x) and K = kernel(Z, Z).

K has a small ridge. That gives each centre a direction of its own, so the bound still holds.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky
from scipy.linalg.blas import dtrsm
from scipy.optimize import minimize

from ipqp import memory
from ipqp.native.jit import Floats, Ints
from ipqp.tube.expansion import Expansion
from ipqp.tube.kernels import BLOCK_ENTRIES, Kernel, as_points, times
from ipqp.tube.sources import pick

RIDGE = 1e-9  # Of each diagonal entry.
CANCELLATION = 16 * np.finfo(np.float64).eps  # The rounding in |r|^2, relative to mass^2.
NOISE = 1e-12  # The rounding in a function's value, relative to its mass.
SAFETY = 1.001  # Covers the rounding in K^-1, which is about eps / RIDGE for each centre.
MOVES = 60  # Quasi-Newton steps on the centres.


class Reduced(NamedTuple):
    """A short expansion, each function's `distance` from the original, and both their masses."""

    kernel: Any
    centres: Any
    coef: Floats
    distance: Floats
    mass: Floats

    @classmethod
    def exact(cls, expansion: Expansion, original: Any) -> "Reduced":
        """An expansion that differs from the `original` by rounding alone."""
        mass = expansion.mass() + original.mass()
        return cls(*expansion, np.zeros_like(mass), mass)

    def __call__(self, X: Any) -> Floats:
        return self.kernel.apply(X, self.centres, self.coef)

    def factor(self) -> Floats | None:
        """What `bound` needs for its tighter form. A leading block is cheaper, and less tight."""
        return _factor(self.kernel, self.centres) if self.distance.any() else None

    def bound(self, X: Any, factor: Floats | None = None) -> Floats:
        """How far each function (columns) can be from the original at each point of X."""
        kernel, whole = self.kernel, self.kernel.diagonal(X)
        outside = whole.copy()
        if factor is not None:
            centres = pick(self.centres, np.arange(len(factor)))
            for first in range(0, len(whole), step := max(BLOCK_ENTRIES // 8 // len(factor), 1)):
                part = np.arange(first, min(first + step, len(whole)))
                k = kernel.matrix(centres, pick(X, part))
                inside = dtrsm(1.0, factor, k.T, side=1, lower=True, trans_a=True, overwrite_b=True)
                outside[part] -= np.einsum("ij,ij->i", inside, inside) - RIDGE * whole[part]
            outside = np.clip(outside, RIDGE * whole, whole)
        rounding = np.outer(np.sqrt(whole), NOISE * self.mass)
        return np.outer(np.sqrt(outside), self.distance) + rounding


class Reducer:
    """Makes reduced sets of one `target`: an `Expansion`, or anything with its methods."""

    def __init__(self, target: Any) -> None:
        self.target = target
        self.values = target(target.centres)
        self.squares, self.mass = target.squares(self.values), target.mass()

    def reduce(self, size: int, tolerance: float = 0.0) -> Reduced:
        """At most `size` centres; fewer if they are within `tolerance` at the target's own.

        That compares the root mean square of the errors there with the values' standard deviation.
        """
        kernel, centres = self.target.kernel, self.target.centres
        Z = pick(centres, self._choose(size, tolerance))
        if isinstance(self.target, Expansion) and _movable(kernel, centres):
            Z = self._move(as_points(Z))
        values = self.target(Z)
        expansion = Expansion(kernel, Z, cho_solve((_factor(kernel, Z), True), values))
        mass = self.mass + expansion.mass()
        rest = np.maximum(self.squares - expansion.squares(values), 0.0) + CANCELLATION * mass**2
        return Reduced(*expansion, SAFETY * np.sqrt(rest), mass)

    def _choose(self, size: int, tolerance: float) -> Ints:
        """Pivoted Cholesky, where the pivot is the centre that takes the most off |r|^2."""
        kernel, centres, residual = self.target.kernel, self.target.centres, self.values.copy()
        memory.require(32 * size * len(residual), f"A reduced set of {size:,} vectors")
        whole = kernel.diagonal(centres)
        ridge, outside = _ridge(whole), whole.copy()
        lines, chosen = np.empty((size, len(whole))), list[int]()
        enough = tolerance**2 * len(whole) * self.values.var(axis=0)
        for m in range(size):
            pivots = np.maximum(outside, 0.0) + ridge
            gains = np.einsum("ik,ik->i", residual, residual) / pivots
            gains[chosen] = -1.0
            chosen.append(j := int(gains.argmax()))
            column = kernel.matrix(pick(centres, np.array([j])), centres)[0]
            lines[m] = (column - times(lines[:m].T, lines[:m, j].copy())) / np.sqrt(pivots[j])
            residual -= np.outer(lines[m], residual[j] / np.sqrt(pivots[j]))
            outside -= lines[m] ** 2
            if (np.einsum("ik,ik->k", residual, residual) <= enough).all():
                break
        return np.array(chosen)

    def _move(self, start: Floats) -> Floats:
        """Centres near `start` that leave less, by descent on log |r|^2 (Burges 1996).

        With the best coefficients a, the gradient of |r|^2 in a centre z is -2 a times r's at z.
        """
        kernel, centres, coef = self.target
        origin = start.mean(axis=0) * (kernel.name == "rbf")
        centres, length = as_points(centres) - origin, kernel.gamma**-0.5
        floor = CANCELLATION * np.square(self.mass).sum() + np.finfo(np.float64).tiny

        def rest(shift: Floats) -> tuple[float, Floats]:
            Z = start - origin + length * shift.reshape(start.shape)
            K = kernel.matrix(Z, centres)
            values = times(K, coef)
            a = cho_solve((_factor(kernel, Z), True), values)
            left = max((self.squares - np.einsum("ik,ik->k", a, values)).sum(), 0.0) + floor
            slope = _slope(kernel, Z, a, Z, a, kernel.matrix(Z, Z))
            slope -= _slope(kernel, Z, a, centres, coef, K)
            return np.log(left), slope.ravel() * (2 * length / left)

        settings = {"maxiter": MOVES, "maxfun": 2 * MOVES}
        found = minimize(rest, np.zeros(start.size), jac=True, method="L-BFGS-B", options=settings)
        return start + length * found.x.reshape(start.shape)


def _movable(kernel: Any, centres: Any) -> bool:
    """Whether the kernel is smooth. Sparse centres stay, for moving would fill them in."""
    if not isinstance(kernel, Kernel) or not kernel.gamma:
        return False
    smooth = kernel.name == "rbf" or (kernel.name == "poly" and kernel.degree > 0)
    return smooth and isinstance(as_points(centres), np.ndarray)


def _slope(kernel: Kernel, Z: Floats, a: Floats, Y: Floats, coef: Floats, K: Floats) -> Floats:
    """For each z, the gradient there of sum(kernel(z, Y) coef a[z]). K = kernel(Z, Y) is spent."""
    if kernel.name == "poly":
        K = kernel._replace(degree=kernel.degree - 1).matrix(Z, Y)
    K *= times(coef, a.T).T
    if kernel.name == "poly":
        return kernel.gamma * kernel.degree * times(K, Y)
    return 2 * kernel.gamma * (times(K, Y) - K.sum(axis=1)[:, None] * Z)


def _ridge(diagonal: Floats) -> Floats:
    return RIDGE * np.where(diagonal > 0, diagonal, 1.0)


def _factor(kernel: Any, Z: Any) -> Floats:
    K = kernel.matrix(Z, Z)
    try:
        return cholesky(K + np.diag(_ridge(K.diagonal())), lower=True)
    except np.linalg.LinAlgError:
        raise ValueError(
            "the kernel is indefinite, or computed too roughly, to bound a reduced set's error"
        ) from None
