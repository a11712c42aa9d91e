"""How well each constraint holds."""

from collections.abc import Sequence
from typing import NamedTuple

from svr.prior.constraint import Constraint
from svr.prior.inputs import Inputs
from svr.prior.knowledge import Knowledge
from svr.prior.posing import Posed
from svr.prior.space import Function

WEAKEST_FIRST = ("unfinished", "at points", "searched", "certified")


class Finding(NamedTuple):
    """How one constraint holds.

    `violation` is the largest that was found, or zero, in the units of the constraint's limits.
    `location` maps each feature to its value there or, with no violation, where a limit is nearest.
    `feature` is the one along which a slope or curvature was measured. `binds` is whether the
    constraint changes the fit. `held` is "at points", "searched", "certified" or "unfinished".
    """

    constraint: Constraint
    violation: float
    location: dict[str | int, float] | None
    feature: str | int | None
    binds: bool
    held: str


class ConstraintReport(tuple[Finding, ...]):
    """A `Finding` for each constraint, in order. It prints as a table."""

    __slots__ = ()

    def __repr__(self) -> str:
        table = [("constraint", "held", "binds", "violation", "location")]
        for constraint, violation, location, _, binds, held in self:
            place = ", ".join(f"{key!r}: {value:.4g}" for key, value in (location or {}).items())
            table.append(
                (repr(constraint), held, "yes" if binds else "no", f"{violation:.2g}", place)
            )
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)


def report(
    knowledge: Knowledge, posed: Sequence[Posed], function: Function, inputs: Inputs
) -> ConstraintReport:
    findings = []
    for position, constraint in enumerate(knowledge.constraints):
        pairs = [
            (p, c) for p, c in zip(posed, knowledge.claims, strict=True) if c.position == position
        ]
        own = [p for p, claim in pairs if not claim.implied]
        if not own:  # It is a symmetry, which every function of the space has.
            findings.append(Finding(constraint, 0.0, None, None, True, "certified"))
            continue
        lows = [(p, *p.worst(function)) for p in own]
        tightest, slack, point = min(lows, key=lambda low: low[1] / low[0].unit)
        location = {inputs.label(j): float(value) for j, value in enumerate(point)}
        findings.append(
            Finding(
                constraint,
                max(0.0, -slack),
                {"row": int(point[0])} if inputs.precomputed else location,
                inputs.label(tightest.feature) if tightest.order else None,
                any(p.beta.any() for p, _ in pairs),
                min((p.held for p in own), key=WEAKEST_FIRST.index),
            )
        )
    return ConstraintReport(findings)
