"""The one loop that every problem runs through."""

from typing import Any

import numpy as np

from ipqp.core import active_set, certificates
from ipqp.core.assess import Errors, assess
from ipqp.core.convexity import is_convex
from ipqp.core.interior import gather_multipliers, predict_and_correct
from ipqp.core.presolve import presolve, restore
from ipqp.core.scaling import equilibrate, gauge
from ipqp.core.start import least_squares, move_inside
from ipqp.core.state import (
    ACTIVE_SET,
    ASSESS,
    CROSSED,
    EQUALITY,
    INFEASIBLE,
    INTERIOR,
    LOOSE,
    MAX_ITER,
    NONCONVEX,
    OPTIMAL,
    RAY,
    RUNNING,
    STALLED,
    START,
    WARM,
    Entries,
    Info,
    Memory,
    Point,
    Problem,
    Products,
    Settings,
    Sides,
    System,
    carve,
)
from ipqp.core.system import factorize
from ipqp.kkt.interface import multiply
from ipqp.native.jit import Floats, Unchecked, kernel

MOST_STALLS = 15
SHARP = 1e-4  # An active-set point is refined until it is this far inside the tolerances.
MOST_REPEATS = 8


@Unchecked
def advance(kkt: Any, problem: Problem, settings: Settings, memory: Memory, budget: int) -> int:
    """`iterate`, for Python."""
    return iterate(kkt, problem, settings, memory, budget)


@kernel
def iterate(kkt: Any, problem: Problem, settings: Settings, memory: Memory, budget: int) -> int:
    """Run until the solve ends or `budget` iterations, each with one factorization, are done."""
    e, at, trial, products, sides, first, second, system = carve(memory)
    info, answer, n = memory.info[0], memory.answer, len(problem.q)
    if problem.unchecked and not info.convex and not is_convex(kkt, problem.diagonal, system):
        info.status = NONCONVEX
        return NONCONVEX
    info.convex = True
    if info.phase <= WARM and budget:
        _set_up(problem, e, at, trial, sides, system, answer, info)

    while info.status == RUNNING and budget > 0:
        budget -= 1
        if info.phase == ACTIVE_SET:
            info.iterations += 1
            _try_active_set(kkt, problem, settings, e, trial, products, system, answer, info)
        else:
            moved = True
            if info.phase == START:
                assess(kkt, problem, settings, e, at, products, info)
                if info.sides and not info.warm and not info.restarts:
                    least_squares(kkt, problem, e, at, system, info)
                move_inside(n, e, at, sides, info)
            elif info.phase == INTERIOR:
                info.iterations += 1
                moved = predict_and_correct(
                    kkt,
                    problem.C,
                    n,
                    settings,
                    e,
                    at,
                    sides,
                    first,
                    second,
                    system,
                    trial.held,
                    info,
                )
            if info.stepwise and moved and info.phase != ASSESS:
                info.phase = ASSESS
                gather_multipliers(info.sides, at, sides)
                break
            info.phase, info.factored = INTERIOR, False
            gather_multipliers(info.sides, at, sides)
            errors = assess(kkt, problem, settings, e, at, products, info)
            _judge(
                problem, settings, e, at, trial, products, system.rhs, errors, moved, answer, info
            )
        if info.status == RUNNING and info.iterations >= settings.max_iter:
            info.status = OPTIMAL if info.merit <= 1.0 else MAX_ITER
    if info.status == OPTIMAL:
        info.phase = WARM
    return info.status


@Unchecked
def times_P(kkt: Any, x: Floats, out: Floats) -> None:
    multiply(kkt, x, out)


@Unchecked
def find_pinned(problem: Problem, memory: Memory, pinned: Any) -> None:
    """Mark the unknowns that the presolve takes out of every Newton system."""
    e, at, _, _, sides, _, _, _ = carve(memory)
    crossed = presolve(problem, e, at, sides) < 0
    for k in range(len(pinned)):
        pinned[k] = crossed or e.kind[k] == (EQUALITY if k < len(problem.q) else LOOSE)


@kernel
def _set_up(
    problem: Problem,
    e: Entries,
    at: Point,
    trial: Point,
    sides: Sides,
    system: System,
    answer: Floats,
    info: Info,
) -> None:
    info.status, info.iterations, info.warm = RUNNING, 0, info.phase == WARM
    info.restarts, info.effort = 0, problem.factor_work / problem.solve_work
    info.sides = presolve(problem, e, at, sides)
    if info.sides < 0:
        info.status = CROSSED
        return
    if not info.scaled:
        equilibrate(problem, e, system, info)
    gauge(problem, e, info)
    info.scaled, info.careful, info.stalls, info.step = True, False, 0, 0.0
    info.merit = info.progress = info.doubt = info.guess_below = np.inf
    info.primal_size = info.dual_size = 1.0
    info.rho, info.delta, info.primal_lag, info.dual_lag = info.u[0], info.u[1], 0.0, 0.0
    info.phase, info.changes = START, info.sides
    if info.warm:
        active_set.adopt(problem.C, e, answer, at, trial, info)
        if not info.stepwise:
            _begin_active_set(at, trial, info)
    else:
        for k in range(len(at.v)):
            at.v[k], at.w[k], trial.held[k] = min(max(0.0, e.lo[k]), e.hi[k]), 0.0, at.held[k]


