"""The Gram matrix of the samples and the constraints' rows together."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ipqp import memory, tube
from ipqp.native.jit import Floats, Ints
from svr.prior.demands import Functionals
from svr.prior.inputs import Box
from svr.prior.space import Function, Space
from svr.prior.trend import Trend

DIAGONAL_STEP, FACTOR_STEP = 128, 4096  # Rows that are worked out at one time.
LACK_PROBES, NEGLIGIBLE_LACK = 256, 1e-8
MOST_STORED = 1 << 22  # Entries of the constraints' rows.


class MirroredGram(tube.Gram):
    """The Gram matrix of samples under symmetries, from that of their images, set after set."""

    def __init__(self, images: tube.Gram, shares: Sequence[float]) -> None:
        self._images, self._shares = images, np.array(shares)
        n = images.size // len(shares)
        self._firsts = n * np.arange(len(shares))[:, None]
        self.definite, self.rough_error = images.definite, images.rough_error
        self.first_copy = None if images.first_copy is None else images.first_copy[:n]
        self.diagonal = np.concatenate([self.block(part, part).diagonal() for part in _chunks(n)])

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


class RowGram(tube.Gram):
    """The Gram matrix of blocks of functionals, worked out as it is asked for.

    The first block is the samples, which bring their own source.
    """

    def __init__(self, space: Space, samples: tube.Gram, blocks: Sequence[Functionals]) -> None:
        self._space, self._samples = space, samples
        self._blocks = [block for block in blocks if block.size]
        self._firsts = np.cumsum([0, *(block.size for block in self._blocks)])
        diagonals = [_diagonal(space, block) for block in self._blocks[1:]]
        self.diagonal = np.concatenate([samples.diagonal, *diagonals])
        self.definite, self.rough_error = samples.definite, samples.rough_error
        self._single = samples.rough_error > float(np.finfo(np.float64).eps)
        if samples.first_copy is not None:
            self.first_copy = np.concatenate(
                [samples.first_copy, np.arange(samples.size, self.size)]
            )

    def _split(self, rows: Ints) -> list[tuple[Any, Functionals, bool]]:
        """For each block among `rows`: their places, their functionals, and if they are samples."""
        owners, parts = np.searchsorted(self._firsts, rows, "right") - 1, []
        for k, block in enumerate(self._blocks):
            if len(places := np.flatnonzero(owners == k)):
                run = slice(places[0], places[-1] + 1)
                some = block.take(rows[places] - self._firsts[k])
                parts.append((run if run.stop - run.start == len(places) else places, some, k == 0))
        return parts

    def block(self, rows: Ints, columns: Ints, rough: bool = False) -> Any:
        rough = rough and self._single
        out = np.empty((len(rows), len(columns)), np.float32 if rough else np.float64)
        for (i, left, sampled), (j, right, too) in itertools.product(
            *map(self._split, (rows, columns))
        ):
            place = (i, j) if isinstance(i, slice) or isinstance(j, slice) else np.ix_(i, j)
            if sampled and too:
                out[place] = self._samples.block(rows[i], columns[j], rough)
            else:
                out[place] = self._space.gram(left, right, rough)
        return out

    def multiply(self, rows: Ints, columns: Ints, weights: Floats, rough: bool = False) -> Any:
        out, inner = np.zeros(len(rows)), columns < self._samples.size
        parts = [(right, weights[j]) for j, right, _ in self._split(columns)]
        for i, left, sampled in self._split(rows):
            others = parts[int(inner.any()) :] if sampled else parts
            if others:
                out[i] = self._space.function(others, 0.0).apply(left, rough and self._single)
            if sampled and inner.any():
                out[i] += self._samples.multiply(rows[i], columns[inner], weights[inner], rough)
        return out

    def product(self, beta: Floats) -> Floats:
        # The samples' source outlives this one, and remembers its last product.
        n, every, used = self._samples.size, np.arange(self.size), np.flatnonzero(beta)
        inner, outer = used[used < n], used[used >= n]
        values = self.multiply(every, outer, beta[outer])
        values[:n] += self._samples.product(beta[:n])
        values[n:] += self.multiply(every[n:], inner, beta[inner])
        return values

    def stored(self) -> tube.Gram:
        """The same matrix, with all but the samples' own entries kept in memory."""
        n = self._samples.size
        outer = np.arange(n, self.size)
        cross, corner = self.block(outer, np.arange(n)), self.block(outer, outer)
        return tube.BorderedGram(self._samples, cross, corner)


def _diagonal(space: Space, rows: Functionals) -> Floats:
    parts = (rows.take(part) for part in _chunks(rows.size))
    return np.concatenate([space.gram(part, part).diagonal() for part in parts])


