"""What a solve returns."""

import enum
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from ipqp.native.jit import Floats

MOST_NAMED = 8  # Of one kind, in an explanation.


class Status(enum.StrEnum):
    """How a solve ended. Each member equals its string."""

    OPTIMAL = "optimal"
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"
    MAX_ITER = "max_iter"
    TIME_LIMIT = "time_limit"
    STOPPED = "stopped"
    NUMERICAL_ERROR = "numerical_error"

    def __repr__(self) -> str:
        return repr(self.value)


class ConvergenceWarning(UserWarning):
    """A solve ended without a verdict, and returned the best point that it had found."""


@dataclass(frozen=True, eq=False)
class Start:
    """A guess for `warm_start`. Multipliers help, but are optional."""

    x: Any
    y: Any = None
    z: Any = None
    z_box: Any = None


@dataclass(frozen=True, eq=False)
class Certificate:
    """Proof that there is no solution, scaled so that its largest entry is 1 in size.

    Infeasible: A'y + G'z + z_box = 0, and yet b'y plus the limits weighted by z and z_box (upper
    limits by positive entries, lower by negative) is below zero. Where an entry's own limits cross,
    no such vectors exist: they are then zero, and `parts` names the two limits.

    Unbounded: the ray x has Px = 0 and q'x < 0, and no constraint blocks it.

    `parts` holds the (argument, index) of each entry that matters, the most important first.
    """

    parts: tuple[tuple[str, int], ...]
    y: Floats | None = None
    z: Floats | None = None
    z_box: Floats | None = None
    x: Floats | None = None


@dataclass(eq=False, repr=False)
class Result:
    """The multipliers satisfy  Px + q + A'y + G'z + z_box = 0.

    z and z_box are positive on an active upper limit, and negative on an active lower one. The gap
    and residuals are absolute, in the caller's units. From `solve_batch`, every field has a leading
    batch axis.
    """

    status: Status
    x: Floats
    y: Floats
    z: Floats
    z_box: Floats
    objective: float
    dual_objective: float
    gap: float
    primal_residual: float
    dual_residual: float
    iterations: int
    solve_time: float
    certificate: Certificate | None = None
    format_version: int = 1

    @property
    def success(self) -> bool:
        """Whether the status is "optimal"."""
        return self.status == Status.OPTIMAL

    def explain(self) -> str:
        """Say in words why the solve ended as it did."""
        if isinstance(self.status, np.ndarray):
            counts = ", ".join(f"{n} {status}" for status, n in Counter(self.status).most_common())
            failed = np.flatnonzero(self.status != Status.OPTIMAL)[:MOST_NAMED]
            return "\n".join([f"{counts}.", *(f"Problem {i}: {self[i].explain()}" for i in failed)])
        if self.certificate is None:
            return (
                f"Ended as '{self.status}' after {self.iterations} iterations, with a duality gap "
                f"of {self.gap:.1e}, a primal residual of {self.primal_residual:.1e} and a dual "
                f"residual of {self.dual_residual:.1e}."
            )
        ray = self.certificate.x
        lines = [HEADINGS[self.status]]
        for argument, wording in WORDINGS.items():
            indices = [i for name, i in self.certificate.parts if name == argument]
            for i in sorted(indices[:MOST_NAMED]):
                lines.append(wording.format(i=i, change=None if ray is None else ray[i]))
            if len(indices) > MOST_NAMED:
                lines.append(f"and {len(indices) - MOST_NAMED} more like these")
        return "\n  ".join(lines)

    def __getitem__(self, index: Any) -> "Result":
        """One problem's result, from a batch."""
        if not isinstance(self.status, np.ndarray):
            raise TypeError("Only the result of solve_batch can be indexed")
        return Result(*(getattr(self, name)[index] for name in FIELDS))

    def __repr__(self) -> str:
        with np.printoptions(precision=6, threshold=8, edgeitems=3):
            rows = [(name, _show(getattr(self, name))) for name in FIELDS[:-1]]
        return "\n".join(
            f"{name:>15}: " + text.replace("\n", "\n" + 17 * " ") for name, text in rows
        )


def _show(value: Any) -> str:
    return f"{value:.9g}" if isinstance(value, float) else str(value)


FIELDS = tuple(Result.__dataclass_fields__)[:-1]
HEADINGS = {
    Status.INFEASIBLE: "Infeasible: these constraints cannot all hold.",
    Status.UNBOUNDED: "Unbounded: the objective falls without limit along this direction.",
}
WORDINGS = {
    "b": "A[{i}] @ x == b[{i}]",
    "h": "G[{i}] @ x <= h[{i}]",
    "h_lower": "G[{i}] @ x >= h_lower[{i}]",
    "lb": "x[{i}] >= lb[{i}]",
    "ub": "x[{i}] <= ub[{i}]",
    "x": "x[{i}] changes by {change:+.3g}",
}
