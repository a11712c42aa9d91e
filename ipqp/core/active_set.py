"""Primal-dual active-set steps (Hintermueller, Ito and Kunisch 2002).

Given a guess at which limits bind, one factorization gives a point that is exactly on them, with
exactly zero multipliers elsewhere. Its violations and wrong signs give the next guess. Nothing
promises convergence, so such a point is only ever accepted by the usual stopping test.
"""

from typing import Any

import numpy as np

from ipqp.core.presolve import lone_nonzero
from ipqp.core.rows import Csr, Stack
from ipqp.core.state import (
    AT_LOWER,
    AT_UPPER,
    EQUALITY,
    FIXED,
    FREE,
    INEQUALITY,
    LOOSE,
    Entries,
    Info,
    Point,
    Products,
    System,
)
from ipqp.kkt.interface import solve
from ipqp.native.jit import Floats, kernel

NOISE = 1e-12  # A relative violation or wrong sign this small does not change the guess.


@kernel
def adopt(C: Csr | Stack, e: Entries, answer: Floats, at: Point, trial: Point, info: Info) -> None:
    """Take a warm start in the caller's terms as the iterate, and guess its active set."""
    N = len(at.v)
    n = len(answer) - N
    for k in range(N):
        at.w[k] = answer[n + k]
        if k < n:
            at.v[k] = min(max(answer[k], e.lo[k]), e.hi[k])
        elif e.kind[k] == LOOSE:
            j, a = lone_nonzero(C, k - n)
            if j >= 0:
                at.w[j] += a * at.w[k]
            at.w[k] = 0.0
    for k in range(N):
        held = FIXED if e.kind[k] == EQUALITY else FREE
        if e.kind[k] == INEQUALITY:
            force = at.w[k] * e.unit[k] / info.cost
            # Without a multiplier to go by, a variable on its bound is taken to stay there.
            on_lower, on_upper = (
                (at.v[k] == e.lo[k], at.v[k] == e.hi[k]) if k < n else (False, False)
            )
            if e.lo[k] > -np.inf and (force < -1e-6 or (on_lower and force <= 0.0)):
                held = AT_LOWER
            elif e.hi[k] < np.inf and (force > 1e-6 or on_upper):
                held = AT_UPPER
        if held != trial.held[k]:
            info.factored = False
        trial.held[k] = held


@kernel
def settle(n: int, e: Entries, trial: Point, system: System) -> None:
    """Put held variables on their bounds, and take the multiplier from whatever is free."""
    for k in range(len(trial.v)):
        system.theta[k] = 0.0
        if trial.held[k] == FREE:
            trial.w[k] = 0.0
        elif k < n:
            trial.v[k] = e.hi[k] if trial.held[k] == AT_UPPER else e.lo[k]


@kernel
def newton(kkt: Any, n: int, e: Entries, trial: Point, step: Floats) -> None:
    """Step to where the held rows are on their limits and the free variables are stationary."""
    for j in range(n):
        step[j] = -trial.residual[j]
    for k in range(n, len(step)):
        limit = e.hi[k] if trial.held[k] == AT_UPPER else e.lo[k]
        step[k] = 0.0 if trial.held[k] == FREE else limit - trial.v[k]
    solve(kkt, step)
    for j in range(n):
        x = trial.v[j] + step[j]
        inside = min(max(x, e.lo[j]), e.hi[j])
        trial.v[j] = inside if abs(x - inside) < NOISE * e.unit[j] else x
    for k in range(n, len(step)):
        w = trial.w[k] + step[k]
        trial.w[k] = w


@kernel
def revise(n: int, e: Entries, trial: Point, products: Products, info: Info) -> int:
    """Hold what is violated and free what pulls the wrong way. Return the number of changes."""
    changes = 0
    for k in range(len(trial.v)):
        if e.kind[k] != INEQUALITY:
            continue
        held = trial.held[k]
        if held == FREE:
            noise = 0.0 if k < n else NOISE * (e.unit[k] + products.size[k])
            if trial.v[k] < e.lo[k] - noise:
                held = AT_LOWER
            elif trial.v[k] > e.hi[k] + noise:
                held = AT_UPPER
        elif k < n:
            if abs(trial.residual[k]) * e.unit[k] > NOISE * info.cost * max(info.dual_size, 1.0):
                held = FREE
        elif (trial.w[k] if held == AT_UPPER else -trial.w[k]) < 0.0:
            held = FREE
        changes += held != trial.held[k]
        trial.held[k] = held
    return changes
