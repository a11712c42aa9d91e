"""Everything that is done once for a pattern of entries."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from ipqp.core.rows import Csr
from ipqp.ldl.dissection import nested_dissection
from ipqp.ldl.graph import kkt_graph
from ipqp.ldl.layout import Ldl, lay_out
from ipqp.ldl.minimum_degree import minimum_degree
from ipqp.ldl.supernodes import PANEL_PRODUCT, group_columns
from ipqp.ldl.tree import elimination_tree

TYPICAL_FACTORS = 15  # In an interior-point solve.
# Orderings to try after minimum degree, each with its cost in nanoseconds per node and per edge,
# and the part of the multiplications that it can be expected to save.
RIVALS = (
    (partial(minimum_degree, by_fill=True), 400, 60, 0.2),
    (nested_dissection, 1000, 400, 0.3),
)


def analyse(
    P: Csr,
    C: Csr,
    absent: NDArray[np.bool_],
    equalities: NDArray[np.bool_],
    factors: int = TYPICAL_FACTORS,
) -> tuple[Ldl, float, float]:
    """Room for the factor of [[P, C'], [C, 0]], and the nanoseconds of a factor and of a solve.

    A slower ordering is tried only if that many `factors` are likely to repay it.
    """
    graph = kkt_graph(P, C, absent, equalities)
    tree, edges = elimination_tree(graph, minimum_degree(graph)), int(graph.start[-1])
    for ordering, per_node, per_edge, saving in RIVALS:
        gain = saving * factors * PANEL_PRODUCT * tree.products
        if gain > per_node * graph.present + per_edge * edges and tree.entries > edges:
            rival = elimination_tree(graph, ordering(graph))
            tree = rival if rival.products < tree.products else tree
    grouping = group_columns(tree)
    ldl = lay_out(graph, grouping, len(P.indptr) - 1)
    return ldl, grouping.factor_work / len(ldl.slots), grouping.solve_work / ldl.solve_threads
