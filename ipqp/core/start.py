"""Where the interior-point iteration begins."""

from typing import Any

import numpy as np

from ipqp.core.rows import Csr, Stack, cross
from ipqp.core.state import INEQUALITY, INTERIOR, Entries, Info, Point, Sides, System
from ipqp.core.system import factorize
from ipqp.kkt.interface import solve
from ipqp.native import pointer
from ipqp.native.hints import short_loops
from ipqp.native.jit import kernel

MARGIN = 3.0  # Times the typical violation.
WARM_MARGIN = 1e-3  # In natural units.
WIDENING = (
    30.0  # The margins of a restart, over the size of the iterate that outgrew the last ones.
)
UNSEEN = 2  # In `Sides.active`, so that the first step counts as changing every side.


@kernel
def least_squares(
    kkt: Any, C: Csr | Stack, n: int, e: Entries, at: Point, system: System, info: Info
) -> None:
    """The paper's (13): a Newton step with every barrier term replaced by one, in natural units.

    `at` holds the point to step from, already assessed.
    """
    N = len(at.v)
    for k in range(N):
        system.theta[k] = (k < n or e.kind[k] == INEQUALITY) * info.cost / e.unit[k] ** 2
        nearest = min(max(at.v[k], e.lo[k]), e.hi[k])
        system.rhs[k] = -at.residual[k] if k < n else nearest - at.v[k]
    if not factorize(kkt, n, e, at.held, system, info):
        return
    solve(kkt, system.rhs)
    for j in range(n):
        at.v[j] += system.rhs[j]
        at.w[j] = system.theta[j] * system.rhs[j] if e.kind[j] == INEQUALITY else 0.0
    for k in range(n, N):
        at.w[k] = system.rhs[k]
    v, w, spare = pointer.at(at.v, 0), pointer.at(at.w, n), pointer.at(system.spare, 0)
    cross(C, 0, N - n, v, w, pointer.at(v, n), spare, pointer.at(system.rhs, 0))


@kernel
def move_inside(n: int, e: Entries, at: Point, sides: Sides, error: float, info: Info) -> None:
    """Give every side a positive slack and multiplier, with products near a common value.

    Margins grow with how far the point is from feasible, as in Mehrotra (1992). Variables go
    strictly inside their bounds, and stay there. `error` is that of a warm start.
    """
    short_loops()
    K = info.sides
    outside = wrong = worst_outside = worst_wrong = 0.0
    for i in range(K):
        k, sign = sides.at[i], sides.sign[i]
        distance = (sides.limit[i] - sign * at.v[k]) / e.unit[k]
        force = at.w[k] * e.unit[k] / info.cost
        outside += min(distance, 0.0) ** 2
        worst_outside = max(worst_outside, -distance)
        wrong += force**2
        worst_wrong = max(worst_wrong, abs(force))
    primal = max(MARGIN * np.sqrt(outside / max(K, 1)), worst_outside, 1.0)
    dual = max(MARGIN * np.sqrt(wrong / max(K, 1)), worst_wrong, 1.0)
    if info.warm and not info.stepwise:
        # Without curvature, a small change in the data can move the optimum a long way.
        primal = dual = max(WARM_MARGIN, 0.0 if info.definite else min(np.sqrt(error), 1.0))
    if info.restarts:
        primal = max(
            info.primal_reach, WIDENING * info.primal_size * (info.primal_size > info.primal_reach)
        )
        dual = max(info.dual_reach, WIDENING * info.dual_size * (info.dual_size > info.dual_reach))
    info.primal_reach, info.dual_reach, info.short_steps = max(primal, 1.0), max(dual, 1.0), 0
    info.lows[0] = info.lows[1] = info.lows[2] = info.suspicion = np.inf
    info.step, info.inside, info.resume = 0.0, 0, INTERIOR
    mu = primal * dual * info.cost

    for i in range(K):
        k, sign = sides.at[i], sides.sign[i]
        margin = mu / max(sign * at.w[k], dual * info.cost / e.unit[k])
        sides.s[i] = margin = min(margin, 0.5 * (e.hi[k] - e.lo[k]))
        if k < n:
            at.v[k] = min(at.v[k], e.hi[k] - margin) if sign > 0 else max(at.v[k], e.lo[k] + margin)
    for i in range(K):
        k, sign = sides.at[i], sides.sign[i]
        sides.s[i] = max(sides.s[i], sides.limit[i] - sign * at.v[k])
        sides.z[i], sides.active[i] = mu / sides.s[i], UNSEEN
    info.mu = mu if K else 0.0
