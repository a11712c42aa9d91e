"""The interface of a Gram matrix that need not be stored, and ways to combine such matrices."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from ipqp.native.jit import Floats, Ints
from ipqp.tube.kernels import BLOCK_ENTRIES, times

EPS = float(np.finfo(np.float64).eps)
SMALL = 256  # Up to this many rows, a whole product is quicker than finding what has changed.
DRIFT = 32.0  # `product` starts afresh once its updates outweigh the coefficients this much.


class Gram(ABC):
    """A source of entries of a symmetric positive semidefinite matrix K.

    A subclass sets `diagonal` and defines `block`. A source remembers some of its work, so keep
    it between solves, and do not share it between threads.
    """

    diagonal: Floats
    definite = False  # Known to be semidefinite. If not, `solve` tests the blocks that it uses.
    factored = False  # `operator` is a `LowRank`, so a working set of n rows holds no n x n block.
    rough_error = EPS  # Relative, in an entry asked for as `rough`.
    first_copy: Ints | None = None  # For each row, the first that is known to be the same.
    _last: tuple[Floats, Floats, float] | None = None
    _square: tuple[Ints, Any] | None = None

    @property
    def size(self) -> int:
        return len(self.diagonal)

    @abstractmethod
    def block(self, rows: Ints, columns: Ints, rough: bool = False) -> Any:
        """K[rows][:, columns] as a new C-ordered array, which may be float32 if `rough`."""

    def multiply(self, rows: Ints, columns: Ints, weights: Floats, rough: bool = False) -> Any:
        """K[rows][:, columns] @ weights, in bounded memory."""
        total = np.zeros(len(rows))
        step = max(BLOCK_ENTRIES // max(len(rows), 1), 1)
        for j in range(0, len(columns), step):
            total += times(self.block(columns[j : j + step], rows).T, weights[j : j + step])
        return total

    def operator(self, rows: Ints) -> Any:
        """K[rows][:, rows] in a form that `ipqp.Paired` takes."""
        return self.block(rows, rows)

    def weights(self, beta: Floats) -> Floats | None:
        """F'beta, if K is held as F F'."""
        return None

    def square(self, rows: Ints) -> Any:
        """K[rows][:, rows] in float32. The last one is kept, so it must not be changed."""
        if self._square is None or not np.array_equal(self._square[0], rows):
            self._square = None  # Its memory can then be used again.
            self._square = rows, self.block(rows, rows, rough=True).astype(np.float32, copy=False)
        return self._square[1]

    def product(self, beta: Floats) -> Floats:
        """K @ beta. It costs only the entries in which beta differs from a multiple of the last."""
        change, known, drift = beta, np.zeros(self.size), 0.0
        if not np.count_nonzero(beta):
            return known
        if self._last is not None and self.size > SMALL:
            last, values, past = self._last
            shared = np.flatnonzero(last * beta)
            ratios = beta[shared] / last[shared]
            factor = np.partition(ratios, len(ratios) // 2)[len(ratios) // 2] if len(ratios) else 0
            step = beta - factor * last
            step[abs(step) <= 2 * EPS * abs(beta)] = 0.0
            fresh = abs(factor) * past <= DRIFT * abs(beta).sum()
            if fresh and np.count_nonzero(step) < np.count_nonzero(beta):
                change, known, drift = step, factor * values, abs(factor) * past
        columns = change.nonzero()[0]
        values = known + self.multiply(np.arange(self.size), columns, change[columns])
        self._last = beta.copy(), values, drift + abs(change).sum()
        return values.copy()

    def take(self, indices: Any) -> "Gram":
        """The Gram matrix of some of the rows, which shares this one's cache."""
        return _Subset(self, np.arange(self.size)[indices])


