"""Chooses which columns of the factor stay sparse, and groups the rest into dense panels.

A panel is a relaxed supernode (Ashcraft and Grimes, ACM TOMS 15, 1989): columns stored with the
union of their rows. A model of the running time decides. A child joins its parent's panel when the
zeros that this adds cost less than a panel of its own; siblings with nearly all of their parent's
rows share a panel; and a whole subtree stays sparse if that is cheaper still.
"""

from typing import NamedTuple

import numpy as np

from ipqp.ldl.tree import Tree
from ipqp.native.hints import inlined, short_loops
from ipqp.native.jit import Floats, Unchecked, kernel
from ipqp.native.pointer import Indices, at
from ipqp.native.simd import LANES

MAX_WIDTH = 96  # A tile's rows of a panel this wide stay in the first-level cache.

# Nanoseconds in a factorization...
SPARSE_COLUMN, SPARSE_ENTRY, SPARSE_PRODUCT = 6.0, 3.0, 0.6
PANEL, PANEL_COLUMN, PANEL_ENTRY, PANEL_PRODUCT, SCATTER = 200.0, 40.0, 1.5, 0.05, 0.6
# ...and in a solve, of which there are about SOLVES for each factorization.
SOLVE_SPARSE_COLUMN, SOLVE_SPARSE_ENTRY = 4.0, 1.5
SOLVE_PANEL, SOLVE_PANEL_ROW, SOLVE_PANEL_COLUMN, SOLVE_PANEL_ENTRY = 30.0, 1.5, 18.0, 0.4
SOLVES = 3.0
# A panel reads each column that updates it once, where sparse columns read it once each. With more
# children than this, that shows.
CROWD = 100

SPARSE = -1
WORK_ROWS = 5


class Grouping(NamedTuple):
    """The final columns: first the sparse ones, then each panel's."""

    order: Indices
    parent: Indices
    # Entries below a sparse column's diagonal. For a panel, a bound on its rows, kept at its first
    # column; zero at the others.
    height: Indices
    sparse_columns: int
    sparse_entries: int
    panels: int
    panel_rows: int
    panel_entries: int
    factor_work: float
    solve_work: float


def group_columns(tree: Tree) -> Grouping:
    """Reorder the tree's columns, with no change in fill, so that each panel's are adjacent."""
    n = len(tree.order)
    order, parent, height = np.empty((3, n), np.int32)
    work, costs = np.zeros((WORK_ROWS, n + 1), np.int32), np.empty((3, n))
    _merge[None](tree.parent, tree.counts, work, costs)
    totals = _number[None](tree.order, tree.parent, tree.counts, work, order, parent, height)
    return Grouping(order, parent, height, *totals)


@kernel
def stride_of(height: int) -> int:
    """The distance between a panel's columns: whole vectors, but not so as to clash in cache."""
    stride = (height + LANES - 1) & -LANES
    return stride + LANES * (stride & 63 == 0)


@kernel
def _columns_cost(width: float, below: float) -> float:
    inlined()
    mean = below + 0.5 * width
    per_entry = PANEL_ENTRY + SOLVES * SOLVE_PANEL_ENTRY + 0.5 * PANEL_PRODUCT * mean
    return width * (PANEL_COLUMN + SOLVES * SOLVE_PANEL_COLUMN + per_entry * mean)


@kernel
def _panel_cost(below: float) -> float:
    inlined()
    return PANEL + SOLVES * SOLVE_PANEL + below * (SOLVES * SOLVE_PANEL_ROW + 0.5 * SCATTER * below)


