"""The Cholesky factor of a dense quasi-definite matrix, whose first `split` pivots are positive::

    [ H   B' ]   [ L  0 ] [ I   0 ] [ L' W' ]
    [ B  -D  ] = [ W  S ] [ 0  -I ] [ 0  S' ],    W = B inv(L'),    S S' = D + W W'

Panels are factored here and BLAS does the large updates. LAPACK's `potrf` spends half of its time
in slow triangular solves, and its calls alone cost more than a small factor.

The lower triangle is stored by columns, and the factor's diagonal inverted. `size` and `split` are
multiples of four, and each column runs on in zeros for a tile's height. `known` is `split` if H is
the identity, and otherwise zero.
"""

import numpy as np

from ipqp.native import blas
from ipqp.native.hints import inlined, vector_loops
from ipqp.native.jit import kernel
from ipqp.native.pointer import Pointer, at
from ipqp.native.tile import add_four, add_tile, divide_tile, dot_four, tile_height

PANEL = 96
# Operations in an update, over the height of a tile. Below this, threads gain little, and they lose
# much if they have to wait for a core on which NumPy's own BLAS is still spinning.
BLAS_FROM = 4e6


@kernel
def column_step(size: int, height: int) -> int:
    """An odd number of tile heights, so that columns do not compete for one place in the cache."""
    return ((size + 2 * height - 5) // height | 1) * height


@kernel
def add_square(
    C: Pointer, c_step: int, size: int, sign: float, A: Pointer, step: int, depth: int
) -> None:
    """Add sign A A' to the lower triangle of C, where A has `depth` columns."""
    if size * size * depth > BLAS_FROM * tile_height(C):
        blas.syrk(blas.LOWER, blas.PLAIN, size, depth, sign, A, step, 1.0, C, c_step)
        return
    for j in range(0, size if depth else 0, 4):
        for i in range(j, size, tile_height(C)):
            add_tile(at(C, j * c_step + i), c_step, sign, at(A, i), at(A, j), step, depth)


@kernel
def _factor_corner(A: Pointer, step: int) -> bool:
    inlined()
    B, C, D = at(A, step), at(A, 2 * step), at(A, 3 * step)
    a = np.sqrt(1.0 / A[0])
    ba, ca, da = A[1] * a, A[2] * a, A[3] * a
    b = np.sqrt(1.0 / (B[1] - ba * ba))
    cb, db = (B[2] - ca * ba) * b, (B[3] - da * ba) * b
    c = np.sqrt(1.0 / (C[2] - ca * ca - cb * cb))
    dc = (C[3] - da * ca - db * cb) * c
    d = np.sqrt(1.0 / (D[3] - da * da - db * db - dc * dc))
    A[0], A[1], A[2], A[3], B[1], B[2], B[3], C[2], C[3], D[3] = a, ba, ca, da, b, cb, db, c, dc, d
    return a + b + c + d < np.inf


@kernel
def decompose(L: Pointer, step: int, size: int, split: int, known: int, eps: float) -> bool:
    """Overwrite the matrix with its factor, or return False."""
    vector_loops()
    start, height = known, tile_height(L)
    add_square(at(L, known * step + known), step, size - known, -1.0, at(L, known), step, known)
    while start < size:
        if start == 0 or start == split:
            for j in range(start, split if start < split else size):
                for i in range(j, size if start == split else 0):
                    L[j * step + i] = -L[j * step + i]
                L[j * step + j] *= 1.0 + 4 * eps  # This outweighs the rounding in a singular block.
        stop = min(start + PANEL, split if start < split else size)
        panel = at(L, start * step)
        for j in range(start, stop, 4):
            strip = at(L, j * step)
            for i in range(j, size, height):
                add_tile(at(strip, i), step, -1.0, at(panel, i), at(panel, j), step, j - start)
            if not _factor_corner(at(strip, j), step):
                return False
            for i in range(j + 4, size, height):
                divide_tile(at(strip, i), at(strip, j), step)
        rest = at(L, stop * step + stop)
        add_square(rest, step, size - stop, -1.0, at(panel, stop), step, stop - start)
        start = stop
    return True


@kernel
def substitute(L: Pointer, step: int, size: int, split: int, known: int, u: Pointer) -> None:
    """Overwrite u with the solution."""
    vector_loops()
    for j in range(0, size, 4):
        A, x = at(L, j * step + j), at(u, j)
        a = x[0] * A[0]
        b = (x[1] - A[1] * a) * A[step + 1]
        c = (x[2] - A[2] * a - A[step + 2] * b) * A[2 * step + 2]
        d = (x[3] - A[3] * a - A[step + 3] * b - A[2 * step + 3] * c) * A[3 * step + 3]
        skip = max(4, known - j)
        add_four(at(A, skip), step, 3, (-a, -b, -c, -d), at(x, skip), size - j - skip)
        sign = 1.0 if j < split else -1.0
        x[0], x[1], x[2], x[3] = sign * a, sign * b, sign * c, sign * d
    for j in range(size - 4, -1, -4):
        A, x = at(L, j * step + j), at(u, j)
        skip = max(4, known - j)
        a, b, c, d = dot_four(at(A, skip), step, 3, at(x, skip), size - j - skip)[0]
        x[3] = d = (x[3] - d) * A[3 * step + 3]
        x[2] = c = (x[2] - c - A[2 * step + 3] * d) * A[2 * step + 2]
        x[1] = b = (x[1] - b - A[step + 3] * d - A[step + 2] * c) * A[step + 1]
        x[0] = (x[0] - a - A[3] * d - A[2] * c - A[1] * b) * A[0]
