"""The box on which constraints hold."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from svr.prior.demands import AtPoints, Demand, Mirror, OverRegion
from svr.prior.inputs import Box, Inputs
from svr.prior.symmetry import Affine


def find_domain(
    given: Any, inputs: Inputs, demands: Iterable[Demand], mirrors: Sequence[Mirror]
) -> Box:
    """The box around the data and all that the demands name, with the ends in `given` instead.

    It is then widened to hold its own image in each mirror.
    """
    X = inputs.X[inputs.kept]
    lower, upper = X.min(axis=0), X.max(axis=0)
    for demand in demands:
        if isinstance(demand, AtPoints):
            named = demand.functionals.points
        elif isinstance(demand, OverRegion):
            named = np.where(np.isfinite(demand.box), demand.box, lower)
        else:
            continue
        lower, upper = np.minimum(lower, named.min(axis=0)), np.maximum(upper, named.max(axis=0))
    if given is not None:
        ends = inputs.intervals(given, "domain")
        lower = np.where(np.isfinite(ends.lower), ends.lower, np.minimum(lower, ends.upper))
        upper = np.where(np.isfinite(ends.upper), ends.upper, np.maximum(upper, ends.lower))
    box = Box(lower, upper)
    reached = [np.array(box)]
    for transform, _ in mirrors:
        if isinstance(transform, Affine):
            parts = lower[:, None] * transform.matrix, upper[:, None] * transform.matrix
            extremes = [np.minimum(*parts).sum(axis=0), np.maximum(*parts).sum(axis=0)]
            reached.append(np.array(extremes) + transform.offset)
        else:
            reached.append(transform(np.vstack([*box, box.clip(X)])))
    points = np.vstack(reached)
    return Box(points.min(axis=0), points.max(axis=0))


def restrict(region: OverRegion, domain: Box, inputs: Inputs) -> OverRegion:
    """The part of a region that lies in the domain."""
    box = region.box.intersection(domain)
    if (box.width < 0).any():
        j = int(box.width.argmin())
        raise ValueError(
            f"the interval of feature {inputs.label(j)!r} lies outside "
            f"its domain ({domain.lower[j]:g}, {domain.upper[j]:g})"
        )
    return region._replace(box=box)
