"""Gram matrices on pairs of groups of rows, such as the classes of a classifier."""

from collections.abc import Callable, Sequence

import numpy as np

from ipqp.native.jit import Floats, Ints
from ipqp.tube.gram import EPS, Gram
from ipqp.tube.sources import CACHE_SIZE, MatrixGram

# A small solve reads all of its matrix several times, so it pays to store up to this many rows.
# Entries that can be had in float32 are cheap, and then the matrix must fit the processor's cache.
MOST_STORED, MOST_STORED_IF_CHEAP = 2048, 512


class _Stored(MatrixGram):
    """The entries of another Gram matrix, which need no checking."""

    def __init__(self, K: Floats, source: Gram) -> None:
        self._matrix, self.diagonal = K, source.diagonal
        self.definite, self.first_copy = source.definite, source.first_copy


def stored(gram: Gram) -> Gram:
    """The same matrix for many solves: held in full, if it is small enough."""
    if gram.size > MOST_STORED or isinstance(gram, MatrixGram):
        return gram
    rows = np.arange(gram.size)
    return _Stored(gram.block(rows, rows), gram)


class Groups:
    """Makes the Gram matrix of any two `groups`, and computes a small group's own block once.

    `afresh(rows)` makes a source for those rows alone, with a cache of its own.
    """

    def __init__(
        self,
        gram: Gram,
        groups: Sequence[Ints],
        afresh: Callable[[Ints], Gram],
        cache_size: float = CACHE_SIZE,
    ) -> None:
        self._gram, self._groups, self._afresh = gram, groups, afresh
        self._blocks: dict[int, Floats] = {}
        self._room = cache_size * 2**20

    def pair(self, first: int, second: int) -> tuple[Ints, Gram]:
        """The rows of two groups, and their Gram matrix."""
        if len(self._groups) == 2:
            return np.arange(self._gram.size), self._gram
        rows = np.concatenate([self._groups[first], self._groups[second]])
        if self._gram.factored or isinstance(self._gram, MatrixGram):
            return rows, self._gram.take(rows)
        if len(rows) > (MOST_STORED_IF_CHEAP if self._gram.rough_error > EPS else MOST_STORED):
            # The whole matrix caches whole rows, which is wasteful if most of each is unwanted.
            most = 2 * len(rows) >= self._gram.size
            return rows, self._gram.take(rows) if most else self._afresh(rows)
        K, m = np.empty((len(rows), len(rows))), len(self._groups[first])
        K[:m, :m], K[m:, m:] = self._own(first), self._own(second)
        K[:m, m:] = cross = self._gram.block(rows[:m], rows[m:])
        K[m:, :m] = cross.T
        return rows, _Stored(K, self._gram.take(rows))

    def _own(self, group: int) -> Floats:
        block = self._blocks.get(group)
        if block is None:
            block = self._gram.block(self._groups[group], self._groups[group])
            if block.nbytes <= self._room:
                self._blocks[group], self._room = block, self._room - block.nbytes
        return block
