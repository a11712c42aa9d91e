"""The rounds for a Gram matrix F F', which keep the weights w beside the coefficients beta.

At the optimum w = F'beta, but with unscaled features or a large C that sum cancels, and the dual is
too ill-conditioned to solve. So a working set W is solved by proximal steps (Rockafellar 1976): the
primal gains (w - w0)'M(w - w0) / 2, where M is a multiple of F[W]'F[W]. With T T' = inv(I + M),

    w = w0 + T T'(F'beta - w0),

and the dual has the Gram matrix of F[W] T, whose scale is tame whatever that of F. For losses with
corners the steps end finitely, as a rule after two. The gap gains the term |w - F'beta|^2 / 2.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from ipqp.native.jit import Floats, Ints
from ipqp.structured import LowRank
from ipqp.tall import Tall
from ipqp.tube import rounds, smoothing, working
from ipqp.tube.conditions import EITHER, OFFSET
from ipqp.tube.gram import Gram
from ipqp.tube.kernels import times
from ipqp.tube.rounds import State, relative_error
from ipqp.tube.table import CAPS, Table

# Screening leaves this many rows in doubt: the most of a number, a number for each column of F,
# and a share of all rows.
DOUBTFUL, DOUBTFUL_PER_COLUMN, DOUBTFUL_SHARE = 200, 6, 0.01
NEAR = 0.25  # A start that violates more than this share of the rows is not used.
BREACH = 1e-3  # ... nor one that misses a hard row by this share of the spread: all rows will move.
OVERSHOOT = 1.5  # A smooth loss needs no rounds if screening reaches `tol` to this power.
GROWTH = 2  # Of the working set, in a round that leaves rows outside it violated.
# How far the coefficients can move a value, over the spread of the limits: the most that is solved
# as it stands, and what M reduces more to. The latter grows after each step that gains little.
TAME, TAMED, LOOSENING = 1e6, 1e3, 30.0
FAR, MOST_FAR_STALLS = 1e-6, 6  # A gap this wide is worth more stalled rounds.
MOST_STEPS, SLOW = 6, 0.1
STILL = 1e-10  # A step that moves the values by this share of their spread is rounding.
SAMPLE, OFF_CENTRE = 101, 100.0  # A column is centred if its median is this many deviations.


class _Working(Gram):
    """The Gram matrix of F[W] T, which is only ever asked about W."""

    definite = factored = True

    def __init__(self, F: Tall, rows: Ints, size: int, pull: float) -> None:
        """M is `pull` times F'F, for this F of the `rows` alone."""
        r = F.shape[1]
        self.factor, self.T = F, np.eye(r)
        if pull:
            H = pull * F.moments(np.ones(len(F)), np.empty((len(F), 0)))
            np.fill_diagonal(H, H.diagonal() * (1.0 + smoothing.JITTER) + 1.0)
            self.T = lapack.dtrtri(lapack.dpotrf(H)[0])[0]
            self.factor = F.map(partial(_transformed, self.T), r)
        self.diagonal = np.zeros(size)
        self.diagonal[rows] = self.factor.squares

    def block(self, rows: Ints, columns: Ints, rough: bool = False) -> Any:
        raise NotImplementedError

    def multiply(self, rows: Ints, columns: Ints, weights: Floats, rough: bool = False) -> Any:
        return self.factor.times(self.factor.transposed_times(weights))

    def operator(self, rows: Ints) -> Any:
        return LowRank(self.factor)


def _transformed(T: Floats, block: Floats) -> Floats:
    return blas.dtrmm(1.0, T, block.T, trans_a=True).T


def _moved(origin: Floats, block: Floats, offset: Floats) -> Floats:
    moved = np.multiply.outer(offset, -origin)
    moved += block
    return moved


