"""A rough, cheap solve that shows which rows matter.

Each sweep takes a block of rows that fits the processor's cache, runs coordinate descent on it, and
updates the other rows' values. Rows that are far from moving are set aside for a while (the
shrinking of Joachims 1999). Effort is counted, not timed, so the result is reproducible.
"""

import functools
import math
from typing import Any

import numpy as np
from scipy.linalg.blas import sger

from ipqp.native.jit import Floats, Ints
from ipqp.tube import working
from ipqp.tube.conditions import DOWN, EITHER, OFFSET, STIFFNESS, UP, is_free, snap, violations
from ipqp.tube.coordinate import descend
from ipqp.tube.gram import Gram
from ipqp.tube.lanes import BYTES, TAG_BITS
from ipqp.tube.sources import combination
from ipqp.tube.table import CAPS, COSTS, LIMITS, SIGNS, Table

# Violations, over the spread of the limits.
GOAL = 5e-4  # From here the exact solve takes a few factorizations.
FINE_GOAL = 3e-6  # From here it takes one.
BASIN = 0.01  # From further than this, it is no quicker than from a cold start.
# The effort that halving the violation may take: in factorizations in the basin, else in solves.
BASIN_PATIENCE, PATIENCE = 2.0, 1.0
WIDEST_REACH = 3e5  # Coefficients that move a value this far are beyond float32.
OVERSHOOT = 0.8  # A part is solved to this share of the goal, so that the whole then meets it.

SMALLEST_BLOCK, LARGEST_BLOCK = 768, 1 << TAG_BITS
BLOCK_SHARE = 1 / 32  # Of the rows. A smaller block would take longer to choose than to sweep.
KEPT = 0.4  # The share of a block that may stay for the next.
FEW_ROWS = 256  # These get a single sweep.
# A sweep's steps for each row, and the share of the violation at which it ends. The second of each
# is for a block that holds all the rows.
LAPS, DROPS, FEW_ROWS_LAPS = (4, 16), (0.15, 0.03), 100

IDLE = 0.5  # A row is idle if it is this share of the worst violation away from moving.
BUSY_SHARE = 0.7  # Idle rows are set aside when the others are fewer than this share ...
ASIDE_DROP = 0.2  # ... until the violation has fallen to this share.
# Screening that gave up starts again, so many times, if the idle rows have become this much worse.
MOST_REVIVALS, WOKEN = 8, 2.0
MEMORY_GROWTH = 1.2  # Memory is checked each time that the free rows have grown by this factor.

LEAST_OFFSET = 1e-6  # A smaller one is taken as zero. The exact solve makes up the difference.
FIRST_WIDENING = 0.2  # The guess at a budget's multiplier, over the spread of the limits.
REACH = 0.5  # A sweep is asked to take up, or give back, at most this share of what it could.
FIRMNESS = 30.0  # A miss of the block's whole room moves the multiplier by this many spreads.


