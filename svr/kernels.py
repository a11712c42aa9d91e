"""Turns an estimator's `kernel` and `gamma` into something that can be evaluated."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from ipqp import tall, tube

Floats = NDArray[np.float64]
NAMES = {"linear", "poly", "rbf", "laplacian", "sigmoid", "precomputed"}
BLOCK_ENTRIES = 1 << 22  # Of a kernel matrix that is asked of a function at one time.


class Function(NamedTuple):
    """A caller's `function(A, B)`, which gives the kernel between two sets of points."""

    function: Callable[[Any, Any], Any]

    def matrix(self, X: Any, Y: Any) -> Floats:
        return tube.call_kernel(self.function, X, Y)

    def diagonal(self, X: Any) -> Floats:
        return tube.FunctionGram(self.function, X, cache_size=0).diagonal

    def apply(self, X: Any, Y: Any, coef: Floats) -> Floats:
        out = np.zeros((count(X), *coef.shape[1:]))
        if len(coef):
            parts = -(-len(out) * len(coef) // BLOCK_ENTRIES)
            for part in np.array_split(np.arange(len(out)), min(parts, len(out))):
                out[part] = self.matrix(tube.pick(X, part), Y) @ coef
        return out


class Precomputed(NamedTuple):
    """X holds the kernel against every training row, and a training row is known by its number."""

    def matrix(self, X: Floats, Y: NDArray[np.int64]) -> Floats:
        return X[:, Y]

    def apply(self, X: Floats, Y: NDArray[np.int64], coef: Floats) -> Floats:
        padded = np.zeros((X.shape[1], *coef.shape[1:]))
        padded[Y] = coef
        return X @ padded


def count(X: Any) -> int:
    """The number of rows of an array, a sparse matrix, a data frame or a list."""
    return X.shape[0] if hasattr(X, "shape") else len(X)


def resolve_gamma(gamma: Any, X: Any, weight: Floats) -> float:
    """A number for `gamma`. "scale" counts each row as often as its weight."""
    if not isinstance(gamma, str):
        return float(gamma)
    if gamma == "auto":
        return 1.0 / X.shape[1]
    mean, variance = moments(X, weight)
    total = variance.sum() + np.square(mean - mean.mean()).sum()
    if not total < np.inf:
        raise ValueError('X is too large for gamma="scale": its variance overflows')
    return 1.0 / total if total > 1.0 / np.finfo(np.float64).max else 1.0


def moments(X: Any, weight: Floats) -> tuple[Floats, Floats]:
    """The weighted mean and variance of each column. A constant column's variance is exactly 0."""
    if isinstance(X, tall.Tall):
        means, variances = map(np.array, zip(*X.each(moments, weight), strict=True))
        totals = np.add.reduceat(weight, np.cumsum(X.lengths) - X.lengths)
        mean, between = moments(means, totals)
        return mean, between + np.average(variances, axis=0, weights=totals)
    share = weight / weight.sum()
    if not sp.issparse(X):
        centred = X - X[0]
        mean = np.einsum("i,ij->j", share, centred)
        centred -= mean
        return X[0] + mean, np.einsum("i,ij,ij->j", share, centred, centred)
    columns, d = X.indices, X.shape[1]
    shares = np.repeat(share, np.diff(X.indptr))
    full = np.bincount(columns, minlength=d) == X.shape[0]
    origin = np.where(full, X[[0]].toarray()[0], 0.0)
    mean = origin + np.bincount(columns, shares * (X.data - origin[columns]), d)
    absent = np.where(full, 0.0, np.maximum(1.0 - np.bincount(columns, shares, d), 0.0))
    return mean, np.bincount(columns, shares * (X.data - mean[columns]) ** 2, d) + absent * mean**2
