"""The regularised Newton system: factoring it, and solving it accurately.

Regularisation is proximal (Pougkakiotis and Gondzio 2021) with the centre at the iterate. It only
shortens steps, so the point that they converge to solves the caller's problem.
"""

from typing import Any

import numpy as np

from ipqp.core.rows import Csr, Stack, add_row, row_dot
from ipqp.core.state import FREE, KRYLOV, Codes, Entries, Info, System
from ipqp.kkt.interface import factor, multiply, solve
from ipqp.native.jit import Floats, kernel

MOST_REGULARISATION = 1e4


@kernel
def destabilised(info: Info, broke: bool) -> None:
    """Respond to a factor that broke down or could not be refined."""
    if info.exact:
        if broke or info.dual_lag <= info.primal_lag * info.u[10]:
            info.rho *= info.t[3]
        if broke or info.primal_lag <= info.dual_lag * info.u[10]:
            info.delta *= info.t[3]
    info.exact = True


@kernel
def factorize(kkt: Any, n: int, e: Entries, held: Codes, system: System, info: Info) -> bool:
    """Factor with `system.theta` on the entries that are free, regularising until it works."""
    balance = info.cost * max(info.dual_size, info.t[4]) / max(info.primal_size, info.t[4])
    while min(info.rho, info.delta) < MOST_REGULARISATION:
        rho, delta = info.rho * balance, info.delta / balance
        for j in range(n):
            system.d[j] = system.theta[j] + rho / e.unit[j] ** 2 if held[j] == FREE else np.inf
        for k in range(n, len(e.unit)):
            give = 1.0 / system.theta[k] if held[k] == FREE else 0.0
            system.d[k] = give + delta * e.unit[k] ** 2
        if factor(kkt, system.d, info.exact != 0):
            return True
        destabilised(info, True)
    return False


@kernel
def refine(kkt: Any, C: Csr | Stack, n: int, system: System, u: Floats) -> tuple[float, int]:
    """Improve a solution u until its error, times `system.weight`, is below one.

    This is iterative refinement with the corrections combined by least squares (the generalised
    conjugate residual method), so the error never grows. Returns that error and the steps taken.
    """
    N, d, weight, error = len(u), system.d, system.weight, system.basis[0]
    norm = np.inf
    for count in range(KRYLOV + 1):
        new, image = (system.basis[2 * count - 1], system.basis[2 * count]) if count else (u, error)
        if count:
            for k in range(N):
                new[k] = error[k]
            solve(kkt, new)
        multiply(kkt, new[:n], image[:n])
        for k in range(n, N):
            image[k] = 0.0
            if d[k] < np.inf:
                image[k] = row_dot(C, k - n, new)[0] - d[k] * new[k]
                add_row(C, k - n, new[k], image)
        for j in range(n):
            image[j] = image[j] + d[j] * new[j] if d[j] < np.inf else 0.0

        if count == 0:
            for k in range(N):
                error[k] = system.rhs[k] - error[k]
        for earlier in range(1, count + 1):
            # Make the image orthogonal to each earlier one; then take it out of the error.
            old, old_image = system.basis[2 * earlier - 1], system.basis[2 * earlier]
            into, into_image, sign = (new, image, -1.0) if earlier < count else (u, error, 1.0)
            along, square = 0.0, 1e-300
            for k in range(N):
                along += weight[k] ** 2 * old_image[k] * into_image[k]
                square += (weight[k] * old_image[k]) ** 2
            share = along / square
            for k in range(N):
                into[k] += sign * share * old[k]
                into_image[k] -= share * old_image[k]

        last, norm = norm, 0.0
        for k in range(N):
            norm += (weight[k] * error[k]) ** 2
        norm = np.sqrt(norm)
        if not 1.0 < norm < 0.7 * last:
            return norm, count
    return norm, KRYLOV
