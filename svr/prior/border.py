"""The Gram matrix of the samples and the constraints' rows together."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ipqp import memory, tube
from ipqp.native.jit import Floats, Ints
from svr.prior.demands import Functionals
from svr.prior.space import Function, Space

DIAGONAL_STEP = 128


class MirroredGram(tube.Gram):
    """The Gram matrix of samples under symmetries, from that of their images, set after set."""

    def __init__(self, images: tube.Gram, shares: Sequence[float]) -> None:
        self._images, self._shares = images, np.array(shares)
        n = images.size // len(shares)
        self._firsts = n * np.arange(len(shares))[:, None]
        self.definite, self.rough_error = images.definite, images.rough_error
        self.first_copy = None if images.first_copy is None else images.first_copy[:n]
        parts = np.array_split(np.arange(n), -(-n // DIAGONAL_STEP))
        self.diagonal = np.concatenate([self.block(part, part).diagonal() for part in parts])

    def block(self, rows: Ints, columns: Ints, rough: bool = False) -> Any:
        total = None
        for left, share in zip(self._firsts + rows, self._shares, strict=True):
            for right, factor in zip(self._firsts + columns, share * self._shares, strict=True):
                part = self._images.block(left, right, rough)
                part *= factor
                total = part if total is None else np.add(total, part, out=total)
        return total

    def multiply(self, rows: Ints, columns: Ints, weights: Floats, rough: bool = False) -> Any:
        shares = self._shares[:, None]
        spread = (self._firsts + columns).ravel(), (shares * weights).ravel()
        values = self._images.multiply((self._firsts + rows).ravel(), *spread, rough)
        return (shares * values.reshape(len(shares), -1)).sum(axis=0)


class Border:
    """Puts constraints' rows beside the samples, and turns a solution into a function.

    `gram` is that of the samples at `points` without symmetries, and `source` makes its like for
    other points in the kernel's units.
    """

    def __init__(
        self, space: Space, points: Floats, gram: tube.Gram, source: Callable[[Floats], tube.Gram]
    ) -> None:
        self.space, self.samples = space, len(points)
        self._points, self._gram = Functionals(points), gram
        if space.group:
            shares, images, *_ = zip(*space.images(points), strict=True)
            self._gram = MirroredGram(source(np.vstack(images)), shares)

    def gram(self, blocks: Sequence[Functionals], scales: Floats) -> tube.Gram:
        """For the samples, then the blocks' rows times `scales`."""
        m, n = len(scales), self.samples
        if not m:
            return self._gram
        memory.require(16 * m * (m + n), f"Posing {m:,} constraint rows", "Try setting rank.")
        cross = np.empty((m, n))
        for block, rows in _spans(blocks):
            part = self.space.gram(block, self._points)
            np.multiply(part, scales[rows, None], out=cross[rows])
        return tube.BorderedGram(self._gram, cross, _corner(self.space, blocks, scales))

    def alone(self, blocks: Sequence[Functionals], scales: Floats, space: Space) -> tube.Gram:
        """The same without the samples, and perhaps in a space with fewer symmetries."""
        gram = tube.MatrixGram(_corner(space, blocks, scales))
        gram.definite = self._gram.definite
        return gram

    def function(
        self, beta: Floats, parts: Sequence[tuple[Functionals, Floats]], intercept: float
    ) -> Function:
        """The fit, from the samples' coefficients and the blocks with theirs."""
        return self.space.function([(self._points, beta), *parts], intercept)


def _spans(blocks: Sequence[Functionals]) -> list[tuple[Functionals, slice]]:
    ends = np.cumsum([block.size for block in blocks])
    return [(b, slice(end - b.size, end)) for b, end in zip(blocks, ends, strict=True) if b.size]


def _corner(space: Space, blocks: Sequence[Functionals], scales: Floats) -> Floats:
    corner, spans = np.empty((len(scales), len(scales))), _spans(blocks)
    for k, (block, rows) in enumerate(spans):
        for other, columns in spans[: k + 1]:
            part = space.gram(block, other)
            part *= scales[rows, None]
            part *= scales[columns]
            corner[rows, columns], corner[columns, rows] = part, part.T
    return corner
