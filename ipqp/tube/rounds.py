"""The outer loop: screen, solve a working set exactly, and measure the gap over all rows."""

import itertools
from typing import NamedTuple

import numpy as np

from ipqp.native.jit import Floats, Ints
from ipqp.tube import working
from ipqp.tube.conditions import LOWER_CAP, OFFSET, STIFFNESS, UPPER_CAP, measure, midpoint, slopes
from ipqp.tube.gram import Gram
from ipqp.tube.problem import Loss, Rows, Solution, StallError
from ipqp.tube.screening import screen
from ipqp.tube.table import CAPS, LIMITS, SIGNS, Table

TOL = 1e-8
WORST_KEPT = 1e-4  # The widest relative gap of a fit that rounding has stopped.
HARDNESS = 100.0  # ... and a hard row's excess counts this many times against that.
MOST_ROUNDS = 200
MOST_STALLS = 2  # Rounds in a row that bring no new row and little gain.
ROUND_ITERATIONS = 200
PROBE = 400  # Rows on which a kernel is first tested for definiteness.
SMALL = 32  # Up to this many rows are all in the working set.
SPARE, SPARE_SHARE = 32, 0.1  # Rows beyond the free and the violated ones in a working set.
NEWCOMERS = 400  # Violated rows join up to this many at a time, or as many as are free.


class _State(NamedTuple):
    """Coefficients with all that is known about them."""

    beta: Floats
    values: Floats  # K beta.
    intercept: float
    widening: float
    violation: Floats  # Of each row's optimality condition; negative where there is room.
    free: np.ndarray
    objective: float
    gap: float
    breach: float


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
    live = np.flatnonzero(table.lines[LOWER_CAP] + table.lines[UPPER_CAP])
    if not len(live):
        return Solution(np.zeros(gram.size), 0.0, np.zeros(gram.size), 0.0, 0.0, 0, 0.0, True)
    if not gram.definite:
        probe = live[:: -(-len(live) // PROBE)]
        working.require_definite(gram.block(probe, probe))

    beta, chosen, best = table.adopt(start), live[:0], None
    everything = gram.factored or len(live) <= SMALL
    screening, iterations, stalls, widening = not everything, 0, 0, 0.0
    for number in itertools.count(1):
        if screening:
            beta, widening = screen(gram, table, beta, budget, widening)
        if screening or best is None:
            state = _assess(gram, table, beta, budget, widening)
        previous, chosen = chosen, live if everything else _choose(state, live, chosen)
        left = ROUND_ITERATIONS if max_iter is None else max_iter - iterations
        accuracy = 0.1 * tol * 0.01**stalls
        settings = {
            "eps_rel": accuracy,
            "eps_abs": accuracy * min(table.spread, 1.0) ** 2,
            "max_iter": min(left, ROUND_ITERATIONS),
        }
        warm = bool(beta.any()) and not stalls
        import time

        t0 = time.perf_counter()
        outcome = working.solve(gram, table, chosen, beta, state.values, budget, warm, settings)
        t1 = time.perf_counter()
        beta, iterations = outcome.beta, iterations + outcome.iterations
        before = state
        state = _assess(gram, table, beta, budget, outcome.widening, outcome.intercept)
        widening = state.widening
        error = _error(state, table)
        if verbose:
            print(
                f"round {number}: {len(chosen):,} of {gram.size:,} rows, "
                f"{outcome.iterations} iterations, objective {state.objective:.9g}, gap {error:.1e}"
                f" free {before.free.sum()} -> {state.free.sum()} viol {before.violation.max():.1e} t {(t1 - t0) * 1e3:.1f}"
            )
        least = np.inf if best is None else _error(best, table)
        best = state if best is None or error < least else best
        if error <= tol or iterations >= (max_iter or np.inf) or number == MOST_ROUNDS:
            break
        outside = state.violation > max(state.violation[chosen].max(), 0.0)
        stalls = 0 if outside.any() else stalls + 1
        if stalls > MOST_STALLS:
            break
        screening = np.count_nonzero(outside) > max(NEWCOMERS, np.count_nonzero(state.free))

    assert best is not None
    error, limited = _error(best, table, HARDNESS), max_iter is not None and iterations >= max_iter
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
        not limited or _error(best, table) <= tol,
    )


def _error(state: _State, table: Table, hardness: float = 1.0) -> float:
    """The relative gap, in a form that is no laxer when the targets are small."""
    gap = state.gap / (abs(state.objective) + table.unit)
    error = max(gap, hardness * state.breach / table.spread)
    return error if error == error else np.inf


def _assess(
    gram: Gram,
    table: Table,
    beta: Floats,
    budget: float | None,
    widening: float,
    intercept: float | None = None,
) -> _State:
    """Measure beta with these multipliers. Where they are not unique, the middle ones are taken."""
    values = gram.product(beta)
    if widening and intercept is not None and (table.lines[OFFSET] == 1).all():
        widening, intercept = _centre_tube(table, beta, values, widening, intercept)
    lines = table.widened(widening)
    rise, fall = np.empty((2, len(beta)))
    least, greatest = slopes(lines, table.r, np.arange(len(beta)), beta, values, rise, fall)
    if intercept is None or least <= greatest:
        intercept = midpoint(least, greatest)
    level = intercept * lines[OFFSET]
    objective, gap, breach = measure(lines, table.r, beta, values, intercept)
    if budget is not None:
        objective += widening * budget
        gap += widening * abs(budget - abs(beta).sum())
    violation = np.maximum(rise - level, level - fall)
    free = (rise == fall) & (beta != 0)
    return _State(beta, values, intercept, widening, violation, free, objective, gap, breach)


def _centre_tube(
    table: Table, beta: Floats, values: Floats, widening: float, intercept: float
) -> tuple[float, float]:
    """A wall of the tube that no free row touches goes midway between its nearest rows."""
    walls = [intercept + widening, widening - intercept]
    sizes, excesses = np.maximum(SIGNS * beta, 0.0), SIGNS * (table.lines[LIMITS] - values)
    for side, cap in enumerate(table.lines[CAPS]):
        least = excesses[side, sizes[side] < cap].max(initial=-np.inf)
        greatest = excesses[side, sizes[side] > 0].min(initial=np.inf)
        if least <= greatest and not table.lines[STIFFNESS].any():
            walls[side] = midpoint(least, greatest)
    if walls[0] + walls[1] < 0:
        return widening, intercept
    return float(walls[0] + walls[1]) / 2, float(walls[0] - walls[1]) / 2


def _choose(state: _State, live: Ints, previous: Ints) -> Ints:
    """The next working set: the free rows, the most violated, and the nearest to being so."""
    score = np.where(state.free, np.inf, state.violation)
    free = np.count_nonzero(state.free)
    violated = np.count_nonzero(score > 0) - free
    size = free + min(violated, max(NEWCOMERS, free)) + SPARE + int(SPARE_SHARE * free)
    if size >= len(live):
        return live
    chosen = np.argpartition(score, -size)[-size:]
    return np.union1d(chosen, previous) if 0 < len(previous) <= 2 * size else np.sort(chosen)
