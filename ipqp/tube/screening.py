"""A rough, cheap solve that shows which rows matter.

Each sweep takes a block of rows that fits the processor's cache, runs coordinate descent on it, and
updates the other rows' values. Rows that are far from moving are set aside for a while (the
shrinking of Joachims 1999). Effort is counted, not timed, so the result is reproducible.
"""

import functools
from typing import Any

import numpy as np

from ipqp.native.jit import Floats, Ints
from ipqp.tube import working
from ipqp.tube.conditions import (
    LOWER_CAP,
    OFFSET,
    STIFFNESS,
    UPPER_CAP,
    midpoint,
    slopes,
)
from ipqp.tube.coordinate import SINGLE_FALL, descend
from ipqp.tube.gram import Gram
from ipqp.tube.lanes import BYTES, aligned
from ipqp.tube.table import CAPS, COSTS, LIMITS, Table

P = dict(
    block=768,
    whole=1100,
    steps=4,
    inner=0.2,
    shrink=0.15,
    stay=0.6,
    drop=0.1,
    keep=0.5,
    noise=2,
    tol=1e-3,
    pat=8.0,
    trace=0,
    wsteps=16,
    winner=0.03,
    coarse=0.3,
)
MOST_WIDENINGS = 16
BUDGET_MISS, BUDGET_TOLERANCE = 1e-3, 0.1
LEAST_OFFSET = 1e-6  # A smaller one is taken as zero. The exact solve makes up the difference.


