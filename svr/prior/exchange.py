"""Solves, looks for violations, changes the rows, and solves again until none is left."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ipqp import tube
from ipqp.native.jit import Floats
from svr.prior.border import Border
from svr.prior.inputs import Box
from svr.prior.posing import Posed, Trial, join
from svr.prior.trend import Trend

MOST_ROUNDS = 100
MOST_ROWS = 6000  # For regions. Each round costs about the cube of this.
ROUGH, CLOSE, EXACT = range(3)  # How well a round is solved.
ROUGH_GAIN = 0.3  # A rough solve leaves this share of the error that the new rows brought.
CLOSE_LEEWAY = 0.1


class Outcome(NamedTuple):
    trial: Trial
    solution: tube.Solution
    iterations: int
    rounds: int
    finished: bool


def exchange(
    border: Border,
    domain: Box,
    samples: tube.Rows,
    loss: tube.Loss,
    posed: Sequence[Posed],
    solve: Callable[..., tube.Solution],
    start: Floats | None,
    verbose: bool,
) -> Outcome:
    """Fit the samples under the demands. `solve` is `tube.solve` with the estimator's settings.

    A search in many features takes many rounds, which need no exact solve. Those are rough until a
    quick look finds no violation, then close until a thorough one finds none. The last is exact.
    """
    n, iterations, intercept = len(samples.lower), 0, 0.0
    leeway = min((p.leeway for p in posed), default=np.inf)
    stage, failing, hurried = EXACT, posed, ROUGH if leeway < np.inf else EXACT
    for rounds in itertools.count(1):
        blocks, extra, scales = join(posed, border.space)
        rows, guess, solution = tube.Rows.join(samples, extra), None, None
        trend = Trend.leaning(domain, [(p.feature, p.order, p.lean) for p in posed])
        if trend is not None:
            known = np.concatenate([trend.apply(block) for block in (border.points, *blocks)])
            rows = rows._replace(lower=rows.lower - known, upper=rows.upper - known)
        last = rounds >= MOST_ROUNDS or sum(len(p.beta) for p in posed if p.searches) > MOST_ROWS
        if start is not None:
            guess = np.concatenate([start, *(p.beta for p in posed)])
            guess[n:] /= scales
            if stage != EXACT and not last:
                aim = (leeway, ROUGH_GAIN) if stage == ROUGH else (CLOSE_LEEWAY * leeway, 0.0)
                solution = tube.approach(
                    border.gram(blocks, False), rows, loss, guess, intercept, *aim
                )
        if solution is None:
            stage = EXACT
            try:
                solution = solve(border.gram(blocks, True), rows, loss=loss, start=guess)
            except (tube.ConflictError, tube.StallError):
                # Lists, so that each of them is asked.
                if any([p.loosen() for p in posed]) or any([p.give_way() for p in posed]):
                    continue
                raise
        iterations, intercept = iterations + solution.iterations, solution.intercept
        start, multipliers = solution.beta[:n], solution.beta[n:] * scales
        for p in posed:
            p.beta, multipliers = multipliers[: len(p.beta)], multipliers[len(p.beta) :]
        if verbose:
            binding = np.count_nonzero(solution.beta[n:])
            print(f"constraints, round {rounds}: {binding:,} of {len(scales):,} rows bind")

        square = (solution.beta * (solution.values - rows.offset * intercept)).sum()
        function = border.function(blocks, solution, trend)
        trial = Trial(function, 2 * abs(square) ** 0.5, solution.objective)
        # While others fail, a demand that held last time sits out every other rough round.
        looked = failing if stage == ROUGH and rounds % 2 else posed
        failing = [p for p in looked if not p.accepts(trial)]
        if not failing and stage != ROUGH:
            failing, hurried = [p for p in posed if not p.confirms(trial)], max(hurried, CLOSE)
        if stage == EXACT and (not failing or last or not solution.converged):
            break
        for p in looked if failing else ():
            p.revise()
        stage = hurried if failing else stage + 1
    assert solution is not None
    return Outcome(trial, solution, iterations, rounds, not failing)
