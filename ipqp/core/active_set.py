"""Primal-dual active-set steps (Hintermueller, Ito and Kunisch 2002).

Given a guess at which limits bind, one factorization gives a point that is exactly on them, with
exactly zero multipliers elsewhere. Its violations and wrong signs give the next guess. Nothing
promises convergence, so such a point is only ever accepted by the usual stopping test.
"""

from typing import Any

import numpy as np

from ipqp.core.assess import assess
from ipqp.core.judge import keep
from ipqp.core.presolve import lone_nonzero
from ipqp.core.rows import Csr, Stack
from ipqp.core.state import (
    ACTIVE_SET,
    AT_LOWER,
    AT_UPPER,
    EQUALITY,
    FIXED,
    FREE,
    INEQUALITY,
    INTERIOR,
    LOOSE,
    OF_P,
    OF_TRIAL,
    OPTIMAL,
    RUNNING,
    SPENT,
    START,
    Entries,
    Info,
    Point,
    Problem,
    Products,
    Settings,
    Sides,
    System,
)
from ipqp.core.system import factorize
from ipqp.kkt.interface import solve
from ipqp.native.hints import pick, vector_loops
from ipqp.native.jit import Floats, kernel

NOISE = 1e-12  # A relative violation or wrong sign this small does not change the guess.
SHARP = 1e-4  # A point is refined until it is this far inside the tolerances.
MOST_REPEATS = 8
# The steps allowed from a start, from an interior iterate, and from one that is already optimal. A
# step that brings too little progress counts SETBACK times.
FROM_START, FROM_INSIDE, FROM_OPTIMUM, SETBACK = 14, 8, 2, 3
# Steps go round in circles once they hold more than CROWDED limits for each variable. An inequality
# row counts as more than one, because it disturbs more variables.
CROWDED, ROW_WEIGHT = 1.1, 1.3
WILD = 1e3  # A point this many natural units out shows that the free part of P is singular.
SETTLED = 0.02  # The share of sides that may still be changing, where a step is cheap.
NEAR = 100.0  # In tolerances from optimal.


@kernel
def is_worth_trying_cold(settings: Settings, info: Info) -> bool:
    """A guess may fail, so none is made on a short allowance, or if the paper's rule is wanted."""
    wanted = settings.polish and not settings.loqo and settings.max_iter > 2 * FROM_START
    return wanted and info.definite and info.sides > 0 and not info.retrying


@kernel
def is_due(cheap: bool, merit: float, info: Info) -> bool:
    """Whether the interior iterate is optimal, or has settled on which sides are active."""
    if info.status == OPTIMAL:
        return info.sides > 0 and info.inside > 0
    settled = info.inside > 2 and info.changes <= cheap * SETTLED * info.sides
    promising = info.mu < info.guess_below and (info.crowding <= 1.0 or merit < NEAR)
    return (
        info.status == RUNNING
        and info.phase == INTERIOR
        and info.sides > 0
        and settled
        and promising
    )


@kernel
def begin(at: Point, trial: Point, info: Info) -> None:
    for k in range(len(at.v)):
        trial.v[k], trial.w[k] = at.v[k], at.w[k]
    inside = info.phase == INTERIOR
    info.patience = FROM_START if not inside else FROM_INSIDE if info.merit > 1.0 else FROM_OPTIMUM
    info.guess_below = 1e-3 * info.mu if inside else np.inf
    info.status, info.resume, info.phase = RUNNING, info.phase, ACTIVE_SET
    info.fewest_changes = 2 * len(at.v)


