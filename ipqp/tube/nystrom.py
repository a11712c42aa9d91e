"""The Nystrom approximation of a kernel, on landmarks chosen by randomly pivoted Cholesky.

With K(landmarks, landmarks) = L L', the factor is F = K(X, landmarks) inv(L'). Each landmark is
drawn in proportion to what those before it leave of the kernel's diagonal (Chen, Epperly, Tropp and
Webber 2022). Drawing them in batches, thinned by rejection, lets BLAS do the work.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from ipqp import memory
from ipqp.native.jit import Floats, Ints
from ipqp.tall import Tall
from ipqp.tube.factored import FactorGram
from ipqp.tube.kernels import Kernel, times
from ipqp.tube.sources import DIAGONAL_STEP, pick
from ipqp.tube.working import require_definite

POOL, POOL_PER_LANDMARK = 4096, 20  # Landmarks come from a sample of rows: the larger of these.
BATCH = 64
EXHAUSTED = 1e-11  # A row whose diagonal is explained to this share is no landmark.
PROBE = 400  # Rows on which a kernel is tested for definiteness.
ROW_BYTES = 1000  # What a solve needs for each row, beside the factor.


class NystromGram(FactorGram):
    """An approximation of rank `rank` or less to the Gram matrix of `kernel` on the rows of X.

    `kernel.matrix(A, B)` takes rows of X and rows of `centres`, which are X by default. X may be
    a `Tall`. `weight` is the importance of each row, and `seed` decides the draws.

    `landmarks` are the chosen rows of `centres`, and `chosen` their positions. `left_out` is the
    share of the weighted trace that the approximation lacks.
    """

    def __init__(
        self, kernel: Any, X: Any, rank: int, weight: Floats, seed: Any = None, centres: Any = None
    ) -> None:
        n, random = len(weight), np.random.default_rng(seed)
        rank, here = min(rank, n), not isinstance(X, Tall)
        size = min(max(POOL, POOL_PER_LANDMARK * rank), n)
        memory.require(
            8 * rank * (n if here else size) + ROW_BYTES * n,
            f"An approximation of rank {rank:,} on {n:,} rows",
            "Lower rank, or give X as a Dask array on more machines.",
        )
        pool = np.sort(random.choice(n, size, replace=False))
        points = pick(X, pool) if here else X.rows(pool)
        candidates = points if centres is None else pick(centres, pool)
        chosen, L = _pivot(kernel, points, candidates, weight[pool], rank, random)
        self.chosen, self.landmarks = pool[chosen], pick(candidates, chosen)
        self._inverse = lapack.dtrtri(L, lower=True)[0] if len(L) else L

        parts = Tall.split(X, len(L)) if here else X
        super().__init__(parts.map(partial(_factor, kernel, self.landmarks, self._inverse), len(L)))
        if centres is None:
            diagonal = np.concatenate(parts.each(partial(_diagonal, kernel)))
        else:
            diagonal = _diagonal(kernel, X, centres)
        trace, lacking = (weight * diagonal).sum(), (weight * (diagonal - self.diagonal)).sum()
        self.left_out = float(max(lacking, 0.0) / trace) if trace else 0.0

    def features(self, values: Floats) -> Floats:
        """Rows of the factor, for functionals with these `values` on the landmarks' kernels."""
        return _whiten(values, self._inverse, False)

    def coefficients(self, weights: Floats) -> Floats:
        """The landmarks' coefficients, for `weights` = F'beta."""
        return times(self._inverse.T, weights)


def _whiten(values: Floats, inverse: Floats, overwrite: bool) -> Floats:
    if not values.size:
        return np.zeros(values.shape)
    return blas.dtrmm(1.0, inverse, values.T, lower=True, overwrite_b=overwrite).T


def _factor(kernel: Any, landmarks: Any, inverse: Floats, X: Any) -> Floats:
    # A caller's function might return an array that it keeps.
    return _whiten(kernel.matrix(X, landmarks), inverse, isinstance(kernel, Kernel))


def _diagonal(kernel: Any, X: Any, centres: Any = None) -> Floats:
    if isinstance(kernel, Kernel):
        return kernel.diagonal(X)
    n, centres = X.shape[0] if hasattr(X, "shape") else len(X), X if centres is None else centres
    parts = np.array_split(np.arange(n), -(-n // DIAGONAL_STEP))
    return np.concatenate([kernel.matrix(pick(X, p), pick(centres, p)).diagonal() for p in parts])


def _pivot(
    kernel: Any, X: Any, centres: Any, weight: Floats, rank: int, random: np.random.Generator
) -> tuple[Ints, Floats]:
    """The landmarks' positions, and the Cholesky factor of their Gram matrix."""

    def block(rows: Ints, columns: Ints) -> Floats:
        return kernel.matrix(pick(X, rows), pick(centres, columns))

    n, diagonal = len(weight), _diagonal(kernel, X, centres)
    if not np.isfinite(diagonal).all():
        raise ValueError("the kernel's values overflow. Scale the features, or lower the degree.")
    if not getattr(kernel, "definite", False):
        probe = np.arange(0, n, -(-n // PROBE))
        require_definite(block(probe, probe))
    left, least = diagonal.copy(), EXHAUSTED * abs(diagonal)
    F, chosen = np.zeros((n, rank), order="F"), np.empty(0, np.int64)
    while (k := len(chosen)) < rank and (odds := weight * left * (left > least)).any():
        drawn = random.choice(n, BATCH, p=odds / odds.sum())
        H = block(drawn, drawn) - times(F[drawn, :k], F[drawn, :k].T)
        left[drawn] = np.minimum(left[drawn], H.diagonal())
        kept, L = _thin(H, np.maximum(random.random(BATCH) * left[drawn], least[drawn]), rank - k)
        if len(new := drawn[kept]):
            rest = block(np.arange(n), new) - times(F[:, :k], F[new, :k].T)
            F[:, k : k + len(new)] = columns = blas.dtrsm(1.0, L, rest.T, lower=True).T
            left -= np.einsum("ij,ij->i", columns, columns)
            left[new], chosen = 0.0, np.concatenate((chosen, new))
    return chosen, np.tril(F[chosen, : len(chosen)])


def _thin(H: Floats, bars: Floats, most: int) -> tuple[list[int], Floats]:
    """Cholesky on H, passing over each pivot that has fallen to its bar. H is overwritten."""
    kept: list[int] = []
    for i, bar in enumerate(bars):
        if H[i, i] > bar and len(kept) < most:
            H[i:, i] /= H[i, i] ** 0.5
            H[i + 1 :, i + 1 :] -= np.outer(H[i + 1 :, i], H[i + 1 :, i])
            kept.append(i)
    return kept, np.tril(H[np.ix_(kept, kept)])