def _chunks(n: int, step: int = DIAGONAL_STEP) -> list[Ints]:
    return np.array_split(np.arange(n), -(-n // step))


class Border:
    """Puts constraints' rows beside the samples, and turns a solution into a function.

    `gram` is that of the samples at `points` without symmetries, and `source` makes its like for
    other points in the kernel's units.
    """

    def __init__(
        self, space: Space, points: Floats, gram: tube.Gram, source: Callable[[Floats], tube.Gram]
    ) -> None:
        self.space, self.points, self._gram = space, Functionals(points), gram
        if space.group:
            shares, images, *_ = zip(*space.images(points), strict=True)
            self._gram = MirroredGram(source(np.vstack(images)), shares)

    def gram(self, blocks: Sequence[Functionals], reused: bool) -> tube.Gram:
        """For the samples and then the blocks. `reused` is whether entries are read many times."""
        if not any(block.size for block in blocks):
            return self._gram
        gram = RowGram(self.space, self._gram, [self.points, *blocks])
        small = gram.size * (gram.size - self.points.size) <= MOST_STORED
        return gram.stored() if reused and small else gram

    def alone(self, blocks: Sequence[Functionals], space: Space) -> tube.Gram:
        """The same without the samples, and perhaps in a space with fewer symmetries."""
        blocks = [block for block in blocks if block.size]
        gram = tube.MatrixGram(np.block([[space.gram(a, b) for b in blocks] for a in blocks]))
        gram.definite = self._gram.definite
        return gram

    def function(
        self, blocks: Sequence[Functionals], solution: tube.Solution, trend: Trend | None
    ) -> Function:
        """The fit, from a solution for the samples and the blocks, and the trend that it lacks."""
        blocks = [self.points, *blocks]
        parts = np.split(solution.beta, np.cumsum([block.size for block in blocks[:-1]]))
        function = self.space.function(list(zip(blocks, parts, strict=True)), solution.intercept)
        return function._replace(trend=trend)


class FactorBorder(Border):
    """The same where the Gram matrix is F F', so that g is an expansion on a few fixed centres.

    These are the landmarks of an approximation or, for the linear kernel, the unit vectors.
    `shapes` has the feature and order of each derivative that is limited somewhere in `domain`.
    """

    def __init__(
        self,
        space: Space,
        points: Floats,
        gram: tube.FactorGram,
        domain: Box,
        shapes: Iterable[tuple[int, int]],
    ) -> None:
        self.space, self.points = space, Functionals(points)
        self._nystrom = gram if isinstance(gram, tube.NystromGram) else None
        self._trends: list[Trend] = []
        if self._nystrom is None:
            self._centres = np.eye(points.shape[1])
        else:
            self._centres = (points[self._nystrom.chosen] - space.shift) / space.scale
        if space.takes_trend:
            self._trends = self._stand_ins(domain, shapes)
        if space.group or self._trends:
            shape = gram.size, len(self._centres) + len(self._trends)
            memory.require(8 * math.prod(shape), "A constrained fit's factor", "Lower rank.")
            F = np.empty(shape)
            for part in _chunks(gram.size, FACTOR_STEP):
                F[part] = self._features([self.points.take(part)], space)
            gram = tube.FactorGram(F)
        self._factor = gram

    def _stand_ins(self, domain: Box, shapes: Iterable[tuple[int, int]]) -> list[Trend]:
        """Trends that stand in for the share of the RBF that the landmarks lack on the domain.

        A few bumps at the data cannot add up to a monotone function on a whole box. The trends are
        the first terms of the RBF's Taylor series, and vanish as the approximation becomes exact.
        """
        probes = Functionals(domain.spread(LACK_PROBES))
        lack = 1 - np.square(self._features([probes], self.space)).sum(axis=1).mean()
        rates = np.sqrt(2 * self.space.kernel.gamma) / self.space.scale
        powers = sorted({(j, k) for j, order in shapes for k in range(1, order + 1)})
        sizes = [(j, k, np.sqrt(max(lack, 0.0) * k) * rates[j] ** k) for j, k in powers]
        return [Trend.of(domain, [size]) for size in sizes if lack > NEGLIGIBLE_LACK]

    def _features(self, blocks: Sequence[Functionals], space: Space) -> Floats:
        """The rows of F for these functionals."""
        blocks, nowhere = [block for block in blocks if block.size], np.zeros_like(space.scale)
        values = np.vstack([space.sections(block, self._centres, nowhere) for block in blocks])
        more = [np.concatenate([trend.apply(block) for block in blocks]) for trend in self._trends]
        return np.column_stack([self._nystrom.features(values) if self._nystrom else values, *more])

    def gram(self, blocks: Sequence[Functionals], reused: bool) -> tube.Gram:
        if not any(block.size for block in blocks):
            return self._factor
        return self._factor.extend(self._features(blocks, self.space))

    def alone(self, blocks: Sequence[Functionals], space: Space) -> tube.Gram:
        return tube.FactorGram(self._features(blocks, space))

    def function(
        self, blocks: Sequence[Functionals], solution: tube.Solution, trend: Trend | None
    ) -> Function:
        assert solution.weights is not None
        weights, amounts = np.split(solution.weights, [len(self._centres)])
        for own, amount in zip(self._trends, amounts, strict=True):
            trend = own.plus(own, amount - 1) if trend is None else trend.plus(own, amount)
        if self._nystrom is not None:
            weights = self._nystrom.coefficients(weights)
        function = self.space.expansion(self._centres, weights, solution.intercept)
        return function._replace(trend=trend)
