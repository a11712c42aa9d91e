"""Where the interior-point iteration begins."""

from typing import Any

import numpy as np

from ipqp.core.rows import row_dot
from ipqp.core.state import INEQUALITY, Entries, Info, Point, Problem, Sides, System
from ipqp.core.system import factorize
from ipqp.kkt.interface import solve
from ipqp.native.jit import kernel


@kernel
def least_squares(
    kkt: Any, problem: Problem, e: Entries, at: Point, system: System, info: Info
) -> None:
    """The paper's (13): a Newton step with every barrier term replaced by one, in natural units.

    `at` holds the point to step from, already assessed.
    """
    n, N = len(problem.q), len(at.v)
    for k in range(N):
        firmness = info.t[5] if e.kind[k] == INEQUALITY else info.t[6] if k < n else 0.0
        system.theta[k] = firmness * info.cost / e.unit[k] ** 2
        nearest = min(max(at.v[k], e.lo[k]), e.hi[k])
        system.rhs[k] = -at.residual[k] if k < n else nearest - at.v[k]
    if not factorize(kkt, n, e, at.held, system, info):
        return
    solve(kkt, system.rhs)
    for j in range(n):
        at.v[j] += system.rhs[j]
        at.w[j] = system.theta[j] * system.rhs[j] if e.kind[j] == INEQUALITY else 0.0
    for k in range(n, N):
        at.v[k], at.w[k] = row_dot(problem.C, k - n, at.v)[0], system.rhs[k]


@kernel
def move_inside(n: int, e: Entries, at: Point, sides: Sides, info: Info) -> None:
    """Give every side a positive slack and multiplier, with products near a common value.

    Margins grow with how far the point is from feasible, as in Mehrotra (1992). Variables go
    strictly inside their bounds, and stay there.
    """
    K = info.sides
    outside = wrong = worst_outside = worst_wrong = 0.0
    for i in range(K):
        k, sign = sides.at[i], sides.sign[i]
        distance = sign * ((e.hi[k] if sign > 0.0 else e.lo[k]) - at.v[k]) / e.unit[k]
        force = at.w[k] * e.unit[k] / info.cost
        outside += min(distance, 0.0) ** 2
        worst_outside = max(worst_outside, -distance)
        wrong += force**2
        worst_wrong = max(worst_wrong, abs(force))
    primal = max(info.t[7] * np.sqrt(outside / max(K, 1)), info.t[8] * worst_outside, info.t[9])
    dual = max(info.t[10] * np.sqrt(wrong / max(K, 1)), info.t[11] * worst_wrong, info.t[12])
    if info.warm and not info.stepwise:
        primal = dual = info.t[13]
    if info.restarts:
        primal = max(info.primal_reach, info.u[16] * info.primal_size * (info.primal_size > info.primal_reach))
        dual = max(info.dual_reach, info.u[16] * info.dual_size * (info.dual_size > info.dual_reach))
    info.primal_reach, info.dual_reach, info.short_steps = max(primal, 1.0), max(dual, 1.0), 0
    info.progress, info.step = np.inf, 0.0
    mu = primal * dual * info.cost

    for i in range(K):
        k, sign = sides.at[i], sides.sign[i]
        margin = mu / max(sign * at.w[k], dual * info.cost / e.unit[k])
        sides.s[i] = margin = min(margin, info.t[14] * (e.hi[k] - e.lo[k]))
        if k < n:
            at.v[k] = min(at.v[k], e.hi[k] - margin) if sign > 0 else max(at.v[k], e.lo[k] + margin)
    for i in range(K):
        k, sign = sides.at[i], sides.sign[i]
        sides.s[i] = max(sides.s[i], sign * ((e.hi[k] if sign > 0.0 else e.lo[k]) - at.v[k]))
        sides.z[i] = mu / sides.s[i]
    info.mu = mu if K else 0.0
