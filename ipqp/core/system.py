"""The regularised Newton system: factoring it, and solving it accurately.

Regularisation is proximal (Pougkakiotis and Gondzio 2021) with the centre at the iterate. It only
shortens steps, so the point that they converge to solves the caller's problem.
"""

from typing import Any

import numpy as np

from ipqp.core.rows import Csr, Stack, cross
from ipqp.core.state import FREE, KRYLOV, Codes, Entries, Info, System
from ipqp.kkt.interface import factor, multiply, solve
from ipqp.native.hints import vector_loops
from ipqp.native.jit import Floats, kernel
from ipqp.native.pointer import at

# In natural units. A solve that stalls with the first is tried again with the second.
FIRST_REGULARISATION, SECOND_REGULARISATION = 1e-10, 1e-13
LEAST_REGULARISATION, MOST_REGULARISATION = 1e-18, 1e4
STEADYING = 30  # The growth after a failure.


@kernel
def destabilised(info: Info) -> None:
    """Respond to a factor that broke down or could not be refined."""
    if info.exact:
        info.rho *= STEADYING
        info.delta *= STEADYING
    info.exact, info.suspicion = True, np.inf


@kernel
def factorize(kkt: Any, n: int, e: Entries, held: Codes, system: System, info: Info) -> bool:
    """Factor with `system.theta` on the entries that are free, regularising until it works."""
    balance = info.cost * max(info.dual_size, 1.0) / max(info.primal_size, 1.0)
    while min(info.rho, info.delta) < MOST_REGULARISATION:
        _regularise(n, e.unit, held, system, info.rho * balance, info.delta / balance)
        if factor(kkt, system.d, info.exact != 0):
            return True
        destabilised(info)
    return False


@kernel
def _regularise(
    n: int, unit: Floats, held: Codes, system: System, rho: float, delta: float
) -> None:
    vector_loops()
    for k in range(len(unit)):
        theta, square, free = system.theta[k], unit[k] ** 2, held[k] == FREE
        inverse = 1.0 / (square if k < n else theta)
        system.give[k] = give = inverse if free else 0.0
        system.d[k] = give + delta * square if k >= n else theta + rho * inverse if free else np.inf


@kernel
def refine(kkt: Any, C: Csr | Stack, n: int, system: System, u: Floats) -> tuple[float, int]:
    """Improve a solution u until its error, times `system.weight`, is below one.

    This is iterative refinement with the corrections combined by least squares (the generalised
    conjugate residual method), so the error never grows. Returns that error and the steps taken.
    """
    N, error, norm = len(u), system.basis[0], np.inf
    for count in range(KRYLOV + 1):
        new, image = (system.basis[2 * count - 1], system.basis[2 * count]) if count else (u, error)
        if count:
            for k in range(N):
                new[k] = error[k]
            solve(kkt, new)
        multiply(kkt, new[:n], image[:n])
        cross(C, 0, N - n, at(new, 0), at(new, n), at(image, n), at(system.spare, 0), at(image, 0))
        last, norm = (
            norm,
            _add_diagonal(n, system.d, new, image, system.rhs, system.weight, count == 0),
        )
        for earlier in range(1, count + 1):
            # Make the image orthogonal to each earlier one; then take it out of the error.
            old, old_image = system.basis[2 * earlier - 1], system.basis[2 * earlier]
            into, into_image, sign = (new, image, -1.0) if earlier < count else (u, error, 1.0)
            norm = _project(old, old_image, into, into_image, sign, system.weight)
        if not 1.0 < norm < 0.7 * last:
            return norm, count
    return norm, KRYLOV


@kernel
def _add_diagonal(
    n: int, d: Floats, u: Floats, image: Floats, rhs: Floats, weight: Floats, subtract: bool
) -> float:
    """Complete the image of u, or the error in it. Return the weighted norm of that."""
    vector_loops()
    norm = 0.0
    for k in range(len(u)):
        whole, target = image[k] + (d[k] if k < n else -d[k]) * u[k], rhs[k]
        whole = target - whole if subtract else whole
        image[k] = whole = whole if d[k] < np.inf else 0.0
        norm += (weight[k] * whole) ** 2
    return np.sqrt(norm)


@kernel
def _project(
    old: Floats, old_image: Floats, into: Floats, into_image: Floats, sign: float, weight: Floats
) -> float:
    """Take all that can be taken of one image out of another. Return the norm of what is left."""
    vector_loops()
    along, square, norm = 0.0, 1e-300, 0.0
    for k in range(len(old)):
        along += (weight[k] * old_image[k]) * (weight[k] * into_image[k])
        square += (weight[k] * old_image[k]) ** 2
    share = along / square
    for k in range(len(old)):
        into[k] += sign * share * old[k]
        into_image[k] -= share * old_image[k]
        norm += (weight[k] * into_image[k]) ** 2
    return np.sqrt(norm)


@kernel
def relax(dx: float, dw: float, info: Info) -> None:
    """Regularisation leaves part of each residual behind. Use less where that part is large.

    dx and dw are the largest entries of the last direction, in natural units.
    """
    primal_size, dual_size = max(info.primal_size, 1.0), max(info.dual_size, 1.0)
    spare = max(info.mu - 2 * info.least_mu, 0.0) / info.cost
    least = info.least_mu / info.cost + 1e-300
    left = info.rho * dual_size / primal_size * dx
    excess = left / (0.01 * info.dual_error + (spare + least / 3) / primal_size)
    info.rho = max(info.rho / min(max(excess, 1.0), 100.0), LEAST_REGULARISATION)
    # Holding the multipliers back for longer keeps them small where they are not unique.
    left = info.delta * primal_size / dual_size * dw / info.cost
    excess = left / (0.01 * info.primal_error + (30 * spare + least / 3) / dual_size)
    info.delta = max(info.delta / min(max(excess, 1.0), 100.0), LEAST_REGULARISATION)
