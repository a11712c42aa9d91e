"""Tells whether a sparse symmetric matrix is positive semidefinite, to within a tolerance."""

import numpy as np
from numpy.typing import NDArray

from ipqp.core.rows import Csr
from ipqp.ldl.analysis import analyse
from ipqp.ldl.layout import Ldl
from ipqp.ldl.numeric import factorize
from ipqp.ldl.pointer import at, short_loops
from ipqp.native.jit import Floats, entry

TOLERANCE = 1e-5
POWER_STEPS = 4


def is_convex(P: Csr) -> bool:
    """Whether P, scaled to a unit diagonal, has no eigenvalue below -TOLERANCE times its norm."""
    n = len(P.indptr) - 1
    shift, absent = np.zeros((3, n)), np.empty(n, np.bool_)
    doubtful = _screen(*P, shift, absent.view(np.uint8))
    if doubtful <= 0:
        return doubtful == 0
    no_rows = Csr(P.indptr[:1], P.indices[:0], P.data[:0])
    return _is_definite(analyse(P, no_rows, absent, factors=1)[0], P.data, shift[0])


@entry
def _screen(
    indptr: NDArray[np.uint32],
    indices: NDArray[np.uint32],
    data: Floats,
    work: Floats,
    absent: NDArray[np.uint8],
) -> int:
    """The number of rows that only a factorization can judge, or -1 if P is plainly not convex.

    Marks the other rows `absent`, and leaves the tolerance, as a shift of P's diagonal, in work[0].
    """
    short_loops()
    n, start, columns, values = len(absent), at(indptr, 0), at(indices, 0), at(data, 0)
    scale, x, y = at(work, 0), at(work, n), at(work, 2 * n)
    doubtful, dominant = 0, True
    for i in range(n):
        diagonal = others = 0.0
        for e in range(start[i], start[i + 1]):
            own = columns[e] == i
            diagonal += values[e] * own
            others += abs(values[e]) * (not own)
        if diagonal <= 0 and (diagonal < 0 or others > 0):
            return -1
        dominant &= others <= (1 + TOLERANCE) * diagonal
        absent[i] = others == 0
        doubtful += others > 0
        if others > 0:
            scale[i], x[i] = 1 / np.sqrt(diagonal), 1 + (i * 0.618034) % 1
    if dominant:  # Gershgorin's discs, for diag(P)^-1 P.
        return 0

    # The power method approaches the norm from below.
    norm = 1.0
    for _ in range(POWER_STEPS):
        before = after = 0.0
        for i in range(n):
            before += x[i] * x[i]
            x[i] *= scale[i]
        for i in range(n):
            product = 0.0
            for e in range(start[i], start[i + 1]):
                product += values[e] * x[columns[e]]
            y[i] = product * scale[i]
            after += y[i] * y[i]
        norm = max(norm, np.sqrt(after / before))
        x, y = y, x
    if not norm <= 2 * n:  # No entry of a convex matrix with a unit diagonal is above 1.
        return -1
    for i in range(n):
        if not absent[i]:
            scale[i] = TOLERANCE * norm / scale[i] ** 2
    return doubtful


@entry
def _is_definite(ldl: Ldl, data: Floats, shift: Floats) -> bool:
    return factorize(ldl, data, data, shift)
