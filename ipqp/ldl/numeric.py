"""The left-looking factorization L D L' of a quasi-definite matrix.

Such a matrix can be factored in any order, and the sign of each pivot is known beforehand
(Vanderbei, SIAM J. Optim. 5, 1995). A pinned unknown gets D = 1 / D = 0: its column is then zero,
and whatever its row collects is multiplied by zero in a solve.
"""

import numpy as np

from ipqp.ldl.layout import (
    BROKEN,
    CLAIMED,
    ENTRIES,
    FIRST,
    FLAGS,
    HEIGHT,
    RECORD,
    ROWS,
    STARTED,
    STRIDE,
    UPDATES,
    VALUES,
    Ldl,
)
from ipqp.ldl.supernodes import MAX_WIDTH
from ipqp.ldl.threads import add, post, team, wait
from ipqp.native.hints import inlined, short_loops
from ipqp.native.jit import Floats, kernel
from ipqp.native.pointer import Pointer, at, wide
from ipqp.native.simd import (
    LANES,
    NEGLIGIBLE,
    TILE,
    load,
    minus_product,
    prefetch,
    scaled,
    splat,
    store,
    tile_product,
    to_boundary,
)

# Each of these is relative to the sum of the magnitudes of a pivot's terms.
ROUNDING = 2.0**-52  # Added to every pivot, so that rounding errs on the side of definiteness.
LEAST = 2.0**-50  # A pivot below this has no correct digit, and is raised to it.
INDEFINITE = 1e-13  # Of the wrong sign and above this, it is a breakdown.


@kernel
def factorize(ldl: Ldl, first: Floats, second: Floats, d: Floats) -> bool:
    """Factor the matrix whose entries are `first` and then `second`. False is a breakdown.

    d is added to the diagonal, with each pivot's sign.
    """
    short_loops()
    if not _factor_sparse_columns(ldl, first, second, at(d, 0)):
        return False
    signals = at(ldl.signals, 0)
    for i in range(len(ldl.signals)):
        signals[i] = 0
    _factor_together(len(ldl.slots), (ldl, first, second, at(d, 0)))
    return signals[BROKEN] == 0


@kernel
def _factor_panels(ldl: Ldl, first: Floats, second: Floats, d: Pointer) -> None:
    short_loops()
    signals = at(ldl.signals, 0)
    thread = add(signals, STARTED, 1)
    while True:
        task = add(signals, CLAIMED, 1)
        if task >= len(ldl.tasks) - 1:
            break
        for t in range(ldl.tasks[task], ldl.tasks[task + 1]):
            s = wide(ldl.queue[t])
            if signals[BROKEN] or not _factor_panel(ldl, first, second, d, s, thread):
                post(signals, BROKEN, 1)
            post(signals, FLAGS + s, 1)


_factor_together = team(_factor_panels)


@kernel
def _place(target: Pointer, pairs: Pointer, count: int, first: Floats, second: Floats) -> None:
    """Copy entries of the matrix to their places."""
    short_loops()
    low, high = at(first, 0), at(second, 0)
    for t in range(count):
        e = wide(pairs[2 * t])
        source, e = (low, e) if e < len(first) else (high, e - len(first))
        target[pairs[2 * t + 1]] = source[e]


@kernel
def _clear(target: Pointer, count: int) -> None:
    for i in range(count):
        target[i] = 0.0


@kernel
def _pivot(rest: float, magnitude: float, d: float, positive: bool) -> tuple[float, float]:
    """D and 1 / D, given the pivot without d and the size of its terms. NaN is a breakdown."""
    inlined()
    if d == np.inf:
        return 0.0, 0.0
    sign = 1.0 if positive else -1.0
    size = sign * rest + d + ROUNDING * magnitude
    if not size > LEAST * magnitude:
        size = max(d, LEAST * magnitude, -size) if size > -INDEFINITE * magnitude else np.nan
    return sign * size, sign / size


