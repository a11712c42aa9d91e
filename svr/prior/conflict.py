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


def explain(
    failure: tube.ConflictError | tube.StallError,
    knowledge: Knowledge,
    posed: Sequence[Posed],
    border: Border,
    spread: float,
) -> ConstraintConflictError | None:
    """Constraints that conflict, of which none can be spared. None if the data is at fault.

    The solver's certificate gives the suspects. It may involve more than it needs to, so each is
    left out in turn. Rows that all but conflict give no certificate: their multipliers grow until
    rounding stalls the solve, and then every hard constraint is a suspect. Rows also conflict if the
    least function that meets them is a sum of terms far larger than `spread` or any limit.
    """
    positions = np.array([claim.position for claim in knowledge.claims], dtype=int)
    hard = [claim.position for claim in knowledge.claims if claim.cost == np.inf]

    def conflicting(suspects: list[int], space: Space = border.space) -> bool:
        some = [p for p, position in zip(posed, positions, strict=True) if position in suspects]
        blocks, rows, scales = join(some, space)
        if not len(scales):
            return False
        try:
            beta = tube.solve(gram := border.alone(blocks, space), rows).beta
        except (tube.ConflictError, tube.StallError):
            return True
        limits = np.concatenate([rows.lower, rows.upper])
        size = max(spread, np.ptp(limits[np.isfinite(limits)]) if beta.any() else 0.0)
        return bool(abs(beta) @ gram.diagonal > STRAIN * size)

    suspects = sorted(set(hard))
    if isinstance(failure, tube.ConflictError):
        owners = np.repeat(positions, [len(p.beta) for p in posed])
        rows = failure.rows - border.points.size
        suspects = np.unique(owners[rows[rows >= 0]]).tolist()
        if (rows < 0).any() and not conflicting(suspects):  # With C = inf, samples are hard too.
            return None
    elif not conflicting(suspects):
        return None
    for position in list(suspects):
        if conflicting(rest := [other for other in suspects if other != position]):
            suspects = rest
    if knowledge.symmetries and not conflicting(suspects, border.space._replace(group=())):
        suspects += knowledge.symmetries
    return ConstraintConflictError([knowledge.constraints[k] for k in sorted(suspects)])
