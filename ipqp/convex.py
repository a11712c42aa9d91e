"""A smooth convex objective: the same steps on its local quadratic model, with a line search."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ipqp import driver, proofs, solver
from ipqp.core import state
from ipqp.core.loop import times_P
from ipqp.core.rows import Csr
from ipqp.core.state import Info, Settings
from ipqp.data import arguments, arrays
from ipqp.data.arguments import Data, Square
from ipqp.data.arrays import vector
from ipqp.data.choice import build
from ipqp.data.model import NOT_CONVEX, Model
from ipqp.native.jit import Floats
from ipqp.result import Certificate, Result, Status

CLEARANCE = 1e-2  # How far, relatively, an x0 that is not strictly inside a bound is moved in.
NEAREST = 1e-100  # To a bound at zero, so that 1 / x**2 is still finite.
SUFFICIENT = 0.1  # The share of the predicted descent that a step must achieve.
CUT, MOST_CUTS = 4.0, 100  # A step is divided by the first, at most so many times.
UPHILL = 0.1  # How much of its climb a step away from the limits may add by curving.
SECTIONS, GOLDEN = 8, (3 - 5**0.5) / 2
TINY = 1e-300
ABSORBED = 0.5  # The share of a bound's multiplier that may go to cancelling the model's error.
MOST_DAMPING, RELIEF = 1e30, 10.0  # A whole step divides the damping by the latter.
PATIENCE = 10  # Iterations without progress before the units are worked out again.
BELOW_TANGENT = 1e-4  # How far f may be, relatively, before it is called nonconvex.
FAINT = 1e-8  # Negative curvature that changes f by this share is rounding.
# An unbounded f falls about as much between the last two of these distances as the first two.
FAR, STEADY = np.array([1e10, 1e15, 1e20]), 0.9
SHORTEST_RAY = 1e-3  # What the limits must leave of a unit direction.
LEGIBLE = 1e-3  # The distances shrink until rounding in f is this share of its fall.


class _Objective:
    """The caller's three functions, and what they gave at the iterate x."""

    def __init__(self, fun: Any, grad: Any, hess: Any, data: Data, x: Floats) -> None:
        self.fun, self.grad, self.hess, self.data = fun, grad, hess, data
        lo, hi = _bounds(data)
        self.fixed = np.flatnonzero(lo == hi)
        self.interior = (
            np.minimum(np.nextafter(lo + NEAREST, hi), hi),
            np.maximum(np.nextafter(hi - NEAREST, lo), lo),
        )
        if not np.isfinite(value := self.evaluate(x)):
            raise ValueError(f"fun(x0) is {value}")
        self.size = 0.0  # The largest that the terms of f have been.
        self.move(x, value)

    def evaluate(self, x: Floats) -> float:
        with np.errstate(all="ignore"):  # A trial point may well overflow.
            value = arrays.floats("fun(x)", self.fun(x.copy()))
        if value.size != 1:
            raise ValueError(f"fun must return one number, but its result has shape {value.shape}")
        return value.item()

    def move(self, x: Floats, value: float) -> None:
        n, gradient, hessian = len(x), self.grad(x.copy()), self.hess(x.copy())
        if len(self.fixed):  # As for x log x held at zero. No step depends on these entries.
            gradient, hessian = _without_infinities(gradient), _without_infinities(hessian)
        if isinstance(hessian, np.ndarray) and hessian.shape == (n, n):
            hessian = (hessian + hessian.T) / 2  # Where f is flat, it may be nothing but rounding.
        q = vector("grad(x)", gradient, None).copy()
        P = arguments.square("hess(x)", hessian)
        for name, size in (("grad(x)", len(q)), ("hess(x)", len(P.diagonal))):
            if size != n:
                raise ValueError(f"{name} is for {size} variables, but x0 has {n}")
        self.x, self.value, self.data = x, value, self.data._replace(P=P, q=q)
        self.terms = abs(value) + float(abs(q) @ abs(x))
        self.size = max(self.size, self.terms + self.curved(x))

    def curved(self, x: Floats) -> float:
        """The size of the terms in x'Hx."""
        with np.errstate(over="ignore"):
            return float(abs(self.data.P.diagonal) @ x**2)

    def model(self, previous: Model | None) -> Model:
        model = build(self.data._replace(P=self.data.P._replace(convex=True)), previous)
        if previous:
            model = model._replace(memory=previous.memory)
        model.memory.info["offset"] = self.value - self.data.q @ self.x
        return model

    def _try(self, dx: Floats, t: float) -> tuple[float, Floats, float]:
        """How far f is above its tangent at x + t dx, with that point and f there."""
        x = np.minimum(np.maximum(self.x + t * dx, self.interior[0]), self.interior[1])
        value, tangent = self.evaluate(x), t * float(self.data.q @ dx)
        rise = value - self.value - tangent if np.isfinite(value) else np.inf
        if -rise / BELOW_TANGENT > self.size + abs(value) + abs(tangent) + self.curved(x):
            raise ValueError("fun falls below its tangent: it is not convex, or grad is wrong")
        return rise, x, value

    def search(self, dx: Floats, descent: float) -> float:
        """Move by t dx, where f's rise above its tangent leaves enough of t * descent. Return t."""
        t = 1.0
        for _ in range(MOST_CUTS):
            rise, x, value = self._try(dx, t)
            if rise < (1 - SUFFICIENT) * t * descent + 100 * state.EPS * self.terms + TINY:
                break
            t /= CUT
        else:
            return 0.0
        # A step that had to be cut has crossed a bend. The Hessian is most telling on that bend,
        # so close in on it by golden sections.
        left, right = 0.0, CUT * t
        for _ in range(SECTIONS if t < 1 and descent < np.inf else 0):
            other = t + GOLDEN * (right - t if right - t > t - left else left - t)
            there = self._try(dx, other)
            if there[0] - other * descent < rise - t * descent:
                t, other, (rise, x, value) = other, t, there
            left, right = (other, right) if other < t else (left, other)
        self.move(x, value)
        return t

    def falls_along(self, ray: Any, x0: Floats) -> bool:
        fall, rounding = abs(float(self.data.q @ ray)), state.EPS * FAR[-1] * self.curved(ray)
        distances = FAR * min(LEGIBLE * fall / rounding, 1.0) if rounding else FAR
        near, middle, far = (
            self.evaluate(np.clip(x0 + t * ray, *self.interior)) for t in distances
        )
        return far == -np.inf or 0 < STEADY * (near - middle) < middle - far

    def check_convex(self, previous: Model, settings: Settings) -> None:
        P = self.data.P
        if isinstance(P.matrix, np.ndarray):
            rounding = FAINT * self.terms / np.maximum(abs(self.x), 1) ** 2
            P = P._replace(matrix=P.matrix + np.diag(rounding), diagonal=P.diagonal + rounding)
        try:
            driver.check_convex(build(self.data._replace(P=P), previous), settings)
        except ValueError as error:
            if error.args != (NOT_CONVEX,):
                raise
            raise ValueError("fun is not convex: hess(x) has a negative eigenvalue") from None


