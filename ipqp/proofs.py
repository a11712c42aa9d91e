"""Reads certificates out of a model whose loop has ended without a solution."""

import numpy as np

from ipqp.core.state import carve
from ipqp.data.model import Model
from ipqp.native.jit import Floats
from ipqp.result import Certificate, Result, Status

NEGLIGIBLE = 1e-6  # In natural units, as a share of the largest entry.


def _important(sizes: Floats) -> list[int]:
    order = np.argsort(-sizes, kind="stable")
    return order[sizes[order] > NEGLIGIBLE * sizes.max()].tolist()


def _infeasible(model: Model, w: Floats, parts: list[tuple[str, int]]) -> Certificate:
    n, p = len(model.problem.q), len(model.problem.b)
    return Certificate(tuple(parts), w[n : n + p], w[n + p :], w[:n])


def farkas(model: Model) -> Certificate:
    n, p = len(model.problem.q), len(model.problem.b)
    w = model.memory.answer[n:] / abs(model.memory.answer[n:]).max()

    def part(k: int) -> tuple[str, int]:
        if k < n:
            return "ub" if w[k] > 0 else "lb", k
        return ("b", k - n) if k < n + p else ("h" if w[k] > 0 else "h_lower", k - n - p)

    return _infeasible(
        model, w, [part(k) for k in _important(abs(w) * carve(model.memory)[0].unit)]
    )


def crossed(model: Model) -> Certificate:
    parts = []
    for names in (("lb", "ub"), ("h_lower", "h")):
        lower, upper = (getattr(model.problem, name) for name in names)
        lo, hi = lower if len(lower) else -np.inf, upper if len(upper) else np.inf
        for i in np.flatnonzero((lo > hi) | (lo == np.inf) | (hi == -np.inf)).tolist():
            parts += [(name, i) for name in names if len(getattr(model.problem, name))]
    return _infeasible(model, np.zeros(model.memory.entries.shape[1]), parts)


def ray(model: Model) -> Certificate:
    n = len(model.problem.q)
    x = model.memory.answer[:n] / abs(model.memory.answer[:n]).max()
    moving = _important(abs(x) / carve(model.memory)[0].unit[:n])
    return Certificate(tuple(("x", j) for j in moving), x=x)


def verdict(last: Result, certificate: Certificate) -> Result:
    """A result with no point in it."""
    status, value = (
        (Status.INFEASIBLE, np.inf) if certificate.x is None else (Status.UNBOUNDED, -np.inf)
    )
    x, y, z, z_box = (np.full_like(v, np.nan) for v in (last.x, last.y, last.z, last.z_box))
    errors = np.nan, np.nan, np.nan
    return Result(status, x, y, z, z_box, value, value, *errors, last.iterations, 0.0, certificate)