@Unchecked
def _merge(tree_parent: Indices, tree_count: Indices, work: Indices, costs: Floats) -> None:
    """Give each column an owner: itself, a later column of its panel, or SPARSE."""
    short_loops()
    n = len(tree_parent)
    parent, count = at(tree_parent, 0), at(tree_count, 0)
    owner, width, below = at(work, 0), at(work, n + 1), at(work, 2 * (n + 1))
    descendants = at(work, 3 * (n + 1))
    # For the subtree of a column: its cost if it is all sparse; the cost of what hangs from the
    # column's panel; and what the zeros in that panel cost.
    as_sparse, hanging, waste = at(costs, 0), at(costs, n), at(costs, 2 * n)
    for p in range(n):
        descendants[parent[p]] += descendants[p] + 1
        rows = float(count[p])
        per_entry = SPARSE_ENTRY + SOLVES * SOLVE_SPARSE_ENTRY + 0.5 * SPARSE_PRODUCT * (rows + 1)
        sparse = SPARSE_COLUMN + SOLVES * SOLVE_SPARSE_COLUMN + rows * per_entry
        heir, children, child = p - 1, 0, p - 1
        while child >= p - descendants[p]:
            if count[child] > count[heir]:
                heir = child
            sparse += as_sparse[child]
            children += 1
            child -= descendants[child] + 1

        if children > CROWD:
            sparse += SPARSE_ENTRY * children * rows

        columns, hung, wasted = 1, 0.0, 0.0
        bundle, bundle_width = -1, min(LANES * (1 + count[p] // (4 * LANES)), MAX_WIDTH)
        following = p - 1
        for turn in range(children):
            child = heir  # The child with most rows has first claim.
            if turn:
                if following == heir:
                    following -= descendants[following] + 1
                child = following
                following -= descendants[following] + 1
            w = float(width[child])
            own = _columns_cost(w, float(count[child]))
            apart = own + _panel_cost(float(count[child]))
            if owner[child] == SPARSE:
                apart = as_sparse[child] - hanging[child]
            merged = _columns_cost(w, columns + rows)
            bundled = np.inf
            if children > LANES and 2 * w <= bundle_width:
                bundled = _columns_cost(w, rows + 0.5 * bundle_width)
                bundled += w * _panel_cost(rows) / min(bundle_width, children)
            hung += hanging[child]
            if count[child] == columns + rows or merged + waste[child] <= min(apart, bundled):
                owner[child] = p
                columns += width[child]
                wasted = max(wasted, waste[child] + merged - own)
            elif bundled < apart:
                if bundle < 0 or width[bundle] + width[child] > bundle_width:
                    bundle, below[child] = child, count[p] + 1
                else:
                    width[bundle] += width[child]
                owner[child] = bundle
                hung += bundled
            else:
                hung += apart
        as_panel = hung + _columns_cost(float(columns), rows) + _panel_cost(rows)
        owner[p] = SPARSE if sparse <= as_panel else p
        width[p], below[p] = columns, count[p]
        as_sparse[p], hanging[p], waste[p] = sparse, hung, wasted


@Unchecked
def _number(
    tree_order: Indices,
    tree_parent: Indices,
    tree_count: Indices,
    work: Indices,
    order: Indices,
    new_parent: Indices,
    heights: Indices,
) -> tuple[int, int, int, int, int, float, float]:
    """Put the columns in their final order, and total the storage and the work."""
    short_loops()
    n = len(tree_parent)
    parent, count, height = at(tree_parent, 0), at(tree_count, 0), at(heights, 0)
    owner, width, below = at(work, 0), at(work, n + 1), at(work, 2 * (n + 1))
    new, level_start = at(work, 3 * (n + 1)), at(work, 4 * (n + 1))

    # From the roots down, find each panel's last column and give the panel its places.
    free = n
    panels = panel_rows = panel_entries = 0
    factor_work = solve_work = 0.0
    for j in range(n - 1, -1, -1):
        height[j] = new[j] = 0
    for j in range(n - 1, -1, -1):
        if owner[j] == SPARSE or owner[parent[j]] == SPARSE:
            owner[j] = SPARSE
            continue
        if owner[j] == j:
            for first in range(0, width[j], MAX_WIDTH):
                w, rows = min(MAX_WIDTH, width[j] - first), width[j] - first + below[j]
                height[free - width[j] + first] = rows
                panels += 1
                panel_rows += rows
                panel_entries += (w + 1) * stride_of(rows)
                mean = rows - 0.5 * w
                factor_work += PANEL + 0.5 * SCATTER * below[j] * below[j] * (first == 0)
                factor_work += w * (PANEL_COLUMN + mean * (PANEL_ENTRY + PANEL_PRODUCT * mean / 2))
                solve_work += SOLVE_PANEL + SOLVE_PANEL_ROW * rows
                solve_work += w * (SOLVE_PANEL_COLUMN + SOLVE_PANEL_ENTRY * mean)
            free, width[j] = free - width[j], free
        owner[j] = top = owner[owner[j]]
        width[top] -= 1
        new[j] = width[top]

    # Sparse columns go by their height in the tree. Neighbours then do not wait for each other,
    # and are of like length, so the processor overlaps them and predicts their loops.
    level = below
    for j in range(n):
        level[j] = 0
    for j in range(n):
        if owner[j] == SPARSE:
            level[parent[j]] = max(level[parent[j]], level[j] + 1)
            level_start[level[j] + 1] += 1
    for j in range(free):
        level_start[j + 1] += level_start[j]
    sparse_entries = 0
    for j in range(n):
        if owner[j] == SPARSE:
            new[j] = level_start[level[j]]
            level_start[level[j]] += 1
            height[new[j]] = count[j]
            sparse_entries += count[j]
            factor_work += 0.5 * SPARSE_PRODUCT * count[j] * (count[j] + 1.0)
    factor_work += SPARSE_COLUMN * free + SPARSE_ENTRY * sparse_entries
    solve_work += SOLVE_SPARSE_COLUMN * free + SOLVE_SPARSE_ENTRY * sparse_entries

    new[n] = n
    for j in range(n):
        at(order, 0)[new[j]], at(new_parent, 0)[new[j]] = at(tree_order, 0)[j], new[parent[j]]
    return free, sparse_entries, panels, panel_rows, panel_entries, factor_work, solve_work
