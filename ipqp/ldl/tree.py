"""The elimination tree of an ordering, and the number of entries in each column of the factor."""

from typing import NamedTuple

import numpy as np

from ipqp.ldl.graph import Graph
from ipqp.native.jit import Unchecked
from ipqp.native.pointer import Indices, at

WORK_ROWS = 6


class Tree(NamedTuple):
    """Columns in postorder. Column k eliminates node order[k] and has counts[k] entries below
    the diagonal, the first in row parent[k]. The parent of a root is the number of columns."""

    order: Indices
    parent: Indices
    counts: Indices
    entries: float
    products: float  # Multiplications in a factorization.


def elimination_tree(graph: Graph, order: Indices) -> Tree:
    """Analyse `order`, in time nearly linear in the size of the graph whatever the fill."""
    postorder, parent, count = np.empty((3, len(order) + 1), np.int32)
    work = np.empty((WORK_ROWS, len(graph.nodes) + 1), np.int32)
    entries, products = _grow[None](
        graph.start, graph.neighbours, order, postorder, parent, count, work
    )
    return Tree(postorder[:-1], parent[:-1], count[:-1], entries, products)


@Unchecked
def _grow(
    graph_start: Indices,
    graph_neighbours: Indices,
    given: Indices,
    order_out: Indices,
    parent_out: Indices,
    count_out: Indices,
    work: Indices,
) -> tuple[float, float]:
    n, stride = len(given), work.shape[1]
    edges, neighbours = at(graph_start, 0), at(graph_neighbours, 0)
    order, parent, count = at(order_out, 0), at(parent_out, 0), at(count_out, 0)
    rank, above, ancestor = at(work, 0), at(work, stride), at(work, 2 * stride)
    size, slot, picked = at(work, 3 * stride), at(work, 4 * stride), at(work, 5 * stride)

    # The tree, by path compression (Liu, ACM TOMS 12, 1986).
    for k in range(n):
        rank[given[k]] = k
        above[k] = ancestor[k] = n
        size[k] = 1
    for k in range(n):
        found = 0
        for q in range(edges[given[k]], edges[given[k] + 1]):
            picked[found] = j = rank[neighbours[q]]
            found += j < k
        for q in range(found):
            j = picked[q]
            while ancestor[j] < k:
                ancestor[j], j = k, ancestor[j]
            if ancestor[j] == n:
                above[j] = ancestor[j] = k
                size[k] += size[j]

    # Postorder: from the top down, each subtree takes the last free stretch of its parent's.
    slot[n] = ancestor[n] = n
    first = count
    for k in range(n - 1, -1, -1):
        new = slot[above[k]] - 1
        slot[above[k]] -= size[k]
        slot[k] = ancestor[k] = rank[given[k]] = new
        order[new], parent[new], first[new] = given[k], ancestor[above[k]], new + 1 - size[k]

    # Row i of the factor is a subtree. With +1 at each of its leaves, and -1 where neighbouring
    # leaves meet and above i, the sum under a column is 1 if the row has that column and else 0
    # (Gilbert, Ng and Peyton, SIAM J. Matrix Anal. 15, 1994).
    change, last = size, slot
    for k in range(n + 1):
        change[k], last[k], ancestor[k] = 0, -1, k
    for k in range(n):
        found = 0
        for q in range(edges[order[k]], edges[order[k] + 1]):
            picked[found] = i = rank[neighbours[q]]
            found += i > k
        for q in range(found):
            i = picked[q]
            meet, last[i] = last[i], k
            if meet < first[k]:
                change[k] += 1
                if meet < 0:
                    meet = i
                while ancestor[meet] != meet:
                    ancestor[meet] = ancestor[ancestor[meet]]
                    meet = ancestor[meet]
                change[meet] -= 1
        ancestor[k] = parent[k]
    entries = products = 0.0
    for k in range(n):
        count[k] = change[k]
        change[parent[k]] += change[k]
        entries += count[k]
        products += 0.5 * count[k] * (count[k] + 1.0)
    return entries, products
