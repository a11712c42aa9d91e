"""The one loop that every problem runs through."""

from typing import Any

import numpy as np

from ipqp.core import active_set, start
from ipqp.core.assess import assess
from ipqp.core.convexity import is_convex
from ipqp.core.interior import gather_multipliers, predict_and_correct
from ipqp.core.judge import FAR, judge
from ipqp.core.presolve import presolve
from ipqp.core.scaling import equilibrate, gauge
from ipqp.core.state import (
    ACTIVE_SET,
    ASSESS,
    CROSSED,
    EQUALITY,
    FREE,
    INTERIOR,
    LOOSE,
    MARGINAL,
    MAX_ITER,
    NONCONVEX,
    OF_P,
    OF_TRIAL,
    OPTIMAL,
    RUNNING,
    SPENT,
    START,
    WARM,
    Entries,
    Info,
    Memory,
    Point,
    Problem,
    Settings,
    Sides,
    System,
    carve,
)
from ipqp.core.system import FIRST_REGULARISATION, SECOND_REGULARISATION
from ipqp.kkt.interface import multiply
from ipqp.native.jit import Compact, Floats, Unchecked, kernel


@Compact
def advance(kkt: Any, problem: Problem, settings: Settings, memory: Memory, budget: int) -> int:
    """Run until the solve ends or `budget` iterations, each with one factorization, are done."""
    e, at, trial, products, sides, first, second, system = carve(memory)
    info, answer, C, n = memory.info[0], memory.answer, problem.C, len(problem.q)
    if problem.unchecked and not info.convex:
        if not is_convex(kkt, problem.diagonal, system):
            info.status = NONCONVEX
            return NONCONVEX
        info.convex, info.factored = True, OF_P
    if info.phase <= WARM and budget:
        _set_up(problem, settings, e, at, trial, sides, system, answer, info)

    while info.status == RUNNING and budget > 0:
        budget -= 1
        info.iterations += info.phase == INTERIOR or info.phase == ACTIVE_SET
        if info.phase == ACTIVE_SET:
            active_set.step(kkt, problem, settings, e, trial, products, system, answer, info)
        else:
            moved = True
            if info.phase == START:
                errors = assess(kkt, problem, settings, e, at, products, info)
                if info.sides and not info.warm and not info.restarts:
                    start.least_squares(kkt, C, n, e, at, system, info)
                start.move_inside(
                    n, e, at, sides, max(errors.primal_error, errors.dual_error), info
                )
            elif info.phase == INTERIOR:
                moved = predict_and_correct(
                    kkt, C, n, settings, e, at, sides, first, second, system, info
                )
            gather_multipliers(info.sides, at, sides)
            if info.stepwise and moved and info.phase != ASSESS:
                info.phase = ASSESS
                break
            info.phase, info.factored = INTERIOR, SPENT
            errors = assess(kkt, problem, settings, e, at, products, info)
            judge(problem, settings, e, at, products, system, errors, moved, answer, info)
            if settings.polish and active_set.is_due(problem.shrinks, errors.merit, info):
                active_set.guess(info.sides, at, sides, trial)
                active_set.begin(at, trial, info)
        if info.status == RUNNING and info.iterations >= settings.max_iter:
            info.status = OPTIMAL if info.merit <= 1.0 else MAX_ITER
    if info.status == OPTIMAL:
        info.phase, info.status = WARM, MARGINAL if info.marginal else OPTIMAL
    return info.status


@kernel
def _set_up(
    problem: Problem, settings: Settings, e: Entries, at: Point, trial: Point, sides: Sides,
    system: System, answer: Floats, info: Info,
) -> None:  # fmt: skip
    info.status, info.warm, info.phase = RUNNING, info.phase == WARM, START
    info.iterations = info.restarts = info.inside = info.careful = info.stalls = 0
    info.sides = presolve(problem, e, at, sides, info)
    if info.sides < 0:
        info.status = CROSSED
        return
    if not info.scaled:
        equilibrate(problem, e, system)
    gauge(problem, e, info)
    info.scaled, info.equalities = True, len(problem.b)
    info.effort = problem.factor_work / problem.solve_work
    info.merit = info.doubt = info.guess_below = np.inf
    info.primal_size = info.dual_size = 1.0
    info.primal_error = info.dual_error = info.step = 0.0
    info.rho = info.delta = SECOND_REGULARISATION if info.retrying else FIRST_REGULARISATION
    hopeful = False
    if info.warm:
        info.factored = OF_TRIAL if info.factored == OF_TRIAL else SPENT
        active_set.adopt(problem.C, e, answer, at, trial, info)
        hopeful = not info.stepwise and settings.max_iter > 0
        if info.primal_size > FAR and not info.stepwise:  # Its size would excuse any residual.
            info.warm, info.primal_size = False, 1.0
    if not info.warm:
        # The factor that proved P convex gives the first guess for nothing.
        info.factored = OF_P if info.factored == OF_P and not info.equalities else SPENT
        for k in range(len(at.v)):
            at.v[k], at.w[k] = min(max(0.0, e.lo[k]), e.hi[k]), 0.0
            trial.held[k] = FREE if info.factored else at.held[k]
        hopeful = problem.guessable and active_set.is_worth_trying_cold(settings, info)
    if hopeful:
        active_set.begin(at, trial, info)


@Unchecked
def times_P(kkt: Any, x: Floats, out: Floats) -> None:
    multiply(kkt, x, out)


@Compact
def find_pinned(problem: Problem, memory: Memory, pinned: Any) -> None:
    """Mark the unknowns that the presolve takes out of every Newton system."""
    e, at, _, _, sides, _, _, _ = carve(memory)
    crossed = presolve(problem, e, at, sides, memory.info[0]) < 0
    for k in range(len(pinned)):
        pinned[k] = crossed or e.kind[k] == (EQUALITY if k < len(problem.q) else LOOSE)
