"""Solves with the factor L D L'."""

from ipqp.ldl.layout import FIRST, HEIGHT, RECORD, ROWS, STRIDE, VALUES, Ldl
from ipqp.ldl.pointer import Pointer, at, short_loops
from ipqp.ldl.simd import LANES, add_to_lane, load, minus_product, splat, store, total
from ipqp.native.jit import Floats, kernel


@kernel
def substitute(ldl: Ldl, v: Floats) -> None:
    """Overwrite v with the solution."""
    short_loops()
    n, sparse, n_panels = len(ldl.row_start) - 1, len(ldl.start) - 1, len(ldl.panels) - 1
    order, start, rows = at(ldl.order, 0), at(ldl.start, 0), at(ldl.rows, 0)
    L, inverse, x, out = at(ldl.values, 0), at(ldl.reals, 0), at(ldl.reals, n), at(v, 0)
    local = at(x, n)
    for k in range(n):
        x[k] = out[order[k]]
    for j in range(sparse):
        known = x[j]
        for q in range(start[j], start[j + 1]):
            x[rows[q]] -= L[q] * known
    for s in range(n_panels):
        _forward(at(ldl.panels, RECORD * s), L, rows, x, local)
    for k in range(sparse, n):
        x[k] *= inverse[k]
    for s in range(n_panels - 1, -1, -1):
        _backward(at(ldl.panels, RECORD * s), L, rows, x, local)
    for k in range(sparse, n):
        out[order[k]] = x[k]
    for j in range(sparse - 1, -1, -1):
        unknown = x[j] * inverse[j]
        for q in range(start[j], start[j + 1]):
            unknown -= L[q] * x[rows[q]]
        x[j] = out[order[j]] = unknown
    for k in range(n, len(v)):
        out[order[k]] = 0.0


@kernel
def _gather(panel: Pointer, rows: Pointer, x: Pointer, local: Pointer) -> None:
    store(local, (panel[HEIGHT] - 1) & -LANES, splat(0.0))
    for t in range(panel[HEIGHT]):
        local[t] = x[rows[panel[ROWS] + t]]


@kernel
def _forward(panel: Pointer, L: Pointer, rows: Pointer, x: Pointer, local: Pointer) -> None:
    short_loops()
    width, height, stride = panel[RECORD + FIRST] - panel[FIRST], panel[HEIGHT], panel[STRIDE]
    block = at(L, panel[VALUES])
    _gather(panel, rows, x, local)
    for strip in range(0, width, LANES):
        stop = min(strip + LANES, width)
        v = load(local, strip)
        for j in range(strip, stop):
            v = minus_product(v, load(block, j * stride + strip), splat(local[j]))
            store(local, strip, v)
        for i in range(strip + LANES, height, LANES):
            v = load(local, i)
            for j in range(strip, stop):
                v = minus_product(v, load(block, j * stride + i), splat(local[j]))
            store(local, i, v)
    for t in range(height):
        x[rows[panel[ROWS] + t]] = local[t]


@kernel
def _backward(panel: Pointer, L: Pointer, rows: Pointer, x: Pointer, local: Pointer) -> None:
    short_loops()
    width, height, stride = panel[RECORD + FIRST] - panel[FIRST], panel[HEIGHT], panel[STRIDE]
    _gather(panel, rows, x, local)
    for strip in range((width - 1) & -LANES, -1, -LANES):
        v = load(local, strip)
        for j in range(min(strip + LANES, width) - 1, strip - 1, -1):
            column, sums = at(L, panel[VALUES] + j * stride), splat(0.0)
            for i in range(strip + LANES, height, LANES):
                sums = minus_product(sums, load(column, i), load(local, i))
            v = add_to_lane(v, j - strip, total(minus_product(sums, load(column, strip), v)))
        store(local, strip, v)
    for j in range(width):
        x[panel[FIRST] + j] = local[j]
