"""Names the constraints behind a solve that failed."""

from collections.abc import Sequence

import numpy as np

from ipqp import tube
from svr.prior.border import Border
from svr.prior.constraint import Constraint
from svr.prior.knowledge import Knowledge
from svr.prior.posing import Posed, join
from svr.prior.space import Space

STRAIN = 1e5


class ConstraintConflictError(ValueError):
    """No fit meets all of the hard `constraints`."""

    def __init__(self, constraints: Sequence[Constraint]) -> None:
        super().__init__(constraints)
        self.constraints = list(constraints)

    def __str__(self) -> str:
        names = "".join(f"\n  {constraint!r}" for constraint in self.constraints)
        return (
            f"These constraints conflict, or cannot be met with this kernel and gamma:{names}\n"
            "Remove one, or make it soft by giving it a penalty."
        )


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

    suspects = sorted(set(hard))
    if isinstance(failure, tube.ConflictError):
        owners = np.repeat(positions, [len(p.beta) for p in posed])
        rows = failure.rows - border.points.size
        suspects = np.unique(owners[rows[rows >= 0]]).tolist()
    if not conflicting(suspects):
        # With C = inf the samples are hard too. Any other certificate came of rounding.
        genuine = isinstance(failure, tube.StallError) or (rows < 0).any()
        return failure if genuine else tube.StallError(np.inf, np.zeros(0))
    for position in list(suspects):
        if conflicting(rest := [other for other in suspects if other != position]):
            suspects = rest
    if knowledge.symmetries and not conflicting(suspects, border.space._replace(group=())):
        suspects += knowledge.symmetries
    return ConstraintConflictError([knowledge.constraints[k] for k in sorted(suspects)])
