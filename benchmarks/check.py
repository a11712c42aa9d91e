"""Judges answers and certificates from the problem's data alone, trusting no solver.

A problem is a dict of `ipqp.solve`'s data arguments, as float arrays or SciPy sparse matrices;
absent parts are missing or None. An answer is anything with `x`, `y`, `z` and `z_box`. All the
constraints are read as `lower <= C x <= upper` for C = A, G and I, with multipliers y, z, z_box.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from ipqp.native.jit import Floats

from .measure import Verdict

QP = dict[str, Any]

TOLERANCE = 1e-6
NO_LIMIT = 9e19  # Files and modelling tools write 1e20, or nearly that, for infinity.
ROUNDING = 10 * np.finfo(float).eps


class Rows(NamedTuple):
    """The constraints `lower <= matrix @ x <= upper`."""

    matrix: Any
    lower: Floats
    upper: Floats

    @property
    def limited(self) -> NDArray[np.bool_]:
        """Which rows have a limit on either side."""
        return np.isfinite(self.lower) | np.isfinite(self.upper)


class Errors(NamedTuple):
    """The primal residual, the dual residual and the duality gap."""

    primal: float
    dual: float
    gap: float


def limits(values: Any, absent: float, size: int) -> Floats:
    """One side of some constraints as a vector, infinite where there is no limit."""
    side = np.broadcast_to(absent if values is None else np.ravel(values), size).astype(float)
    return np.where(abs(side) > NO_LIMIT, np.copysign(np.inf, side), side)


def constraints(qp: QP) -> tuple[Rows, Rows, Rows]:
    """The equalities, the inequalities and the bounds."""
    n = len(qp["q"])

    def rows(matrix: Any, lower: str, upper: str) -> Rows:
        matrix = np.zeros((0, n)) if matrix is None else matrix
        m = matrix.shape[0]
        return Rows(matrix, limits(qp.get(lower), -np.inf, m), limits(qp.get(upper), np.inf, m))

    identity = sp.eye_array(n, format="csr")
    return (
        rows(qp.get("A"), "b", "b"),
        rows(qp.get("G"), "h_lower", "h"),
        rows(identity, "lb", "ub"),
    )


def _largest(*vectors: Floats) -> float:
    """The largest magnitude; NaN if any entry is."""
    return float(np.max(abs(np.concatenate(vectors)), initial=0))


def _curvature(qp: QP, x: Floats) -> Floats:
    return np.zeros(len(x)) if qp.get("P") is None else qp["P"] @ x


def _multipliers(answer: Any) -> list[Floats]:
    return [np.ravel(answer.y), np.ravel(answer.z), np.ravel(answer.z_box)]


def _support(rows: Rows, multiplier: Floats) -> tuple[Floats, Floats]:
    """Each multiplier times the limit that it presses on, and the multipliers that have none."""
    limit = np.where(multiplier > 0, rows.upper, rows.lower)
    unlimited = np.isinf(limit)
    return np.where(unlimited, 0, limit) * multiplier, np.where(unlimited, multiplier, 0)


def objective(qp: QP, x: Floats) -> float:
    """x'Px/2 + q'x."""
    return float(x @ (_curvature(qp, x) / 2 + qp["q"]))


def errors(qp: QP, answer: Any) -> tuple[Errors, Errors]:
    """How far an answer is from optimal: absolute errors, then relative ones.

    The relative errors divide each row's violation by 1 + the size of its own terms, the dual
    residual by 1 + its largest term, and the gap by 1 + |objective|.
    """
    x, q = np.asarray(answer.x), qp["q"]
    Px = _curvature(qp, x)
    forces, violations, shares, strays, support = [Px, q], [], [], [], 0.0
    for rows, multiplier in zip(constraints(qp), _multipliers(answer), strict=True):
        value = rows.matrix @ x
        violations.append(np.maximum(rows.lower - value, value - rows.upper).clip(min=0))
        shares.append(violations[-1] / (1 + abs(rows.matrix) @ abs(x)))
        forces.append(rows.matrix.T @ multiplier)
        limit = np.where(multiplier > 0, rows.upper, rows.lower)
        limited = np.isfinite(limit)
        support += float(limit[limited] @ multiplier[limited])
        strays.append(multiplier[~limited])
    dual = _largest(np.sum(forces, axis=0), *strays)
    gap = float(abs(x @ Px + q @ x + support))
    return Errors(_largest(*violations), dual, gap), Errors(
        _largest(*shares), dual / (1 + _largest(*forces)), gap / (1 + abs(objective(qp, x)))
    )


def infeasibility_error(qp: QP, certificate: Any) -> float:
    """How far multipliers are from a Farkas proof; infinite if they prove nothing.

    With r = A'y + G'z + z_box, any feasible x has r'x <= support. So a negative support rules out
    every x whose 1-norm is below the reciprocal of the value returned, max|r| / -support.
    """
    residual, support, size = np.zeros(len(qp["q"])), 0.0, 0.0
    for rows, multiplier in zip(constraints(qp), _multipliers(certificate), strict=True):
        terms, stray = _support(rows, multiplier)
        residual += rows.matrix.T @ (multiplier - stray)
        support, size = support + terms.sum(), size + abs(terms).sum()
    return _largest(residual) / -support if -support > ROUNDING * size else np.inf


def unboundedness_error(qp: QP, ray: Floats) -> float:
    """A ray's curvature, or its drift through a limit, over the descent along it."""
    faults = [_curvature(qp, ray)]
    for rows in constraints(qp):
        drift = rows.matrix @ ray
        faults.append(drift[np.isfinite(np.where(drift > 0, rows.upper, rows.lower))])
    descent = -float(qp["q"] @ ray)
    return _largest(*faults) / descent if descent > ROUNDING * (abs(qp["q"]) @ abs(ray)) else np.inf


def judge(qp: QP, answer: Any, expected: str = "optimal", absolute: float | None = None) -> Verdict:
    """Whether the status is the expected one, and the solution or certificate bears it out.

    Errors are relative, against `TOLERANCE`, unless an `absolute` tolerance is given.
    """
    extra = {"status": str(answer.status), "iterations": answer.iterations}
    if answer.status != expected:
        return Verdict(False, note=str(answer.status), extra=extra)
    if expected == "optimal":
        error = float(np.max(errors(qp, answer)[0 if absolute else 1]))
        return Verdict(error <= (absolute or TOLERANCE), error, extra=extra)
    if answer.certificate is None:  # Some peers give a verdict and no proof.
        return Verdict(True, note="unproved", extra=extra)
    if expected == "infeasible":
        error = infeasibility_error(qp, answer.certificate)
    else:
        error = unboundedness_error(qp, answer.certificate.x)
    return Verdict(bool(error <= TOLERANCE), error, extra=extra)


def judge_all(problems: Sequence[QP], answers: Sequence[Any]) -> Verdict:
    """The worst verdict on the answers to several optimal problems."""
    verdicts = [judge(qp, answer) for qp, answer in zip(problems, answers, strict=True)]
    return max(verdicts, key=lambda verdict: (not verdict.ok, verdict.error))
