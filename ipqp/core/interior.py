"""One predictor-corrector step (Mehrotra 1992), with centrality correctors (Gondzio 1996).

A direction satisfies  ds = shortfall - sign * dv  and  z ds + s dz = aim  on every side. Summed over
an entry's sides that gives  dw = pull + theta * dv,  which leaves the system of `kkt.interface`.
"""

from typing import Any

import numpy as np

from ipqp.core.rows import Csr, Stack
from ipqp.core.state import (
    AT_LOWER,
    AT_UPPER,
    EQUALITY,
    FREE,
    INEQUALITY,
    Codes,
    Direction,
    Entries,
    Info,
    Point,
    Settings,
    Sides,
    System,
)
from ipqp.core.system import destabilised, factorize, refine
from ipqp.kkt.interface import solve
from ipqp.native.jit import Floats, kernel


@kernel
def predict_and_correct(
    kkt: Any,
    C: Csr | Stack,
    n: int,
    settings: Settings,
    e: Entries,
    at: Point,
    sides: Sides,
    best: Direction,
    new: Direction,
    system: System,
    guess: Codes,
    info: Info,
) -> bool:
    """Advance the iterate, and note in `guess` which sides look active. False if it cannot."""
    K, s, z, aim = info.sides, sides.s, sides.z, sides.aim
    _linearise(n, e, at, sides, system, info)
    if not factorize(kkt, n, e, at.held, system, info):
        return False
    correctors = int(min(info.t[15], np.log2(max(info.effort * info.t[16], 1.0))))
    primal = dual = target = 0.0
    for stage in range(2 + correctors):
        if stage == 0:  # Predict: aim at s z = 0.
            for i in range(K):
                aim[i] = -s[i] * z[i]
        elif stage == 1:  # Correct: aim at s z = target, allowing for the predictor's ds dz.
            if settings.loqo:
                length = min(primal, dual, 1.0)
                sigma = ((length - 1.0) / (length + 10.0)) ** 2  # The paper's (12).
            else:
                sigma = min(_mean_product(K, sides, best, primal, dual) / info.mu, 1.0) ** 3
            target = max(sigma * info.mu, min(info.least_mu, info.mu)) if K else 0.0
            second = min(1.0, min(primal, dual) * info.t[17])
            for i in range(K):
                aim[i] += target - second * best.ds[i] * best.dz[i]
        else:  # Aim for a longer step, by moving the products that block it towards the target.
            if min(primal, dual) > info.t[18]:
                break
            far_primal = min(info.t[19] * primal + info.t[20], 1.0)
            far_dual = min(info.t[19] * dual + info.t[20], 1.0)
            for i in range(K):
                product = (s[i] + far_primal * best.ds[i]) * (z[i] + far_dual * best.dz[i])
                aim[i] += max(min(max(product, 0.1 * target), 10 * target) - product, -10 * target)

        _pose(n, e, at, sides, system, new.step, K)
        solve(kkt, new.step)
        if stage == 1 or info.careful:
            error, steps = refine(kkt, C, n, system, new.step)
            if stage == 1:
                info.careful = steps > 0
                if not error < info.t[21] or (steps > 2 and not info.exact):
                    destabilised(info, False)
                    if not error < info.t[22]:
                        info.step = 0.0
                        return True
        new_primal, new_dual = _expand(n, e, sides, system, new, K)
        if stage > 1 and not min(new_primal, 1.0) + min(new_dual, 1.0) > 1.01 * (
            min(primal, 1.0) + min(dual, 1.0)
        ):
            break
        best, new, primal, dual = new, best, new_primal, new_dual

    mu = _mean_product(K, sides, best, primal, dual)
    primal, dual = (
        _step_length(K, s, best.ds, z, best.dz, primal, dual, mu, info),
        _step_length(K, z, best.dz, s, best.ds, dual, primal, mu, info),
    )
    if info.t[23] and info.quadratic and info.dual_error * max(info.primal_size, 1.0) > info.t[23] * info.mu / info.cost:
        primal = dual = min(primal, dual)
    _move(n, e, at, sides, best, primal, dual, guess, info)
    return True


@kernel
def _linearise(n: int, e: Entries, at: Point, sides: Sides, system: System, info: Info) -> None:
    """Work out the barrier's curvature, and how accurate a direction must be."""
    N = len(at.v)
    for k in range(N):
        system.theta[k] = 0.0
    for i in range(info.sides):
        k, sign = sides.at[i], sides.sign[i]
        limit = e.hi[k] if sign > 0.0 else e.lo[k]
        sides.shortfall[i] = sign * (limit - at.v[k]) - sides.s[i]
        system.theta[k] += sides.z[i] / sides.s[i]
    # An error in the direction lands in the residuals. It is harmless while it is small beside
    # them, or beside the complementarity that is left.
    level = info.mu / info.cost
    dual = info.t[24] * max(info.dual_error, level / max(info.primal_size, 1.0))
    primal = info.t[24] * max(info.primal_error, level / max(info.dual_size, 1.0))
    dual = (dual + info.t[25] * max(info.dual_size, 1.0)) * np.sqrt(N) * info.cost
    primal = (primal + info.t[25] * max(info.primal_size, 1.0)) * np.sqrt(N)
    for j in range(n):
        system.weight[j] = e.unit[j] / dual if at.held[j] == FREE else 0.0
    for k in range(n, N):
        slack = 0.0 if at.held[k] != FREE else np.sqrt(info.mu / system.theta[k])
        system.weight[k] = 1.0 / (primal * e.unit[k] + 1e-6 * slack) if slack < np.inf else 0.0


