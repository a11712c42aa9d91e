"""A Gram matrix of the form F F', such as the linear kernel's."""

from typing import Any

import numpy as np

from ipqp import tall
from ipqp.native.jit import Floats, Ints
from ipqp.structured import LowRank
from ipqp.tube import proximal
from ipqp.tube.gram import Gram
from ipqp.tube.kernels import times
from ipqp.tube.rounds import State

FETCHED_SHARE = 0.02  # Fewer rows than this are copied out of F, to spare a pass over it.


class FactorGram(Gram):
    """F F', for an array, a Dask array or a `Tall` F. Time and memory are linear in its rows."""

    definite = factored = True

    def __init__(self, F: Any) -> None:
        self.factor = tall.adopt("the factor", F)
        self.diagonal = self.factor.squares

    def weights(self, beta: Floats) -> Floats:
        """F'beta. At an optimum, `Solution.weights` is more accurate."""
        return self.factor.transposed_times(beta)

    def extend(self, more: Floats) -> "FactorGram":
        """The Gram matrix of F with `more` rows under it. F is not copied."""
        return FactorGram(self.factor.extend(more))

    def block(self, rows: Ints, columns: Ints, rough: bool = False) -> Any:
        return np.ascontiguousarray(times(self.factor.rows(rows), self.factor.rows(columns).T))

    def multiply(self, rows: Ints, columns: Ints, weights: Floats, rough: bool = False) -> Any:
        w = self.weights(np.asarray(np.bincount(columns, weights, self.size), np.float64))
        few = FETCHED_SHARE * self.size > len(rows)
        return times(self.factor.rows(rows), w) if few else self.factor.times(w)[rows]

    def product(self, beta: Floats) -> Floats:
        return self.factor.times(self.weights(beta))

    def operator(self, rows: Ints) -> Any:
        return LowRank(self.factor.take(rows))

    def take(self, indices: Any) -> Gram:
        return FactorGram(self.factor.rows(np.arange(self.size)[indices]))

    def iterate(self, *problem: Any) -> tuple[State, int]:
        """What `solve` runs in place of its own rounds."""
        return proximal.iterate(self.factor, *problem)
