"""Solves with the factor L D L'.

Going forward, a panel leaves its contribution in its spare column for later panels to collect.
So no two threads write to one place, and the sums are in a fixed order.
"""

from ipqp.ldl.layout import (
    CLAIMED,
    FIRST,
    FLAGS,
    HEIGHT,
    PARENT,
    RECORD,
    ROWS,
    STRIDE,
    UPDATES,
    VALUES,
    Ldl,
)
from ipqp.ldl.threads import add, post, team, wait
from ipqp.native.hints import short_loops
from ipqp.native.jit import Floats, kernel
from ipqp.native.pointer import Pointer, at, wide
from ipqp.native.simd import LANES, add_to_lane, load, minus_product, prefetch, splat, store, total

FORWARD_DONE, BACKWARD_DONE = 1, 2
AHEAD = 512  # Entries between the one in use and the one being fetched from memory.


@kernel
def substitute(ldl: Ldl, v: Floats) -> None:
    """Overwrite v with the solution."""
    short_loops()
    n, sparse = len(ldl.row_start) - 1, len(ldl.start) - 1
    order, start, rows = at(ldl.order, 0), at(ldl.start, 0), at(ldl.rows, 0)
    L, inverse, out = at(ldl.values, 0), at(ldl.values, start[sparse] + n), at(v, 0)
    x = at(inverse, n)
    for k in range(n):
        x[k] = out[order[k]]
    for j in range(sparse):
        known = x[j]
        for q in range(start[j], start[j + 1]):
            x[rows[q]] -= L[q] * known
    if sparse < n:
        signals = at(ldl.signals, 0)
        for i in range(len(ldl.signals)):
            signals[i] = 0
        _solve_together(ldl.solve_threads, (ldl, inverse, out))
    for j in range(sparse - 1, -1, -1):
        unknown = x[j] * inverse[j]
        for q in range(start[j], start[j + 1]):
            unknown -= L[q] * x[rows[q]]
        x[j] = out[order[j]] = unknown
    for k in range(n, len(v)):
        out[order[k]] = 0.0


@kernel
def _solve_panels(ldl: Ldl, inverse: Pointer, out: Pointer) -> None:
    """Claim tasks: all of them forward, and then all of them backward."""
    short_loops()
    n_tasks, n_panels = len(ldl.tasks) - 1, len(ldl.queue)
    order, rows, updates = at(ldl.order, 0), at(ldl.rows, 0), at(ldl.updates, 0)
    L, x, flags = at(ldl.values, 0), at(inverse, len(ldl.row_start) - 1), at(ldl.signals, FLAGS)
    tasks, queue, panels = at(ldl.tasks, 0), at(ldl.queue, 0), at(ldl.panels, 0)
    while True:
        claim = add(ldl.signals, CLAIMED, 1)
        if claim >= 2 * n_tasks:
            break
        forward = claim < n_tasks
        task = claim if forward else 2 * n_tasks - 1 - claim
        for t in range(tasks[task + 1] - tasks[task]):
            s = wide(queue[tasks[task] + t if forward else tasks[task + 1] - 1 - t])
            panel = at(panels, RECORD * s)
            first, height, stride = panel[FIRST], panel[HEIGHT], panel[STRIDE]
            width, block = panel[RECORD + FIRST] - first, at(L, panel[VALUES])
            local = at(block, width * stride)
            if forward:
                for i in range(0, height, LANES):
                    store(local, i, splat(0.0))
                for j in range(width):
                    local[j] = x[first + j]
                for u in range(panel[UPDATES], panel[RECORD + UPDATES]):
                    wait(flags, wide(updates[2 * u]), FORWARD_DONE)
                    source = at(panels, RECORD * updates[2 * u])
                    spare = (source[RECORD + FIRST] - source[FIRST]) * source[STRIDE]
                    given, source_rows = at(L, source[VALUES] + spare), at(rows, source[ROWS])
                    for i in range(updates[2 * u + 1], source[HEIGHT]):
                        if source_rows[i] >= first + width:
                            break
                        local[source_rows[i] - first] += given[i]
                _forward(block, width, height, stride, local)
                post(flags, s, FORWARD_DONE)
            else:
                wait(flags, s, FORWARD_DONE)
                if panel[PARENT] < n_panels:
                    wait(flags, panel[PARENT], BACKWARD_DONE)
                for j in range(width):
                    local[j] *= inverse[first + j]
                for i in range(width, height):
                    local[i] = x[rows[panel[ROWS] + i]]
                _backward(block, width, height, stride, local)
                for j in range(width):
                    x[first + j] = out[order[first + j]] = local[j]
                post(flags, s, BACKWARD_DONE)


_solve_together = team(_solve_panels)


@kernel
def _forward(block: Pointer, width: int, height: int, stride: int, x: Pointer) -> None:
    short_loops()
    for strip in range(0, width, LANES):
        stop = min(strip + LANES, width)
        v = load(x, strip)
        for j in range(strip, stop):
            v = minus_product(v, load(block, j * stride + strip), splat(x[j]))
            store(x, strip, v)
        ahead = (stop - strip) * stride
        for i in range(strip + LANES, height, LANES):
            v = load(x, i)
            for j in range(strip, stop):
                prefetch(block, j * stride + i + ahead)
                v = minus_product(v, load(block, j * stride + i), splat(x[j]))
            store(x, i, v)


@kernel
def _backward(block: Pointer, width: int, height: int, stride: int, x: Pointer) -> None:
    short_loops()
    behind = stride * (1 + AHEAD // stride)
    for strip in range((width - 1) & -LANES, -1, -LANES):
        v = load(x, strip)
        for j in range(min(strip + LANES, width) - 1, strip - 1, -1):
            column, sums = at(block, j * stride), splat(0.0)
            prefetch(column, strip - behind)
            for i in range(strip + LANES, height, LANES):
                prefetch(column, i - behind)
                sums = minus_product(sums, load(column, i), load(x, i))
            v = add_to_lane(v, j - strip, total(minus_product(sums, load(column, strip), v)))
        store(x, strip, v)