class _Steps:
    """Keeps the loop's model that of the objective, and its steps where that model holds."""

    def __init__(self, objective: _Objective) -> None:
        self.objective, self.model = objective, objective.model(None)
        self.before: list[Floats] = []
        self.damping, self.spent, self.value_at_start = 0.0, 0, objective.value
        self.model.memory.info["stepwise"] = True
        driver.load(self.model, objective.x)

    def remodel(self, model: Model) -> Model:
        """Shorten the step that the loop has just taken until f agrees with its model."""
        f, info, n = self.objective, model.memory.info[0], len(self.objective.x)
        _, point, _, _, sides, *_ = state.carve(model.memory)
        K, slope = info["sides"], f.data.q
        now, dx = [point.w, sides.s[:K], sides.z[:K]], point.v[:n] - f.x
        info["iterations"] = max(info["iterations"], self.spent)
        if info["step"] > 0:
            times_P[model.key](model.kkt, dx, Hdx := np.empty(n))
            t = f.search(dx, self._descent(dx, Hdx, now[1], info["step"]))
            if t < 1:
                for new, old in zip(now, self.before, strict=True):
                    new[:] = old + t * (new - old)
            _absorb(f.data.q - slope - t * Hdx, point.w, sides.at[:K], sides.sign[:K], now[2])
            info["step"] *= t
            info["mu"] = now[1] @ now[2] / max(K, 1)
            self._damp(info, t)
        elif dx.any():
            f.search(dx, np.inf)
        point.v[:n] = f.x
        self.before = [array.copy() for array in now]
        self.model = f.model(model)
        if info["stalls"] > PATIENCE and f.value < self.value_at_start - FAINT * f.terms:
            # The units were those of a distant point.
            self.damping, self.spent, self.value_at_start = 0.0, info["iterations"], f.value
            info["scaled"] = False
            driver.load(self.model, f.x)
        return self.model

    def _descent(self, dx: Floats, Hdx: Floats, s_new: Floats, step: float) -> float:
        """The fall in the barrier function that the step's tangent predicts: its curvature.

        The barrier's part counts only as far as f itself slopes. Near a bound it is so large that
        it would excuse any step away.
        """
        _, s, z = self.before
        own = max(float(dx @ Hdx), 0.0) / step
        barrier = float((z / s) @ (s_new - s) ** 2) / step if len(s) else np.inf
        slope = float(self.objective.data.q @ dx)
        return max(own, min(own + barrier, max(-slope, UPHILL * slope)))

    def _damp(self, info: Info, t: float) -> None:
        """Where f is flat, one coordinate's wild step would cut short those of all the others."""
        if t == 1:
            self.damping /= RELIEF
        elif t > 0:
            self.damping = min(max(self.damping, info["rho"]) / t, MOST_DAMPING)
        info["rho"] = max(info["rho"], self.damping)