@kernel
def _factor_sparse_columns(ldl: Ldl, first: Floats, second: Floats, d: Pointer) -> bool:
    short_loops()
    n, sparse = len(ldl.row_start) - 1, len(ldl.start) - 1
    order, start, rows = at(ldl.order, 0), at(ldl.start, 0), at(ldl.rows, 0)
    row_start, crossings = at(ldl.row_start, 0), at(ldl.crossings, 0)
    L, D = at(ldl.values, 0), at(ldl.values, start[sparse])
    inverse, column = at(D, n), at(D, 2 * n)
    _clear(L, start[sparse] + 3 * n)
    skip = ldl.panels[-1, ENTRIES]
    _place(L, at(ldl.entries, 2 * skip), len(ldl.entries) // 2 - skip, first, second)
    for k in range(sparse):
        rest, magnitude = D[k], abs(D[k])
        for t in range(row_start[k], row_start[k + 1]):
            j, p = crossings[2 * t], crossings[2 * t + 1]
            weight = L[p] * D[j]
            rest -= weight * L[p]
            magnitude += abs(weight * L[p])
            for q in range(p + 1, start[j + 1]):
                column[rows[q]] += weight * L[q]
        D[k], scale = _pivot(rest, magnitude, d[order[k]], order[k] < ldl.positive)
        if scale != scale:
            return False
        inverse[k] = scale
        for q in range(start[k], start[k + 1]):
            i = rows[q]
            entry = (L[q] - column[i]) * scale
            L[q], column[i] = 0.0 if abs(entry) < NEGLIGIBLE else entry, 0.0
    return True


@kernel
def _factor_panel(ldl: Ldl, low: Floats, high: Floats, d: Pointer, s: int, thread: int) -> bool:
    short_loops()
    n, start = len(ldl.row_start) - 1, at(ldl.start, 0)
    row_start, crossings, rows = at(ldl.row_start, 0), at(ldl.crossings, 0), at(ldl.rows, 0)
    L, D = at(ldl.values, 0), at(ldl.values, start[len(ldl.start) - 1])
    panel = at(ldl.panels, RECORD * s)
    first, height, stride = panel[FIRST], panel[HEIGHT], panel[STRIDE]
    width, block = panel[RECORD + FIRST] - first, at(L, panel[VALUES])
    slot = at(ldl.slots, thread * ldl.slots.shape[1])
    relative = at(slot, n)
    magnitude = at(ldl.scratch, thread * ldl.scratch.shape[1])  # `_subtract` has the rest of it.
    magnitude = at(magnitude, to_boundary(magnitude))

    _clear(block, width * stride)
    pairs = at(ldl.entries, 2 * panel[ENTRIES])
    _place(block, pairs, panel[RECORD + ENTRIES] - panel[ENTRIES], low, high)
    for t in range(height):
        slot[rows[panel[ROWS] + t]] = t
    for c in range(width):
        block[c * stride + c], magnitude[c] = D[first + c], abs(D[first + c])
    for t in range(row_start[first], row_start[first + width]):
        j, p = crossings[2 * t], crossings[2 * t + 1]
        prefetch(L, crossings[2 * min(t + 4, row_start[n] - 1) + 1])
        count, entries = start[j + 1] - p, at(L, p)
        for q in range(count):
            relative[q] = slot[rows[p + q]]
        for r in range(count):
            c = relative[r]
            if c >= width:
                break
            weight, column = entries[r] * D[j], at(block, c * stride)
            magnitude[c] += abs(weight * entries[r])
            for q in range(r, count):
                column[relative[q]] -= weight * entries[q]

    for u in range(panel[UPDATES], panel[RECORD + UPDATES]):
        source, skip = at(ldl.panels, RECORD * ldl.updates[2 * u]), ldl.updates[2 * u + 1]
        count, columns, source_rows = source[HEIGHT] - skip, 0, at(rows, source[ROWS] + skip)
        for t in range(count):
            relative[t] = slot[source_rows[t]]
            columns += relative[t] < width
        wait(at(ldl.signals, FLAGS), wide(ldl.updates[2 * u]), 1)
        _subtract(
            block, stride, relative, count, columns, at(L, source[VALUES] + skip), source[STRIDE],
            at(D, source[FIRST]), source[RECORD + FIRST] - source[FIRST], magnitude,
        )  # fmt: skip

    # The panel's own columns, in strips one vector wide.
    for t in range(height + LANES):
        relative[t] = t
    for strip in range(0, width, LANES):
        stop = min(strip + LANES, width)
        if strip:
            _subtract(
                block, stride, at(relative, strip), height - strip, stop - strip, at(block, strip),
                stride, at(D, first), strip, magnitude,
            )  # fmt: skip
        for c in range(strip, stop):
            column, weights = at(block, c * stride), at(magnitude, MAX_WIDTH - strip)
            rest, size = column[c], magnitude[c]
            for j in range(strip, c):
                weights[j] = block[j * stride + c] * D[first + j]
                rest -= weights[j] * block[j * stride + c]
                size += abs(weights[j] * block[j * stride + c])
            node = ldl.order[first + c]
            D[first + c], scale = _pivot(rest, size, d[node], node < ldl.positive)
            if scale != scale:
                return False
            D[n + first + c] = scale
            for i in range(strip, height, LANES):
                v = load(column, i)
                for j in range(strip, c):
                    v = minus_product(v, load(block, j * stride + i), splat(weights[j]))
                store(column, i, scaled(v, splat(scale)))
            for i in range(strip, c + 1):  # The solves read whole vectors across the diagonal.
                column[i] = 0.0
    return True


@kernel
def _subtract(
    target: Pointer,
    target_stride: int,
    relative: Pointer,
    count: int,
    columns: int,
    source: Pointer,
    stride: int,
    D: Pointer,
    depth: int,
    magnitude: Pointer,
) -> None:
    """Subtract source D source[:columns]', where the source has `count` rows and `depth` columns.

    Row t of the source is row relative[t] of the target, and also that column if t < columns.
    """
    short_loops()
    tile = at(magnitude, MAX_WIDTH)
    packed = at(tile, TILE * LANES)
    for strip in range(0, columns, LANES):
        sizes = splat(0.0)
        for k in range(depth):
            v = load(source, k * stride + strip)
            store(packed, strip * depth + k * LANES, minus_product(splat(0.0), v, splat(-D[k])))
            sizes = minus_product(sizes, v, minus_product(splat(0.0), v, splat(abs(D[k]))))
        store(tile, 0, sizes)
        for c in range(strip, min(strip + LANES, columns)):
            magnitude[relative[c]] += tile[c - strip]

    one = splat(1.0)
    for top in range(0, count, TILE):
        lines, where = min(TILE, count - top), at(relative, top)
        adjacent = lines == TILE and where[TILE - 1] - where[0] == TILE - 1
        for strip in range(0, min(columns, top + TILE), LANES):
            tile_product(at(source, top), stride, at(packed, strip * depth), depth, tile)
            for c in range(min(LANES, columns - strip)):
                column, part = at(target, relative[strip + c] * target_stride), at(tile, c * TILE)
                if adjacent:
                    for i in range(0, TILE, LANES):
                        spot = where[0] + i
                        store(column, spot, minus_product(load(column, spot), load(part, i), one))
                else:
                    for i in range(lines):
                        column[where[i]] -= part[i]
