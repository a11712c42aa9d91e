"""The stopping test, on the caller's data."""

from typing import Any, NamedTuple

import numpy as np

from ipqp.core.rows import add_row, row_dot
from ipqp.core.state import (
    AT_LOWER,
    AT_UPPER,
    EPS,
    FREE,
    Entries,
    Info,
    Point,
    Problem,
    Products,
    Settings,
)
from ipqp.kkt.interface import multiply
from ipqp.native.jit import kernel

ROUNDING = 100 * EPS
TINY = 1e-300


class Errors(NamedTuple):
    objective: float
    gap: float
    primal: float
    dual: float
    merit: float  # The worst error over its tolerance.
    gap_tolerance: float
    # In natural units:
    primal_error: float
    dual_error: float
    primal_size: float
    dual_size: float


@kernel
def _tolerance(settings: Settings, size: float, unit: float, terms: float) -> float:
    """The error allowed in something of this size, both in the caller's units and in natural ones.

    In the caller's, an error within the rounding of its own terms counts as none, unless purely
    absolute accuracy was asked for.
    """
    rounding = ROUNDING * terms if settings.eps_rel > 0.0 else 0.0
    natural = max(settings.eps_abs, ROUNDING) * unit
    relative = settings.eps_rel * size
    return min(settings.eps_abs + relative + rounding, natural + max(relative, 1e-8 * size)) + TINY


@kernel
def assess(
    kkt: Any, problem: Problem, settings: Settings, e: Entries, at: Point, out: Products, info: Info
) -> Errors:
    """Complete a point from x and its multipliers, and measure how far it is from optimal.

    A variable that is held gets the multiplier that cancels its dual residual, if the sign allows.
    """
    n, p, N = len(problem.q), len(problem.b), len(at.v)
    v, w = at.v, at.w
    if not info.stepwise:
        multiply(kkt, v[:n], out.Px[:n])
    for j in range(n):
        out.Aty[j], out.Gtz[j], out.size[j] = 0.0, 0.0, abs(v[j])
    for k in range(n, N):
        v[k], out.size[k] = row_dot(problem.C, k - n, v)
        add_row(problem.C, k - n, w[k], out.Aty if k < n + p else out.Gtz)

    quadratic = linear = gap = terms = curvature = 0.0
    dual = dual_terms = dual_error = natural_terms = primal_size = 0.0
    for j in range(n):
        out.Px[j] = 0.0 if info.stepwise else out.Px[j]
        Px, q, Aty, Gtz = out.Px[j], problem.q[j], out.Aty[j], out.Gtz[j]
        rest = Px + q + Aty + Gtz
        held = at.held[j]
        if held != FREE:
            wrong = (held == AT_LOWER and rest < 0.0) or (held == AT_UPPER and rest > 0.0)
            w[j] = 0.0 if wrong else -rest
        z = w[j]
        at.residual[j] = rest + z
        k = e.owner[2 * j + (z > 0.0)]
        if k != j:  # To the caller, this multiplier is a row's.
            Aty, Gtz, z = (Aty + z, Gtz, 0.0) if k < n + p else (Aty, Gtz + z, 0.0)
        largest = max(max(abs(Px), abs(q)), max(max(abs(Aty), abs(Gtz)), abs(z)))
        dual, dual_terms = max(dual, abs(at.residual[j])), max(dual_terms, largest)
        dual_error = max(dual_error, abs(at.residual[j]) * e.unit[j])
        natural_terms = max(natural_terms, largest * e.unit[j])
        own = abs(problem.diagonal[j] * v[j])
        curvature = max(curvature, own)
        quadratic += Px * v[j]
        gap += at.residual[j] * v[j]
        linear += q * v[j]
        terms += (own + abs(q)) * abs(v[j])

    reach = 1.0 if info.any_point else max(info.primal_size, 1.0)
    primal = primal_error = merit = dual_size = 0.0
    for k in range(N):
        violation = max(e.lo[k] - v[k], v[k] - e.hi[k])
        if violation > 0.0:
            size = out.size[k]
            if info.any_point:  # Nothing keeps x small then, and its size would excuse anything.
                size = min(size, abs(v[k]) + 100 * e.unit[k])
            primal = max(primal, violation)
            primal_error = max(primal_error, violation / e.unit[k])
            merit = max(merit, violation / _tolerance(settings, size, e.unit[k] * reach, size))
        if w[k] != 0.0:
            limit = e.hi[k] if w[k] > 0.0 else e.lo[k]
            gap += w[k] * (limit - v[k])
            terms += abs(w[k] * limit)
            dual_size += (w[k] * e.unit[k]) ** 2
        if k < n:
            primal_size += (v[k] / e.unit[k]) ** 2

    objective = quadratic / 2 + linear + info.offset
    # A caller who works the gap out from the two objectives will find it changed by this much.
    blur = 0.0 if settings.eps_rel > 0.0 else info.u[27] * EPS * (abs(quadratic) + abs(linear))
    gap_tolerance = _tolerance(settings, abs(objective), min(info.cost, terms + 1e-4 * info.cost), terms)
    optimality = max(
        (abs(gap) + blur) / gap_tolerance,
        dual / _tolerance(settings, dual_terms, np.inf, curvature + dual_terms),
        dual_error
        / (max(settings.eps_abs, settings.eps_rel, ROUNDING) * (info.cost + natural_terms)),
    )
    merit = merit if info.any_point else max(merit, optimality)
    info.latest[0], info.latest[1], info.latest[2], info.latest[3] = objective, gap, primal, dual
    return Errors(
        objective,
        gap,
        primal,
        dual,
        merit if np.isfinite(gap + primal_size + dual_size) else np.inf,
        gap_tolerance,
        primal_error,
        dual_error / info.cost,
        np.sqrt(primal_size / n),
        np.sqrt(dual_size / N) / info.cost,
    )
