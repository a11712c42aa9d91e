"""The outer loop: screen, solve a working set exactly, and measure the gap over all rows."""

from typing import NamedTuple

import numpy as np

from ipqp.native.jit import Floats, Ints
from ipqp.tube import working
from ipqp.tube.conditions import EITHER, OFFSET, is_free, measure, midpoint, violations
from ipqp.tube.gram import EPS, Gram
from ipqp.tube.screening import screen
from ipqp.tube.table import CAPS, LIMITS, SIGNS, Table

MOST_ROUNDS = 200
MOST_STALLS = 2  # Rounds in a row that bring no new row, and leave over GAIN of the gap.
GAIN = 0.3
WORST_KEPT = 1e-4  # The widest relative gap of a fit that rounding has stopped.
DAMPING = 1e-14  # A wider stall is blamed on a singular K. Each one damps ten times more than this.
NEWTON_ROUNDS = 30  # For the power loss a round is a Newton step, whose gap may even widen.
ROUND_ITERATIONS = 200
MARGIN, TIGHTENING = 0.1, 0.01  # The solver's tolerance over `tol`, and its change at a stall.
LOST = 0.01  # Rounding of this share of the spread, in the values, leaves nothing to gain.
SMALL = 256  # Up to this many rows are all in the working set.
SPARE, SPARE_SHARE = 32, 0.1  # Rows beyond the free and the violated ones in a working set.
NEWCOMERS = 400  # Violated rows join up to this many at a time, or as many as are free.


class State(NamedTuple):
    """Coefficients with all that is known about them."""

    beta: Floats
    values: Floats  # K beta.
    intercept: float
    widening: float
    wants: Floats  # See `violations`.
    free: int
    objective: float
    gap: float
    breach: float
    weights: Floats | None = None


def iterate(
    gram: Gram,
    table: Table,
    beta: Floats,
    budget: float | None,
    tol: float,
    max_iter: int | None,
    verbose: bool,
) -> tuple[State, int]:
    """The best state that the rounds reach, and the solver's iterations in all."""
    whole = len(table.live) <= SMALL
    rows, values = table.live if whole else table.live[:0], None
    screening, widening = True, 0.0
    best, least, iterations, stalls = None, np.inf, 0, 0
    for number in range(1, MOST_ROUNDS + 1):
        if screening:
            beta, widening = screen(gram, table, beta, budget, widening)
        if not whole:
            if screening:
                state = assess(gram.product(beta), table, beta, budget, widening)
            rows, values = choose(state, table.live, rows), state.values
        most = min(ROUND_ITERATIONS, (max_iter or np.inf) - iterations)
        accuracy = MARGIN * tol * TIGHTENING**stalls
        settings = {"eps_rel": accuracy, "eps_abs": accuracy * table.unit, "max_iter": int(most)}
        warm = not stalls and bool(beta.any())
        adrift = stalls and least > WORST_KEPT and not table.has_hard
        damping = DAMPING * 10**stalls if adrift else 0.0
        outcome = working.solve(
            gram, table, rows, beta, values, budget, widening, warm, settings, damping
        )
        beta, intercept = outcome.beta, outcome.intercept
        state = assess(gram.product(beta), table, beta, budget, outcome.widening, intercept)
        widening, error = state.widening, relative_error(state, table)
        iterations += outcome.iterations
        if verbose:
            report(number, rows, outcome.iterations, state, error)
        gained = error < GAIN * least < np.inf or (table.r != 2 and number < NEWTON_ROUNDS)
        if best is None or error < least:
            best, least = state, error
        if error <= tol or iterations >= (max_iter or np.inf):
            break
        if EPS * abs(beta * gram.diagonal).max() > LOST * table.spread:
            break
        violation = state.wants[EITHER]
        outside = int(np.count_nonzero(violation > violation[rows].max(initial=0.0)))
        stalls = 0 if outside or gained else stalls + 1
        if stalls > MOST_STALLS:
            break
        screening = outside > max(NEWCOMERS, state.free)
    assert best is not None
    return best, iterations


def report(number: int, rows: Ints, iterations: int, state: State, error: float) -> None:
    print(
        f"round {number}: {len(rows):,} of {len(state.beta):,} rows, {iterations} "
        f"iterations, objective {state.objective:.9g}, gap {error:.1e}"
    )


def relative_error(state: State, table: Table, hardness: float = 1.0) -> float:
    """The relative gap, in a form that is no laxer when the targets are small."""
    gap = state.gap / (abs(state.objective) + table.unit)
    error = max(gap, hardness * state.breach / table.spread)
    return error if error == error else np.inf


def assess(
    values: Floats,
    table: Table,
    beta: Floats,
    budget: float | None,
    widening: float,
    intercept: float = np.nan,
) -> State:
    """Measure beta with these multipliers. Where they are not unique, the middle ones are taken."""
    if widening and not np.isnan(intercept) and (table.lines[OFFSET] == 1).all():
        widening, intercept = _centre_tube(table, beta, values, widening, intercept)
    lines = table.widened(widening)
    rows, wants = np.arange(len(beta)), np.empty((EITHER + 1, len(beta)))
    intercept, _, free = violations(lines, table.r, rows, beta, values, intercept, wants)
    objective, gap, breach = measure(lines, table.r, beta, values, intercept)
    if budget is not None:
        objective += widening * budget
        gap += widening * abs(budget - abs(beta).sum())
    return State(beta, values, intercept, widening, wants, free, objective, gap, breach)


def _centre_tube(
    table: Table, beta: Floats, values: Floats, widening: float, intercept: float
) -> tuple[float, float]:
    """A wall of the tube that no free row touches goes midway between its nearest rows."""
    walls = [intercept + widening, widening - intercept]
    sizes, excesses = np.maximum(SIGNS * beta, 0.0), SIGNS * (table.lines[LIMITS] - values)
    for side, cap in enumerate(table.lines[CAPS]):
        least = excesses[side, sizes[side] < cap].max(initial=-np.inf)
        greatest = excesses[side, sizes[side] > 0].min(initial=np.inf)
        if least <= greatest and not table.stiffness:
            walls[side] = midpoint(least, greatest)
    if walls[0] + walls[1] < 0:
        return widening, intercept
    return float(walls[0] + walls[1]) / 2, float(walls[0] - walls[1]) / 2


def choose(state: State, live: Ints, previous: Ints, fewest: int = 0) -> Ints:
    """The next working set: the free rows, the most violated, and the nearest to being so."""
    wants, free = state.wants, state.free
    score = np.where(is_free(wants, state.beta), np.inf, wants[EITHER])
    violated = int(np.count_nonzero(score > 0)) - free
    size = free + min(violated, max(NEWCOMERS, free)) + SPARE + int(SPARE_SHARE * free)
    size = max(size, fewest)
    if size >= len(live):
        return live
    chosen = np.argpartition(score, -size)[-size:]
    return np.union1d(chosen, previous) if 0 < len(previous) <= 2 * size else np.sort(chosen)
