"""A smooth convex objective: the same steps on its local quadratic model, with a line search."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ipqp import driver, solver
from ipqp.core import state
from ipqp.core.loop import times_P
from ipqp.data import arguments
from ipqp.data.arrays import vector
from ipqp.data.choice import build
from ipqp.data.model import Model
from ipqp.native.jit import Floats
from ipqp.result import Result, Status

CLEARANCE = 1e-2  # How far, relatively, an x0 that is not strictly inside a bound is moved in.
SUFFICIENT = 0.1  # The share of the predicted descent that a step must achieve.
MOST_HALVINGS = 100
FAR = (1e3, 1e10, 1e30)  # A ray must still be going down at these multiples of the size of x.


class _Objective:
    """Keeps the loop's model that of the caller's function at the iterate."""

    def __init__(self, fun: Any, grad: Any, hess: Any, data: arguments.Data, x: Floats) -> None:
        self.fun, self.grad, self.hess, self.data = fun, grad, hess, data
        self.x, self.value = x, self.evaluate(x)
        if not np.isfinite(self.value):
            raise ValueError(f"fun(x0) is {self.value}")
        self.model = self._local_model(None)
        self.before: list[Floats] = []

    def evaluate(self, x: Floats) -> float:
        value = np.asarray(self.fun(x.copy()), float)
        if value.size != 1:
            raise ValueError(f"fun must return one number, but its result has shape {value.shape}")
        return value.item()

    def _local_model(self, previous: Model | None) -> Model:
        n = len(self.x)
        gradient = vector("grad(x)", self.grad(self.x.copy()), n, "variable").copy()
        hessian = arguments.square("hess(x)", self.hess(self.x.copy()))
        if len(hessian.diagonal) != n:
            raise ValueError(f"hess(x) has order {len(hessian.diagonal)}, but x0 has length {n}")
        self.data = self.data._replace(P=hessian, q=gradient)
        # Convexity is checked at the first point and the last: it costs a factorization.
        model = build(self.data._replace(P=hessian._replace(convex=previous is not None)), previous)
        if previous:
            model = model._replace(memory=previous.memory)
        model.memory.info["offset"] = self.value - gradient @ self.x
        return model

    def remodel(self, model: Model) -> Model:
        """Shorten the step that the loop has just taken until f agrees with its model."""
        info, n = model.memory.info[0], len(self.x)
        _, point, _, _, sides, *_ = state.carve(model.memory)
        now = [point.w, sides.s[: info["sides"]], sides.z[: info["sides"]]]
        dx, stepped = point.v[:n] - self.x, info["step"] > 0
        # The step minimises a quadratic with this curvature. Its linear terms are exact, so the
        # Armijo test needs only the amount by which f rises above its tangent.
        curvature = np.inf
        if stepped:
            _, s, z = self.before
            times_P[model.key](model.kkt, dx, Hdx := np.empty(n))
            curvature = dx @ Hdx + (z / s) @ (now[1] - s) ** 2 + 1e-300
        slope, t, x = model.problem.q @ dx, 1.0, point.v[:n].copy()
        noise = 100 * state.EPS * (abs(self.value) + abs(model.problem.q) @ abs(self.x))
        for _ in range(MOST_HALVINGS):
            value = self.evaluate(x)
            allowed = (1 - SUFFICIENT) * t * curvature / (info["step"] or 1) + noise
            if np.isfinite(value) and value - self.value - t * slope <= allowed:
                self.x, self.value = x, value
                break
            t /= 2
            x = self.x + t * dx
        point.v[:n] = self.x
        if stepped and t < 1:
            for new, old in zip(now, self.before, strict=True):
                new[:] = old + t * (new - old)
            info["step"] *= t
            info["mu"] = now[1] @ now[2] / max(info["sides"], 1)
        self.before = [array.copy() for array in now]
        self.model = self._local_model(model)
        return self.model

    def falls_along(self, ray: Floats) -> bool:
        with np.errstate(all="ignore"):
            values = [self.value] + [
                self.evaluate(self.x + t * abs(self.x).max() * ray) for t in FAR
            ]
        return all(b < a - abs(a) or b == -np.inf for a, b in zip(values, values[1:], strict=False))


def _inside(x: Floats, lb: Floats, ub: Floats) -> Floats:
    lo, hi = lb if len(lb) else -np.inf, ub if len(ub) else np.inf
    nearest = np.clip(x, lo, hi)
    with np.errstate(invalid="ignore"):
        margin = CLEARANCE * np.minimum(hi - lo, np.maximum(abs(nearest), 1))
        return np.where(x <= lo, lo + margin, np.where(x >= hi, hi - margin, x))


def minimize(
    fun: Callable[[Floats], float],
    grad: Callable[[Floats], Any],
    hess: Callable[[Floats], Any],
    x0: Any,
    G: Any = None,
    h: Any = None,
    A: Any = None,
    b: Any = None,
    lb: Any = None,
    ub: Any = None,
    *,
    h_lower: Any = None,
    eps_abs: float = solver.EPS,
    eps_rel: float = solver.EPS,
    max_iter: int = solver.MAX_ITER,
    time_limit: float | None = None,
    centering: str = solver.CENTERING,
    verbose: bool = False,
    callback: Callable[[Result], Any] | None = None,
) -> Result:
    """Minimise a twice differentiable convex function under the constraints of `solve`.

    `hess` may return anything that `solve` takes as P. The three functions are never called
    outside lb and ub, and `fun` may return infinity where it is not defined. x0 need not be
    feasible. The multipliers satisfy  grad(x) + A'y + G'z + z_box = 0.
    """
    began = time.perf_counter()
    for name, function in (("fun", fun), ("grad", grad), ("hess", hess)):
        if not callable(function):
            raise TypeError(f"{name} must be callable, not {function!r}")
    settings = arguments.settings(eps_abs, eps_rel, max_iter, centering, False)
    watching = driver.watch(time_limit, verbose, callback)
    x0 = vector("x0", x0, None)
    data = arguments.check(None, np.zeros_like(x0), G, h, A, b, lb, ub, h_lower)
    x0 = _inside(x0, data.lb, data.ub)
    if (len(data.lb) and not all(x0 >= data.lb)) or (len(data.ub) and not all(x0 <= data.ub)):
        return driver.run(build(data), settings, watching, began, False)  # The bounds cross.

    objective = _Objective(fun, grad, hess, data, x0)
    objective.model.memory.info["stepwise"] = True
    driver.load(objective.model, x0)
    result = driver.run(
        objective.model, settings, watching._replace(remodel=objective.remodel), began, True
    )
    if result.success:
        driver.check_convex(build(objective.data, objective.model), settings)
    elif result.status == Status.UNBOUNDED and not objective.falls_along(result.certificate.x):
        result.status, result.certificate = Status.NUMERICAL_ERROR, None
        result.x, result.objective = objective.x, objective.value
    return driver.warned(result)
