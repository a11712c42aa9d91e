"""A rough solve from a nearby start, for a caller whose rows change a little at a time.

Coordinate descent is slow when many free rows are nearly dependent, and the exact solve factors
them several times. Here they are factored once, in float32 and with a proximal term, and rows that
want to move are appended to that factor. Block pivoting then finds which of them end on a bound:
each is held there by a multiplier, through a small Schur complement.
"""

from typing import Any

import numpy as np
from scipy.linalg.blas import sgemm, sgemv, ssyrk, strsm, strsv
from scipy.linalg.lapack import dposv, spotrf

from ipqp.native.jit import Floats, Ints
from ipqp.tube import conditions as row
from ipqp.tube.gram import Gram
from ipqp.tube.problem import Loss, Rows, Solution
from ipqp.tube.table import Table
from ipqp.tube.working import require_memory

# The proximal term, as a share of the diagonal, goes with the start's relative error. The least
# outweighs the rounding of float32, and more keeps the pivoting of a long step from cycling.
PROXIMAL, LEAST_PROXIMAL, MOST_PROXIMAL = 8e-3, 2e-4, 4e-3
MOST_PASSES = 8
PIVOTS = 10  # After this many steps no row is let go, which makes the rest finite.
MOST_NEWCOMERS = 1500  # With more violated rows than this, the start is not near.
LEAST_GAIN = 0.5  # A solve that leaves more than this share of the error has failed.


class _Breakdown(ArithmeticError):
    """A matrix that should be positive definite is not, in this precision."""


class _Factor:
    """The Cholesky factor L of the working rows' matrix, in block rows, and some of its inverse.

    Column 0 of `_columns` is L^-1 offset. The others are L^-1 e_k, for rows that have been held.
    """

    def __init__(self, gram: Gram, diagonal: Floats, offset: Floats) -> None:
        self._gram, self._diagonal, self._offset = gram, diagonal, offset
        self._blocks: list[tuple[Ints, slice, list[Any], Any]] = []
        self.rows = self._places = np.empty(0, np.int64)
        self._columns: Any = np.empty((0, 1), np.float32)
        self._products = np.empty((1, 1))

    def _entries(self, rows: Ints, columns: Ints) -> Any:
        return np.asarray(self._gram.block(columns, rows, rough=True), np.float32).T

    def append(self, rows: Ints) -> None:
        if not len(rows):
            return
        require_memory(len(self.rows) + len(rows))
        own = self._entries(rows, rows)
        left: list[Any] = []
        own[np.diag_indices(len(rows))] += self._diagonal[rows]
        for others, _, before, triangle in self._blocks:
            part = self._entries(rows, others)
            for ours, theirs in zip(left, before, strict=True):
                part = sgemm(-1.0, ours, theirs, 1.0, part, trans_b=True, overwrite_c=True)
            left.append(strsm(1.0, triangle, part, side=1, lower=1, trans_a=1, overwrite_b=True))
            own = ssyrk(-1.0, left[-1], 1.0, own, lower=1, overwrite_c=True)
        own, failed = spotrf(own, lower=1, clean=0, overwrite_a=True)
        if failed:
            raise _Breakdown
        span = slice(len(self.rows), len(self.rows) + len(rows))
        self._blocks.append((rows, span, left, own))
        self.rows = np.concatenate([self.rows, rows])
        self._places = np.concatenate([self._places, np.zeros(len(rows), np.int64)])
        columns = np.zeros((len(self.rows), self._columns.shape[1]), np.float32, order="F")
        columns[: span.start], columns[span, 0] = self._columns, self._offset[rows]
        self._columns = self._forward(columns, len(self._blocks) - 1)
        self._products = sgemm(1.0, self._columns, self._columns, trans_a=True).astype(float)

    def _forward(self, B: Any, first: int = 0) -> Any:
        """L^-1 B, in place. The rows before block `first` are done already."""
        for _, span, left, triangle in self._blocks[first:]:
            for part, (_, known, *_) in zip(left, self._blocks, strict=False):
                if (used := np.flatnonzero(B[known].any(axis=0))).size:
                    B[span, : used[-1] + 1] -= sgemm(1.0, part, B[known, : used[-1] + 1])
            if (used := np.flatnonzero(B[span].any(axis=0))).size:
                B[span, : used[-1] + 1] = strsm(1.0, triangle, B[span, : used[-1] + 1], lower=1)
        return B

    def forward(self, v: Floats) -> Any:
        y = v.astype(np.float32)
        for _, span, left, triangle in self._blocks:
            for part, (_, known, *_) in zip(left, self._blocks, strict=False):
                y[span] -= sgemv(1.0, part, y[known])
            y[span] = strsv(triangle, y[span], lower=1)
        return y

    def step(self, y: Any, held: Ints, targets: Floats) -> tuple[Floats, Floats]:
        """The step for the residual L y, with offset'step and step[held] equal to `targets`.

        The multipliers of these conditions come second.
        """
        if len(new := held[self._places[held] == 0]):
            self._places[new] = self._columns.shape[1] + np.arange(len(new))
            units = np.zeros((len(self.rows), len(new)), np.float32, order="F")
            units[new, np.arange(len(new))] = 1.0
            self._columns = np.concatenate([self._columns.T, self._forward(units).T]).T
            across = sgemm(1.0, self._columns, units, trans_a=True)
            self._products = np.block([[self._products, across[: -len(new)]], [across.T]])
        places = np.concatenate([[0], self._places[held]])
        schur = self._products.take(places, axis=0).take(places, axis=1)
        schur[0, 0] = schur[0, 0] or 1.0  # No working row has an offset.
        right = sgemv(1.0, self._columns, y, trans=True)[places] - targets
        _, multipliers, failed = dposv(schur.T, right, lower=1, overwrite_a=True)
        if failed:
            raise _Breakdown
        weights = np.zeros(self._columns.shape[1], np.float32)
        weights[places] = multipliers
        x = sgemv(-1.0, self._columns, weights, 1.0, y)
        for _, span, left, triangle in reversed(self._blocks):
            x[span] = strsv(triangle, x[span], lower=1, trans=1)
            for part, (_, known, *_) in zip(left, self._blocks, strict=False):
                x[known] -= sgemv(1.0, part, x[span], trans=True)
        return x.astype(float), multipliers


