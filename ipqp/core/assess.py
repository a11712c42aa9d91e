"""The stopping test, on the caller's data."""

from typing import Any, NamedTuple

import numpy as np

from ipqp.core.rows import cross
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
from ipqp.native import pointer
from ipqp.native.hints import inlined, larger, pick, vector_loops
from ipqp.native.jit import Floats, kernel

ROUNDING = 100 * EPS
TINY = 1e-300


class Errors(NamedTuple):
    objective: float
    gap: float
    primal: float
    dual: float
    merit: float  # The worst error over its tolerance.
    marginal: bool  # Whether rounding might tip that over one.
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
    inlined()
    rounding = pick(settings.eps_rel > 0.0, ROUNDING, 0.0) * terms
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
    for j in range(n):
        out.Px[j], out.Aty[j], out.Gtz[j], out.size[j] = 0.0, 0.0, 0.0, abs(at.v[j])
    if not info.stepwise:
        multiply(kkt, at.v[:n], out.Px[:n])
    x, rows, w, sizes = (
        pointer.at(at.v, 0),
        pointer.at(at.v, n),
        pointer.at(at.w, n),
        pointer.at(out.size, n),
    )
    cross(problem.C, 0, p, x, w, rows, sizes, pointer.at(out.Aty, 0))
    cross(problem.C, p, N - n, x, w, rows, sizes, pointer.at(out.Gtz, 0))
    return _measure(problem.q, problem.diagonal, p, settings, e, at, out, info)


@kernel
def _measure(
    costs: Floats,
    diagonal: Floats,
    p: int,
    settings: Settings,
    e: Entries,
    at: Point,
    out: Products,
    info: Info,
) -> Errors:
    vector_loops()
    n, N, v, w = len(costs), len(at.v), at.v, at.w
    quadratic = linear = gap = terms = curvature = 0.0
    dual = dual_terms = dual_error = natural_terms = primal_size = 0.0
    for j in range(n):
        x, z, held, unit = v[j], w[j], at.held[j], e.unit[j]
        Px, q, Aty, Gtz = out.Px[j], costs[j], out.Aty[j], out.Gtz[j]
        rest = Px + q + Aty + Gtz
        wrong = ((held == AT_LOWER) & (rest < 0.0)) | ((held == AT_UPPER) & (rest > 0.0))
        w[j] = z = pick(held == FREE, z, pick(wrong, 0.0, -rest))
        at.residual[j] = residual = rest + z
        # To the caller, the multiplier of a bound that came from a row is that row's.
        k = pick(z > 0.0, e.hi_from[j], e.lo_from[j])
        to_G, to_box = pick(k >= n + p, z, 0.0), pick(k < n, z, 0.0)
        forces = max(abs(Aty + (z - to_G - to_box)), abs(Gtz + to_G), abs(to_box))
        largest, own = max(abs(Px), abs(q), forces), abs(diagonal[j] * x)
        dual, dual_terms = larger(dual, abs(residual)), larger(dual_terms, largest)
        dual_error = larger(dual_error, abs(residual) * unit)
        natural_terms, curvature = larger(natural_terms, largest * unit), larger(curvature, own)
        quadratic += Px * x
        gap += residual * x
        linear += q * x
        terms += (own + abs(q)) * abs(x)
        primal_size += (x / unit) ** 2

    # With no objective nothing keeps x small, and its size would excuse anything.
    reach, excess = (1.0, 100.0) if info.any_point else (max(info.primal_size, 1.0), np.inf)
    primal = primal_error = merit = dual_size = bulk = 0.0
    for k in range(N):
        lo, hi, value, force, unit = e.lo[k], e.hi[k], v[k], w[k], e.unit[k]
        violation, size = max(lo - value, value - hi), min(out.size[k], abs(value) + excess * unit)
        primal, primal_error = larger(primal, violation), larger(primal_error, violation / unit)
        merit = larger(merit, violation / _tolerance(settings, size, unit * reach, size))
        limit = pick(force > 0.0, hi, pick(force < 0.0, lo, 0.0))
        gap += force * (limit - value)
        terms += abs(force * limit)
        dual_size += (force * unit) ** 2
        bulk = larger(bulk, size + abs(force))

    objective = quadratic / 2 + linear + info.offset
    gap_tolerance = _tolerance(
        settings, abs(objective), min(info.cost, terms + 1e-4 * info.cost), terms
    )
    optimality = max(
        abs(gap) / gap_tolerance,
        dual / _tolerance(settings, dual_terms, np.inf, curvature + dual_terms),
        dual_error
        / (max(settings.eps_abs, settings.eps_rel, ROUNDING) * (info.cost + natural_terms)),
    )
    merit = merit if info.any_point else max(merit, optimality)
    blur = (
        0.0 if settings.eps_rel > 0.0 else ROUNDING * (terms + abs(quadratic) + dual_terms + bulk)
    )
    info.latest[0], info.latest[1], info.latest[2], info.latest[3] = objective, gap, primal, dual
    return Errors(
        objective,
        gap,
        primal,
        dual,
        merit if np.isfinite(gap + primal_size + dual_size) else np.inf,
        blur > (1.0 - merit) * settings.eps_abs,
        gap_tolerance,
        primal_error,
        dual_error / info.cost,
        np.sqrt(primal_size / n),
        np.sqrt(dual_size / N) / info.cost,
    )
