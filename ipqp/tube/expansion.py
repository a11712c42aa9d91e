"""Kernel expansions, and the short exact forms that polynomials of low degree have."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import block_diag, eigh

from ipqp import memory
from ipqp.native.jit import Floats
from ipqp.tube.kernels import Kernel, times

LEAST_LIFT = 1e-20  # Moves a unit vector by much less than one rounding.


class Expansion(NamedTuple):
    """The functions g(x) = sum of coef[i] kernel(centres[i], x), one for each column of `coef`.

    `kernel` has `matrix`, `apply` and `diagonal`, as `Kernel` does.
    """

    kernel: Any
    centres: Any
    coef: Floats

    def __call__(self, X: Any) -> Floats:
        return self.kernel.apply(X, self.centres, self.coef)

    def squares(self, values: Floats) -> Floats:
        """Each function's squared norm, given its `values` at the centres."""
        return np.einsum("ik,ik->k", self.coef, values)

    def mass(self) -> Floats:
        """The sum of the norms of each function's terms. Rounding errors are relative to this."""
        if not len(self.coef):
            return np.zeros(self.coef.shape[1])
        return times(abs(self.coef).T, np.sqrt(self.kernel.diagonal(self.centres)))

    def shortened(self) -> "Expansion":
        """The same functions on fewer centres, if a closed form has fewer. Otherwise, itself.

        A linear function needs one centre. A quadratic one is a form in (x, 1), and needs one for
        each eigenvector of that form (Burges 1996).
        """
        kernel, (n, k) = self.kernel, self.coef.shape
        if not isinstance(kernel, Kernel) or not kernel.definite or not kernel.gamma:
            return self
        if kernel.name == "linear" and k < n:
            return Expansion(
                kernel, np.ascontiguousarray((self.centres.T @ self.coef).T), np.eye(k)
            )
        d = self.centres.shape[1] + bool(kernel.coef0)
        if kernel.name != "poly" or kernel.degree != 2 or k * d >= n:
            return self
        memory.require(24 * n * d, "The closed form of this quadratic")
        lifted = np.full((n, d), np.sqrt(kernel.coef0 / kernel.gamma))
        points = self.centres.toarray() if sp.issparse(self.centres) else self.centres
        lifted[:, : points.shape[1]] = points
        return _diagonalised(kernel, [times(lifted.T * coef, lifted) for coef in self.coef.T])


def quadratic_through(function: Callable[[Floats], Floats], points: Floats) -> Expansion:
    """An expansion of a `function` that is known to be quadratic, to be used near `points`."""
    d, steps = points.shape[1], abs(points).max(axis=0, initial=0.0)
    steps[steps == 0] = steps.max() or 1.0
    axes, lift = np.diag(steps), steps.max()
    constant, up, down = function(np.zeros((1, d)))[0], function(axes), function(-axes)
    both = np.array([function(axis + axes) for axis in axes])
    form = np.empty((d + 1, d + 1))
    form[:d, :d] = (both - up - up[:, None] + constant) / (2 * np.outer(steps, steps))
    form[:d, d] = form[d, :d] = (up - down) / (4 * steps * lift)
    form[d, d] = constant / lift**2
    return _diagonalised(Kernel("poly", 1.0, 2, float(lift**2)), [form])


def _diagonalised(kernel: Kernel, forms: list[Floats]) -> Expansion:
    """The functions gamma^2 v'(form)v, where v is x and then, unless it is zero, the lift h.

    With h^2 = coef0 / gamma, an eigenvector (u, t) gives gamma^2 (u'x + t h)^2, which is
    (t / h)^2 kernel(u h / t, x).
    """
    roots, vectors = zip(*map(eigh, forms), strict=True)
    centres, coef = np.hstack(vectors).T, block_diag(*roots).T
    if kernel.coef0:
        t = np.where(abs(centres[:, -1:]) < LEAST_LIFT, LEAST_LIFT, centres[:, -1:])
        ratio = t / np.sqrt(kernel.coef0 / kernel.gamma)
        centres, coef = centres[:, :-1] / ratio, coef * ratio**2
    return Expansion(kernel, np.ascontiguousarray(centres), np.ascontiguousarray(coef))
