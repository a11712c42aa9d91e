"""Where each entry of the factor is kept, and which columns update which."""

from typing import NamedTuple

import numpy as np

from ipqp.ldl.graph import Graph
from ipqp.ldl.schedule import one_task, share, threads_for
from ipqp.ldl.supernodes import MAX_WIDTH, Grouping, stride_of
from ipqp.memory import require
from ipqp.native.hints import short_loops
from ipqp.native.jit import Floats, Ints, Unchecked
from ipqp.native.pointer import Indices, at, wide
from ipqp.native.simd import LANES, TILE, to_boundary

# A panel's record: its first column; where its row numbers, values, updates and entries of the
# matrix start; how many rows it has, its own columns included; the distance between its columns
# in `values`; and the panel of its first row below those. A spare column follows its last.
FIRST, ROWS, VALUES, UPDATES, ENTRIES, HEIGHT, STRIDE, PARENT = range(8)
RECORD = 8
# The threads' counters in `signals`. A flag for each panel follows.
STARTED, CLAIMED, BROKEN, FLAGS = 0, 1, 2, 16
MAX_SPARSE_ENTRIES = 2**30


class Ldl(NamedTuple):
    """L D L' of a permuted symmetric matrix, with room to compute it and to solve with it."""

    order: Indices  # The unknown of each column, and then the absent unknowns.
    start: Indices  # Sparse column j is rows[start[j]:start[j + 1]], and the same in `values`.
    rows: Indices
    # Row k crosses the sparse columns in `crossings` from pair row_start[k] to pair
    # row_start[k + 1]. A pair is the column and the entry's place. Of a panel's rows, only the
    # first to cross a column lists it.
    row_start: Indices
    crossings: Indices
    panels: Ints  # A record for each panel, and one to end the last.
    updates: Indices  # Pairs: an earlier panel, and which of its rows is the first in this one.
    entries: Indices  # Pairs: an entry of the matrix, and its place in its panel or in `values`.
    queue: Indices  # Task t is the panels queue[tasks[t]:tasks[t + 1]].
    tasks: Indices
    values: Floats  # The sparse columns, D, 1 / D, a vector to work in, and the panels.
    signals: Indices
    scratch: Floats  # A row for each thread.
    slots: Indices  # Likewise.
    solve_threads: int
    positive: int  # Unknowns before this one have positive pivots, and the rest negative.


def lay_out(graph: Graph, grouping: Grouping, positive: int) -> Ldl:
    """Allocate the factor, unless it would not fit."""
    n, sparse, panel_rows = graph.present, grouping.sparse_entries, grouping.panel_rows
    n_values, n_entries = sparse + 3 * n + grouping.panel_entries + 2 * TILE, graph.start[-1] // 2
    threads = threads_for(grouping.factor_work) if grouping.panels > 1 else 1
    require(
        8.0 * (n_values + int(n_entries)) + 12 * (sparse + panel_rows) + (36 + 4 * threads) * n,
        "The sparse factor",
        "Its size depends on how the constraints and P couple the variables.",
    )
    if sparse > MAX_SPARSE_ENTRIES:
        raise MemoryError(
            f"The factor has {sparse:,} scattered entries; the limit is {MAX_SPARSE_ENTRIES:,}."
        )
    order = np.concatenate((grouping.order, graph.nodes[n:]))
    start, row_start = np.empty(grouping.sparse_columns + 1, np.int32), np.empty(n + 1, np.int32)
    rows, crossings = np.empty(sparse + panel_rows, np.int32), np.empty(2 * sparse + 2, np.int32)
    updates, entries = np.empty(2 * panel_rows, np.int32), np.empty(2 * (n_entries + n), np.int32)
    panels, values = np.zeros((grouping.panels + 1, RECORD), np.int64), np.empty(n_values)
    work = np.empty((4, len(order) + 1), np.int32)
    tallest, n_updates, n_entries = _fill[None](
        *graph[:4], order, grouping.parent, grouping.height,
        start, rows, row_start, crossings, panels, updates, entries, values, work,
    )  # fmt: skip
    if threads == 1:
        queue, tasks = one_task(grouping.panels)
    else:
        width = np.diff(panels[:, FIRST])
        queue, tasks = share(width, panels[:-1, HEIGHT], panels[:-1, PARENT], threads)
        threads = min(threads, len(tasks) - 1)
    signals = np.empty(FLAGS + grouping.panels, np.int32)
    scratch = np.empty(
        (threads, MAX_WIDTH * (MAX_WIDTH + 1) + TILE * (LANES + 1) if tallest else 0)
    )
    slots = np.empty((threads, n + tallest + TILE if tallest else 0), np.int32)
    return Ldl(
        order, start, rows, row_start, crossings, panels, updates[: 2 * n_updates].copy(),
        entries[: 2 * n_entries], queue, tasks, values, signals, scratch, slots,
        min(threads, threads_for(grouping.solve_work)), positive,
    )  # fmt: skip