def approach(
    gram: Gram,
    rows: Rows,
    loss: Loss,
    start: Floats,
    intercept: float,
    tolerance: float,
    gain: float,
) -> Solution | None:
    """Improve a fit until no row's optimality condition is out by much more than `tolerance`.

    It also stops once the worst of them is down to `gain` times what it was. The result proves
    nothing: it is a start for `solve`. It is None where this method does not serve, or makes too
    little progress.
    """
    if gram.factored or not gram.definite or (table := Table(gram, rows, loss)).r != 2:
        return None
    lines, beta, intercept = table.lines, table.adopt(start), intercept - table.shift
    costs = np.maximum(lines[row.LOWER_COST], lines[row.UPPER_COST])
    stiffness = lines[row.STIFFNESS] / np.where(costs > 0, costs, 1.0)
    every, wants, outside = np.arange(gram.size), np.empty((3, gram.size)), gram.diagonal > 0
    values = _product(gram, beta, tolerance)
    intercept, first, _ = row.violations(lines, 2.0, every, beta, values, intercept, wants)
    proximal = np.clip(PROXIMAL * first / table.spread, LEAST_PROXIMAL, MOST_PROXIMAL)
    factor, worst = _Factor(gram, proximal * gram.diagonal + stiffness, lines[row.OFFSET]), first
    for passes in range(MOST_PASSES):
        free = row.is_free(wants, beta)
        newcomers = np.flatnonzero(outside & ~free & (wants[row.EITHER] > 0))
        if len(newcomers) > MOST_NEWCOMERS:
            return None
        try:
            factor.append(np.flatnonzero(outside & free))
            factor.append(newcomers)
            if not len(working := factor.rows):
                break
            outside[working] = False
            step, shift, residual = _pivot(factor, lines, beta, wants, bool(passes))
        except _Breakdown:
            return None
        trial = beta.copy()
        trial[working] += step
        row.snap(lines, trial)
        moved = values + _product(gram, trial - beta, tolerance)
        # Pivoting that was cut short can overshoot: then stop at the lowest point on the way.
        fall = (residual * step).sum()
        bend = (step * ((moved - values)[working] + stiffness[working] * step)).sum()
        if not fall > 0:
            break
        if 2 * fall < bend:
            share = fall / bend
            trial, moved = beta + share * (trial - beta), values + share * (moved - values)
            shift *= share
        beta, values, intercept = trial, moved, intercept + shift
        intercept, worst, _ = row.violations(lines, 2.0, every, beta, values, intercept, wants)
        if worst <= max(tolerance, gain * first):
            break
    if not worst <= max(tolerance, LEAST_GAIN * first):
        return None
    objective, gap, _ = row.measure(lines, 2.0, beta, values, intercept)
    intercept += table.shift
    values = values + intercept * lines[row.OFFSET]
    gap /= abs(objective) + 1.0
    return Solution(table.split(beta), intercept, values, gap, objective, 0, 0.0, False)


def _product(gram: Gram, beta: Floats, tolerance: float) -> Floats:
    """K beta, in float32 if that is accurate to `tolerance`."""
    used = np.flatnonzero(beta)
    size = np.sqrt((beta * beta * gram.diagonal).sum() * gram.diagonal.max())
    rough = gram.rough_error * size < tolerance
    return gram.multiply(np.arange(gram.size), used, beta[used], rough)


def _pivot(
    factor: _Factor, lines: Floats, beta: Floats, wants: Floats, settled: bool
) -> tuple[Floats, float, Floats]:
    """The best step of the working rows and of the intercept, and the residual that it is for.

    Each coefficient keeps its sign, unless its row has no kink at zero.
    """
    balance = -(lines[row.OFFSET] * beta).sum()
    lines, beta, (up, down, either) = (
        lines[:, factor.rows],
        beta[factor.rows],
        wants[:, factor.rows],
    )
    positive, smooth = (
        np.where(beta != 0, beta > 0, up > down),
        lines[row.LOWER] == lines[row.UPPER],
    )
    least = np.where(positive & ~smooth, 0.0, -lines[row.UPPER_CAP]) - beta
    most = np.where(positive | smooth, lines[row.LOWER_CAP], 0.0) - beta
    residual = np.where(np.where(positive, up > -np.inf, down == -np.inf), up, -down)
    residual[~np.isfinite(residual)] = 0.0
    side = np.where(settled & (either < 0), np.where(least == 0, -1, 1), 0)
    y = factor.forward(residual)
    for pivots in range(len(beta) + PIVOTS + 1):
        held = np.flatnonzero(side)
        ends = np.where(side[held] < 0, least[held], most[held])
        step, multipliers = factor.step(y, held, np.concatenate([[balance], ends]))
        step[held] = ends
        below, above = step < least, step > most
        released = held[multipliers[1:] * side[held] < 0] if pivots < PIVOTS else held[:0]
        if not (below.any() or above.any() or len(released)):
            break
        side[below], side[above], side[released] = -1, 1, 0
    return step, float(multipliers[0]), residual