@kernel
def _keep(
    problem: Problem, e: Entries, at: Point, errors: Errors, answer: Floats, info: Info
) -> None:
    restore(problem.C, e, at.v, at.w, answer)
    info.objective, info.dual_objective = errors.objective, errors.objective - errors.gap
    info.gap, info.merit = abs(errors.gap), errors.merit
    info.primal_residual, info.dual_residual = errors.primal, errors.dual


@kernel
def _judge(
    problem: Problem,
    settings: Settings,
    e: Entries,
    at: Point,
    trial: Point,
    products: Products,
    proof: Floats,
    errors: Errors,
    moved: bool,
    answer: Floats,
    info: Info,
) -> None:
    """Decide what follows an interior step: another, active-set steps, or the end."""
    info.primal_error, info.dual_error = errors.primal_error, errors.dual_error
    info.primal_size, info.dual_size = errors.primal_size, errors.dual_size
    info.least_mu = info.u[2] * errors.gap_tolerance / max(info.sides, 1)
    if errors.merit < info.merit or info.merit == np.inf:
        _keep(problem, e, at, errors, answer, info)

    settled = info.changes <= info.u[3] * info.sides + info.u[4] and info.mu < info.guess_below
    if settings.polish and info.sides and info.iterations and (errors.merit <= 1.0 or settled):
        info.guess_below = info.u[5] * info.mu
        _begin_active_set(at, trial, info)
    elif errors.merit <= 1.0:
        info.status = OPTIMAL
    if errors.merit <= 1.0:
        return

    info.short_steps = info.short_steps + 1 if info.step < info.u[17] else 0
    outgrown = max(info.primal_size / info.primal_reach, info.dual_size / info.dual_reach)
    if info.short_steps >= info.u[18] and outgrown > info.u[19] and info.phase == INTERIOR and info.restarts < info.u[24] and info.doubt > info.u[25] and info.mu > info.u[26] * info.cost:
        info.phase, info.restarts = START, info.restarts + 1
    progress = (errors.primal_error + 1e-13) * (errors.dual_error + 1e-13) * (info.mu / info.cost + 1e-20)
    info.stalls += 1
    if progress < 0.9 * info.progress:
        info.progress, info.stalls = progress, 0
    stuck = info.stalls > MOST_STALLS or not moved or errors.merit == np.inf
    for suspect in (INFEASIBLE, RAY):
        if suspect == INFEASIBLE:
            doubt = certificates.infeasibility(len(problem.q), e, at, products, proof)
        else:
            doubt = certificates.unboundedness(problem, e, at, products, info, proof)
        if doubt < 0.5 * info.doubt:
            info.doubt, info.stalls = doubt, 0
        if doubt < certificates.CERTAIN or (doubt < certificates.CONVINCING and info.stalls > 2):
            restore(problem.C, e, proof, proof, answer)
            info.status = suspect
            return
    if stuck:
        info.status = STALLED


@kernel
def _begin_active_set(at: Point, trial: Point, info: Info) -> None:
    for k in range(len(at.v)):
        trial.v[k], trial.w[k] = at.v[k], at.w[k]
    info.resume, info.phase = info.phase, ACTIVE_SET
    info.changes, info.patience = 2 * len(at.v), info.u[6] if info.merit > 1.0 else info.u[7]


@kernel
def _try_active_set(
    kkt: Any,
    problem: Problem,
    settings: Settings,
    e: Entries,
    trial: Point,
    products: Products,
    system: System,
    answer: Floats,
    info: Info,
) -> None:
    """Solve on the guessed active set. Then accept the point, guess again, or give up."""
    n, rho, delta, exact = len(problem.q), info.rho, info.delta, info.exact
    active_set.settle(n, e, trial, system)
    info.factored = info.factored or factorize(kkt, n, e, trial.held, system, info)
    changes, last = 0, np.inf
    for repeat in range(MOST_REPEATS + 1):
        errors = assess(kkt, problem, settings, e, trial, products, info)
        if repeat:
            changes = active_set.revise(n, e, trial, products, info)
            if changes or not SHARP < errors.merit < 0.5 * last:
                break
            last = errors.merit
        if repeat == MOST_REPEATS or not info.factored:
            break
        active_set.newton(kkt, n, e, trial, system.rhs)
    info.rho, info.delta, info.step = rho, delta, np.nan

    if changes == 0 and errors.merit <= min(max(info.merit, SHARP), 1.0):
        _keep(problem, e, trial, errors, answer, info)
        info.status = OPTIMAL
        return
    info.factored = False
    # Patience runs out quickly unless each guess needs far fewer changes than the last.
    info.patience -= 1 if changes < info.u[8] * info.changes else info.u[9]
    info.changes = changes
    if changes == 0 or info.patience <= 0:
        info.phase, info.exact = info.resume, exact
        if info.merit <= 1.0:
            info.status = OPTIMAL
