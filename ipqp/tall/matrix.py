"""The products of a tall matrix, written once for wherever its blocks are."""

import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from ipqp import memory
from ipqp.data import arrays
from ipqp.native.blas_threads import one_blas_thread
from ipqp.native.jit import Floats, Ints
from ipqp.native.threads import share
from ipqp.tall import blocks

Task = tuple[Any, ...]  # A block, then the other arguments of a function of it.

BLOCK_ENTRIES = 1 << 20
UNSPLIT_ENTRIES = 1 << 18  # A matrix this small is not worth two threads.
MOST_BLOCKS = 32
FETCH_WORK = 12  # Fetching an entry from memory costs about as much as this many operations.


class Tall:
    """An n x r matrix F as C-ordered float64 blocks of rows, on which the cores work at once."""

    def __init__(self, parts: Sequence[Any], lengths: Sequence[int], width: int) -> None:
        self.parts, self.lengths = list(parts), list(lengths)
        self._starts = [0, *itertools.accumulate(lengths)]
        self.shape = self._starts[-1], width
        self.size = self.shape[0] * width

    @classmethod
    def split(cls, F: Any, width: int | None = None) -> Self:
        """Views on an array. `width` is that of the matrix which `map` is to make of it."""
        n = F.shape[0] if hasattr(F, "shape") else len(F)
        r = F.shape[1] if width is None else width
        count = 2 * -(-n * r // (2 * BLOCK_ENTRIES)) if n * r > UNSPLIT_ENTRIES else 1
        count = max(min(count, MOST_BLOCKS, n // (2 * r + 1)), 1)
        if count == 1:
            return cls([F], [n], r)
        ends = [n * k // count for k in range(count + 1)]
        parts = [F[a:b] for a, b in itertools.pairwise(ends)]
        return cls(parts, [b - a for a, b in itertools.pairwise(ends)], r)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Ints) -> "Tall":
        return self.take(index)

    def _run(self, function: Callable[..., Any], tasks: list[Task], work: float) -> list[Any]:
        """Each task's result, here."""
        if len(tasks) == 1:
            return [function(*tasks[0])]
        results: list[Any] = [None] * len(tasks)

        def some(part: slice) -> None:
            results[part] = [function(*task) for task in tasks[part]]

        share(some, len(tasks), work)
        return results

    def _keep(self, function: Callable[..., Any], tasks: list[Task], work: float) -> list[Any]:
        """Each task's result, left where its block is."""
        return self._run(function, tasks, work)

    def _require(self, rows: int, width: int) -> None:
        """Refuse a new matrix that would not fit where the blocks are."""
        memory.require(8 * rows * width, f"A working matrix of {rows:,} rows and {width:,} columns")

    def _alongside(self, *by_row: Any) -> list[Task]:
        spans = itertools.pairwise(self._starts)
        return [
            (part, *(array[a:b] for array in by_row))
            for part, (a, b) in zip(self.parts, spans, strict=True)
        ]

    def _select(self, index: Ints) -> list[Task]:
        """Each block with its share of the ascending `index`."""
        spans = itertools.pairwise(np.searchsorted(index, self._starts))
        return [
            (part, index[a:b] - start)
            for part, start, (a, b) in zip(self.parts, self._starts, spans, strict=False)
            if a < b
        ]

    def each(self, function: Callable[..., Any], *by_row: Any) -> list[Any]:
        """`function` of each block and of its rows of the arrays `by_row`."""
        return self._run(function, self._alongside(*by_row), FETCH_WORK * self.size)

    def map(self, function: Callable[..., Floats], width: int, *by_row: Any) -> Self:
        """The matrix of what `each` would return. `function` is free to use all the cores."""
        self._require(len(self), width)
        return type(self)(self._keep(function, self._alongside(*by_row), 0), self.lengths, width)

    def times(self, w: Floats) -> Floats:
        """F w"""
        w = np.ascontiguousarray(w, dtype=np.float64)
        tasks = [(part, w) for part in self.parts]
        return np.concatenate(self._run(blocks.times, tasks, FETCH_WORK * self.size))

    def transposed_times(self, x: Floats) -> Floats:
        """F'x. Zeros in x cost nothing."""
        x = np.ascontiguousarray(x, dtype=np.float64)
        return functools.reduce(np.add, self.each(blocks.transposed_times, x))

    def moments(self, weights: Floats, border: Floats) -> Floats:
        """The upper triangle of U' diag(weights) U, for U = [F, border]. Zeros cost nothing."""
        weights, border = (np.ascontiguousarray(a, dtype=np.float64) for a in (weights, border))
        width = self.shape[1] + border.shape[1]
        work = len(self) * width * (FETCH_WORK + width / 2)
        tasks = self._alongside(weights, border)
        with one_blas_thread() if len(tasks) > 1 else contextlib.nullcontext():
            return functools.reduce(np.add, self._run(blocks.moments, tasks, work))

    @functools.cached_property
    def squares(self) -> Floats:
        """The diagonal of F F'."""
        return np.concatenate(self.each(blocks.squares))

    def rows(self, index: Ints) -> Floats:
        """F[index], here. No index is negative."""
        order = np.argsort(index, kind="stable")
        out = np.empty((len(index), self.shape[1]))
        if len(index):
            tasks = self._select(index[order])
            out[order] = np.concatenate(self._run(blocks.rows, tasks, FETCH_WORK * out.size))
        return out

    def whole(self) -> Floats | None:
        """F as one array, if it is held as one here or is small."""
        if len(self.parts) == 1 and isinstance(self.parts[0], np.ndarray):
            return self.parts[0]
        return self.rows(np.arange(len(self))) if self.size <= UNSPLIT_ENTRIES else None

    def take(self, index: Ints) -> "Tall":
        """F[index], for an index that ascends strictly, left where it is."""
        if len(index) == len(self):
            return self
        self._require(len(index), self.shape[1])
        tasks = self._select(index)
        parts = self._keep(blocks.rows, tasks, FETCH_WORK * len(index) * self.shape[1])
        return type(self)(parts, [len(some) for _, some in tasks], self.shape[1])

    def extend(self, more: Floats) -> Self:
        """F with `more` rows under it. F is not copied."""
        more = np.ascontiguousarray(more, dtype=np.float64)
        if more.shape[1:] != self.shape[1:]:
            raise ValueError(f"the rows must have {self.shape[1]} columns, not shape {more.shape}")
        return type(self)([*self.parts, more], [*self.lengths, len(more)], self.shape[1])


def outer(F: Floats) -> Floats:
    """F F', for a C-ordered F."""
    out = np.zeros((len(F), len(F)))
    if F.size:
        blocks.outer[None](F, out)
    return out


def is_dask(F: Any) -> bool:
    """Whether F is a Dask array. Dask is not imported to find out."""
    return isinstance(F, getattr(sys.modules.get("dask.array"), "Array", ()))


def adopt(name: str, F: Any) -> Tall:
    """A caller's matrix or Dask array, checked. A vector is one column."""
    if not isinstance(F, Tall):
        if not is_dask(F):
            F = arrays.floats(name, F)
        if F.ndim not in (1, 2):
            raise ValueError(f"{name} must be a matrix, but its shape is {F.shape}")
        F = F[:, None] if F.ndim == 1 else F
        if is_dask(F):
            from ipqp.tall.distributed import Distributed

            F = Distributed.persist(name, F)
        else:
            F = Tall.split(np.ascontiguousarray(F))
    if not np.isfinite(F.squares).all():
        i = np.flatnonzero(~np.isfinite(F.squares))[:1]
        row = F.rows(i)[0]
        j = np.where(np.isnan(row), np.inf, abs(row)).argmax()
        if not np.isfinite(row[j]):
            raise arrays.refuse_entry(name, (i[0], j), row[j])
        raise ValueError(f"{name}[{i[0]}, {j}] is {row[j]:.9g}, so large that products overflow")
    return F
