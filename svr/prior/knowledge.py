"""Turns an estimator's constraints into demands on one set of training data."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ipqp.native.jit import Floats
from svr.prior.constraint import Constraint
from svr.prior.demands import AtPoints, Demand, Mirror, OverRegion
from svr.prior.domain import find_domain, restrict
from svr.prior.implied import implied
from svr.prior.inputs import Box, Inputs
from svr.prior.posing import Posed, PosedPoints, PosedRegion, PosedSoftRegion, Setting
from svr.prior.seams import split
from svr.prior.shapes import monotonic
from svr.prior.space import Space
from svr.prior.symmetry import generate

MOST_SEEDS = 64  # From each other demand.


class Claim(NamedTuple):
    """One demand of the constraint that is at `position` in the list."""

    position: int
    cost: float
    demand: Any
    implied: bool = False  # It follows from another claim, and is left out of the report.

    @property
    def derivative(self) -> tuple[int, int]:
        """The feature and the order of the derivative that is limited. Order 0 is the value."""
        rows = self.demand.functionals if isinstance(self.demand, AtPoints) else self.demand
        return rows.feature, rows.order


class Knowledge(NamedTuple):
    """Checked constraints. Hard symmetries are in `space`, and the other demands in `claims`."""

    constraints: list[Constraint]
    claims: list[Claim]
    symmetries: list[int]  # Positions in `constraints`.
    space: Space
    domain: Box
    clamps: bool  # Whether the shape could break outside the domain.

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """The feature and the order of each derivative that is limited."""
        derivatives = (claim.derivative for claim in self.claims)
        return [(feature, order) for feature, order in derivatives if order]

    def pose(self, data: Floats, spread: float) -> list[Posed]:
        """The first rows of each claim."""
        setting = Setting(self.space, self.domain, data, spread)
        posed: list[Posed] = []
        for _, cost, demand, _ in self.claims:
            if isinstance(demand, AtPoints):
                posed.append(PosedPoints(demand, cost, setting))
            elif cost < np.inf:
                posed.append(PosedSoftRegion(demand, cost, setting))
            else:
                posed.append(
                    PosedRegion(demand, self._seeds(demand), self._opposed(demand), setting)
                )
        return posed

    def _rivals(self, region: OverRegion) -> Iterator[AtPoints | OverRegion]:
        """The other hard demands on the same derivative."""
        for claim in self.claims:
            same = claim.derivative == (region.feature, region.order)
            if same and claim.cost == np.inf and claim.demand is not region:
                yield claim.demand

    def _opposed(self, region: OverRegion) -> bool:
        return any(
            np.any(other.lower >= region.upper) or np.any(other.upper <= region.lower)
            for other in self._rivals(region)
        )

    def _seeds(self, region: OverRegion) -> Floats:
        """Points where other hard demands bear on the same derivative.

        With rows there from the start, a conflict is exact. The search would only creep up on it.
        """
        seeds = [np.empty((0, len(region.box.lower)))]
        for other in self._rivals(region):
            if isinstance(other, AtPoints):
                points = other.functionals.points
                points = points[region.box.contains(points)]
                seeds.append(points[:: max(-(-len(points) // MOST_SEEDS), 1)])
            elif other.lower > region.upper or other.upper < region.lower:
                corner = region.box.intersection(other.box).lower[None]
                seeds.append(corner[region.box.contains(corner) & other.box.contains(corner)])
        return np.unique(np.vstack(seeds), axis=0)


@contextlib.contextmanager
def blamed(culprit: Any) -> Iterator[None]:
    """Put the name of what is being read before any complaint about it."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{culprit}: {error}") from error.__cause__


def read(
    constraints: Sequence[Constraint] | Constraint | None,
    monotonic_cst: Any,
    domain: Any,
    clipped: bool,
    inputs: Inputs,
    space: Space,
) -> Knowledge:
    """Check the estimator's parameters of these names. `clipped` is whether it may clamp inputs."""
    listed = [constraints] if isinstance(constraints, Constraint) else list(constraints or ())
    for constraint in listed:
        if not isinstance(constraint, Constraint):
            raise TypeError(f"constraints must be such as Bounds(...), not {constraint!r}")
    with blamed("monotonic_cst"):
        listed += monotonic(monotonic_cst, inputs)
    claims = []
    for position, constraint in enumerate(listed):
        with blamed(constraint):
            claims += [Claim(position, constraint.cost(), d) for d in constraint.demands(inputs)]
    mirrors = [claim for claim in claims if isinstance(claim.demand, Mirror)]
    claims = [claim for claim in claims if not isinstance(claim.demand, Mirror)]
    space = space._replace(group=generate([claim.demand for claim in mirrors], inputs))

    demands: list[Demand] = [claim.demand for claim in claims]
    regions = [demand for demand in demands if isinstance(demand, OverRegion)]
    soft_mirrors = [region.mirror for region in regions if region.mirror]
    box = find_domain(domain, inputs, demands, [*space.group, *soft_mirrors])
    # A derivative of the polynomial's own degree is constant, so its sign holds everywhere.
    clamps = any(region.order < space.degree for region in regions)
    for k, (position, _, demand, _) in enumerate(claims):
        with blamed(listed[position]):
            if isinstance(demand, OverRegion):
                demand = rows = restrict(demand, box, inputs)
            else:
                rows = demand.functionals
                if clamps and clipped:  # It is the prediction at these points that is meant.
                    demand = demand._replace(
                        functionals=rows._replace(points=box.clip(rows.points))
                    )
            if rows.order:
                space.require_derivatives()
        claims[k] = claims[k]._replace(demand=demand)
    hard = [claim.demand for claim in claims if claim.cost == np.inf]
    for k, (position, cost, demand, _) in enumerate(list(claims)):
        if cost == np.inf and isinstance(demand, OverRegion) and 0 < demand.order < space.degree:
            if more := implied(demand, hard):
                claims.append(Claim(position, cost, more, implied=True))
            if space.degree - demand.order > 1:
                claims[k], *slivers = (Claim(position, cost, r) for r in split(demand, hard, box))
                claims += slivers
    return Knowledge(listed, claims, [claim.position for claim in mirrors], space, box, clamps)
