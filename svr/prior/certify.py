"""Proves that a derivative of the fit stays within limits on an interval or a rectangle.

The region is cut into cells, and on each the derivative is interpolated at Chebyshev nodes. For a
polynomial kernel that is exact. For the RBF, the error follows from a bound on the derivatives of
any g in its space: along unit vectors, |D^n g| <= |g| sqrt((2 gamma)^n (2n - 1)!!), by the
Cauchy-Schwarz inequality. A polynomial lies between its least and greatest Bernstein coefficients,
and these close in on it quadratically as the cell is halved. The proof is up to rounding.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy.special import comb

from ipqp.native.jit import Floats
from svr.prior.demands import OverRegion
from svr.prior.space import Function

MOST_FEATURES = 2
NODES = 16  # Along each side of a cell. More would make the Bernstein basis ill-conditioned.
LEBESGUE = 2.8  # Interpolation at these nodes magnifies an error by less than this.
MOST_WORK = 2e10  # Kernel entries.
CELLS_AT_ONCE = 1024
MOST_PATCHES = 1 << 15
MOST_HALVINGS = 40


class Proof(NamedTuple):
    """Whether the limits were proved and, if not, any points that were seen to break them."""

    complete: bool
    violators: Floats


def certify(function: Function, norm: float, region: OverRegion, tolerance: float) -> Proof:
    """Try to prove that no violation exceeds twice `tolerance`; `norm` is at least |g|.

    The violators, if any, break a limit by more than `tolerance`.
    """
    box, degree = region.box, function.space.degree - region.order
    axes, nowhere = np.flatnonzero(box.width), np.empty((0, len(box.width)))
    if degree <= 1 or not len(axes):
        return _at_vertices(function, region, tolerance)
    if len(axes) > MOST_FEATURES or not function.space.smooth or NODES <= degree < np.inf:
        return Proof(False, nowhere)
    nodes, counts = int(min(degree + 1, NODES)), np.ones(len(axes))
    if degree == np.inf:
        radii = [_radius(function, norm, region, axis, tolerance / 2) for axis in axes.tolist()]
        counts = np.maximum(np.ceil(box.width[axes] / 2 / radii), 1)
    if np.prod(counts * nodes) * max(len(function.weights), NODES) > MOST_WORK:
        return Proof(False, nowhere)

    sides, cells = box.width[axes] / counts, int(counts.prod())
    places, to_bernstein, _ = _basis(nodes)
    within = np.stack(np.meshgrid(*[places] * len(axes), indexing="ij"), axis=-1) * sides
    complete, found = True, [np.empty((0, len(axes)))]
    for first in range(0, cells, CELLS_AT_ONCE):
        some = np.arange(first, min(first + CELLS_AT_ONCE, cells))
        corners = (
            box.lower[axes] + np.column_stack(np.unravel_index(some, counts.astype(int))) * sides
        )
        points = np.tile(box.lower, (len(some) * nodes ** len(axes), 1))
        points[:, axes] = (corners[:, None] + within.reshape(-1, len(axes))).reshape(-1, len(axes))
        patches = function(points, region.feature, region.order).reshape(-1, *within.shape[:-1])
        for axis in range(len(axes)):
            patches = _along(to_bernstein, patches, axis)
        for slack in (patches - region.lower, region.upper - patches):
            proved, low_points = _subdivide(slack, corners, sides, tolerance)
            complete &= proved
            found += low_points
    violators = np.tile(box.lower, (sum(map(len, found)), 1))
    violators[:, axes] = np.vstack(found)
    return Proof(complete, box.clip(violators))


def _at_vertices(function: Function, region: OverRegion, tolerance: float) -> Proof:
    """An affine function has its extremes at the vertices that its gradient points to and from."""
    lower, upper = box = region.box
    rising = function.with_gradient(lower[None], region.feature, region.order, box)[0, 1:] > 0
    vertices = np.array([np.where(rising, lower, upper), np.where(rising, upper, lower)])
    values = function(vertices, region.feature, region.order)
    broken = (values < region.lower - tolerance) | (values > region.upper + tolerance)
    return Proof(not broken.any(), vertices[broken])


def _radius(function: Function, norm: float, region: OverRegion, axis: int, error: float) -> float:
    """The half-width of a cell on which interpolation along `axis` adds its share of `error`.

    With p nodes that is r^p max|D^p| / (2^(p - 1) p!), magnified once by the other axis.
    """
    space, n = function.space, NODES + region.order
    speed, stretch = (
        max(np.linalg.norm(image.direction) for image in space.images(region.box.lower[None], j))
        * math.sqrt(2 * space.kernel.gamma)
        for j in (axis, region.feature)
    )
    bound = norm * stretch**region.order * math.sqrt(math.prod(range(1, 2 * n, 2)))
    allowed = error / (1 + LEBESGUE) * 2 ** (NODES - 1) * math.factorial(NODES)
    return float((allowed / bound) ** (1 / NODES) / speed) if bound * speed else np.inf


@functools.cache
def _basis(nodes: int) -> tuple[Floats, Floats, Floats]:
    """Chebyshev nodes on [0, 1], the map from values there to Bernstein coefficients, and de
    Casteljau's map from those to the coefficients on the left half."""
    k = np.arange(nodes)
    x = 0.5 - 0.5 * np.cos((2 * k + 1) * np.pi / (2 * nodes))
    values = comb(nodes - 1, k) * x[:, None] ** k * (1 - x[:, None]) ** k[::-1]
    return x, np.linalg.inv(values), comb(k[:, None], k) / 2.0 ** k[:, None]


def _along(matrix: Floats, patches: Floats, axis: int) -> Floats:
    return patches @ matrix.T if axis + 2 == patches.ndim else matrix @ patches


def _subdivide(
    patches: Floats, corners: Floats, sides: Floats, tolerance: float
) -> tuple[bool, list[Floats]]:
    """Whether polynomials stay above -1.5 `tolerance`, and points where they are below -1 of it."""
    dimensions, nodes = len(sides), patches.shape[1]
    left, found = _basis(nodes)[2], []
    ends = (slice(None), *[slice(None, None, nodes - 1)] * dimensions)
    vertices = np.indices((2,) * dimensions).reshape(dimensions, -1).T
    for _ in range(MOST_HALVINGS):
        values = patches[ends].reshape(len(patches), -1)  # A vertex's coefficient is its value.
        broken = values.min(axis=1) < -tolerance
        if broken.any():
            found.append(corners[broken] + vertices[values[broken].argmin(axis=1)] * sides)
        doubtful = ~broken & ~(patches.reshape(len(patches), -1).min(axis=1) >= -1.5 * tolerance)
        patches, corners, sides = patches[doubtful], corners[doubtful], sides / 2
        if not 0 < len(patches) <= MOST_PATCHES:
            break
        for axis, shift in enumerate(np.diag(sides)):
            halves = [_along(half, patches, axis) for half in (left, left[::-1, ::-1])]
            patches, corners = np.concatenate(halves), np.vstack([corners, corners + shift])
    return not found and not len(patches), found
