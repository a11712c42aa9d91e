"""Runs the compiled loop a little at a time, for the clock, Ctrl-C, printing and the callback."""

import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ipqp import proofs, recheck
from ipqp.core import state
from ipqp.core.loop import advance
from ipqp.core.state import Problem, Settings
from ipqp.data import arguments
from ipqp.data.arrays import vector
from ipqp.data.model import NOT_CONVEX, Model
from ipqp.result import Certificate, ConvergenceWarning, Result, Start, Status

SLICE = 2e7  # Rough nanoseconds in compiled code between looks at Ctrl-C.
MOST_RECHECKS = 25
HOPELESS = 100  # A stall this many tolerances from optimal may mean that there is no optimum.
HEADER = f"{'iter':>4}  {'objective':>16}  {'gap':>8}  {'primal':>8}  {'dual':>8}  {'step':>6}"
STATUSES: dict[int | Status, Status] = {
    state.OPTIMAL: Status.OPTIMAL,
    state.MAX_ITER: Status.MAX_ITER,
    Status.TIME_LIMIT: Status.TIME_LIMIT,
    Status.STOPPED: Status.STOPPED,
}
UNDECIDED = (Status.MAX_ITER, Status.TIME_LIMIT, Status.NUMERICAL_ERROR)
OPTIMAL = Status.OPTIMAL


class Watch(NamedTuple):
    """What is to be done between iterations."""

    time_limit: float | None = None
    verbose: bool = False
    callback: Callable[[Result], Any] | None = None
    remodel: Callable[[Model], Model] | None = None  # For an objective that is not quadratic.


UNWATCHED = Watch()


def watch(time_limit: Any, verbose: Any, callback: Any) -> Watch:
    if time_limit is None and callback is None and not verbose:
        return UNWATCHED
    if time_limit is not None:
        arguments.at_least_zero("time_limit", time_limit)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be callable, not {callback!r}")
    return Watch(time_limit, bool(verbose), callback)


def iterations_per_slice(problem: Problem) -> int:
    return int(SLICE / (problem.factor_work + 8 * problem.solve_work + 1)) + 1


def check_convex(model: Model, settings: Settings) -> None:
    """Do now what the first run would do."""
    key, kkt, problem, memory, _ = model
    if problem.unchecked and advance[key](kkt, problem, settings, memory, 0) == state.NONCONVEX:
        raise ValueError(NOT_CONVEX)


def load(model: Model, start: Any) -> None:
    """Make the next run begin from a guess. A result that holds no point gives a cold start."""
    if not isinstance(start, Result | Start):
        start = Start(start)
    if isinstance(start, Result) and start.certificate is not None:
        model.memory.info["phase"] = state.COLD
        return
    n, p = len(model.problem.q), len(model.problem.b)
    parts = [
        np.zeros(size) if part is None else vector(f"warm_start.{name}", part, size, owner)
        for name, part, size, owner in (
            ("x", start.x, n, "variable"),
            ("z_box", start.z_box, n, "variable"),
            ("y", start.y, p, "row of A"),
            ("z", start.z, len(model.memory.answer) - 2 * n - p, "row of G"),
        )
    ]
    np.concatenate(parts, out=model.memory.answer)
    model.memory.info["phase"] = state.WARM


def run(model: Model, settings: Settings, watching: Watch, began: float, keep: bool) -> Result:
    """Solve. With `keep`, the result shares no memory with the model."""
    code = _iterate(model, settings, watching, began)
    if code == state.MARGINAL:
        code = _confirm(model, settings, watching, began)
    if code == state.OPTIMAL:
        result = read(model, OPTIMAL, began, keep)
    else:
        result = _conclude(model, settings, watching, began, code)
    if watching.verbose:
        print(result.explain())
    return result


def warned(result: Result) -> Result:
    """For a public function to return through."""
    if result.status is not OPTIMAL and result.status in UNDECIDED:
        warnings.warn(result.explain(), ConvergenceWarning, stacklevel=3)
    return result


def read(model: Model, status: Status, began: float, keep: bool) -> Result:
    """The best point so far."""
    memory, n = model.memory, len(model.problem.q)
    answer, rows = memory.answer.copy() if keep else memory.answer, 2 * n + len(model.problem.b)
    x, y, z, z_box = answer[:n], answer[2 * n : rows], answer[rows:], answer[n : 2 * n]
    objective, dual_objective, gap, primal, dual, iterations = state.summary(memory.info)
    seconds = time.perf_counter() - began
    return Result(
        status, x, y, z, z_box, objective, dual_objective, gap, primal, dual, iterations, seconds
    )