class _Screen:
    """Improves `beta` in place. Rows are divided by `scale`, which makes each offset 0 or 1."""

    def __init__(
        self, gram: Gram, table: Floats, beta: Floats, scale: Floats | None, spread
    ) -> None:
        self.gram, self.table, self.beta, self.scale = gram, table, beta, scale
        self.effort = 0.0  # Rough nanoseconds.
        self.exhausted = False
        self.spread = spread
        self.most_free = 0
        self.sweeps = self.steps = 0

    @functools.cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def change(self, rows: Ints, columns: Ints, step: Floats) -> Any:
        """What a step in beta[columns] adds to the values of `rows`."""
        moved = np.flatnonzero(step)
        columns, step = columns[moved], step[moved]
        self.effort += 0.3 * len(rows) * len(columns)
        if self.scale is None:
            return self.gram.multiply(rows, columns, step, rough=True)
        step /= self.scale[columns]
        return self.gram.multiply(rows, columns, step, rough=True) / self.scale[rows]

    def reduce(self, rows: Ints, values: Floats, goal: float, outermost: bool = False) -> None:
        """Bring the violation among `rows` down to `goal`, and keep their `values` up to date."""
        rise, fall = np.empty((2, len(rows)))
        offset, beta = self.table[OFFSET, rows], self.beta
        moved = rows[:0]
        while not self.exhausted:
            level = midpoint(*slopes(self.table, 2.0, rows, beta, values, rise, fall)) * offset
            up, down = rise - level, level - fall
            worst = np.maximum(up, down)
            violation, free = 2 * worst.max(), np.count_nonzero(rise == fall)
            if P["trace"] > 1:
                print(
                    f"   {len(rows)} free {free} viol {violation:.1e} effort {self.effort / 1e6:.0f} steps {self.steps}"
                )
            if not violation > goal:
                return
            if free > 1.2 * self.most_free:
                working.require_memory(free)
                self.most_free = free
            stay = worst > -P["shrink"] * violation
            count = np.count_nonzero(stay)
            if self.effort > P["pat"] * working.effort(
                free if violation < P["coarse"] * self.spread else max(count, free)
            ):
                self.exhausted = True
            elif count < P["stay"] * len(rows) and len(rows) > P["block"]:
                inner, others, before = rows[stay], ~stay, beta[rows[stay]]
                part = values[stay]
                self.reduce(inner, part, max(0.8 * goal, P["drop"] * violation))
                values[stay] = part
                values[others] += self.change(rows[others], inner, beta[inner] - before)
                moved = np.flatnonzero(stay & (rise == fall))
            else:
                whole = len(rows) <= P["whole"]
                chosen = np.arange(len(rows)) if whole else self.choose(up, down, moved)
                block, before = rows[chosen], beta[rows[chosen]]
                tolerance = max(0.8 * goal, violation * (P["winner"] if whole else P["inner"]))
                self.sweep(block, values[chosen] + level[chosen], tolerance, whole)
                step = beta[block] - before
                moved = chosen[step != 0]
                self.exhausted = not len(moved)
                values += self.change(rows, block, step)

    def choose(self, up: Floats, down: Floats, moved: Ints) -> Ints:
        """The next block: some rows that just moved, and some of the most violated on each side.

        The worst rows tend to lie together, and a block of them alone would mend its own corner at
        the expense of all the others. So the old rows stay, and chance has a say in the new.
        """
        taken = np.zeros(len(up), bool)
        kept = self.random.permutation(moved)[: int(P["keep"] * P["block"])]
        taken[kept] = True
        half = (P["block"] - len(kept)) // 2
        luck = self.random.random(len(up), np.float32) ** P["noise"] + 1e-9
        for side in (up, down):
            score = np.minimum(side, side * luck)
            score[taken] = -np.inf
            taken[np.argpartition(score, -half)[-half:]] = True
        return np.flatnonzero(taken)

    def sweep(self, rows: Ints, values: Floats, tolerance: float, whole: bool) -> None:
        padded = np.concatenate([rows, np.full(-len(rows) % (BYTES // 4), rows[0])])
        K = self.gram.block(padded, padded, rough=True)
        if self.scale is not None:
            K /= np.outer(self.scale[padded], self.scale[padded])
        work = aligned((SINGLE_FALL + 1, len(padded)), np.float32)
        most = len(rows) * (P["wsteps"] if whole else P["steps"])
        K = K.astype(np.float32, copy=False)
        steps = descend(K, self.table, rows, self.beta, values, tolerance, most, work)
        self.effort += 2e5 + 0.5 * K.size + steps * (80 + 0.3 * len(K))
        self.sweeps += 1
        self.steps += steps


def screen(
    gram: Gram, table: Table, beta: Floats, budget: float | None, widening: float
) -> tuple[Floats, float]:
    """Coefficients nearer the optimum than `beta`, which are feasible, and the budget's multiplier.

    A budget is met by searching for the widening at which the fit just uses it up.
    """
    if budget is None:
        return table.snap(_screen(gram, table.lines, beta, table.spread, P["tol"])), 0.0
    narrow, wide, last = 0.0, np.inf, None
    widening = widening or table.spread / 2
    for _ in range(MOST_WIDENINGS):
        miss = abs(last[1]) / budget if last else 1.0
        tolerance = min(max(BUDGET_TOLERANCE * miss, P["tol"]), BUDGET_TOLERANCE)
        beta = _screen(gram, table.widened(widening), beta, table.spread, tolerance)
        excess = abs(beta).sum() - budget
        met = abs(excess) <= BUDGET_MISS * budget or (excess < 0 and not widening)
        if met and tolerance == P["tol"]:
            break
        if tolerance == P["tol"] or abs(excess) > tolerance * budget:
            narrow, wide = (widening, wide) if excess > 0 else (narrow, widening)
        guess = widening * (2.0 if excess > 0 else 0.5)
        if last and (excess - last[1]) * (widening - last[0]) < 0:
            guess = max(widening - excess * (widening - last[0]) / (excess - last[1]), 0.0)
        last = widening, 0.0 if met else excess
        if not met:
            inside = narrow <= guess <= min(wide, 4 * widening + table.spread)
            widening = guess if inside else (narrow + min(wide, 3 * widening)) / 2
    return table.within(budget, table.snap(beta)), widening


def _screen(gram: Gram, table: Floats, beta: Floats, spread: float, tolerance: float) -> Floats:
    values, scale = gram.product(beta), None
    offset = table[OFFSET]
    if ((offset != 0) & (offset != 1)).any():
        scale = np.where(abs(offset) < LEAST_OFFSET, 1.0, offset)
        table, values = _divided(table, scale), values / scale
    run = _Screen(gram, table, beta.copy() if scale is None else beta * scale, scale, spread)
    rows = np.flatnonzero(table[LOWER_CAP] + table[UPPER_CAP])
    if len(rows):
        run.reduce(rows, values[rows], tolerance * spread)
    if P["trace"]:
        print(
            "  screen: effort",
            run.effort // 1e5 / 10,
            "sweeps",
            run.sweeps,
            "steps",
            run.steps,
            "exhausted",
            run.exhausted,
        )
    if not np.isfinite(run.beta).all():
        return beta
    return run.beta if scale is None else run.beta / scale


def _divided(table: Floats, scale: Floats) -> Floats:
    """The table of the same rows, each divided by its entry of `scale`."""
    table = table.copy()
    table[LIMITS] /= scale
    table[COSTS] *= abs(scale)
    table[CAPS] *= abs(scale)
    table[STIFFNESS] /= abs(scale)
    table[OFFSET] = table[OFFSET] == scale
    for sides in (LIMITS, COSTS, CAPS):
        table[sides] = np.where(scale < 0, table[sides][::-1], table[sides])
    return table
