"""Screening for a Gram matrix F F' with few columns: Newton's method on a smoothed primal.

The primal has few unknowns: w = F'beta, the intercept b, and with a budget the widening t::

    min  |w|^2 / 2 + budget t + the rows' losses at  F w + offset b

Rounding each loss's corner over a width h makes that differentiable (Madsen and Nielsen 1993), and
the derivatives of the losses are then a feasible beta. Only the rows in a corner curve it, so a
step costs two passes over F. h shrinks until those rows are few enough for a working set.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from ipqp.native.jit import Floats, entry
from ipqp.tall import Tall
from ipqp.tube.conditions import LOWER, LOWER_CAP, LOWER_COST, OFFSET, STIFFNESS, UPPER
from ipqp.tube.table import COSTS, LIMITS, Table

SHRINK = 4.0  # Of h, from one stage to the next.
NARROWEST = 1e-6  # Of h, as a share of the typical distance between targets.
MOST_STEPS = 150  # At one h.
MOST_TRIALS = 30  # In a line search.
FLAT = 0.3  # A line search ends when the slope is this share of its first value.
LOOSE, TIGHT = 0.3, 0.03  # A stage, and the last, end on a step of this share of h.
EXACT = 1e-7  # ... or of the spread, if the loss is smooth by itself.
SAMPLE, SAMPLE_PER_COLUMN = 20_000, 40  # Rows that give the curvature before the last stage.
TYPICAL_ROWS = 500
JITTER = 1e-13


class Guess(NamedTuple):
    weights: Floats
    beta: Floats
    intercept: float
    widening: float
    steps: int


@entry
def _respond(
    lines: Floats, shape: tuple[float, ...], along: Floats, length: float, out: Floats
) -> tuple[float, float, int]:
    """Write each row's beta and curvature to `out`, where its value is along[0] + length along[1].

    Returns the first two derivatives of the losses along that line, and the rows in a corner.
    """
    power, h, hard_cost, widening, rate = shape
    slope, bend, cornered = 0.0, 0.0, 0
    for k in range(lines.shape[1]):
        value = along[0, k] + length * along[1, k]
        below, above = lines[LOWER, k] - value, value - lines[UPPER, k]
        side = 1 if above > below else 0
        sign, excess = 1.0 - 2.0 * side, max(below, above) - widening - length * rate
        cap, cost = lines[LOWER_CAP + side, k], lines[LOWER_COST + side, k]
        excess = excess if excess > 0.0 else 0.0
        curvature = (cost if cost < np.inf else hard_cost) / h
        size, smoothed = curvature * excess, True
        if lines[STIFFNESS, k] > 0.0 and size > 0.0:
            ratio = excess / lines[STIFFNESS, k]
            own = cost * (ratio if power == 1.0 else ratio**power)
            if own <= size:
                size, curvature, smoothed = own, power * own / excess, False
        inside = (size > 0.0) & (size < cap)
        size, curvature, move = min(size, cap), curvature * inside, sign * along[1, k] + rate
        out[0, k], out[1, k] = sign * size, curvature
        slope -= size * move
        bend += curvature * move * move
        cornered += inside & smoothed
    return slope, bend, cornered


class _Primal:
    """The iterate z = [w, b, t], and what the rows make of it."""

    def __init__(self, F: Tall, table: Table, budget: float | None) -> None:
        (n, r), costs = F.shape, table.lines[COSTS]
        self.F, self.table, self.budget = F, table, budget
        self.z, self.h, self.cornered = np.zeros(r + 2), table.spread, n
        self.along, self.response = np.zeros((2, n)), np.empty((2, n))
        self.beta, self.curvature = self.response
        self._border = np.column_stack([table.lines[OFFSET]] * (1 if budget is None else 2))
        self._known, self._pull = np.zeros(n), np.zeros(r)  # A beta, and F' times it.
        self._lots = np.random.default_rng(0).random(n, np.float32)
        soft = costs.max(initial=0.0, where=costs < np.inf)
        self._cost = soft or table.spread / (F.squares.mean() or 1.0)
        # A hard row may have to hold out against many soft ones.
        self._hard_cost = float(soft * n**0.5 or self._cost)

    def respond(self, length: float = 0.0, rate: float = 0.0) -> tuple[float, float]:
        shape = 1.0 / (self.table.r - 1.0), self.h, self._hard_cost, float(self.z[-1]), rate
        *derivatives, self.cornered = _respond(
            self.table.lines, shape, self.along, length, self.response
        )
        return derivatives[0], derivatives[1]

    def direction(self, rough: bool) -> tuple[Floats, float]:
        """Newton's direction, and the objective's slope along it. If `rough`, from a sample."""
        r, beta, offset = self.F.shape[1], self.beta, self.table.lines[OFFSET]
        self._pull += self.F.transposed_times(beta - self._known)
        self._known[:] = beta
        descent = np.append(self._pull - self.z[:r], np.einsum("i,i", offset, beta))
        if self.budget is not None:
            self._border[:, 1] = np.sign(beta)
            descent = np.append(descent, abs(beta).sum() - self.budget)
        curvature, most = self.curvature, max(SAMPLE, SAMPLE_PER_COLUMN * r)
        if rough and (share := most / (np.count_nonzero(curvature) or 1)) < 0.5:
            curvature = np.where(self._lots < share, curvature / share, 0.0)
        H = self.F.moments(curvature, self._border)
        ridge = np.where(np.arange(len(H)) < r, 1.0, 1e-6 * self._cost / self.h)
        np.fill_diagonal(H, H.diagonal() * (1.0 + JITTER) + ridge)
        step = np.zeros(r + 2)
        for size in range(len(H), r, -1):  # The widening stays at zero if it would go below.
            step[size:] = 0.0
            _, step[:size], failed = dposv(H[:size, :size], descent[:size])
            if self.z[-1] > 0.0 or step[-1] >= 0.0:
                break
        return step, np.nan if failed else -float(descent @ step[: len(H)])

    def advance(self, step: Floats, first: float) -> float:
        """Move to near the minimum along a step whose slope is `first`. Return the length."""
        r, rate = self.F.shape[1], float(step[-1])
        self.along[1] = self.F.times(step[:r]) + step[r] * self.table.lines[OFFSET]
        square = float(step[:r] @ step[:r])
        base = float(self.z[:r] @ step[:r]) + (self.budget or 0.0) * rate
        limit = self.z[-1] / -rate if rate < 0.0 else np.inf
        low, high, following = 0.0, np.inf, min(1.0, limit)
        for _ in range(MOST_TRIALS):
            length = float(following)
            slope, bend = self.respond(length, rate)
            slope += base + length * square
            # Far past the minimum, a lopsided loss can be flat too.
            flat = FLAT * first <= slope <= FLAT * min(-first, length * (bend + square))
            if flat or (slope < 0.0 and length == limit):
                break
            low, high = (length, high) if slope < 0.0 else (low, length)
            following = length - slope / (bend + square) if bend + square > 0.0 else np.inf
            if not low < following < min(high, 10 * length):
                following = 10 * length if high == np.inf else (low * high) ** 0.5 or high / 4
            following = min(following, limit)
        self.z += length * step
        self.z[-1] = 0.0 if length == limit else self.z[-1]
        self.along[0] += length * self.along[1]
        return length


def _typical(table: Table) -> float:
    """Like the table's spread, but unmoved by outliers."""
    limits = table.lines[LIMITS, :: -(-table.lines.shape[1] // TYPICAL_ROWS)]
    gaps = abs(np.diff(limits[np.isfinite(limits)]))
    return float(np.median(gaps[gaps > 0])) if gaps.any() else table.spread


def screen(F: Tall, table: Table, budget: float | None, few: int) -> Guess:
    """A guess that leaves about `few` rows in doubt, or fewer."""
    primal, steps, stage_steps = _Primal(F, table, budget), 0, 0
    narrowest = NARROWEST * _typical(table)
    primal.respond()
    while stage_steps < MOST_STEPS:
        exact = not primal.cornered and table.stiffness > 0.0  # No corner has been rounded.
        last = primal.cornered <= few or primal.h < narrowest
        step, slope = primal.direction(rough=not last)
        if not slope < 0.0:
            break
        scale = primal.h**2 * primal.curvature.sum() if primal.cornered else 0.0
        size = (-slope / (scale or abs(primal.beta).sum() * table.spread or 1.0)) ** 0.5
        primal.advance(step, slope)
        steps, stage_steps = steps + 1, stage_steps + 1
        if last and size < (EXACT if exact else TIGHT):
            break
        if not last and size < LOOSE:
            primal.h, stage_steps = primal.h / SHRINK, 0
            primal.respond()
    return Guess(primal.z[:-2], primal.beta, float(primal.z[-2]), float(primal.z[-1]), steps)
