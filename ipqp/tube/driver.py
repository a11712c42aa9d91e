"""`tube.solve`: checks a problem, runs the rounds that suit its Gram matrix, and judges the end."""

import numpy as np

from ipqp.native.jit import Floats
from ipqp.tube import rounds, surrogate, working
from ipqp.tube.conditions import EITHER, OFFSET
from ipqp.tube.factored import FactorGram
from ipqp.tube.gram import Gram
from ipqp.tube.problem import Loss, Rows, Solution, StallError
from ipqp.tube.rounds import WORST_KEPT, State, relative_error
from ipqp.tube.table import Table

TOL = 1e-8
HARDNESS = 100.0  # A hard row's excess counts this many times against WORST_KEPT.
PROBE = 400  # Rows on which a kernel is first tested for definiteness.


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
        probe = live[:: -(-len(live) // PROBE)].copy()  # A strided view would compile again.
        working.require_definite(gram.block(probe, probe))

    beta = table.adopt(start)
    if isinstance(gram, FactorGram):
        best, iterations = gram.iterate(table, beta, budget, tol, max_iter, verbose)
    else:
        beta = surrogate.improve(gram, table, beta, budget)
        best, iterations = rounds.iterate(gram, table, beta, budget, tol, max_iter, verbose)
    limited = max_iter is not None and iterations >= max_iter
    error = relative_error(best, table, HARDNESS)
    if not (limited or error <= max(WORST_KEPT, HARDNESS * tol) or _is_close(best, table, budget)):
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


def _is_close(state: State, table: Table, budget: float | None) -> bool:
    """Whether the gap that is reported is narrow, and the fit is the optimum for nearby limits.

    With small targets and no tube, the objective is less than C times the rounding in the values.
    The gap relative to it then says nothing.
    """
    if state.weights is not None or HARDNESS * state.breach > WORST_KEPT * table.spread:
        return False
    unspent = 0.0 if budget is None else abs(1 - abs(state.beta).sum() / budget)
    moved = state.wants[EITHER].max() + state.widening * unspent
    return bool(moved <= WORST_KEPT * table.spread and state.gap <= WORST_KEPT)
