"""Solves, looks for violations, changes the rows, and solves again until none is left."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ipqp import tube
from ipqp.native.jit import Floats
from svr.prior.border import Border
from svr.prior.posing import Posed, Trial, join

MOST_ROUNDS = 100
MOST_ROWS = 6000  # For regions. Each round costs about the cube of this.


class Outcome(NamedTuple):
    trial: Trial
    solution: tube.Solution
    iterations: int
    rounds: int
    finished: bool


def exchange(
    border: Border,
    samples: tube.Rows,
    posed: Sequence[Posed],
    solve: Callable[..., tube.Solution],
    start: Floats | None,
    verbose: bool,
) -> Outcome:
    """Fit the samples under the demands. `solve` is `tube.solve` with the estimator's settings."""
    n, iterations = len(samples.lower), 0
    for rounds in itertools.count(1):
        extra, scales = join(posed, border.space)
        rows, blocks = tube.Rows.join(samples, extra), [p.rows.functionals for p in posed]
        guess = None
        if start is not None:
            guess = np.concatenate([start, *(p.beta for p in posed)])
            guess[n:] /= scales
        try:
            solution = solve(border.gram(blocks, scales), rows, start=guess)
        except (tube.ConflictError, tube.StallError):
            if any([p.loosen() for p in posed]):
                continue
            raise
        iterations += solution.iterations
        start, multipliers = solution.beta[:n], solution.beta[n:] * scales
        for p in posed:
            p.beta, multipliers = multipliers[: len(p.beta)], multipliers[len(p.beta) :]
        parts = [(p.rows.functionals, p.beta) for p in posed]
        square = (solution.beta * (solution.values - rows.offset * solution.intercept)).sum()
        function = border.function(start, parts, solution.intercept)
        trial = Trial(function, 2 * abs(square) ** 0.5, solution.objective)
        # Lists, since every demand must look, whatever the others have found.
        finished = all([p.accepts(trial) for p in posed]) and all(
            [p.confirms(trial) for p in posed]
        )
        if verbose:
            binding = np.count_nonzero(solution.beta[n:])
            print(f"constraints, round {rounds}: {binding:,} of {len(scales):,} rows bind")
        searching = sum(len(p.beta) for p in posed if p.held == "unfinished")
        if finished or rounds >= MOST_ROUNDS or searching > MOST_ROWS or not solution.converged:
            break
        for p in posed:
            p.revise()
    return Outcome(trial, solution, iterations, rounds, finished)
