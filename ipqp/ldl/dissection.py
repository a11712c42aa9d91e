"""Nested dissection, down to parts that minimum fill then orders, with the separators held back.

That hybrid is cheaper than dissecting to the end, and makes less fill (Hendrickson and Rothberg,
SIAM J. Sci. Comput. 20, 1998).
"""

from collections.abc import Callable

import numpy as np

from ipqp.ldl.graph import Graph
from ipqp.ldl.minimum_degree import DENSE, minimum_degree
from ipqp.ldl.separator import SEPARATOR, Weighted, contract, level_cut, multilevel_cut
from ipqp.native.jit import Ints
from ipqp.native.pointer import Indices

PARTS = 24  # Dissection stops at this fraction of the graph...
SMALLEST_PART = 200  # ...or at this many nodes...
MAX_DEPTH = 12  # ...or at this depth.
TELLING = 10.0  # After a cut that costs this much, its parts use only the method that made it.

Method = Callable[[Weighted], tuple[float, Indices]]


def nested_dissection(graph: Graph) -> Indices:
    """The nodes that are present, with each separator after the two parts that it separates."""
    degree, edges = np.diff(graph.start), graph.start[-1]
    nodes = np.flatnonzero((degree > 0) & (degree <= DENSE * np.sqrt(graph.present)))
    ones = np.ones(max(edges, len(degree)), np.int32)
    whole = Weighted(graph.start, graph.neighbours[:edges], ones[:edges], ones[: len(degree)])
    stage, smallest = np.zeros(len(degree), np.int32), max(len(nodes) // PARTS, SMALLEST_PART)

    def dissect(
        parent: Weighted, chosen: Ints, names: Ints, depth: int, methods: list[Method]
    ) -> None:
        if len(chosen) <= smallest or depth == MAX_DEPTH:
            return
        part = contract(parent, np.repeat(chosen.astype(np.int32), 2).reshape(-1, 2))[0]
        costs, sides = zip(*(method(part) for method in methods), strict=True)
        best = int(np.argmin(costs))
        if costs[best] == np.inf:
            return
        stage[names[sides[best] == SEPARATOR]] = MAX_DEPTH - depth
        if costs[best] > TELLING:
            methods = [methods[best]]
        for side in range(2):
            half = np.flatnonzero(sides[best] == side)
            dissect(part, half, names[half], depth + 1, methods)

    dissect(whole, nodes, nodes, 0, [level_cut, multilevel_cut])
    return minimum_degree(graph, by_fill=True, stage=stage)
