"""Gram matrices from points and a kernel, from a function, or given in full."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from ipqp import memory
from ipqp.native.jit import Floats, Ints, entry
from ipqp.native.threads import share
from ipqp.tube import kernels
from ipqp.tube.duplicates import first_copies
from ipqp.tube.gram import Gram
from ipqp.tube.kernels import BLOCK_ENTRIES, Kernel
from ipqp.tube.lanes import aligned
from ipqp.tube.tiles import Form

CACHE_SIZE = 200.0  # In MiB, as in LIBSVM.
SINGLE_RANGE = 1e8  # float32 serves while gamma, the data and the kernel are within this of 1.
SINGLE_REACH = 1e3  # ... and no feature is wider than this many of the kernel's lengths.
MANY_COPIES = 0.1  # With this share of repeated points, it pays to evaluate each point once.
DIAGONAL_STEP = 128
DEAR_FEATURES = 96  # From here on, an entry is quicker to fetch than to compute.
FEWEST_ROWS = 128  # Computed at one time, however long they are.
ASYMMETRY = 1e-5  # Of the largest entry. It admits matrices that were made in float32.
FETCH_WORK = 16  # Fetching an entry from memory costs about as much as this many operations.


@entry
def _combine(lines: Any, chosen: Ints, weights: Floats, first: int, out: Floats) -> None:
    """out += weights @ lines[chosen, first : first + len(out)]"""
    for k in range(len(chosen)):
        line, weight = lines[chosen[k], first:], weights[k]
        for i in range(len(out)):
            out[i] += weight * line[i]


@entry
def _gather(lines: Floats, chosen: Ints, columns: Ints, out: Any, places: Ints) -> None:
    """out[places] = lines[chosen][:, columns]"""
    for k in range(len(chosen)):
        line, target = lines[chosen[k]], out[places[k]]
        for j in range(len(columns)):
            target[j] = line[np.uint64(columns[j])]


def combination(lines: Any, chosen: Ints, weights: Floats) -> Floats:
    """weights @ lines[chosen], for C-ordered lines of either precision."""
    lines, out = lines.view(), np.zeros(lines.shape[1])
    lines.flags.writeable = False
    work = len(chosen) * len(out) * FETCH_WORK
    share(lambda part: _combine(lines, chosen, weights, part.start, out[part]), len(out), work)
    return out


def _fetch(lines: Floats, chosen: Ints, columns: Ints, out: Any, places: Ints) -> None:
    lines, work = kernels.as_points(lines), len(chosen) * len(columns) * FETCH_WORK
    share(lambda part: _gather(lines, chosen[part], columns, out, places[part]), len(chosen), work)


class MatrixGram(Gram):
    """A Gram matrix that is given in full."""

    def __init__(self, K: Any) -> None:
        self._matrix = K = kernels.as_points(K)
        if K.ndim != 2 or K.shape[0] != K.shape[1]:
            raise ValueError(f"a kernel matrix must be square, not of shape {K.shape}")
        self.diagonal = K.diagonal().copy()
        # K v = K' v for an irregular v tests symmetry without a second matrix.
        probe = np.cos(np.arange(len(K)) ** 2.0)
        skew = abs(kernels.times(K, probe) - kernels.times(K.T, probe)).max(initial=0.0)
        if not skew <= ASYMMETRY * len(K) ** 0.5 * abs(self.diagonal).max(initial=0.0):
            raise ValueError("the kernel matrix must be finite and symmetric")

    def block(self, rows: Ints, columns: Ints, rough: bool = False) -> Any:
        out = aligned((len(rows), len(columns)), np.float32 if rough else np.float64)
        _fetch(self._matrix, rows, columns, out, np.arange(len(rows)))
        return out

    def multiply(self, rows: Ints, columns: Ints, weights: Floats, rough: bool = False) -> Any:
        return combination(self._matrix, columns, weights)[rows]


class _CachedGram(Gram):
    """Keeps whole rows that were dear to compute, and drops the least recently used."""

    def __init__(self, n: int, compute: Callable[[Ints, Ints], Floats], cache_size: float) -> None:
        self._compute = compute
        capacity = int(min(min(cache_size * 2**20, memory.available() / 2) / (8 * n), n))
        self._lines = np.empty((capacity, n))
        self._slot = np.full(n, -1)
        self._owner = np.full(capacity, -1)
        self._used = np.zeros(capacity, np.int64)

    def _slots(self, rows: Ints, wanted: int) -> Ints:
        """Where `rows` are kept, or -1. Missing ones are fetched if most of a row is wanted."""
        slots = self._slot[rows]
        now = self._used.max(initial=0) + 1
        self._used[slots[slots >= 0]] = now
        if 2 * wanted < self.size or slots.min(initial=0) >= 0:
            return slots
        spare = np.argsort(self._used, kind="stable")[: np.count_nonzero(self._used < now)]
        missing = np.unique(rows[slots < 0])[: len(spare)]
        step = max(BLOCK_ENTRIES // self.size, FEWEST_ROWS)
        for first in range(0, len(missing), step):
            new = missing[first : first + step]
            places = spare[first : first + len(new)]
            self._lines[places] = self._compute(new, np.arange(self.size))
            old = self._owner[places]
            self._slot[old[old >= 0]] = -1
            self._slot[new], self._owner[places], self._used[places] = places, new, now
        return self._slot[rows]

    def block(self, rows: Ints, columns: Ints, rough: bool = False) -> Any:
        slots = self._slots(rows, len(columns))
        kept, missing = np.flatnonzero(slots >= 0), np.flatnonzero(slots < 0)
        out = aligned((len(rows), len(columns)), np.float32 if rough else np.float64)
        _fetch(self._lines, slots[kept], columns, out, kept)
        step = max(BLOCK_ENTRIES // max(len(columns), 1), FEWEST_ROWS)
        for first in range(0, len(missing) if len(columns) else 0, step):
            places = missing[first : first + step]
            out[places] = self._compute(rows[places], columns)
        return out

    def multiply(self, rows: Ints, columns: Ints, weights: Floats, rough: bool = False) -> Any:
        slots = self._slots(columns, len(rows))
        kept, missing = slots >= 0, np.flatnonzero(slots < 0)
        total = combination(self._lines, slots[kept], weights[kept])[rows]
        step = max(BLOCK_ENTRIES // max(len(rows), 1), FEWEST_ROWS)
        for first in range(0, len(missing) if len(rows) else 0, step):
            part = missing[first : first + step]
            total += kernels.times(self._compute(columns[part], rows).T, weights[part])
        return total


class FunctionGram(_CachedGram):
    """The Gram matrix of `function(A, B)`, which gives the kernel between two sets of points."""

    def __init__(
        self, function: Callable[[Any, Any], Any], X: Any, cache_size: float = CACHE_SIZE
    ) -> None:
        def compute(rows: Ints, columns: Ints) -> Floats:
            return call_kernel(function, pick(X, rows), pick(X, columns))

        n = _count(X)
        super().__init__(n, compute, cache_size)
        parts = np.array_split(np.arange(n), -(-n // DIAGONAL_STEP))
        self.diagonal = np.concatenate([MatrixGram(compute(p, p)).diagonal for p in parts])


def pick(X: Any, rows: Ints) -> Any:
    """Some rows of an array, a sparse matrix, a data frame or a list."""
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    return X[rows] if hasattr(X, "shape") else [X[i] for i in rows]


def _count(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def call_kernel(function: Callable[[Any, Any], Any], A: Any, B: Any) -> Floats:
    """`function(A, B)`, checked to be a finite matrix of the right shape."""
    values = function(A, B)
    values = np.asarray(values.toarray() if sp.issparse(values) else values, dtype=np.float64)
    if values.shape != (shape := (_count(A), _count(B))):
        raise ValueError(f"the kernel function must return shape {shape}, not {values.shape}")
    if not np.isfinite(values).all():
        raise ValueError("the kernel function returned NaN or infinity")
    return values


def _entries(form: Form, X: Any) -> Callable[[Ints, Ints], Floats]:
    """A function from rows and columns to their block. A sparse X is indexed once for all."""
    index = None if isinstance(X, np.ndarray) else kernels.SparseIndex(form, X)

    def compute(rows: Ints, columns: Ints) -> Floats:
        if index is not None and np.array_equal(columns, np.arange(X.shape[0])):
            return index.matrix(X[rows])
        return kernels.block(form, X, rows, X, columns)

    return compute


class PointGram(Gram):
    """The Gram matrix of a built-in kernel on the rows of a dense or sparse `X`.

    With few features an entry is as quick to compute as to fetch, and no cache is kept.
    """

    def __init__(self, kernel: Kernel, X: Any, cache_size: float = CACHE_SIZE) -> None:
        form, X = kernel.form, kernels.as_points(X)
        self._form, self._points, n = form, X, X.shape[0]
        self.diagonal, self.definite = kernel.diagonal(X), kernel.definite
        first = first_copies(X)
        copies = np.count_nonzero(first != np.arange(n))
        self.first_copy = first if copies else None
        self._merge = first if copies > MANY_COPIES * n else None
        self._cache: Gram | None = None
        self._rough: type = np.float64
        roomy = cache_size * 2**20 >= 4 * n * n  # For half of the rows.
        if not kernels.tiled(form, X) or (X.shape[1] >= DEAR_FEATURES and roomy):
            self._cache = _CachedGram(n, _entries(form, X), cache_size)
            self._cache.diagonal = self.diagonal
        elif self._suits_single_precision():
            self._rough, self.rough_error = np.float32, float(np.finfo(np.float32).eps)

    def _suits_single_precision(self) -> bool:
        family, gamma = self._form[:2]
        if not all(1 / SINGLE_RANGE < v < SINGLE_RANGE for v in (gamma, self.diagonal.max())):
            return False
        extent = abs(self._points - self._points[0]).max(initial=0.0)
        length = 1 / gamma if family == kernels.FAMILIES["laplacian"] else gamma**-0.5
        return bool(extent < SINGLE_REACH * length)

    def block(self, rows: Ints, columns: Ints, rough: bool = False) -> Any:
        if self._cache is not None:
            return self._cache.block(rows, columns, rough)
        X = self._points
        return kernels.block(self._form, X, rows, X, columns, self._rough if rough else np.float64)

    def multiply(self, rows: Ints, columns: Ints, weights: Floats, rough: bool = False) -> Any:
        if self._merge is None:
            return self._multiply(rows, columns, weights, rough)
        sums: Any = np.bincount(self._merge[columns], weights)
        rows, columns = self._merge[rows], np.flatnonzero(sums)
        distinct = np.flatnonzero(np.bincount(rows))
        values = np.empty(self.size)
        values[distinct] = self._multiply(distinct, columns, sums[columns], rough)
        return values[rows]

    def _multiply(self, rows: Ints, columns: Ints, weights: Floats, rough: bool) -> Any:
        if self._cache is not None:
            return self._cache.multiply(rows, columns, weights)
        X, dtype = self._points, self._rough if rough else np.float64
        return kernels.product(self._form, X, rows, X, columns, weights, dtype)