@Unchecked
def _fill(
    graph_start: Indices,
    graph_neighbours: Indices,
    graph_source: Indices,
    graph_diagonal: Indices,
    final_order: Indices,
    parents: Indices,
    heights: Indices,
    start_out: Indices,
    rows_out: Indices,
    row_start_out: Indices,
    crossings_out: Indices,
    panels_out: Ints,
    updates_out: Indices,
    entries_out: Indices,
    values: Floats,
    work: Indices,
) -> tuple[int, int, int]:
    """Fill in the index arrays. Returns the longest stride, and the updates and entries used."""
    short_loops()
    n, sparse, n_panels = len(parents), len(start_out) - 1, len(panels_out) - 1
    edges, neighbours, source = at(graph_start, 0), at(graph_neighbours, 0), at(graph_source, 0)
    order, height, entries = at(final_order, 0), at(heights, 0), at(entries_out, 0)
    start, rows, crossings = at(start_out, 0), at(rows_out, 0), at(crossings_out, 0)
    panels, updates, size = at(panels_out, 0), at(updates_out, 0), work.shape[1]
    rank, seen, picked = at(work, 0), at(work, size), at(work, 2 * size)
    link = at(work, 3 * size)  # For a sparse column, its next free place; for others, the panel.
    above = at(parents, 0)

    start[0] = 0
    for k in range(sparse):
        link[k], start[k + 1] = start[k], start[k] + height[k]
    diagonal = wide(start[sparse])
    next_row, next_value = diagonal, diagonal + 3 * n
    next_value += to_boundary(at(values, next_value))
    for k in range(n):
        rank[order[k]] = k
    s, tallest, placed = -1, 0, 0
    for k in range(sparse, n):
        if height[k]:
            s += 1
            panel, stride = at(panels, RECORD * s), stride_of(wide(height[k]))
            panel[FIRST], panel[ROWS], panel[STRIDE] = k, next_row, stride
            panel[VALUES], next_value = next_value, next_value + stride
            next_row += height[k]
            tallest = max(tallest, stride)
        panel = at(panels, RECORD * s)
        link[k], rows[panel[ROWS] + panel[HEIGHT]] = s, k
        panel[HEIGHT] += 1
        next_value += panel[STRIDE]
        for q in range(edges[order[k]], edges[order[k] + 1]):
            placed += rank[neighbours[q]] > k
        panel[ENTRIES] = placed  # The end, for now: they are listed backwards.
    panels[RECORD * n_panels + FIRST], panels[RECORD * n_panels + ENTRIES] = n, placed

    # Row k has the columns on the tree's paths from the matrix's entries up to k. Taking the rows
    # in order leaves every column sorted.
    crossed = 0
    for k in range(n):
        node = order[k]
        if graph_diagonal[node] >= 0:
            entries[2 * placed], entries[2 * placed + 1] = graph_diagonal[node], diagonal + k
            placed += 1
        row_start_out[k] = crossed
        group = panels[RECORD * link[k] + FIRST] if k >= sparse else k
        seen[k] = seen[group] = k
        found = 0
        for q in range(edges[node], edges[node + 1]):
            picked[found] = q
            found += rank[neighbours[q]] < k
        for t in range(found):
            j = column = rank[neighbours[picked[t]]]
            while j < sparse and seen[j] != k:
                crossings[2 * crossed], crossings[2 * crossed + 1] = j, link[j]
                crossed += seen[j] < group
                seen[j] = rows[link[j]] = k
                link[j] += 1
                j = above[j]
            while j >= sparse:
                panel = at(panels, RECORD * link[j])
                if seen[panel[FIRST]] == k:
                    break
                seen[panel[FIRST]] = rows[panel[ROWS] + panel[HEIGHT]] = k
                panel[HEIGHT] += 1
                j = above[panel[RECORD + FIRST] - 1]
            if column < sparse:
                pair, where = placed, link[column] - 1
                placed += 1
            else:
                panel = at(panels, RECORD * link[column])
                where = k - panel[FIRST] if link[k] == link[column] else panel[HEIGHT] - 1
                where += (column - panel[FIRST]) * panel[STRIDE]
                pair = panel[ENTRIES] = panel[ENTRIES] - 1
            entries[2 * pair], entries[2 * pair + 1] = source[picked[t]], where
    row_start_out[n] = crossed

    # Count each panel's updates, then list them from the end so that they come out in order.
    for sweep in range(2):
        for s in range(n_panels - 1, -1, -1):
            panel, previous = at(panels, RECORD * s), s
            panel[PARENT] = n_panels
            for t in range(panel[RECORD + FIRST] - panel[FIRST], panel[HEIGHT]):
                target = link[rows[panel[ROWS] + t]]
                if target != previous:
                    previous, cursor = target, RECORD * target + UPDATES
                    panel[PARENT] = min(panel[PARENT], target)
                    panels[cursor] += 1 - 2 * sweep
                    if sweep:
                        updates[2 * panels[cursor]], updates[2 * panels[cursor] + 1] = s, t
        for s in range(n_panels * (1 - sweep)):
            panels[RECORD * (s + 1) + UPDATES] += panels[RECORD * s + UPDATES]
    return tallest, panels[RECORD * n_panels + UPDATES], placed