class _Screen:
    """Improves `beta` in place. Rows are divided by `scale`, which makes each offset 0 or 1."""

    one_sweep = True  # Whether that is enough for a few rows.

    def __init__(self, gram: Gram, table: Table, widening: float, beta: Floats) -> None:
        self.gram, self.r, self.spread, self.widening = gram, table.r, table.spread, widening
        self.lines, self.beta, self.scale = table.widened(widening), beta.copy(), None
        if not table.plain:
            offset = self.lines[OFFSET]
            self.scale = np.where(abs(offset) < LEAST_OFFSET, 1.0, offset)
            self.lines, self.beta = _divided(self.lines, self.scale), beta * self.scale
        self.effort = 0.0  # Rough nanoseconds.
        self.record, self.record_effort = math.inf, 0.0  # When the violation last halved.
        self.free = self.most_free = 0
        self.exhausted, self.worst, self.revivals = False, math.inf, MOST_REVIVALS

    @functools.cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def run(self, rows: Ints, values: Floats) -> Floats:
        """The screened coefficients, from K beta and the rows that can move."""
        values = (values if self.scale is None else values / self.scale)[rows]
        if len(rows) <= FEW_ROWS and self.one_sweep:
            self.sweep(rows, values, GOAL * self.spread, FEW_ROWS_LAPS)
        else:
            self.reduce(rows, values, GOAL * self.spread)
            if self.effort < working.factor_effort(self.free):
                self.reduce(rows, values, FINE_GOAL * self.spread)
        return self.beta if self.scale is None else self.beta / self.scale

    def reduce(self, rows: Ints, values: Floats, goal: float) -> None:
        """Bring the violation among `rows` down to `goal`, and keep their `values` up to date."""
        wants, beta, moved = np.empty((EITHER + 1, len(rows))), self.beta, rows[:0]
        while not self.exhausted:
            _, worst, self.free = violations(self.lines, self.r, rows, beta, values, np.nan, wants)
            if not worst > goal:
                return
            self.worst = worst
            busy = wants[EITHER] > -IDLE * worst
            count = int(np.count_nonzero(busy))
            if self.gives_up(worst, count):
                self.exhausted = True
            elif count < BUSY_SHARE * len(rows) and len(rows) > SMALLEST_BLOCK:
                inner, part, idle = rows[busy], values[busy], ~busy
                before = beta[inner]
                self.reduce(inner, part, max(OVERSHOOT * goal, ASIDE_DROP * worst))
                values[busy] = part
                values[idle] += self.change(rows[idle], inner, beta[inner] - before)
                moved = np.flatnonzero(is_free(wants, beta[rows]))
                if self.exhausted and self.revivals:
                    after = violations(self.lines, self.r, rows, beta, values, np.nan, wants)[1]
                    if after > WOKEN * self.worst:
                        self.exhausted, self.record = False, math.inf
                        self.revivals -= 1
            else:
                whole = len(rows) <= LARGEST_BLOCK
                tolerance = max(OVERSHOOT * goal, DROPS[whole] * worst)
                chosen = np.arange(len(rows)) if whole else self.choose(wants, moved, tolerance)
                block = rows[chosen]
                before = beta[block]
                K = self.sweep(block, values[chosen], tolerance, LAPS[whole])
                step = beta[block] - before
                moved = chosen[step != 0]
                self.exhausted = not len(moved)
                if whole:
                    values += combination(K, moved, step[moved])[: len(rows)]
                else:
                    values += self.change(rows, block, step)

    def gives_up(self, worst: float, busy: int) -> bool:
        """Whether halving the violation has become dearer than what it saves the exact solve."""
        if self.free > MEMORY_GROWTH * self.most_free:
            working.require_memory(self.free)
            self.most_free = self.free
        if worst < self.record / 2:
            self.record, self.record_effort = worst, self.effort
        spent, near = self.effort - self.record_effort, worst < BASIN * self.spread
        if near and spent > BASIN_PATIENCE * working.factor_effort(self.free):
            return True
        fewest = min(SMALLEST_BLOCK, len(self.beta) // 2)  # Many idle rows may yet wake.
        return spent > PATIENCE * working.effort(max(busy, fewest))

    def choose(self, wants: Floats, moved: Ints, tolerance: float) -> Ints:
        """The next block: some rows that just moved, and some of the most violated on each side.

        The worst rows tend to lie together, and a block of them alone would mend its own corner at
        the expense of all the others. So the old rows stay, and chance has a say in the new.
        """
        taken = np.zeros(wants.shape[1], bool)
        size = min(max(self.free, int(BLOCK_SHARE * len(taken)), SMALLEST_BLOCK), LARGEST_BLOCK)
        kept = self.random.permutation(moved)[: int(KEPT * size)]
        taken[kept] = True
        half = (size - len(kept)) // 2
        luck = (1 - self.random.random(len(taken), np.float32)) ** 2
        for side in wants[UP], wants[DOWN]:
            score = np.minimum(side, side * luck) + tolerance * (side > tolerance)
            score[taken] = -np.inf
            taken[np.argpartition(score, -half)[-half:]] = True
        return np.flatnonzero(taken)

    def sweep(self, rows: Ints, values: Floats, tolerance: float, laps: int) -> Any:
        """Run coordinate descent on a block, for at most `laps` steps a row. Returns its K."""
        padded = np.concatenate([rows, rows[:1].repeat(-len(rows) % (BYTES // 4))])
        K = self.gram.square(padded)
        if self.scale is not None:
            scale = self.scale[padded].astype(np.float32)
            K = K / np.outer(scale, scale)
        steps = self.descend(K, rows, values, tolerance, laps * len(rows))
        self.effort += 3e5 + K.size + steps * (100 + 0.4 * len(K))
        return K

    def descend(self, K: Any, rows: Ints, values: Floats, tolerance: float, most: int) -> int:
        return descend(K, self.lines, self.r, rows, self.beta, values, tolerance, most)

    def change(self, rows: Ints, columns: Ints, step: Floats) -> Any:
        """What a step in beta[columns] adds to the values of `rows`."""
        moved = step.nonzero()[0]
        columns, step = columns[moved], step[moved]
        self.effort += 0.4 * len(rows) * len(columns)
        if self.scale is None:
            return self.gram.multiply(rows, columns, step, rough=True)
        step /= self.scale[columns]
        return self.gram.multiply(rows, columns, step, rough=True) / self.scale[rows]


class _Budgeted(_Screen):
    """Keeps sum |beta| within a budget, whose multiplier widens the limits of every row.

    A sweep holds each row to one side of zero, so that the sum is linear: s'beta. The budget then
    enters as in the method of multipliers, by adding a multiple of s s' to the block of K.
    """

    one_sweep = False

    def __init__(self, gram: Gram, table: Table, widening: float, beta: Floats, budget: float):
        super().__init__(gram, table, widening, beta)
        self.budget, self.lines = budget, self.lines.copy()
        self.share = np.ones(len(beta)) if self.scale is None else 1 / abs(self.scale)

    def descend(self, K: Any, rows: Ints, values: Floats, tolerance: float, most: int) -> int:
        spent = (abs(self.beta) * self.share).sum()
        if not spent or (spent < self.budget and not self.widening):
            steps, widening = super().descend(K, rows, values, tolerance, most), self.widening
        else:
            steps, widening = self.hold(K, rows, values, tolerance, most, self.budget - spent)
        # A block cannot always make up the whole difference. This draws in the other rows.
        used = (abs(self.beta) * self.share).sum() / self.budget
        widening = max(widening, 0.0) * min(used, 2.0)
        self.lines[LIMITS] -= SIGNS * ((widening - self.widening) * self.share)
        self.widening = float(widening)
        return steps

    def hold(
        self, K: Any, rows: Ints, values: Floats, tolerance: float, most: int, spare: float
    ) -> tuple[int, float]:
        """Descend while the block takes up `spare`. Returns the steps and the new multiplier."""
        m, own, lines = len(rows), self.beta[rows], self.lines.take(rows, axis=1)
        wants, line = np.empty((EITHER + 1, m)), np.zeros(len(K), np.float32)
        violations(self.lines, self.r, rows, self.beta, values, np.nan, wants)
        rising = np.where(own, own > 0, wants[UP] > wants[DOWN])
        lines[CAPS] = np.where([rising, ~rising], lines[CAPS], 0.0)
        s = np.where(rising, 1.0, -1.0) * self.share[rows]
        held, room = (s * own).sum(), min((lines[CAPS] * abs(s)).sum(), self.budget)
        wanted = min(max(spare, -REACH * held), REACH * max(room - held, 0.0))
        firmness = FIRMNESS * self.spread / room
        line[:m] = s * firmness**0.5
        K = sger(1.0, line, line, a=K.T).T
        values = values - firmness * wanted * s
        steps = descend(K, lines, self.r, np.arange(m), own, values, tolerance, most)
        self.beta[rows] = own
        return steps, self.widening + firmness * ((s * own).sum() - held - wanted)


def screen(
    gram: Gram, table: Table, beta: Floats, budget: float | None, widening: float
) -> tuple[Floats, float]:
    """Feasible coefficients nearer the optimum than `beta`, and the budget's multiplier."""
    if abs(beta).max() * gram.diagonal.mean() > WIDEST_REACH * table.spread:
        return beta, widening
    if budget is None:
        run = _Screen(gram, table, 0.0, beta)
    else:
        run = _Budgeted(gram, table, widening or FIRST_WIDENING * table.spread, beta, budget)
    with np.errstate(all="ignore"):  # What overflows float32 is left to the exact solve.
        better = run.run(table.live, gram.product(beta))
    if math.isfinite(better.sum() + run.widening):
        beta, widening = better, run.widening
        snap(table.lines, beta)
    return beta if budget is None else table.within(budget, beta), widening


def _divided(lines: Floats, scale: Floats) -> Floats:
    """The table of the same rows, each divided by its entry of `scale`."""
    lines = lines.copy()
    lines[LIMITS] /= scale
    lines[COSTS] *= abs(scale)
    lines[CAPS] *= abs(scale)
    lines[STIFFNESS] /= abs(scale)
    lines[OFFSET] = lines[OFFSET] == scale
    for sides in (LIMITS, COSTS, CAPS):
        lines[sides] = np.where(scale < 0, lines[sides][::-1], lines[sides])
    return lines
