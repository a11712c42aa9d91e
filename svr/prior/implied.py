"""Rows on values that follow from a limit on a derivative, by the mean value theorem.

A rising fit cannot pass through falling values, yet any finite set of rows on its slope lets it.
The search would creep up on that conflict for many rounds. With these rows it is exact at once.
"""

import math
from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from svr.prior.demands import AtPoints, Demand, Functionals, OverRegion

MOST_POINTS = 64  # From one demand. Of one with more, none are taken.
CLOSEST = 1e-3  # Of the region's width. Rows on nearer points would be mostly rounding.


def implied(region: OverRegion, hard: Sequence[Demand]) -> AtPoints | None:
    """Divided differences, where demands on values name several points of one line in `region`."""
    j, order, box = region.feature, region.order, region.box
    named = [np.empty((0, len(box.lower)))]
    for other in hard:
        if isinstance(other, OverRegion) and not other.order:
            lower, upper = box.intersection(other.box)
            named.append(np.tile((lower + upper) / 2, (2, 1)))
            named[-1][:, j] = lower[j], upper[j]
        elif isinstance(other, AtPoints) and not other.functionals.order:
            points = other.functionals.points
            named.append(points if len(points) <= MOST_POINTS else points[:0])
    points = np.vstack(named)
    points = points[box.contains(points)]
    others = np.delete(points, j, axis=1)
    ranks = np.lexsort([points[:, j], *others.T])
    points, others = points[ranks], others[ranks]
    lines = np.cumsum((np.diff(others, axis=0, prepend=np.nan) != 0).any(axis=1))
    apart = np.diff(points[:, j], prepend=-np.inf) > CLOSEST * box.width[j]
    kept = apart | (np.diff(lines, prepend=-1) > 0)
    points, lines = points[kept], lines[kept]

    runs = np.arange(len(points) - order)[:, None] + np.arange(order + 1)
    if not len(runs := runs[lines[runs[:, 0]] == lines[runs[:, -1]]]):
        return None
    x = points[runs, j]
    weights = math.factorial(order) / (x[:, :, None] - x[:, None] + np.eye(order + 1)).prod(axis=2)
    starts = np.arange(0, runs.size + 1, order + 1)
    matrix = sp.csr_array((weights.ravel(), runs.ravel(), starts), (len(runs), len(points)))
    used = np.unique(runs)
    rows = Functionals(points[used], matrix[:, used])
    return AtPoints(rows, np.full(len(runs), region.lower), np.full(len(runs), region.upper))
