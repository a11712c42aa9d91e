"""A tall matrix whose blocks stay on Dask's workers. Vectors go out and come back.

Dask's current scheduler does the work. It rebuilds the blocks of a lost worker from their recipes.
"""

from collections.abc import Callable
from typing import Any, Self

import dask
import numpy as np

from ipqp.tall.matrix import Tall, Task

NEAR_ENTRIES = 1 << 22  # A selection of rows this small is fetched, to save the round trips.


class Distributed(Tall):
    @classmethod
    def persist(cls, name: str, F: Any) -> Self:
        """Compute a two-dimensional Dask array once, and keep it on the workers."""
        if F.dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold real numbers, not {F.dtype}")
        if np.isnan(F.shape[1]):
            F = F.copy().compute_chunk_sizes()
        pieces = F.rechunk({1: -1}).to_delayed().ravel() if F.numblocks[1] > 1 else F.to_delayed()
        parts = dask.persist(*(dask.delayed(_block)(piece) for piece in np.ravel(pieces)))
        lengths = dask.compute(*map(dask.delayed(len), parts))
        filled = [part for part, length in zip(parts, lengths, strict=True) if length]
        return cls(filled or parts[:1], [n for n in lengths if n] or [0], F.shape[1])

    def _run(self, function: Callable[..., Any], tasks: list[Task], work: float) -> list[Any]:
        return list(dask.compute(*_calls(function, tasks)))

    def _keep(self, function: Callable[..., Any], tasks: list[Task], work: float) -> list[Any]:
        return list(dask.persist(*_calls(function, tasks)))

    def _require(self, rows: int, width: int) -> None:
        """The workers spill to disk by themselves."""

    def take(self, index: Any) -> Tall:
        if len(index) * self.shape[1] <= NEAR_ENTRIES:
            return Tall.split(self.rows(index))
        return super().take(index)


def _block(piece: Any) -> Any:
    return np.ascontiguousarray(piece.toarray() if hasattr(piece, "toarray") else piece, np.float64)


def _calls(function: Callable[..., Any], tasks: list[Task]) -> list[Any]:
    return [dask.delayed(function, pure=False)(*task) for task in tasks]
