"""The dense back end.

Pinned variables are left out, and bounds touch only the diagonal. Each row is one of two sorts. A
*slack* row is condensed into H = P + diag(d) + sum of c c' / d. A *tight* row, such as an equality,
would swamp H, so the tight rows B stay in the system, and cost a Schur complement::

    [ H   B' ]
    [ B  -D  ]

The matrix is scaled to a unit diagonal, so that a large one can be factored in single precision,
at twice the speed. Solves are always in double precision.
"""

from typing import NamedTuple

import numpy as np

from ipqp import memory
from ipqp.core.rows import Stack, sweep
from ipqp.core.state import EPS, Codes
from ipqp.kkt.interface import factor, multiply, solve
from ipqp.ldl.dense import add_square, column_step, decompose, substitute
from ipqp.native import blas
from ipqp.native.hints import inlined, vector_loops
from ipqp.native.jit import Floats, implements, kernel
from ipqp.native.pointer import Pointer, at, singles, wide
from ipqp.native.simd import to_boundary
from ipqp.native.tile import TILE_BYTES, add_four, tile_height

SINGLE_FROM = 200  # The order from which single precision repays its refinement.
SINGLE_EPS = float(np.finfo(np.float32).eps)
SYMV_FROM = 600  # The order from which reading half of P repays a call to BLAS.
BLOCK = 128  # Rows condensed at a time.
PADDING = 3 * TILE_BYTES // 8 + 8  # The most doubles by which a column outruns its unknowns.
# Tight inequalities may widen the factor while the solve stays within three n x n arrays, or within
# this many doubles.
AMPLE = 200_000
# `Dense.codes` starts with the counts of free variables, tight rows and slack rows, the factor's
# step and whether it is in single precision. The unknowns follow, in that same order.
FREE, TIGHT, SLACK, STEP, SINGLE, ORDER = range(6)
VECTORS = 5  # d, each unknown's scale, and three to work in.


class Dense(NamedTuple):
    P: Floats  # Just one row if it is diagonal.
    C: Stack
    store: Floats  # The vectors, the factor, and one block of slack rows.
    codes: Codes


def build(P: Floats, C: Stack, n: int, m: int) -> Dense:
    size = (n + m + PADDING) * (n + m + (m if m < BLOCK else BLOCK) + 8)
    if size > AMPLE:
        least = n + min(len(C.A), n)
        least = (least + PADDING) * (least + min(m, BLOCK) + 8)
        size = min(size, max(least, AMPLE, int(2.9 * n * n) - 75 * (n + m)))
        memory.require(8 * size, f"The dense factor for {n:,} variables and {m:,} rows")
    return Dense(P, C, np.empty(size + VECTORS * (n + m + 8)), np.empty(ORDER + n + m, np.uint32))


def work(n: int, m: int) -> tuple[float, float]:
    """Rough nanoseconds for a factorization and for a solve."""
    return n * n * (n / 3 + m) / 45 + 0.6 * n * (n + m) + 150, 0.2 * n * (n + m) + 50


@kernel
def _parts(kkt: Dense) -> tuple[Pointer, Pointer, Pointer, Pointer, Pointer, Pointer]:
    inlined()
    v, N = at(kkt.store, 0), len(kkt.codes) - ORDER + 8
    L = at(v, VECTORS * N)
    return v, at(v, N), at(v, 2 * N), at(v, 3 * N), at(v, 4 * N), at(L, to_boundary(L))


@implements(multiply, Dense)
def _multiply(kkt: Dense, x: Floats, out: Floats) -> None:
    vector_loops()
    n, u = len(x), at(x, 0)
    if len(kkt.P) == 1:
        for j in range(n):
            out[j] = kkt.P[0, j] * x[j]
        return
    if n >= SYMV_FROM:
        blas.symv(blas.UPPER, n, 1.0, kkt.P, n, x, 1, 0.0, out, 1)
        return
    for j in range(n):
        out[j] = 0.0
    for j in range(0, n, 4):
        last = min(3, n - 1 - j)
        a, b, c, d = u[j], u[j + min(last, 1)], u[j + min(last, 2)], u[j + last]
        if abs(a) + abs(b) + abs(c) + abs(d) != 0.0:
            weights = a, b * (last > 0), c * (last > 1), d * (last > 2)
            add_four(at(kkt.P, j * n), n, last, weights, at(out, 0), n)


@kernel
def _whole_row(C: Stack, i: int) -> tuple[Pointer]:
    """In a tuple, because under bounds checking it is a view."""
    inlined()
    p, n = C.A.shape
    return (at(C.A, i * n) if i < p else at(C.G, (i - p) * n),)


