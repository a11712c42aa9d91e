"""Symmetry: the constraint, and the group that several symmetries generate.

A hard symmetry takes no rows. The fit is f = P g, where P averages sign * g(T x) over the group,
so f has the symmetry everywhere, whatever g is. For the transforms that leave the kernel as it is,
this is the same fit as with a row for every point.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ipqp.native.jit import Floats
from svr.prior.constraint import Constraint
from svr.prior.demands import AtPoints, Demand, Mirror, OverRegion
from svr.prior.inputs import Inputs

LARGEST_GROUP = 48  # The symmetries of a cube. The work grows as the square of this.
AGREEMENT = 1e-9  # Of a feature's size: two images this close are the same.
PROBES = 16

Transform = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class Affine:
    """x -> x @ matrix + offset"""

    matrix: Floats
    offset: Floats

    def __call__(self, points: Floats) -> Floats:
        return np.einsum("ij,jk->ik", points, self.matrix) + self.offset


@dataclass(frozen=True, eq=False)
class Checked:
    """A user's transform, which can neither change our points nor return the wrong shape."""

    function: Transform

    def __call__(self, points: Floats) -> Floats:
        images = np.ascontiguousarray(self.function(points.copy()), dtype=np.float64)
        if images.shape != points.shape:
            raise ValueError(f"transform maps shape {points.shape} to {images.shape}")
        if not np.isfinite(images).all():
            point = points[np.isfinite(images).all(axis=1).argmin()]
            raise ValueError(f"transform is not finite at {point.tolist()}")
        return images


@dataclass(frozen=True, eq=False)
class Chain:
    """One transform after another."""

    first: Transform
    second: Transform

    def __call__(self, points: Floats) -> Floats:
        return self.second(self.first(points))


@dataclass(eq=False, repr=False)
class Symmetric(Constraint):
    """`f(transform(x)) = f(x)`, or `-f(x)` if `odd`: everywhere, or at the points `at`.

    `transform` maps an array of points, one a row, to their images, and is its own inverse. By
    default it is x -> -x.
    """

    transform: Transform | None = None
    odd: bool = False
    at: Any = None
    penalty: float | None = None

    def demands(self, inputs: Inputs) -> list[Demand]:
        inputs.require_features()
        if not isinstance(self.odd, bool | np.bool_):
            raise ValueError(f"odd must be True or False, not {self.odd!r}")
        mirror = Mirror(self._involution(_probes(inputs)), -1.0 if self.odd else 1.0)
        if self.at is not None:
            gaps = mirror.gaps(inputs.points(self.at))
            return [AtPoints(gaps, np.zeros(gaps.size), np.zeros(gaps.size))]
        if self.cost() < np.inf:
            return [OverRegion(inputs.intervals(None), 0.0, 0.0, mirror=mirror)]
        return [mirror]

    def _involution(self, probes: Floats) -> Transform:
        d = probes.shape[1]
        if self.transform is None:
            return Affine(-np.eye(d), np.zeros(d))
        if not callable(self.transform):
            raise ValueError(f"transform must be a function or None, not {self.transform!r}")
        transform = Checked(self.transform)
        images = transform(probes)
        if not _same(transform(probes[1:]), images[1:]):
            raise ValueError("transform must map each row of an array of points on its own")
        if not _same(transform(images), probes, images):
            raise ValueError("transform must be an involution: applied twice, it must give x back")
        # Most transforms are affine. As a matrix they have derivatives, and always pickle.
        base, steps = probes[0], np.ptp(probes, axis=0)
        steps = np.where(steps > 0, steps, 1.0) * np.where(base > probes.mean(axis=0), -0.5, 0.5)
        matrix = (transform(base + np.diag(steps)) - images[0]) / steps[:, None]
        for candidate in (matrix.round(), matrix):
            affine = Affine(candidate, images[0] - base @ candidate)
            if _same(affine(probes), images):
                return affine
        return transform


def _probes(inputs: Inputs) -> Floats:
    """Points on which to compare transforms: training rows, and points in general position."""
    X, random = inputs.X[inputs.kept], np.random.default_rng(0)
    spread = random.uniform(X.min(axis=0), X.max(axis=0), (PROBES, inputs.count))
    return np.vstack([spread, X[X.argmin(axis=0)], X[X.argmax(axis=0)]])


def _same(a: Floats, b: Floats, through: Any = 0.0) -> bool:
    size = np.maximum(np.maximum(abs(a), abs(b)), np.abs(through)).max(axis=0)
    return bool((abs(a - b) <= AGREEMENT * size).all())


def _then(first: Transform, second: Transform) -> Transform:
    if isinstance(first, Affine) and isinstance(second, Affine):
        return Affine(first.matrix @ second.matrix, second(first.offset[None])[0])
    return Chain(first, second)


def generate(mirrors: Sequence[Mirror], inputs: Inputs) -> tuple[Mirror, ...]:
    """Every symmetry that follows from `mirrors`, but for the identity."""
    if not mirrors:
        return ()
    probes, d = _probes(inputs), inputs.count
    group, images = [Mirror(Affine(np.eye(d), np.zeros(d)), 1.0)], [probes]
    for member, seen in zip(group, images, strict=True):  # Both grow as this runs.
        for mirror in mirrors:
            image, sign = mirror.transform(seen), member.sign * mirror.sign
            known = zip(group, images, strict=True)
            if not any(sign == old.sign and _same(image, place, seen) for old, place in known):
                group.append(Mirror(_then(member.transform, mirror.transform), sign))
                images.append(image)
        if len(group) > LARGEST_GROUP:
            raise ValueError(
                f"The Symmetric constraints combine into more than {LARGEST_GROUP} symmetries, as "
                "two mirrors along one feature do. Give some of them points with at=."
            )
    return tuple(group[1:])
