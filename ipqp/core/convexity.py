"""Whether P is convex, asked of the back end that holds it."""

from typing import Any

import numpy as np

from ipqp.core.state import System
from ipqp.kkt.interface import factor, multiply
from ipqp.native.jit import Floats, kernel

# With P scaled to a unit diagonal, how negative an eigenvalue may be, as a share of the norm.
# This admits a covariance matrix that was computed in single precision.
TOLERANCE = 1e-5
# A diagonal entry below NOISE of the largest may be a rounded zero, so it is scaled as if it were
# STAND_IN of the largest.
NOISE, STAND_IN = 1e-15, 1e-8


@kernel
def is_convex(kkt: Any, diagonal: Floats, system: System) -> bool:
    """Try to factor P plus the tolerated shift: roughly at first, and exactly if that fails."""
    n, d, root, x, image = len(diagonal), system.d, system.weight, system.rhs, system.pull
    largest = 1e-250
    for j in range(n):
        largest = max(largest, abs(diagonal[j]))
    for j in range(n):
        root[j] = np.sqrt(diagonal[j] if diagonal[j] > NOISE * largest else STAND_IN * largest)
        x[j] = (1.0 if j * 0.618034 % 1.0 < 0.6 else -1.0) / root[j]
    norm = 1.0
    for exact in (False, True):
        for _ in range(30 if exact else 2 if n > 100 else 0):  # Power iteration, from below.
            multiply(kkt, x[:n], image[:n])
            before = after = 1e-300
            for j in range(n):
                before += (x[j] * root[j]) ** 2
                after += (image[j] / root[j]) ** 2
            norm = max(norm, np.sqrt(after / before))
            for j in range(n):
                x[j] = image[j] / (root[j] ** 2 * np.sqrt(after))
        for k in range(len(d)):
            d[k] = TOLERANCE * min(norm, n) * root[k] ** 2 if k < n else np.inf
        if factor(kkt, d, exact):
            return True
    return False