@kernel
def _pose(n: int, e: Entries, at: Point, sides: Sides, system: System, rhs: Floats, K: int) -> None:
    """Write the right-hand side for the present aims, to `rhs` and to `system.rhs`."""
    pull = system.pull
    for k in range(len(rhs)):
        pull[k] = 0.0
    for i in range(K):
        pull[sides.at[i]] += (
            sides.sign[i] * (sides.aim[i] - sides.z[i] * sides.shortfall[i]) / sides.s[i]
        )
    for j in range(n):
        system.rhs[j] = rhs[j] = -at.residual[j] - pull[j]
    for k in range(n, len(rhs)):
        if e.kind[k] == INEQUALITY:
            rhs[k] = -pull[k] / system.theta[k]
        else:
            rhs[k] = e.lo[k] - at.v[k] if e.kind[k] == EQUALITY else 0.0
        system.rhs[k] = rhs[k]


@kernel
def _expand(
    n: int, e: Entries, sides: Sides, system: System, out: Direction, K: int
) -> tuple[float, float]:
    """Recover ds and dz, and return the steps that take a slack and a multiplier to zero."""
    primal = dual = 1e-300
    for i in range(K):
        k = sides.at[i]
        dv = out.step[k] if k < n else (out.step[k] - system.pull[k]) / system.theta[k]
        inverse = 1.0 / (sides.s[i] * sides.z[i])
        ds = sides.shortfall[i] - sides.sign[i] * dv
        fall = -ds * sides.z[i] * inverse
        rise = sides.aim[i] * inverse + fall
        out.ds[i], out.dz[i] = ds, rise * sides.z[i]
        primal, dual = max(primal, fall), max(dual, -rise)
    return 1.0 / primal, 1.0 / dual


@kernel
def _mean_product(K: int, sides: Sides, along: Direction, primal: float, dual: float) -> float:
    primal, dual, total = min(primal, 1.0), min(dual, 1.0), 0.0
    for i in range(K):
        total += (sides.s[i] + primal * along.ds[i]) * (sides.z[i] + dual * along.dz[i])
    return max(total, 0.0) / max(K, 1)


@kernel
def _step_length(
    K: int,
    a: Floats,
    da: Floats,
    b: Floats,
    db: Floats,
    most: float,
    other: float,
    mu: float,
    info: Info,
) -> float:
    """Mehrotra's rule: stop where the blocking side's product is a small share of the mean."""
    share = 0.0
    for i in range(K):
        if a[i] + most * da[i] < 1e-9 * a[i]:
            share = max(
                share, info.t[26] * mu / (a[i] * abs(b[i] + min(other, 1.0) * db[i]) + 1e-300)
            )
    return min(most * (1.0 - min(max(share, info.t[27]), info.t[28])), 1.0)


@kernel
def _move(
    n: int,
    e: Entries,
    at: Point,
    sides: Sides,
    along: Direction,
    primal: float,
    dual: float,
    guess: Codes,
    info: Info,
) -> None:
    K, dx, dw = info.sides, 0.0, 0.0
    for j in range(n):
        at.v[j] = min(max(at.v[j] + primal * along.step[j], e.lo[j]), e.hi[j])
        dx = max(dx, abs(along.step[j]) / e.unit[j])
    for k in range(n, len(at.v)):
        at.w[k] += dual * along.step[k]
        dw = max(dw, abs(along.step[k]) * e.unit[k])

    # A side looks active if its slack shrinks faster than its multiplier (El-Bakry, Tapia and
    # Zhang 1994). An entry's sides are neighbours, lower first.
    total, changes, before, held, strength = 0.0, 0, FREE, FREE, 0.0
    for i in range(K):
        k, s, z = sides.at[i], sides.s[i], sides.z[i]
        if i == 0 or k != sides.at[i - 1]:
            before, held, strength = guess[k], FREE, 0.0
        if along.ds[i] * z < along.dz[i] * s and z > strength:
            held, strength = (AT_UPPER if sides.sign[i] > 0.0 else AT_LOWER), z
        if i == K - 1 or k != sides.at[i + 1]:
            guess[k] = held
            changes += held != before
        sides.s[i], sides.z[i] = s + primal * along.ds[i], z + dual * along.dz[i]
        total += sides.s[i] * sides.z[i]
    info.mu, info.step, info.changes = total / max(K, 1), min(primal, dual), changes

    # Regularisation leaves part of each residual behind. Use less where that part is large.
    primal_size, dual_size = max(info.primal_size, info.t[4]), max(info.dual_size, info.t[4])
    level = (info.u[11] * max(info.mu - 2 * info.least_mu, 0.0) + info.u[15] * info.least_mu) / info.cost + 1e-300
    left = info.rho * dual_size / primal_size * dx
    info.dual_lag = left / (info.t[29] * info.dual_error + level / primal_size)
    left = info.delta * primal_size / dual_size * dw / info.cost
    info.primal_lag = left / (info.t[29] * info.primal_error + level / dual_size)
    info.rho = max(info.rho / min(max(info.dual_lag * info.u[12], 1.0), info.t[30]), info.t[31])
    info.delta = max(info.delta / min(max(info.primal_lag * info.u[12], 1.0), info.t[30]), info.t[31])


@kernel
def gather_multipliers(K: int, at: Point, sides: Sides) -> None:
    """Set each inequality's w from its sides."""
    for i in range(K):
        at.w[sides.at[i]] = 0.0
    for i in range(K):
        at.w[sides.at[i]] += sides.sign[i] * sides.z[i]
