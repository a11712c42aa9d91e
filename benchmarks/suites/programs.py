"""The solver inside programs: re-solves, batches, convex objectives and CVXPY."""

from ..bench import Bench
from ..programs import batch, convex, modelled, resolve


def run(bench: Bench) -> None:
    for part in (resolve, batch, convex, modelled):
        part.compare(bench)