@kernel
def step(
    kkt: Any, problem: Problem, settings: Settings, e: Entries, trial: Point, products: Products,
    system: System, answer: Floats, info: Info,
) -> None:  # fmt: skip
    """Solve on the guessed active set. Then accept the point, guess again, or give up."""
    n, rho, delta, exact, factor_of = (
        len(problem.q),
        info.rho,
        info.delta,
        info.exact,
        info.factored,
    )
    _settle(n, e, trial, system)
    factored = factor_of != SPENT or factorize(kkt, n, e, trial.held, system, info)
    changes, last, before = 0, np.inf, info.changes if info.iterations > 1 else np.inf
    for repeat in range(MOST_REPEATS + 1):
        errors = assess(kkt, problem, settings, e, trial, products, info)
        if repeat:
            changes = _revise(n, e, trial, products, info)
            if changes or not SHARP < errors.merit < 0.5 * last:
                break
            last = errors.merit
        if repeat == MOST_REPEATS or not factored:
            break
        _newton(kkt, n, e, trial, system.rhs)
    info.rho, info.delta, info.step, info.changes, info.factored = (
        rho,
        delta,
        np.nan,
        changes,
        SPENT,
    )

    accepted, starting = (
        changes == 0 and errors.merit <= min(max(info.merit, SHARP), 1.0),
        info.resume == START,
    )
    if accepted or (starting and (1.0 < errors.merit < info.merit or info.iterations == 1)):
        keep(problem, e, trial, errors, answer, info)
        info.merit = info.merit if accepted else max(info.merit, NEAR)  # It may be out of bounds.
    if accepted:
        info.status, info.factored = OPTIMAL, OF_TRIAL if factored and factor_of != OF_P else SPENT
        return
    if problem.shrinks or (starting and info.warm):
        enough, setback = 0.92 if starting else 0.85, SETBACK
    else:  # Each step costs nearly as much as an interior one.
        enough, setback = 0.6, FROM_START
    info.patience -= 1 if changes < enough * info.fewest_changes else setback
    if factor_of != OF_P:
        info.fewest_changes = min(changes, info.fewest_changes)
    blind = not (starting and info.warm and info.definite) and info.merit >= NEAR
    wild = errors.primal_size > WILD * max(info.primal_size, 1.0)
    lost = blind and (wild or (info.crowding > CROWDED and not (starting and info.warm)))
    lost = lost or (not starting and changes > 2 * SETTLED * info.sides + 4)
    lost = lost or (blind and changes > 3 * before + 8)
    if (changes == 0 and factor_of == SPENT) or info.patience <= 0 or lost:
        info.phase, info.exact = info.resume, exact
        if starting:
            info.merit = 1e300  # The first interior iterate is the better answer: it is in bounds.
        if info.merit <= 1.0:
            info.status = OPTIMAL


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
    size = 0.0
    for j in range(n):
        size += (at.v[j] / e.unit[j]) ** 2
    info.primal_size = np.sqrt(size / n)
    for k in range(N):
        held = FIXED if e.kind[k] == EQUALITY else FREE
        if e.kind[k] == LOOSE:
            at.w[k] = 0.0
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
            info.factored = SPENT
        trial.held[k] = held


@kernel
def guess(K: int, at: Point, sides: Sides, trial: Point) -> None:
    """Hold the sides that looked active in the last step, unless a neighbour pushes harder."""
    for k in range(len(at.v)):
        trial.held[k] = at.held[k]
    for i in range(K):
        k, sign = sides.at[i], sides.sign[i]
        if sides.active[i] and (trial.held[k] == FREE or at.w[k] > 0.0):
            trial.held[k] = AT_UPPER if sign > 0.0 else AT_LOWER


@kernel
def _settle(n: int, e: Entries, trial: Point, system: System) -> None:
    """Put held variables on their bounds, and take the multiplier from whatever is free."""
    for k in range(len(trial.v)):
        system.theta[k] = 0.0
        if trial.held[k] == FREE:
            trial.w[k] = 0.0
        elif k < n:
            trial.v[k] = e.hi[k] if trial.held[k] == AT_UPPER else e.lo[k]


@kernel
def _newton(kkt: Any, n: int, e: Entries, trial: Point, change: Floats) -> None:
    """Step to where the held rows are on their limits and the free variables are stationary."""
    for j in range(n):
        change[j] = -trial.residual[j]
    for k in range(n, len(change)):
        limit = e.hi[k] if trial.held[k] == AT_UPPER else e.lo[k]
        change[k] = 0.0 if trial.held[k] == FREE else limit - trial.v[k]
    solve(kkt, change)
    for j in range(n):
        x = trial.v[j] + change[j]
        inside = min(max(x, e.lo[j]), e.hi[j])
        trial.v[j] = inside if abs(x - inside) < NOISE * e.unit[j] else x
    for k in range(n, len(change)):
        trial.w[k] += change[k]


@kernel
def _revise(n: int, e: Entries, trial: Point, products: Products, info: Info) -> int:
    """Hold what is violated and free what pulls the wrong way. Return the number of changes."""
    vector_loops()
    least_force = NOISE * info.cost * max(info.dual_size, 1.0)
    changes = bounds = rows = 0
    for k in range(len(trial.v)):
        kind, held, v, w, unit = e.kind[k], trial.held[k], trial.v[k], trial.w[k], e.unit[k]
        noise = pick(k < n, 0.0, NOISE * (unit + products.size[k]))
        unbalanced = abs(trial.residual[k]) * unit > least_force
        wrong = pick(k < n, unbalanced, pick(held == AT_UPPER, w, -w) < 0.0)
        violated = pick(v < e.lo[k] - noise, AT_LOWER, pick(v > e.hi[k] + noise, AT_UPPER, FREE))
        new = pick(held == FREE, violated, pick(wrong, FREE, held))
        trial.held[k] = new = pick(kind == INEQUALITY, new, pick(kind == EQUALITY, FIXED, FREE))
        changes += new != held
        bounds += (new != FREE) & (k < n)
        rows += (new != FREE) & (kind == INEQUALITY) & (k >= n)
    info.crowding = (bounds + ROW_WEIGHT * rows + info.equalities) / n
    return changes