def _absorb(error: Floats, w: Floats, at: Any, sign: Floats, z: Floats) -> None:
    """Let the multipliers of bounds cancel the model's error in the gradient, where they can.

    Otherwise a variable that is converging to its bound, as under x log x, would renew that error
    at every step.
    """
    error = np.concatenate((error, np.zeros(len(w) - len(error))))
    share = z / np.bincount(at, z)[at]
    change = -sign * share * error[at]
    change[abs(change) > ABSORBED * z] = 0.0
    z += change
    w += np.bincount(at, sign * change, len(w))


def _without_infinities(value: Any) -> Any:
    if arrays.is_sparse(value):
        value = arrays.triplets("hess(x)", value).copy()
        value.data = _without_infinities(value.data)
    return np.where(np.isfinite(value), value, 0.0) if isinstance(value, np.ndarray) else value


def _bounds(data: Data) -> tuple[Floats, Floats]:
    none = np.full(len(data.q), np.inf)
    return data.lb if len(data.lb) else -none, data.ub if len(data.ub) else none


def _inside(x: Floats, lo: Floats, hi: Floats) -> Floats:
    margin = CLEARANCE * np.minimum(hi - lo, np.maximum(abs(np.clip(x, lo, hi)), 1))
    return np.where(x <= lo, lo + margin, np.where(x >= hi, hi - margin, x))


def _nearest(data: Data, x: Floats) -> tuple[Result, Model]:
    """The feasible point nearest to x."""
    settings = arguments.settings(solver.EPS, solver.EPS, solver.MAX_ITER, solver.CENTERING, True)
    places, ones = np.arange(len(x) + 1, dtype=np.uint32), np.ones(len(x))
    identity = Square(Csr(places, places[:-1], ones), ones, len(x), True)
    model = build(data._replace(P=identity, q=-x))
    driver.load(model, x)  # So that a feasible x comes back to the last bit.
    return driver.run(model, settings, driver.UNWATCHED, 0.0, True), model


def _open_ray(data: Data, x0: Floats, direction: Floats) -> Certificate | None:
    """The ray nearest to this direction that no limit blocks, if some point is feasible."""
    limits = {k: getattr(data, k) for k in arguments.VECTORS - {"q"}}
    cone: Any = {k: np.where(abs(v) < state.INFINITE, 0.0, v) for k, v in limits.items()}
    direction = direction / (abs(direction).max() or 1.0)
    direction[abs(direction) < proofs.STILL] = 0.0
    found, model = _nearest(data._replace(**cone), direction)
    if found.success and abs(found.x).max() > SHORTEST_RAY and _nearest(data, x0)[0].success:
        return proofs.ray(model, found.x)
    return None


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
    if not len(x0):
        raise ValueError("x0 is empty: there must be at least one variable")
    data = arguments.check(None, np.zeros_like(x0), G, h, A, b, lb, ub, h_lower)
    lo, hi = _bounds(data)
    if ((lo > hi) | (lo == np.inf) | (hi == -np.inf)).any():
        return driver.run(build(data), settings, watching, began, False)

    x0 = _inside(x0, lo, hi)
    f = _Objective(fun, grad, hess, data, x0)
    steps = _Steps(f)
    result = driver.run(
        steps.model, settings, watching._replace(remodel=steps.remodel), began, True
    )
    if result.success:
        f.check_convex(steps.model, settings)
    elif result.status in (Status.UNBOUNDED, Status.NUMERICAL_ERROR, Status.MAX_ITER):
        # The loop sees only a tangent, so the verdict is for f itself to give.
        ending, ray = result.status, result.certificate or _open_ray(data, x0, f.x - x0)
        if ray and f.falls_along(ray.x, x0):
            result = proofs.verdict(result, ray)
        elif ending == Status.UNBOUNDED:
            result.status, result.certificate = Status.NUMERICAL_ERROR, None
            result.x, result.objective = f.x, f.value
        if verbose and result.status != ending:
            print("Judged by fun itself:", result.explain())
    result.solve_time = time.perf_counter() - began
    return driver.warned(result)
