"""Names the constraints that no fit can meet, before a solve or after one that failed."""

import itertools
from collections.abc import Sequence

import numpy as np

from ipqp import tube
from svr.prior.border import Border
from svr.prior.constraint import Constraint
from svr.prior.demands import OverRegion
from svr.prior.knowledge import Knowledge
from svr.prior.posing import Posed, join
from svr.prior.space import Space

STRAIN = 1e5
LEVERAGE = 10.0  # A stall is blamed on rows whose multipliers outweigh all the samples' this much.
CONFLICTING = "conflict, or cannot be met with this kernel and gamma"
PINNED = "leave the fit flat or straight on an interval, which an RBF fit cannot be"
NARROW = "leave the fit so little room that rounding stopped it"


class ConstraintConflictError(ValueError):
    """No fit meets all of the hard `constraints`."""

    def __init__(self, constraints: Sequence[Constraint], reason: str = CONFLICTING) -> None:
        super().__init__(constraints, reason)
        self.constraints, self._reason = list(constraints), reason

    def __str__(self) -> str:
        names = "".join(f"\n  {constraint!r}" for constraint in self.constraints)
        return (
            f"These constraints {self._reason}:{names}\n"
            "Remove one, widen its limits, or make it soft by giving it a penalty."
        )


def require_room(knowledge: Knowledge) -> None:
    """Raise if hard constraints leave a derivative of an RBF fit one value on part of the domain.

    The fit is analytic, so it would have that value everywhere, and it is flat far from the data.
    Only the tolerance would let it follow the data at all, and rounding would decide how well.
    """
    varies = knowledge.domain.width > 0
    if not knowledge.space.smooth or knowledge.space.degree < np.inf or not varies.any():
        return
    regions = [c for c in knowledge.claims if c.cost == np.inf and isinstance(c.demand, OverRegion)]
    alone = ((claim, claim) for claim in regions)
    for claims in itertools.chain(alone, itertools.combinations(regions, 2)):
        one, other = (claim.demand for claim in claims)
        if (
            (one.feature, one.order) == (other.feature, other.order)
            and max(one.lower, other.lower) == min(one.upper, other.upper)
            and (one.box.intersection(other.box).width[varies] > 0).all()
        ):
            positions = sorted({claim.position for claim in claims})
            raise ConstraintConflictError([knowledge.constraints[k] for k in positions], PINNED)


def _met_by_a_constant(rows: tube.Rows) -> bool:
    moves = rows.offset != 0
    ends = np.sort(np.array([rows.lower, rows.upper])[:, moves] / rows.offset[moves], axis=0)
    still = (rows.lower[~moves] <= 0).all() and (rows.upper[~moves] >= 0).all()
    return bool(still and ends[0].max(initial=-np.inf) <= ends[1].min(initial=np.inf))


def explain(
    failure: tube.ConflictError | tube.StallError,
    knowledge: Knowledge,
    posed: Sequence[Posed],
    border: Border,
    spread: float,
) -> ValueError:
    """The error to raise: constraints that conflict, of which none can be spared, if there are any.

    The solver's certificate gives the suspects. It may involve more than it needs to, so each is
    left out in turn. Rows that all but conflict give no certificate: their multipliers grow until
    rounding stalls the solve, and then every hard constraint is a suspect. Such rows can be met
    only by terms that are far larger than `spread` or any limit, and cancel.
    """
    positions = np.array([claim.position for claim in knowledge.claims], dtype=int)
    hard = [claim.position for claim in knowledge.claims if claim.cost == np.inf]

    def conflicting(suspects: list[int], space: Space = border.space) -> bool:
        some = [p for p, position in zip(posed, positions, strict=True) if position in suspects]
        blocks, rows, _ = join(some, space)
        if _met_by_a_constant(rows):
            return False
        try:
            beta = tube.solve(gram := border.alone(blocks, space), rows).beta
        except (tube.ConflictError, tube.StallError):
            return True
        limits = np.concatenate([rows.lower, rows.upper])
        size = max(spread, np.ptp(limits[np.isfinite(limits)]))
        return bool(abs(beta) @ gram.diagonal > STRAIN * size)

    suspects, n = sorted(set(hard)), border.points.size
    owners = np.repeat(positions, [len(p.beta) for p in posed])
    if isinstance(failure, tube.ConflictError):
        rows = failure.rows - n
        suspects = np.unique(owners[rows[rows >= 0]]).tolist()
    if not conflicting(suspects):
        if isinstance(failure, tube.ConflictError):
            # With C = inf the samples are hard too. Any other certificate came of rounding.
            return failure if (rows < 0).any() else tube.StallError(np.inf, np.zeros(0))
        sizes = abs(failure.beta)
        strained = np.unique(owners[sizes[n:] > LEVERAGE * sizes[:n].sum()])
        culprits = [knowledge.constraints[k] for k in strained]
        return ConstraintConflictError(culprits, NARROW) if culprits else failure
    for position in list(suspects):
        if conflicting(rest := [other for other in suspects if other != position]):
            suspects = rest
    if knowledge.symmetries and not conflicting(suspects, border.space._replace(group=())):
        suspects += knowledge.symmetries
    return ConstraintConflictError([knowledge.constraints[k] for k in sorted(suspects)])
