"""What follows an interior step: another, a fresh start, or the end."""

import numpy as np

from ipqp.core import certificates
from ipqp.core.assess import Errors
from ipqp.core.presolve import restore
from ipqp.core.state import (
    INFEASIBLE,
    OPTIMAL,
    RAY,
    STALLED,
    START,
    Entries,
    Info,
    Point,
    Problem,
    Products,
    Settings,
    System,
)
from ipqp.native.jit import Floats, kernel

LEAST_GAP = 1e-2  # The share of its tolerance below which the gap is not driven.
NOISE = 1e-13  # In a residual, in natural units.
FALLING = 0.6  # While a residual shrinks by this in a step, there is no certificate to look for,
FAR = 1e6  # unless x is this many natural units out.
MOST_STALLS = 15
# An iterate that has outgrown its start's margins OUTGROWN times takes short steps for ever. After
# MOST_SHORT_STEPS of them it gets wider margins, unless it is near an optimum or a certificate.
OUTGROWN, SHORT, MOST_SHORT_STEPS, MOST_RESTARTS = 5.0, 0.25, 3, 3


@kernel
def keep(
    problem: Problem, e: Entries, at: Point, errors: Errors, answer: Floats, info: Info
) -> None:
    """Make this point the answer."""
    restore(problem.C, e, at.v, at.w, answer, info)
    info.objective, info.dual_objective = errors.objective, errors.objective - errors.gap
    info.gap, info.merit = abs(errors.gap), errors.merit
    info.primal_residual, info.dual_residual = errors.primal, errors.dual
    info.marginal = errors.marginal and not (info.stepwise or info.any_point)


@kernel
def judge(
    problem: Problem, settings: Settings, e: Entries, at: Point, products: Products, system: System,
    errors: Errors, moved: bool, answer: Floats, info: Info,
) -> None:  # fmt: skip
    blocked = errors.primal_error > FALLING * info.primal_error + NOISE or errors.primal_size > FAR
    sliding = errors.dual_error > FALLING * info.dual_error + NOISE or errors.primal_size > FAR
    sliding = sliding and errors.primal_size > info.primal_size
    info.primal_error, info.dual_error = errors.primal_error, errors.dual_error
    info.primal_size, info.dual_size = errors.primal_size, errors.dual_size
    info.least_mu = LEAST_GAP * errors.gap_tolerance / max(info.sides, 1)
    if errors.merit < info.merit or info.merit == np.inf:
        keep(problem, e, at, errors, answer, info)
    if errors.merit <= 1.0:
        info.status = OPTIMAL
        return

    _track_progress(info)
    for suspect in (INFEASIBLE, RAY):
        doubt = np.inf
        if suspect == INFEASIBLE and blocked:
            doubt = certificates.infeasibility(len(problem.q), e, at, products, system.rhs)
        elif suspect == RAY and sliding:
            doubt = certificates.unboundedness(problem, e, at, products, info, system.rhs)
        if doubt < 0.5 * info.doubt:
            # A ray that only creeps towards certainty is found sooner by the driver's search.
            if suspect == INFEASIBLE or doubt < 0.2 * info.doubt:
                info.stalls = 0
            info.doubt, info.suspect = doubt, suspect
            for k in range(len(at.v)):
                system.proof[k] = system.rhs[k]
    stuck = info.stalls > MOST_STALLS or not moved or errors.merit == np.inf
    if info.doubt < (certificates.CONVINCING if stuck or info.stalls > 2 else certificates.CERTAIN):
        if info.suspect == INFEASIBLE:  # A ray may yet be set aside, so the answer stays.
            restore(problem.C, e, system.proof, system.proof, answer, info)
        info.status = info.suspect
    elif stuck:
        info.status = STALLED


@kernel
def _track_progress(info: Info) -> None:
    """Count the steps since any error reached a new low, and restart an outgrown iterate."""
    primal, dual, mu = info.primal_error + NOISE, info.dual_error + NOISE, info.mu / info.cost
    info.stalls += 1
    for i in range(3):
        measure = primal if i == 0 else dual if i == 1 else primal * dual * (mu + 1e-20)
        if measure < (0.5 if i < 2 else 0.9) * info.lows[i]:
            info.lows[i], info.stalls = measure, 0
    info.short_steps = info.short_steps + 1 if info.step < SHORT else 0
    outgrown = (
        max(info.primal_size / info.primal_reach, info.dual_size / info.dual_reach) > OUTGROWN
    )
    undecided = info.doubt > 1e-3 and mu > 1e-2
    if (
        info.short_steps >= MOST_SHORT_STEPS
        and outgrown
        and undecided
        and info.restarts < MOST_RESTARTS
    ):
        info.phase, info.restarts = START, info.restarts + 1
