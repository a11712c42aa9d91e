"""A second opinion on an answer whose absolute tolerance is close to rounding.

There the order of a sum decides whether a test passes. The loop adds its terms up in a way that
cancels little, but a caller will use the textbook formulas, so those must pass as well.
"""

import numpy as np

from ipqp.core.loop import times_P
from ipqp.core.rows import Csr
from ipqp.data.compressed import to_scipy
from ipqp.data.model import Model
from ipqp.proofs import limits
from ipqp.result import Result


def errors(model: Model, result: Result) -> tuple[float, float, float]:
    """The primal residual, the dual residual and the gap."""
    problem, x, y, z, z_box = model.problem, result.x, result.y, result.z, result.z_box
    n, p = len(x), len(y)
    if model.key == "sparse":
        Px = to_scipy(model.kkt.P, n) @ x
    elif model.key == "dense":
        Px = model.kkt.P @ x if len(model.kkt.P) > 1 else problem.diagonal * x
    else:
        times_P[model.key](model.kkt, x, Px := np.empty(n))
    if isinstance(problem.C, Csr):
        C = to_scipy(problem.C, n)
        A, G = C[:p], C[p:]
    else:
        A, G, _ = problem.C

    lo, hi = limits(problem, n + p + len(z))
    values = np.concatenate((x, A @ x, G @ x))
    support = problem.b @ y
    for w, part in ((z, slice(n + p, None)), (z_box, slice(n))):
        side = np.where(w > 0, hi[part], lo[part])
        support += side[np.isfinite(side)] @ w[np.isfinite(side)]
    return (
        np.maximum(lo - values, values - hi).max(initial=0.0),
        abs(Px + problem.q + A.T @ y + G.T @ z + z_box).max(),
        abs(x @ Px + problem.q @ x + support),
    )
