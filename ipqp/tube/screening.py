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
from ipqp.tube.lanes import BYTES
from ipqp.tube.table import CAPS, COSTS, LIMITS, SIGNS, Table

P = dict(block=1280, whole=2048, steps=4, inner=0.15, shrink=0.5, stay=0.7, drop=0.2, keep=0.5, noise=2, tol=5e-4, pat=4.0, trace=0, wsteps=16, winner=0.03, basin=0.01, fac=4.0, tiny=256, tsteps=100)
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
        self.effort = 0.0  # Rough nanoseconds since the violation last fell to half of `record`.
        self.record = math.inf
        self.most_free = 0
        self.exhausted = False
        self.sweeps = self.steps = 0

    @functools.cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def run(self, rows: Ints, values: Floats, goal: float) -> Floats:
        """The screened coefficients, from K beta and the rows that can move."""
        values = (values if self.scale is None else values / self.scale)[rows]
        if len(rows) <= P["tiny"] and self.one_sweep:
            self.sweep(rows, values, goal, P["tsteps"])
        else:
            self.reduce(rows, values, goal)
        if P["trace"]:
            print("  screen: sweeps", self.sweeps, "steps", self.steps, "exhausted", self.exhausted)
        return self.beta if self.scale is None else self.beta / self.scale

    def reduce(self, rows: Ints, values: Floats, goal: float) -> None:
        """Bring the violation among `rows` down to `goal`, and keep their `values` up to date."""
        wants, beta, moved = np.empty((EITHER + 1, len(rows))), self.beta, rows[:0]
        while not self.exhausted:
            _, worst, free = violations(self.lines, self.r, rows, beta, values, np.nan, wants)
            if not worst > goal:
                return
            stay = wants[EITHER] > -P["shrink"] * worst
            count = np.count_nonzero(stay)
            if P["trace"] > 1:
                print(f"   {len(rows)} free {free} stay {count} viol {worst:.1e} effort {self.effort/1e6:.0f} steps {self.steps}")
            if self.gives_up(worst, free, count):
                self.exhausted = True
            elif count < P["stay"] * len(rows) and len(rows) > P["block"]:
                inner, part, others = rows[stay], values[stay], ~stay
                before = beta[inner]
                self.reduce(inner, part, max(0.8 * goal, P["drop"] * worst))
                values[stay] = part
                values[others] += self.change(rows[others], inner, beta[inner] - before)
                moved = np.flatnonzero(is_free(wants, beta[rows]))
            else:
                whole = len(rows) <= P["whole"]
                chosen = np.arange(len(rows)) if whole else self.choose(wants, moved)
                block = rows[chosen]
                before = beta[block]
                tolerance = max(0.8 * goal, worst * (P["winner"] if whole else P["inner"]))
                self.sweep(block, values[chosen], tolerance, P["wsteps"] if whole else P["steps"])
                step = beta[block] - before
                moved = chosen[step != 0]
                self.exhausted = not len(moved)
                values += self.change(rows, block, step)

    def gives_up(self, worst: float, free: int, unsettled: int) -> bool:
        """Whether halving the violation has become dearer than what it saves the exact solve."""
        if free > 1.2 * self.most_free:
            working.require_memory(free)
            self.most_free = free
        if worst < 0.5 * self.record:
            self.record, self.effort = worst, 0.0
        if worst < P["basin"] * self.spread and self.effort > P["fac"] * working.factor_effort(free):
            return True
        return self.effort > P["pat"] * working.effort(unsettled)

    def choose(self, wants: Floats, moved: Ints) -> Ints:
        """The next block: some rows that just moved, and some of the most violated on each side.

        The worst rows tend to lie together, and a block of them alone would mend its own corner at
        the expense of all the others. So the old rows stay, and chance has a say in the new.
        """
        taken = np.zeros(wants.shape[1], bool)
        kept = self.random.permutation(moved)[: int(P["keep"] * P["block"])]
        taken[kept] = True
        half = (P["block"] - len(kept)) // 2
        luck = self.random.random(len(taken), np.float32) ** P["noise"] + 1e-9
        for side in wants[UP], wants[DOWN]:
            score = np.minimum(side, side * luck)
            score[taken] = -np.inf
            taken[np.argpartition(score, -half)[-half:]] = True
        return np.flatnonzero(taken)

    def sweep(self, rows: Ints, values: Floats, tolerance: float, laps: int) -> None:
        """Run coordinate descent on a block, for at most `laps` steps a row."""
        padded = np.concatenate([rows, rows[:1].repeat(-len(rows) % (BYTES // 4))])
        K = self.gram.block(padded, padded, rough=True)
        if self.scale is not None:
            K /= np.outer(self.scale[padded], self.scale[padded])
        K, most = K.astype(np.float32, copy=False), laps * len(rows)
        steps = self.descend(K, rows, values, tolerance, most)
        self.effort += 3e5 + K.size + steps * (100 + 0.4 * len(K))
        self.sweeps += 1; self.steps += steps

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
        sger(1.0, line, line, a=K.T, overwrite_a=True)
        values = values - firmness * wanted * s
        steps = descend(K, lines, self.r, np.arange(m), own, values, tolerance, most)
        self.beta[rows] = own
        return steps, self.widening + firmness * ((s * own).sum() - held - wanted)


def screen(
    gram: Gram, table: Table, beta: Floats, budget: float | None, widening: float
) -> tuple[Floats, float]:
    """Feasible coefficients nearer the optimum than `beta`, and the budget's multiplier."""
    if budget is None:
        run = _Screen(gram, table, 0.0, beta)
    else:
        run = _Budgeted(gram, table, widening or FIRST_WIDENING * table.spread, beta, budget)
    with np.errstate(all="ignore"):  # What overflows float32 is left to the exact solve.
        better = run.run(table.live, gram.product(beta), P["tol"] * table.spread)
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
