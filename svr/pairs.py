"""One function for each pair of classes, stored as LIBSVM does.

A row takes part in the k - 1 pairs of its own class, so it has k - 1 coefficients: one against
each other class, in order. Pairs are numbered (0, 1), (0, 2), ..., (1, 2), ...
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ipqp import memory, tube
from svr.kernels import Floats, count

Ints = NDArray[np.int64]


def numbers(k: int) -> Ints:
    """Row i holds the numbers of the pairs that class i belongs to."""
    table = np.zeros((k, k), np.int64)
    table[np.triu_indices(k, 1)] = np.arange(k * (k - 1) // 2)
    return (table + table.T)[~np.eye(k, dtype=bool)].reshape(k, k - 1)


def scores(values: Floats, k: int) -> Floats:
    """Each class's votes, plus less than a third of a vote for the sum of its margins."""
    by_pair, out = np.ascontiguousarray(values.T), np.empty((k, len(values)))
    for i, own in enumerate(numbers(k)):
        second, first = by_pair[own[:i]], by_pair[own[i:]]
        lead = first.sum(axis=0) - second.sum(axis=0)
        out[i] = (first > 0).sum(axis=0) + (second <= 0).sum(axis=0) + lead / (3 * (abs(lead) + 1))
    return out.T


class OneAgainstOne(NamedTuple):
    """A kernel on centres that are sorted by class. Class i has `counts[i]` of them."""

    kernel: Any
    counts: NDArray[np.int32]

    def apply(self, X: Any, Y: Any, coef: Floats) -> Floats:
        if isinstance(self.kernel, tube.Kernel) and self.kernel.name == "linear":
            return X @ self.weights(Y, coef)
        return self._total(count(X), lambda own: self.kernel.apply(X, tube.pick(Y, own), coef[own]))

    def weights(self, Y: Any, coef: Floats) -> Floats:
        """Each pair's sum of centres times coefficients, in a column."""
        return self._total(Y.shape[1], lambda own: Y[own].T @ coef[own])

    def spread(self, coef: Floats) -> Floats:
        """The coefficients with a column for each pair."""
        k = len(self.counts)
        memory.require(4 * len(coef) * k * (k - 1), f"A function for each pair of {k} classes")
        out = np.zeros((len(coef), k * (k - 1) // 2))
        np.put_along_axis(out, np.repeat(numbers(k), self.counts, axis=0), coef, axis=1)
        return out

    def _total(self, length: int, part: Callable[[Ints], Floats]) -> Floats:
        """For each pair, the sum of what `part` makes of the centres of its two classes."""
        k, ends = len(self.counts), np.cumsum(self.counts)
        out = np.zeros((k * (k - 1) // 2, length))
        for pairs, end, size in zip(numbers(k), ends, self.counts, strict=True):
            out[pairs] += part(np.arange(end - size, end)).T
        return out.T
