"""One predictor-corrector step (Mehrotra 1992), with centrality correctors (Gondzio 1996).

A direction satisfies  ds = shortfall - sign * dv  and  z ds + s dz = aim  on every side. Summed
over an entry's sides, that is  dw = pull + theta * dv,  which leaves the system of `kkt.interface`.
"""

from typing import Any

import numpy as np

from ipqp.core.rows import Csr, Stack
from ipqp.core.state import (
    EQUALITY,
    INEQUALITY,
    Direction,
    Entries,
    Info,
    Point,
    Settings,
    Sides,
    System,
)
from ipqp.core.system import destabilised, factorize, refine, relax
from ipqp.kkt.interface import solve
from ipqp.native.hints import larger, vector_loops
from ipqp.native.jit import Floats, kernel

MOST_CORRECTORS = 3  # There is one for each doubling of a factorization's cost over a solve's.
LONG_ENOUGH = 0.9  # A step that needs no further corrector.
LEFT_OVER = 0.03  # The share of the mean product that a step leaves to the side that blocks it.
ACCURACY = (
    1e-3  # The error allowed in a direction, as a share of the residual that it is to remove.
)
POOR, USELESS = 10.0, 1e4  # Multiples of that error.
ERROR_GROWTH = 100.0  # The most that it is taken to grow in an iteration where it is not measured.


@kernel
def predict_and_correct(
    kkt: Any, C: Csr | Stack, n: int, settings: Settings, e: Entries, at: Point, sides: Sides,
    best: Direction, new: Direction, system: System, info: Info,
) -> bool:  # fmt: skip
    """Advance the iterate, or return False if that cannot be done."""
    K = info.sides
    _linearise(K, at, sides, system)
    if not factorize(kkt, n, e, at.held, system, info):
        return False
    info.suspicion *= ERROR_GROWTH
    if info.suspicion > 1.0:
        _weigh_errors(n, e, at, system, info)
    correctors = int(min(MOST_CORRECTORS, np.log2(max(info.effort * 1.5, 1.0))))
    primal = dual = target = 0.0
    for stage in range(2 + correctors):
        if stage == 1:  # The predictor aimed at s z = 0. The corrector aims at s z = target.
            if settings.loqo:
                sigma = (
                    (min(primal, dual, 1.0) - 1.0) / (min(primal, dual, 1.0) + 10.0)
                ) ** 2  # (12)
            else:
                sigma = min(_mean_product(K, sides, best, primal, dual) / info.mu, 1.0) ** 3
            target = max(sigma * info.mu, min(info.least_mu, info.mu)) if K else 0.0
        elif stage > 1 and min(primal, dual) > LONG_ENOUGH:
            break
        _aim(stage, K, sides, best, target, primal, dual)
        _pose(n, K, e, at, sides, system, new.step)
        solve(kkt, new.step)
        if info.careful or (stage == 1 and info.suspicion > 1.0):
            error, steps = refine(kkt, C, n, system, new.step)
            if stage == 1:
                info.careful, info.suspicion = steps > 0, np.inf if steps else error + 1e-12
                if not error < POOR or (steps > 2 and not info.exact):
                    destabilised(info)
                    if not error < USELESS:
                        info.step = 0.0
                        return True
        new_primal, new_dual = _expand(n, K, sides, system, new)
        gain = (min(new_primal, 1.0) + min(new_dual, 1.0)) / (min(primal, 1.0) + min(dual, 1.0))
        if stage > 1 and not gain > 1.01:
            break
        best, new, primal, dual = new, best, new_primal, new_dual

    mu = _mean_product(K, sides, best, primal, dual)
    primal, dual = (
        _step_length(K, sides.s, best.ds, sides.z, best.dz, primal, dual, mu),
        _step_length(K, sides.z, best.dz, sides.s, best.ds, dual, primal, mu),
    )
    _move(n, e, at, sides, best, primal, dual, info)
    return True


@kernel
def _linearise(K: int, at: Point, sides: Sides, system: System) -> None:
    """Work out the barrier's curvature."""
    vector_loops()
    for k in range(len(at.v)):
        system.theta[k] = 0.0
    for i in range(K):
        k, inverse = sides.at[i], 1.0 / sides.s[i]
        sides.shortfall[i] = sides.limit[i] - sides.sign[i] * at.v[k] - sides.s[i]
        sides.inverse[i] = inverse
        system.theta[k] += sides.z[i] * inverse


@kernel
def _weigh_errors(n: int, e: Entries, at: Point, system: System, info: Info) -> None:
    """Work out how accurate a direction must be.

    An error in it lands in the residuals. It is harmless while it is small beside them, or beside
    the complementarity that is left.
    """
    vector_loops()
    N, mu, level = len(at.v), info.mu, info.mu / info.cost
    dual = ACCURACY * max(info.dual_error, level / max(info.primal_size, 1.0))
    primal = ACCURACY * max(info.primal_error, level / max(info.dual_size, 1.0))
    dual = (dual + 1e-13 * max(info.dual_size, 1.0)) * np.sqrt(N) * info.cost
    primal = (primal + 1e-13 * max(info.primal_size, 1.0)) * np.sqrt(N)
    for k in range(N):
        unit, slack = e.unit[k], np.sqrt(mu * system.give[k])
        weight = (unit if k < n else 1.0) / (dual if k < n else primal * unit + 1e-6 * slack)
        system.weight[k] = weight if system.d[k] < np.inf else 0.0


