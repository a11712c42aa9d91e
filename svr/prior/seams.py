"""Room for the fit to turn, where opposite shapes meet.

If f falls up to a plane and rises from it, its slope is zero on the whole plane. Rows that say so
have no interior, and their multipliers grow until rounding stalls the solve. So a sliver of each
region along the plane is held to a laxer limit. The sliver is so thin that a violation there moves
f by no more than one within the tolerance would across the domain.
"""

from collections.abc import Sequence

import numpy as np

from svr.prior.demands import Demand, OverRegion
from svr.prior.inputs import Box
from svr.prior.posing import policy


def split(region: OverRegion, hard: Sequence[Demand], domain: Box) -> list[OverRegion]:
    """The body of a region, and then a sliver for each of its ends that meets an opposite shape."""
    j, box = region.feature, region.box
    width = policy(box).sliver * domain.width[j]
    if np.count_nonzero(box.width) < 2 or box.width[j] <= 2 * width:
        return [region]
    others = [other.box for other in hard if isinstance(other, OverRegion) and _meet(region, other)]

    def part(lower: float, upper: float, sliver: bool) -> OverRegion:
        along = np.arange(len(box.lower)) == j
        ends = np.where(along, lower, box.lower), np.where(along, upper, box.upper)
        return region._replace(box=Box(*ends), sliver=sliver)

    lower, upper, slivers = box.lower[j], box.upper[j], []
    if any(other.upper[j] == lower for other in others):
        slivers.append(part(lower, lower + width, True))
        lower += width
    if any(other.lower[j] == upper for other in others):
        slivers.append(part(upper - width, upper, True))
        upper -= width
    return [part(lower, upper, False), *slivers]


def _meet(one: OverRegion, other: OverRegion) -> bool:
    """Whether the regions touch, and leave the same derivative a single value where they do."""
    return bool(
        (one.feature, one.order) == (other.feature, other.order)
        and (one.lower == other.upper or one.upper == other.lower)
        and (one.box.intersection(other.box).width >= 0).all()
    )