@implements(factor, Dense)
def _factor(kkt: Dense, d: Floats, exact: bool) -> bool:
    vector_loops()
    N, n, codes, order = len(d), kkt.P.shape[1], kkt.codes, at(kkt.codes, ORDER)
    kept, scale, square, _, _, L = _parts(kkt)
    free, positive = 0, True
    for j in range(n):
        square[j] = kkt.P[min(j, len(kkt.P) - 1), j]
        order[free] = j
        free += d[j] < np.inf
        positive &= square[j] + d[j] > 0.0
    if not positive:
        return False
    for j in range(n):
        kept[j], square[j] = d[j], 1.0 / (square[j] + d[j])
        scale[j] = np.sqrt(square[j])
    rows = 0
    for k in range(n, N):
        kept[k] = d[k]
        if d[k] < np.inf:
            values, total = _whole_row(kkt.C, k - n)[0], 0.0
            for j in range(wide(kkt.C.span[k - n, 0]), wide(kkt.C.span[k - n, 1])):
                total += values[j] ** 2 * square[j]
            square[k] = total
            rows += 1

    single = not exact and free >= SINGLE_FROM
    room, padding = (len(kkt.store) - VECTORS * (N + 8)) * (1 + single), PADDING * (1 + single)
    # If the tight rows do not fit, they are enough to fill out H, and all are condensed.
    swamping = 1e3 if single else 1e7
    while True:
        tight = slack = 0
        for k in range(n, N):
            if d[k] == np.inf:
                continue
            if square[k] > swamping * d[k]:
                order[free + tight], scale[k] = k, 1.0 / np.sqrt(square[k] + d[k])
                tight += 1
            else:
                slack += 1
                order[N - slack], scale[k] = k, 1.0 / np.sqrt(d[k])
        width = free + tight
        if tight <= free + 8 and (width + padding) * (width + min(slack, BLOCK) + 8) <= room:
            break
        swamping = np.inf
    codes[FREE], codes[TIGHT], codes[SLACK], codes[SINGLE] = free, tight, slack, single
    if single:
        return _assemble_and_factor(kkt, singles(L), SINGLE_EPS)
    return _assemble_and_factor(kkt, L, EPS)


@kernel
def _padded(count: int) -> int:
    return (count + 3) & -4


@kernel
def _known(kkt: Dense) -> int:
    """A diagonal H is the identity once it is scaled, and needs no factoring."""
    return _padded(wide(kkt.codes[FREE])) if len(kkt.P) == 1 and kkt.codes[SLACK] == 0 else 0


@kernel
def _assemble_and_factor(kkt: Dense, L: Pointer, eps: float) -> bool:
    d, scale, packed, _, _, _ = _parts(kkt)
    codes, order = kkt.codes, at(kkt.codes, ORDER)
    n, N = kkt.P.shape[1], len(codes) - ORDER
    free, tight, slack = wide(codes[FREE]), wide(codes[TIGHT]), wide(codes[SLACK])
    split = _padded(free)
    size = split + _padded(tight)
    codes[STEP] = step = column_step(size, tile_height(L))
    for a in range(free):
        packed[a] = scale[order[a]]
    # Adding this to every entry keeps the fill from decaying into slow subnormal numbers.
    dust = eps * eps
    for a in range(size):
        out = at(L, a * step)
        j, count = (wide(order[a]), free * (len(kkt.P) > 1)) if a < free else (0, 0)
        _pack(out, at(kkt.P, j * n * (count > 0)), order, packed, scale[j], dust, a, count, n, step)
        out[a] = 1.0 if a < split else -1.0
    for a in range(tight):
        k = wide(order[free + a])
        values, out = _whole_row(kkt.C, k - n)[0], at(L, split + a)
        for b in range(free):
            out[b * step] = values[order[b]] * packed[b] * scale[k] + dust
        out[(split + a) * step] = -d[k] * scale[k] ** 2

    block, block_step = at(L, size * step), column_step(split, tile_height(L))
    for a in range(slack):
        k, place = wide(order[N - 1 - a]), a % BLOCK
        out, values = at(block, place * block_step), _whole_row(kkt.C, k - n)[0]
        _pack(out, values, order, packed, scale[k], 0.0, 0, free, n, block_step)
        if place == BLOCK - 1 or a == slack - 1:
            add_square(L, step, split, 1.0, block, block_step, place + 1)
    return decompose(L, step, size, split, _known(kkt), eps)


@kernel
def _pack(
    out: Pointer, values: Pointer, order: Pointer, scales: Pointer, weight: float, dust: float,
    start: int, free: int, n: int, stop: int,
) -> None:  # fmt: skip
    """Fill out[start:stop] with a row's scaled entries for the free variables, and then zeros."""
    vector_loops()
    start &= -4
    for b in range(max(start, free & -4), stop):
        out[b] = 0.0
    if free == n:
        for b in range(start, free):
            out[b] = values[b] * scales[b] * weight + dust
    else:
        for b in range(start, free):
            out[b] = values[order[b]] * scales[b] * weight + dust


@implements(solve, Dense)
def _solve(kkt: Dense, v: Floats) -> None:
    d, scale, u, rows, spare, L = _parts(kkt)
    codes, order, x = kkt.codes, at(kkt.codes, ORDER), at(v, 0)
    free, tight, slack = wide(codes[FREE]), wide(codes[TIGHT]), wide(codes[SLACK])
    n, N, split = kkt.P.shape[1], len(v), _padded(free)
    size = split + _padded(tight)
    if slack:
        for k in range(n, N):
            rows[k - n] = x[k] / d[k]
        for a in range(free, free + tight):
            rows[order[a] - n] = 0.0
        sweep(kkt.C, 0, N - n, u, rows, u, spare, x, False, True)
    for a in range(size):
        u[a] = 0.0
    for a in range(free + tight):
        u[a if a < free else a - free + split] = x[order[a]] * scale[order[a]]
    if codes[SINGLE]:
        substitute(singles(L), wide(codes[STEP]), size, split, _known(kkt), u)
    else:
        substitute(L, wide(codes[STEP]), size, split, _known(kkt), u)
    for j in range(n):
        x[j] = 0.0
    for a in range(free):
        x[order[a]] = u[a] * scale[order[a]]
    if slack:
        sweep(kkt.C, 0, N - n, x, u, rows, spare, u, True, False)
    for k in range(n, N):
        x[k] = (rows[k - n] - x[k]) / d[k] if slack else 0.0
    for a in range(tight):
        x[order[free + a]] = u[split + a] * scale[order[free + a]]