def _iterate(model: Model, settings: Settings, watching: Watch, began: float) -> int | Status:
    """Advance until the loop ends, with its code, or the caller stops it, with a status."""
    if watching is UNWATCHED:
        key, kkt, problem, memory, _ = model
        budget = iterations_per_slice(problem)
        while (code := advance[key](kkt, problem, settings, memory, budget)) == state.RUNNING:
            pass
        return code
    info = model.memory.info[0]
    seen = info["iterations"] if info["phase"] > state.WARM else 0
    while True:
        code = advance[model.key](model.kkt, model.problem, settings, model.memory, 1)
        if code in (state.CROSSED, state.NONCONVEX):
            return code
        if watching.remodel and info["phase"] == state.ASSESS:
            model = watching.remodel(model)
            continue
        stop = False
        if info["iterations"] > seen:
            seen = info["iterations"]
            if watching.verbose:
                _print_row(info)
            if watching.callback and code not in (state.INFEASIBLE, state.RAY):
                stop = watching.callback(read(model, Status.STOPPED, began, True))
        if code != state.RUNNING:
            return code
        if stop:
            return Status.STOPPED
        if watching.time_limit is not None and time.perf_counter() - began >= watching.time_limit:
            if info["merit"] > 1 or info["marginal"]:
                return Status.TIME_LIMIT
            info["phase"] = state.WARM  # Only the polish is cut short.
            return state.OPTIMAL


def _confirm(model: Model, settings: Settings, watching: Watch, began: float) -> int | Status:
    """Go on iterating until a marginal answer passes `recheck` too."""
    info = model.memory.info[0]
    for _ in range(MOST_RECHECKS):
        errors = recheck.errors(model, read(model, OPTIMAL, began, False))
        if max(errors) <= settings.eps_abs:
            return state.OPTIMAL
        info["primal_residual"], info["dual_residual"], info["gap"] = errors
        if info["iterations"] >= settings.max_iter:
            return state.MAX_ITER
        info["status"], info["merit"] = state.RUNNING, 1 + state.EPS
        info["phase"] = info["resume"]
        if (code := _iterate(model, settings, watching, began)) != state.MARGINAL:
            return code
    return state.STALLED


def _print_row(info: state.Info) -> None:
    if info["iterations"] == 1:
        print(HEADER)
    objective, *errors = info["latest"]
    step = "active" if np.isnan(info["step"]) else f"{info['step']:.4f}"
    sizes = (f"{abs(error):8.1e}" for error in errors)
    print(f"{info['iterations']:4}", f"{objective:16.8e}", *sizes, step, sep="  ", flush=True)


def _conclude(
    model: Model, settings: Settings, watching: Watch, began: float, code: int | Status
) -> Result:
    """Every ending but the usual one."""
    if code == state.NONCONVEX:
        raise ValueError(NOT_CONVEX)
    info = model.memory.info[0]
    result = read(model, STATUSES.get(code, Status.NUMERICAL_ERROR), began, True)
    warm = bool(info["warm"]) and not watching.remodel
    info["phase"], info["scaled"], certificate = state.COLD, False, None
    if code == state.CROSSED:
        certificate = proofs.crossed(model)
    elif code == state.INFEASIBLE:
        certificate = proofs.farkas(model)
    elif code == state.RAY or (code == state.STALLED and info["merit"] > HOPELESS and not warm):
        certificate = _investigate(model, settings, watching, began, result, code)
    if certificate:
        result = proofs.verdict(result, certificate)
    elif result.status is Status.NUMERICAL_ERROR and not (watching.remodel or info["retrying"]):
        result = _try_again(model, settings, watching, began, result, warm)
    result.solve_time = time.perf_counter() - began
    return result


def _try_again(
    model: Model, settings: Settings, watching: Watch, began: float, first: Result, warm: bool
) -> Result:
    """After a warm start, start cold. After a cold one, regularise less. Return the better end."""
    info = model.memory.info[0]
    merit, info["retrying"] = info["merit"], not warm
    left = settings._replace(max_iter=settings.max_iter - first.iterations)
    try:
        second = run(model, left, watching._replace(verbose=False), began, True)
    finally:
        info["retrying"] = False
    first.iterations = second.iterations = first.iterations + second.iterations
    if second.success or second.certificate or info["merit"] < merit:
        return second
    first.status = second.status
    return first


def _investigate(
    model: Model,
    settings: Settings,
    watching: Watch,
    began: float,
    result: Result,
    code: int | Status,
) -> Certificate | None:
    """A ray proves nothing unless some point is feasible, and a stall may hide either verdict.

    The iterations spent, and any limit that they run into, go into `result`.
    """
    problem, ray = model.problem, proofs.ray(model) if code == state.RAY else None

    def search(any_point: bool, **changes: Any) -> tuple[int | Status, Model]:
        other = model._replace(problem=problem._replace(**changes), memory=state.like(model.memory))
        info = other.memory.info[0]
        info["any_point"], info["convex"] = any_point, True
        left = settings._replace(max_iter=settings.max_iter - result.iterations, polish=False)
        found = _iterate(other, left, Watch(watching.time_limit), began)
        result.iterations += int(info["iterations"])
        if found in (state.MAX_ITER, Status.TIME_LIMIT):
            result.status = STATUSES[found]
        return found, other

    found, other = search(True, q=np.zeros_like(problem.q))
    if found != state.OPTIMAL:
        return proofs.farkas(other) if found == state.INFEASIBLE else None
    if ray or watching.remodel:
        return ray
    # With every finite limit at zero, the feasible points are the directions that nothing blocks.
    sides = {name: getattr(problem, name) for name in ("b", "h_lower", "h", "lb", "ub")}
    cone = {name: np.where(abs(v) < state.INFINITE, 0.0, v) for name, v in sides.items()}
    found, other = search(False, **cone)
    return proofs.ray(other) if found == state.RAY else None
