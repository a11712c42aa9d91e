"""Nested dissection ordering, by METIS (Karypis and Kumar, SIAM J. Sci. Comput. 20, 1998)."""

import numpy as np

from ipqp.ldl.graph import Graph
from ipqp.ldl.minimum_degree import DENSE
from ipqp.ldl.pointer import Indices

# Parts may be this many thousandths above half of the whole: a small separator matters more.
IMBALANCE = 400
REFINEMENTS = 3


def nested_dissection(graph: Graph) -> Indices:
    """The nodes that are present, with each separator after the two parts that it separates."""
    import pymetis  # Only large problems need it.

    nodes, degree = graph.nodes[: graph.present], np.diff(graph.start)
    is_dense = degree[nodes] > DENSE * np.sqrt(graph.present)
    kept, index = nodes[~is_dense], pymetis.zero_copy_dtype()
    number = np.full(len(degree), -1, index)
    number[kept] = np.arange(len(kept))
    neighbours = number[graph.neighbours[: graph.start[-1]]]
    wanted = (neighbours >= 0) & np.repeat(number >= 0, degree)
    if not wanted.any():  # METIS does not take a graph without edges.
        return np.concatenate((kept, nodes[is_dense]))
    ends = np.concatenate(([0], np.cumsum(wanted)))
    start = np.append(ends[graph.start[kept]], ends[-1]).astype(index)
    order, _ = pymetis.nested_dissection(
        pymetis.CSRAdjacency(start, neighbours[wanted]),
        options=pymetis.Options(ufactor=IMBALANCE, niter=REFINEMENTS, seed=0),
    )
    return np.concatenate((kept[np.asarray(order)], nodes[is_dense]))
