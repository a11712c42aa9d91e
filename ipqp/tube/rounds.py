"""The outer loop: screen, solve a working set exactly, and measure the gap over all rows."""

from typing import NamedTuple

import numpy as np

from ipqp.native.jit import Floats, Ints
from ipqp.tube import working
from ipqp.tube.conditions import EITHER, OFFSET, is_free, measure, midpoint, violations
from ipqp.tube.gram import Gram
from ipqp.tube.problem import Loss, Rows, Solution, StallError
from ipqp.tube.screening import screen
from ipqp.tube.table import CAPS, LIMITS, SIGNS, Table

TOL = 1e-8
WORST_KEPT = 1e-4  # The widest relative gap of a fit that rounding has stopped.
HARDNESS = 100.0  # ... and a hard row's excess counts this many times against that.
MOST_ROUNDS = 200
MOST_STALLS = 2  # Rounds in a row that bring no new row, and leave over GAIN of the gap.
GAIN = 0.3
ROUND_ITERATIONS = 200
MARGIN, TIGHTENING = 0.1, 0.01  # The solver's tolerance over `tol`, and its change at a stall.
PROBE = 400  # Rows on which a kernel is first tested for definiteness.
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


def solve(
    gram: Gram,
    rows: Rows,
    *,
    loss: Loss = Loss(),  # noqa: B008
    budget: float | None = None,
    start: Floats | None = None,
    tol: float = TOL,
    max_iter: int | None = None,
    verbose: bool = False,
) -> Solution:
    """Minimise |g|^2 / 2 plus the rows' costs, over f = g + b with g in the kernel's space.

    The dual, which is what is solved, has beta = alpha - alpha* and the Gram matrix K::

        min  beta'K beta / 2 - lower'alpha + upper'alpha* + the loss's terms
        s.t. offset'beta = 0,  0 <= alpha <= cost_lower,  0 <= alpha* <= cost_upper

    `budget` adds sum(alpha + alpha*) <= budget. `start` is any guess at beta. `tol` bounds the
    duality gap over all rows, relative to the objective, and `max_iter` the solver's iterations.

    Raises `ConflictError` if hard rows conflict, `StallError` if rounding stops the solve far from
    the optimum, `ValueError` for an indefinite K, and `MemoryError` if too many rows are free.
    """
    if not tol > 0 or (budget is not None and not 0 < budget < np.inf):
        raise ValueError(f"tol and budget must be positive, not {tol} and {budget}")
    if not np.isfinite(gram.diagonal).all():
        raise ValueError("the kernel's values overflow. Scale the features, or lower the degree.")
    table = Table(gram, rows, loss)
    live = table.live
    if not len(live):
        beta = np.zeros(gram.size)
        return Solution(beta, 0.0, beta.copy(), 0.0, 0.0, 0, 0.0, True, gram.weights(beta))
    if not gram.definite:
        probe = live[:: -(-len(live) // PROBE)]
        working.require_definite(gram.block(probe, probe))

    iterate = getattr(type(gram), "iterate", _iterate)  # A factored Gram has rounds of its own.
    best, iterations = iterate(gram, table, table.adopt(start), budget, tol, max_iter, verbose)
    limited = max_iter is not None and iterations >= max_iter
    error = relative_error(best, table, HARDNESS)
    if not error <= max(WORST_KEPT, HARDNESS * tol) and not limited:
        raise StallError(error, table.split(best.beta))
    intercept = best.intercept + table.shift
    return Solution(
        table.split(best.beta),
        intercept,
        best.values + intercept * table.lines[OFFSET],
        best.gap / (abs(best.objective) + 1.0),
        best.objective,
        iterations,
        best.widening,
        not limited or relative_error(best, table) <= tol,
        best.weights,
    )


def _iterate(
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
        warm = not stalls and np.count_nonzero(beta) > 0
        outcome = working.solve(gram, table, rows, beta, values, budget, widening, warm, settings)
        beta, intercept = outcome.beta, outcome.intercept
        state = assess(gram.product(beta), table, beta, budget, outcome.widening, intercept)
        widening, error = state.widening, relative_error(state, table)
        iterations += outcome.iterations
        if verbose:
            report(number, rows, outcome.iterations, state, error)
        gained = error < GAIN * least < np.inf or (best is None and table.r != 2)
        if best is None or error < least:
            best, least = state, error
        if error <= tol or iterations >= (max_iter or np.inf):
            break
        violation = state.wants[EITHER]
        outside = np.count_nonzero(violation > violation[rows].max(initial=0.0))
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
    violated = np.count_nonzero(score > 0) - free
    size = free + min(violated, max(NEWCOMERS, free)) + SPARE + int(SPARE_SHARE * free)
    size = max(size, fewest)
    if size >= len(live):
        return live
    chosen = np.argpartition(score, -size)[-size:]
    return np.union1d(chosen, previous) if 0 < len(previous) <= 2 * size else np.sort(chosen)
