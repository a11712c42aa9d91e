"""Everything that is done once for a pattern of entries."""

import numpy as np
from numpy.typing import NDArray

from ipqp.core.rows import Csr
from ipqp.ldl.graph import kkt_graph
from ipqp.ldl.layout import Ldl, lay_out
from ipqp.ldl.minimum_degree import minimum_degree
from ipqp.ldl.supernodes import group_columns
from ipqp.ldl.tree import elimination_tree


def analyse(P: Csr, C: Csr, absent: NDArray[np.bool_]) -> tuple[Ldl, float, float]:
    """Room for the factor of [[P, C'], [C, 0]], and the nanoseconds of a factor and of a solve."""
    graph = kkt_graph(P, C, absent)
    grouping = group_columns(elimination_tree(graph, minimum_degree(graph)))
    ldl = lay_out(graph, grouping, len(P.indptr) - 1, len(P.data) + len(C.data))
    return ldl, grouping.factor_work, grouping.solve_work
