"""Proofs that a problem has no solution, read off an iterate that is running away.

Each function returns the *doubt* in its proof: roughly, the relative change in the matrices that
would make it exact. It is infinite where there is no proof at all.
"""

import numpy as np

from ipqp.core.state import Entries, Info, Point, Problem, Products
from ipqp.native.jit import Floats, kernel

CERTAIN = 1e-11  # A doubt that ends the solve at once.
CONVINCING = 1e-9  # One that will do when the loop can get no further.
MARGIN = 1e-9  # Limits that conflict by less than this, relatively, are met to within tolerance.
FLAT = 1e-13  # The most curvature along a ray, relative to the diagonal of P.
REACH = 1e7  # A certain proof rules out all points up to this many times the iterate's size.


@kernel
def infeasibility(n: int, e: Entries, at: Point, products: Products, w: Floats) -> float:
    """Farkas: fill w so that C'w + z_box = 0 and the limits, weighted by w, sum to below zero.

    The rows keep the iterate's multipliers. Bounds cancel C'w wherever there is one to do it.
    """
    support = margin = stray = worst = largest = 0.0
    for k in range(len(w)):
        w[k] = -products.Aty[k] - products.Gtz[k] if k < n else at.w[k]
        if w[k] == 0.0:
            continue
        limit = e.hi[k] if w[k] > 0.0 else e.lo[k]
        size = abs(w[k]) * max(e.unit[k], abs(at.v[k]))
        if k < n and w[k] * limit > REACH * size:
            stray += size
            worst = max(worst, abs(w[k]) * e.unit[k])
            w[k] = 0.0
        else:
            support += w[k] * limit
            margin += abs(w[k]) * (abs(limit) + min(e.unit[k], 1.0))
            largest = max(largest, abs(w[k]) * e.unit[k])
    if not support < -MARGIN * margin:
        return np.inf
    return max(worst / largest, stray * 1e-2 / -support)


@kernel
def unboundedness(
    problem: Problem, e: Entries, at: Point, products: Products, info: Info, ray: Floats
) -> float:
    """Fill `ray` with a direction that no limit blocks, with P ray = 0 and q'ray < 0."""
    n = len(problem.q)
    descent = margin = blocked = length = bend = curve = energy = bulk = 0.0
    for k in range(len(ray)):
        ray[k] = at.v[k]
        if (e.hi[k] if ray[k] > 0.0 else -e.lo[k]) < np.inf:
            blocked = max(blocked, abs(ray[k]) / e.unit[k])
            ray[k] = 0.0
    for j in range(n):
        descent -= problem.q[j] * ray[j]
        margin += abs(problem.q[j] * ray[j])
        length = max(length, abs(ray[j]) / e.unit[j])
        if problem.diagonal[j] > 0.0:
            root = np.sqrt(problem.diagonal[j])
            bend = max(bend, abs(products.Px[j]) / root)
            curve = max(curve, root * e.unit[j])
            energy += products.Px[j] * at.v[j]
            bulk += (root * at.v[j]) ** 2
    # A gradient describes the objective only nearby, so there the iterate itself must be far out.
    if not descent > MARGIN * margin or (info.stepwise and length < 1 / CERTAIN):
        return np.inf
    leak = (blocked * info.cost + bend * curve) / descent
    # Any curvature above rounding means an optimum, however far away.
    curvature = CONVINCING / FLAT * energy / (bulk + (curve * length) ** 2) if curve else 0.0
    return max(max(blocked, bend / curve if curve else 0.0) / length, leak * 1e-2, curvature)