def _centred(F: Tall, table: Table) -> tuple[Tall, Floats]:
    """F with its far-off columns moved to zero, which only moves the intercept; and by how much."""
    offset, origin = table.lines[OFFSET], np.zeros(F.shape[1])
    rows = table.live[offset[table.live] == 1.0]
    if len(rows):
        sample = F.rows(rows[:: -(-len(rows) // SAMPLE)])
        middle = sample[0] + (sample - sample[0]).mean(axis=0)
        far = abs(middle) > OFF_CENTRE * abs(sample - middle).mean(axis=0)
        origin[far] = middle[far]
    if not float(origin @ origin) * float(table.lines[CAPS].max()) > table.spread:
        return F, 0.0 * origin
    return F.map(partial(_moved, origin), F.shape[1], offset), origin


class _Rounds:
    """The iterate, with `total` = F'beta, and the solver's iterations so far."""

    def __init__(
        self, F: Tall, table: Table, budget: float | None, tol: float, max_iter: int | None
    ) -> None:
        self.F, self.table, self.budget, self.tol = F, table, budget, tol
        self.iterations, self.limit = 0, max_iter or np.inf

    def adopt(self, w: Floats | None, beta: Floats, intercept: float, widening: float) -> State:
        """Move to these, and measure them. By default, w is F'beta."""
        self.total = self.F.transposed_times(beta)
        w = self.total if w is None else w
        state = rounds.assess(self.F.times(w), self.table, beta, self.budget, widening, intercept)
        apart, self.w = w - self.total, w
        objective = state.objective + (w @ w - np.einsum("i,i", beta, state.values)) / 2
        self.state = state._replace(
            objective=float(objective), gap=float(state.gap + apart @ apart / 2), weights=w
        )
        return self.state

    def solve(self, rows: Ints, warm: bool, stalls: int) -> State:
        """Take proximal steps on `rows`, until w and beta agree as well as they can."""
        table, F, w, total = self.table, self.F.take(rows), self.w, self.total
        beta, widening, values = self.state.beta, self.state.widening, np.zeros(len(self.F))
        size = abs(beta[rows]).max() / table.spread
        pull = size / TAMED if size * F.squares.sum() > (TAMED if stalls else TAME) else 0.0
        accuracy = rounds.MARGIN * self.tol * rounds.TIGHTENING ** min(stalls, rounds.MOST_STALLS)
        gram, last = _Working(F, rows, len(beta), pull), np.inf
        settings: dict[str, Any] = {"eps_rel": accuracy, "eps_abs": accuracy * table.unit}
        for _ in range(MOST_STEPS):
            settings["max_iter"] = int(min(rounds.ROUND_ITERATIONS, self.limit - self.iterations))
            push = times(gram.T.T, total - w)
            values[rows] = F.times(w) + gram.factor.times(push)
            outcome = working.solve(
                gram, table, rows, beta, values, self.budget, widening, warm, settings
            )
            change = outcome.beta[rows] - beta[rows]
            step = times(gram.T, push + gram.factor.transposed_times(change))
            w, total = w + step, total + F.transposed_times(change)
            beta, widening, warm = outcome.beta, outcome.widening, True
            self.iterations += outcome.iterations
            move, apart = (abs(F.times(v)).max() / table.spread for v in (step, total - w))
            if not pull or apart <= self.tol or move <= STILL or self.iterations >= self.limit:
                break
            if move > SLOW * last:
                pull /= LOOSENING
                gram = _Working(F, rows, len(beta), pull)
            last = move
        return self.adopt(w, beta, outcome.intercept, widening)


def iterate(
    F: Tall,
    table: Table,
    beta: Floats,
    budget: float | None,
    tol: float,
    max_iter: int | None,
    verbose: bool,
) -> tuple[State, int]:
    """The best state that the rounds reach from `beta`, and the solver's iterations in all."""
    F, origin = _centred(F, table)
    run = _Rounds(F, table, budget, tol, max_iter)
    best = _best(run, beta, verbose)
    assert best.weights is not None
    level = float(origin @ best.weights)
    values = best.values + level * table.lines[OFFSET]
    return best._replace(values=values, intercept=best.intercept - level), run.iterations


def _begin(run: _Rounds, beta: Floats, few: int, whole: bool) -> int:
    """Take `beta` as it is if that will do, or else screen. Return the number of Newton steps."""
    F, table = run.F, run.table
    tame = whole and float(table.lines[CAPS].max()) * float(F.squares.sum()) <= TAME * table.spread
    if tame or beta.any():
        violated = np.count_nonzero(run.adopt(None, beta, np.nan, 0.0).wants[EITHER] > 0)
        breached = not whole and run.state.breach > BREACH * table.spread
        if tame or (violated <= min(few, NEAR * len(table.live)) and not breached):
            return 0
    guess = smoothing.screen(F, table, run.budget, 0 if whole and table.stiffness else few // 2)
    beta = table.adopt(guess.beta)
    beta = beta if run.budget is None else table.within(run.budget, beta)
    run.adopt(guess.weights, beta, guess.intercept, guess.widening)
    return max(guess.steps, 1)


def _best(run: _Rounds, beta: Floats, verbose: bool) -> State:
    table, live = run.table, run.table.live
    few = max(DOUBTFUL, DOUBTFUL_PER_COLUMN * run.F.shape[1], int(DOUBTFUL_SHARE * len(live)))
    whole = len(live) <= 2 * few
    steps = _begin(run, beta, few, whole)
    best, error = run.state, relative_error(run.state, table)
    if verbose and steps:
        print(f"screening: {steps} Newton steps, objective {best.objective:.9g}, gap {error:.1e}")
    if table.stiffness and 0 < steps < run.limit and error <= run.tol**OVERSHOOT:
        run.iterations = steps
        return best
    # With corners, screening leaves far more rows free than can be at the optimum.
    warm = table.stiffness > 0.0 if steps else bool(beta.any())
    state, rows, least, stalls = best, live[:0], np.inf, 0
    for number in range(1, rounds.MOST_ROUNDS + 1):
        rows, before = live if whole else rounds.choose(state, live, rows, few), run.iterations
        state = run.solve(rows, warm, stalls)
        error = relative_error(state, table)
        if verbose:
            rounds.report(number, rows, run.iterations - before, state, error)
        gained = error < rounds.GAIN * least < np.inf or (number == 1 and table.r != 2)
        if number == 1 or error < least:
            best, least = state, error
        if error <= run.tol or run.iterations >= run.limit:
            break
        violation = state.wants[EITHER]
        outside = np.count_nonzero(violation > violation[rows].max(initial=0.0))
        stalls = 0 if outside or gained else stalls + 1
        if stalls > (rounds.MOST_STALLS if least < FAR else MOST_FAR_STALLS):
            break
        few, warm = few * GROWTH if outside or least > FAR else few, not stalls
    return best
