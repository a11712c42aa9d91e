"""A start from a low-rank approximation, for the problems that coordinate descent is worst at.

With a large C and a smooth kernel the dual is nearly a linear program, whose few free rows must
cancel all the others. But then the kernel is close to one of low rank, and on that, Newton's method
on the primal does not mind C. Like screening, this only proposes rows.
"""

from typing import NamedTuple

import numpy as np

from ipqp.native.jit import Floats, Ints
from ipqp.tube import rounds, smoothing
from ipqp.tube.conditions import EITHER
from ipqp.tube.gram import Gram
from ipqp.tube.nystrom import NystromGram
from ipqp.tube.screening import BASIN
from ipqp.tube.table import CAPS, COSTS, Table

# A row's reach is how far its coefficient can move its own value, over the spread of the limits.
STIFF = 3e6  # The total reach from which an approximation is tried.
# What it leaves out moves a value by about that share of the rows' reaches, added as at random.
CLOSE, USEFUL = 0.05, 0.5  # The most that this may be, and the most at the highest rank.
TOUCHY, TOL = 3e4, 1e-8  # Beyond this reach, only a close solve gives coefficients that cancel.
FEWEST_ROWS, SAMPLE = 2000, 2000
RANKS = (32, 100, 300)
FACTOR_ENTRIES = 1 << 25
DOUBTFUL = 50  # The fewest rows that the start leaves in doubt.


class _Entries(NamedTuple):
    """A Gram matrix as a kernel, whose points are the numbers of its rows."""

    gram: Gram
    definite: bool = True  # If it is not, the exact solve says so.

    def matrix(self, X: Ints, Y: Ints) -> Floats:
        return self.gram.block(X[:, 0], Y[:, 0])


def improve(gram: Gram, table: Table, beta: Floats, budget: float | None) -> Floats:
    """Feasible coefficients that are nearer the optimum than `beta`, or else `beta`."""
    live = table.live
    if len(live) < FEWEST_ROWS or table.has_hard or np.isinf(table.lines[CAPS]).any():
        return beta
    reach = table.lines[COSTS].max(axis=0) * gram.diagonal / table.spread
    if reach.sum() < STIFF:
        return beta
    wants = rounds.assess(gram.product(beta), table, beta, budget, 0.0).wants[EITHER]
    if np.count_nonzero(wants > BASIN * table.spread) < rounds.NEWCOMERS:
        return beta

    kernel, sample = _Entries(gram), live[:: len(live) // SAMPLE, None]
    ranks = [rank for rank in RANKS if rank * gram.size <= FACTOR_ENTRIES]
    for rank in ranks:
        trial = NystromGram(kernel, sample, rank, np.ones(len(sample)), seed=0)
        error = trial.left_out * np.square(reach).sum() ** 0.5
        if len(trial.chosen) < rank or error <= (USEFUL if rank == ranks[-1] else CLOSE):
            whole = NystromGram(kernel, np.arange(gram.size)[:, None], rank, reach, seed=0)
            return _solved(whole, table, budget, reach.max() > TOUCHY)
    return beta


def _solved(gram: NystromGram, table: Table, budget: float | None, closely: bool) -> Floats:
    if closely:
        beta = gram.iterate(table, np.zeros(gram.size), budget, TOL, None, False)[0].beta
    else:
        beta = smoothing.screen(gram.factor, table, budget, max(DOUBTFUL, len(gram.chosen))).beta
    beta = table.adopt(beta)
    return beta if budget is None else table.within(budget, beta)
