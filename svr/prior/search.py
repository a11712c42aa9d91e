"""Looks for the points of a region where the fit comes nearest to a limit, or goes beyond it."""

from typing import NamedTuple

import numpy as np

from ipqp import tube
from ipqp.native.jit import Floats
from svr.prior.demands import OverRegion
from svr.prior.inputs import Box
from svr.prior.space import Function


class Effort(NamedTuple):
    """How hard one search tries. Distances are in the lengths over which the fit can change."""

    fresh: int  # Random starts.
    data: int  # Starts at training rows.
    paths: int  # How many starts are followed beyond their first step.
    steps: int
    resolution: float


QUICK = Effort(128, 64, 192, 10, 2e-2)
THOROUGH = Effort(2048, 1024, 512, 30, 2e-3)
FINE = 1e-2  # The resolution on a line or a plane, as a share of the above.
GRID = {1: (16, 65), 2: (3, 12)}  # By dimension: starts for each length, and at least how many.
LARGEST_GRID = 4096
REACH = 0.5  # A path is dropped if its tangent would not reach the limit within this.
JITTER = 0.3
ON_A_FACE = 0.5  # The worst points tend to lie on faces, so this share of coordinates starts there.
REMEMBERED = 256
SAME_PLACE = 0.1
SINGLE = float(np.finfo(np.float32).eps)


def slack(region: OverRegion, values: Floats) -> Floats:
    """The distance to the nearer limit, which is negative beyond it."""
    return np.minimum(values - region.lower, region.upper - values)


def grid(box: Box, counts: Floats) -> Floats:
    """Evenly spaced points, with the ends, along each feature that varies."""
    axes, whole = np.flatnonzero(box.width), counts.astype(int)
    lines = [np.linspace(box.lower[j], box.upper[j], whole[j]) for j in axes]
    points = np.tile(box.lower, (whole[axes].prod(), 1))
    for j, coordinates in zip(axes, np.meshgrid(*lines), strict=True):
        points[:, j] = coordinates.ravel()
    return points


class Search:
    """Searches one region again and again, and returns to the places that were low before."""

    def __init__(self, region: OverRegion, lengths: Floats, data: Floats) -> None:
        self._region, self._data, self.lengths = region, data, lengths
        self._random = np.random.default_rng(0)
        self._known = np.empty((0, len(lengths)))
        self.dimension = int(np.count_nonzero(region.box.width))

    def run(
        self, function: Function, effort: Effort, near: Floats, level: float
    ) -> tuple[Floats, Floats]:
        """Low points of the slack, lowest first, and the slack there.

        Some paths start around the points `near`. Low points above `level` are of no interest,
        unless there are no others.
        """
        region, low = self._region, self.dimension in GRID
        rough = not low and self._single_error(function) < level / 10

        def slack_and_gradient(points: Floats) -> Floats:
            found = function.with_gradient(points, region.feature, region.order, region.box, rough)
            values = found[:, 0].copy()
            found[region.upper - values < values - region.lower] *= -1
            found[:, 0] = slack(region, values)
            return found

        starts = self._starts(effort, near)
        paths = len(starts) if low else effort.paths + len(near) // 2
        points, slacks = tube.descend(
            slack_and_gradient,
            starts,
            region.box,
            self.lengths,
            widths=(paths,) * effort.steps,
            resolution=effort.resolution * (FINE if low else 1),
            level=level,
            reach=REACH,
        )
        if rough:
            close = np.flatnonzero(slacks < slacks.min() + level / 2)
            slacks[close] = slack(region, function.apply(region.at(points[close])))
        order = np.argsort(slacks, kind="stable")
        points, slacks = points[order], slacks[order]
        self._known = points[self.apart(points, SAME_PLACE, REMEMBERED)]
        return points, slacks

    def _single_error(self, function: Function) -> float:
        """About the error that float32 would make in the slack."""
        space, region = function.space, self._region
        if not space.smooth or space.degree < np.inf or not len(function.weights):
            return np.inf
        reach = (2 * space.kernel.gamma) ** 0.5
        extent = reach * np.ptp(function.terms.centres, axis=0).max()
        size = np.sqrt(np.square(function.weights).sum()) * (1 + extent)
        return float(SINGLE * size * (reach / space.scale[region.feature]) ** region.order)

    def apart(self, points: Floats, radius: float, limit: int) -> np.ndarray:
        """The positions of up to `limit` points that are `radius` lengths from all earlier ones."""
        return tube.separated((points - self._region.box.lower) / self.lengths, radius, limit)

    def _starts(self, effort: Effort, near: Floats) -> Floats:
        box, random = self._region.box, self._random
        if not self.dimension:
            return box.lower[None]
        data = self._data
        if len(data) > effort.data:
            data = data[random.choice(len(data), effort.data, replace=False)]
        if self.dimension in GRID:
            density, least = GRID[self.dimension]
            most = LARGEST_GRID ** (1 / self.dimension)
            fresh = grid(box, np.clip(density * box.width / self.lengths, least, most))
            around = near + random.normal(size=near.shape) * self.lengths * JITTER * 0.1
        else:
            beyond = ON_A_FACE / (1 - ON_A_FACE) / 2
            shares = random.uniform(-beyond, 1 + beyond, (effort.fresh, len(box.lower)))
            fresh = box.lower + shares * box.width
            around = (
                near + random.normal(size=near.shape) * self.lengths * JITTER / self.dimension**0.5
            )
        return box.clip(np.vstack([self._known, around, fresh, data]))