@kernel
def _aim(
    stage: int, K: int, sides: Sides, last: Direction, target: float, primal: float, dual: float
) -> None:
    """Set the change in each s z that the next direction is to make."""
    vector_loops()
    s, z, aim = sides.s, sides.z, sides.aim
    if stage == 0:
        for i in range(K):
            aim[i] = -s[i] * z[i]
    elif stage == 1:  # Allow for the predictor's second-order term.
        for i in range(K):
            aim[i] += target - last.ds[i] * last.dz[i]
    else:  # Move the products that block somewhat longer steps towards the target.
        primal, dual = min(1.5 * primal + 0.1, 1.0), min(1.5 * dual + 0.1, 1.0)
        for i in range(K):
            product = (s[i] + primal * last.ds[i]) * (z[i] + dual * last.dz[i])
            aim[i] += max(min(max(product, 0.1 * target), 10 * target) - product, -10 * target)


@kernel
def _pose(n: int, K: int, e: Entries, at: Point, sides: Sides, system: System, rhs: Floats) -> None:
    """Write the right-hand side for the present aims, to `rhs` and to `system.rhs`."""
    vector_loops()
    pull = system.pull
    for k in range(len(rhs)):
        pull[k] = 0.0
    for i in range(K):
        force = sides.aim[i] - sides.z[i] * sides.shortfall[i]
        pull[sides.at[i]] += sides.sign[i] * force * sides.inverse[i]
    for j in range(n):
        system.rhs[j] = rhs[j] = -at.residual[j] - pull[j]
    for k in range(np.uint64(n), np.uint64(len(rhs))):
        kind, side, distance = e.kind[k], -pull[k] * system.give[k], e.lo[k] - at.v[k]
        system.rhs[k] = rhs[k] = (
            side if kind == INEQUALITY else distance if kind == EQUALITY else 0.0
        )


@kernel
def _expand(n: int, K: int, sides: Sides, system: System, out: Direction) -> tuple[float, float]:
    """Recover ds and dz, and return the steps that take a slack and a multiplier to zero."""
    vector_loops()
    dv, primal, dual = system.spare, 1e-300, 1e-300
    for k in range(len(dv)):
        of_row = (out.step[k] - system.pull[k]) * system.give[k]
        dv[k] = out.step[k] if k < n else of_row
    for i in range(K):
        out.ds[i] = sides.shortfall[i] - sides.sign[i] * dv[sides.at[i]]
    for i in range(K):
        out.dz[i] = dz = (sides.aim[i] - sides.z[i] * out.ds[i]) * sides.inverse[i]
        primal, dual = larger(primal, -out.ds[i] * sides.inverse[i]), larger(dual, -dz / sides.z[i])
    return 1.0 / primal, 1.0 / dual


@kernel
def _mean_product(K: int, sides: Sides, along: Direction, primal: float, dual: float) -> float:
    vector_loops()
    primal, dual, total = min(primal, 1.0), min(dual, 1.0), 0.0
    for i in range(K):
        total += (sides.s[i] + primal * along.ds[i]) * (sides.z[i] + dual * along.dz[i])
    return max(total, 0.0) / max(K, 1)


@kernel
def _step_length(
    K: int, a: Floats, da: Floats, b: Floats, db: Floats, most: float, other: float, mu: float
) -> float:
    """Mehrotra's rule: stop where the blocking side's product is a small share of the mean."""
    vector_loops()
    least, other = -np.inf, min(other, 1.0)
    for i in range(K if most < 1.2 else 0):
        product = a[i] * abs(b[i] + other * db[i])
        least = larger(least, -product if a[i] + most * da[i] < 1e-9 * a[i] else -np.inf)
    share = LEFT_OVER * mu / (1e-300 - least)
    return min(most * (1.0 - min(max(share, 1e-6), 0.1)), 1.0)


@kernel
def _move(
    n: int,
    e: Entries,
    at: Point,
    sides: Sides,
    along: Direction,
    primal: float,
    dual: float,
    info: Info,
) -> None:
    vector_loops()
    K, dx, dw, total, changes, count = info.sides, 0.0, 0.0, 0.0, 0, 0
    for j in range(n):
        at.v[j] = min(max(at.v[j] + primal * along.step[j], e.lo[j]), e.hi[j])
        dx = larger(dx, abs(along.step[j]) / e.unit[j])
    for k in range(np.uint64(n), np.uint64(len(at.v))):
        at.w[k] += dual * along.step[k]
        dw = larger(dw, abs(along.step[k]) * e.unit[k])
    for i in range(K):
        s, z, ds, dz = sides.s[i], sides.z[i], along.ds[i], along.dz[i]
        # A side looks active if its slack shrinks faster than its multiplier (El-Bakry, Tapia and
        # Zhang 1994).
        active = ds * z < dz * s
        changes += active != sides.active[i]
        count += active
        sides.s[i], sides.z[i], sides.active[i] = s + primal * ds, z + dual * dz, active
        total += sides.s[i] * sides.z[i]
    info.mu, info.step, info.changes = total / max(K, 1), min(primal, dual), changes

    info.crowding = (count + info.equalities) / n
    info.inside += 1
    relax(dx, dw, info)


@kernel
def gather_multipliers(K: int, at: Point, sides: Sides) -> None:
    """Set each inequality's w from its sides, which are neighbours."""
    vector_loops()
    last, total = np.uint32(len(at.w)), 0.0
    for i in range(K):
        k = sides.at[i]
        at.w[k] = total = sides.sign[i] * sides.z[i] + total * (k == last)
        last = k