class _Subset(Gram):
    def __init__(self, whole: Gram, indices: Ints) -> None:
        self._whole, self._indices = whole, indices
        self.diagonal = whole.diagonal[indices]
        self.definite, self.factored = whole.definite, whole.factored
        self.rough_error = whole.rough_error
        names = indices if whole.first_copy is None else whole.first_copy[indices]
        _, first, inverse = np.unique(names, return_index=True, return_inverse=True)
        self.first_copy = first[inverse] if len(first) < len(indices) else None

    def block(self, rows: Ints, columns: Ints, rough: bool = False) -> Any:
        return self._whole.block(self._indices[rows], self._indices[columns], rough)

    def multiply(self, rows: Ints, columns: Ints, weights: Floats, rough: bool = False) -> Any:
        return self._whole.multiply(self._indices[rows], self._indices[columns], weights, rough)

    def operator(self, rows: Ints) -> Any:
        return self._whole.operator(self._indices[rows])


class SumGram(Gram):
    """A sum of Gram matrices with nonnegative weights."""

    def __init__(self, grams: Sequence[Gram], weights: Any) -> None:
        self.terms = [(float(w), gram) for w, gram in zip(weights, grams, strict=True) if w]
        if not self.terms or not all(w > 0 for w, _ in self.terms):
            raise ValueError(f"weights must be nonnegative and not all zero, not {weights}")
        self.diagonal = np.sum([w * gram.diagonal for w, gram in self.terms], axis=0)
        self.definite = all(gram.definite for _, gram in self.terms)
        self.rough_error = max(gram.rough_error for _, gram in self.terms)

    def block(self, rows: Ints, columns: Ints, rough: bool = False) -> Any:
        return sum(w * gram.block(rows, columns, rough) for w, gram in self.terms)

    def multiply(self, rows: Ints, columns: Ints, weights: Floats, rough: bool = False) -> Any:
        return sum(w * gram.multiply(rows, columns, weights, rough) for w, gram in self.terms)

    def product(self, beta: Floats) -> Floats:
        return np.sum([w * gram.product(beta) for w, gram in self.terms], axis=0)


class BorderedGram(Gram):
    """[[samples, cross'], [cross, corner]]: a source of n rows, then m rows given in full."""

    def __init__(self, samples: Gram, cross: Floats, corner: Floats) -> None:
        self._samples, self._n = samples, samples.size
        self._cross = np.asarray(cross, dtype=np.float64)
        self._corner = np.asarray(corner, dtype=np.float64)
        m = len(self._corner)
        if self._cross.shape != (m, self._n) or self._corner.shape != (m, m):
            raise ValueError(
                f"cross and corner must be {(m, self._n)} and {(m, m)}, "
                f"not {self._cross.shape} and {self._corner.shape}"
            )
        self.diagonal = np.concatenate([samples.diagonal, self._corner.diagonal()])
        self.definite, self.rough_error = samples.definite, samples.rough_error
        if samples.first_copy is not None:
            self.first_copy = np.concatenate([samples.first_copy, self._n + np.arange(m)])

    def _border(self, rows: Ints, columns: Ints) -> Floats:
        """K[rows][:, columns], where all of `rows` are in the border."""
        inner, rows = columns < self._n, rows[:, None] - self._n
        out = np.empty((len(rows), len(columns)))
        out[:, inner] = self._cross[rows, columns[inner]]
        out[:, ~inner] = self._corner[rows, columns[~inner] - self._n]
        return out

    def block(self, rows: Ints, columns: Ints, rough: bool = False) -> Any:
        i, j = rows < self._n, columns < self._n
        # Some sample stands in for each border row, and is overwritten: the block is made once.
        out = self._samples.block(np.where(i, rows, 0), np.where(j, columns, 0), rough)
        out[~i] = self._border(rows[~i], columns)
        out[:, ~j] = self._border(columns[~j], rows).T
        return out

    def multiply(self, rows: Ints, columns: Ints, weights: Floats, rough: bool = False) -> Any:
        i, j = rows < self._n, columns < self._n
        out = np.empty(len(rows))
        out[i] = self._samples.multiply(rows[i], columns[j], weights[j], rough)
        out[i] += times(self._cross[columns[~j] - self._n].T, weights[~j])[rows[i]]
        out[~i] = times(self._border(rows[~i], columns), weights)
        return out

    def product(self, beta: Floats) -> Floats:
        inner, outer = beta[: self._n], beta[self._n :]
        samples = self._samples.product(inner) + times(self._cross.T, outer)
        return np.concatenate([samples, times(self._cross, inner) + times(self._corner, outer)])
