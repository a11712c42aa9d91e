"""Runs the compiled loop a little at a time, for the clock, Ctrl-C, printing and the callback."""

import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ipqp import proofs
from ipqp.core import state
from ipqp.core.loop import advance
from ipqp.core.state import Settings
from ipqp.data import arguments
from ipqp.data.arrays import vector
from ipqp.data.model import NOT_CONVEX, Model
from ipqp.result import ConvergenceWarning, Result, Start, Status

SLICE = 2e7  # Rough nanoseconds in compiled code between looks at Ctrl-C.
HEADER = f"{'iter':>4}  {'objective':>16}  {'gap':>8}  {'primal':>8}  {'dual':>8}  {'step':>6}"
STATUSES = {
    state.OPTIMAL: Status.OPTIMAL,
    state.MAX_ITER: Status.MAX_ITER,
    state.STALLED: Status.NUMERICAL_ERROR,
}
T = np.array([8, 1.5, 100, 30, 1, 1, 1, 3, 1, 1, 3, 1, 1, 1e-3, 0.5, 3, 1, 1e9, 0.9, 1.5, 0.1, 10, 1e4, 0, 1e-3, 1e-13, 0.01, 1e-6, 0.1, 0.03, 100, 1e-18])
U = np.array([1e-9, 1e-9, 1e-2, 0.02, 0, 1e-3, 6, 2, 0.7, 3, 1e99, 100, 3, 0.5, 1, 1, 30, 0.25, 3, 5, 1]+[0]*11)


class Watch(NamedTuple):
    """What the caller wants done between iterations."""

    time_limit: float | None
    verbose: bool
    callback: Callable[[Result], Any] | None


UNWATCHED = Watch(None, False, None)


def watch(time_limit: Any, verbose: Any, callback: Any) -> Watch:
    if time_limit is None and callback is None and not verbose:
        return UNWATCHED
    if time_limit is not None:
        arguments.at_least_zero("time_limit", time_limit)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be callable, not {callback!r}")
    return Watch(time_limit, bool(verbose), callback)


def prime(model: Model, warm_start: Any = None) -> None:
    """Ready a model that has just been built."""
    info = model.memory.info[0]
    info["effort"], info["unchecked"] = model.factor_work / model.solve_work, model.unchecked
    info["t"], info["u"] = T, U
    if warm_start is not None:
        load(model, warm_start)


def load(model: Model, start: Result | Start | Any) -> None:
    """Make the next run begin from a guess. A result that holds no point gives a cold start."""
    if not isinstance(start, Result | Start):
        start = Start(start)
    if isinstance(start, Result) and start.certificate is not None:
        model.memory.info["phase"] = state.COLD
        return
    n, p = len(model.problem.q), len(model.problem.b)
    sizes = {"x": n, "z_box": n, "y": p, "z": len(model.memory.answer) - 2 * n - p}
    owners = ("variable", "variable", "row of A", "row of G")
    parts = [
        np.zeros(size) if part is None else vector(f"warm_start.{name}", part, size, owner)
        for (name, size), owner in zip(sizes.items(), owners, strict=True)
        for part in [getattr(start, name)]
    ]
    np.concatenate(parts, out=model.memory.answer)
    model.memory.info["phase"] = state.WARM


def run(
    model: Model, settings: Settings, watching: Watch, began: float, keep: bool = False
) -> Result:
    """Solve. With `keep`, the result shares no memory with the model."""
    status = _iterate(model, settings, watching, began)
    if status != state.OPTIMAL:
        return _conclude(model, settings, watching, began, status)
    result = read(model, Status.OPTIMAL, began, keep)
    if watching.verbose:
        print(result.explain())
    return result


def read(model: Model, status: Status, began: float, keep: bool) -> Result:
    """The best point so far."""
    memory, n = model.memory, len(model.problem.q)
    answer, rows = memory.answer.copy() if keep else memory.answer, 2 * n + len(model.problem.b)
    _, iterations, objective, gap, primal, dual = memory.info.item()[:6]
    x, y, z, z_box = answer[:n], answer[2 * n : rows], answer[rows:], answer[n : 2 * n]
    elapsed = time.perf_counter() - began
    return Result(
        status,
        x,
        y,
        z,
        z_box,
        objective,
        objective - gap,
        abs(gap),
        primal,
        dual,
        iterations,
        elapsed,
    )


def _iterate(model: Model, settings: Settings, watching: Watch, began: float) -> int | Status:
    """Advance until the loop ends, with its code, or the caller stops it, with a status."""
    key, kkt, problem, memory = model[:4]
    if watching is UNWATCHED:
        budget = int(SLICE / (model.factor_work + 8 * model.solve_work)) + 1
        while (code := advance[key](kkt, problem, settings, memory, budget)) == state.RUNNING:
            pass
        return code
    info, seen = memory.info[0], 0
    while True:
        exactly = info["phase"] == state.ACTIVE_SET
        code = advance[key](kkt, problem, settings, memory, 1)
        stop, stepped = (
            None,
            info["iterations"] > seen and code not in (state.CROSSED, state.NONCONVEX),
        )
        seen = info["iterations"]
        if stepped and watching.verbose:
            objective, *errors = info["latest"]
            step = "active" if exactly else f"{info['step']:.4f}"
            print(HEADER) if seen == 1 else None
            print(
                f"{seen:4}  {objective:16.8e}", *(f"{abs(e):8.1e}" for e in errors), step, sep="  "
            )
        if info["merit"] == np.inf and code == state.RUNNING:
            continue  # There is no point to return yet.
        if stepped and watching.callback and code not in (state.INFEASIBLE, state.RAY):
            stop = (
                Status.STOPPED
                if watching.callback(read(model, Status.STOPPED, began, True))
                else None
            )
        if code != state.RUNNING:
            return code
        if watching.time_limit is not None and time.perf_counter() - began >= watching.time_limit:
            stop = stop or (state.OPTIMAL if info["merit"] <= 1 else Status.TIME_LIMIT)
        if stop:
            return stop


def _conclude(
    model: Model, settings: Settings, watching: Watch, began: float, code: int | Status
) -> Result:
    """Every ending but the usual one."""
    info = model.memory.info[0]
    if code == state.NONCONVEX:
        raise ValueError(NOT_CONVEX)
    result = read(model, STATUSES.get(code, code), began, True)
    certificate = None
    if code == state.CROSSED:
        certificate = proofs.crossed(model)
    elif code == state.INFEASIBLE:
        certificate = proofs.farkas(model)
    elif code in (state.RAY, state.STALLED):
        # A ray proves nothing unless some point is feasible; and a stall may hide that none is.
        ray = proofs.ray(model) if code == state.RAY else None
        search = model._replace(problem=model.problem._replace(q=np.zeros_like(model.problem.q)))
        info["phase"], info["any_point"], info["scaled"] = state.COLD, True, False
        try:
            found = _iterate(
                search, settings._replace(polish=False), watching._replace(callback=None), began
            )
        finally:
            info["any_point"] = info["scaled"] = False
        result.iterations += int(info["iterations"])
        if found == state.INFEASIBLE:
            certificate = proofs.farkas(search)
        elif found == state.OPTIMAL:
            certificate = ray
        elif ray:
            result = read(search, STATUSES.get(found, found), began, True)
    if certificate:
        result = proofs.verdict(result, certificate)
    result.solve_time = time.perf_counter() - began
    if watching.verbose:
        print(result.explain())
    if result.status in (Status.MAX_ITER, Status.TIME_LIMIT, Status.NUMERICAL_ERROR):
        warnings.warn(result.explain(), ConvergenceWarning, stacklevel=4)
    return result
