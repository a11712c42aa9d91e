"""The graph of the matrix [[P, C'], [C, 0]]: a node for each unknown, an edge for each entry."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ipqp.core.rows import Csr
from ipqp.native.jit import Unchecked
from ipqp.native.pointer import Indices, at, wide

# The minimum-degree pool, which is indexed by 32-bit integers, is a few times the graph's size.
MAX_SIZE = 2**29
# If P couples this share of the variables, no equality is held back for them: that would cost most
# fill there, and their curvature outweighs the error that it prevents.
CURVED = 0.9


class Graph(NamedTuple):
    """Node i is joined to neighbours[start[i]:start[i + 1]], and never to itself.

    Entries of the matrix are numbered through P.data and on through C.data. `source` has that
    number for each edge, and `diagonal` for each node (or -1).
    """

    start: Indices
    neighbours: Indices
    source: Indices
    diagonal: Indices
    nodes: Indices  # Those that are present, and then those that are not.
    present: int
    credit: Indices  # 1 for a variable, -1 for a row that must wait for one, and else 0.


def kkt_graph(P: Csr, C: Csr, absent: NDArray[np.bool_], equalities: NDArray[np.bool_]) -> Graph:
    """The graph without the `absent` unknowns, which keep their numbers but have no edges."""
    size, edges = len(absent), len(P.data) + 2 * len(C.data)
    if size + edges > MAX_SIZE:
        raise MemoryError(
            f"The sparse system has {size + edges:,} rows and entries; the limit is {MAX_SIZE:,}."
        )
    start = np.zeros(size + 2, np.int32)
    neighbours, source = np.empty(edges, np.int32), np.empty(edges, np.int32)
    diagonal, nodes = np.empty(size, np.int32), np.empty(size, np.int32)
    flags = absent.view(np.uint8)
    present = _connect[None](
        P.indptr, P.indices, C.indptr, C.indices, flags, start, neighbours, source, diagonal, nodes
    )
    credit = np.ones(size, np.int32)
    n = len(P.indptr) - 1
    curved = len(P.data) > n and np.count_nonzero(P.indptr[1:] - P.indptr[:-1] > 1) > CURVED * n
    credit[n:] = 0 if curved else -equalities.view(np.int8)
    return Graph(start[:-1], neighbours, source, diagonal, nodes, present, credit)


@Unchecked
def _connect(
    p_start: NDArray[np.uint32],
    p_columns: NDArray[np.uint32],
    c_start: NDArray[np.uint32],
    c_columns: NDArray[np.uint32],
    absent: NDArray[np.uint8],
    start: Indices,
    neighbours: Indices,
    source: Indices,
    diagonal: Indices,
    nodes: Indices,
) -> int:
    size, n = len(absent), len(p_start) - 1
    gone, adjacent, number = at(absent, 0), at(neighbours, 0), at(source, 0)
    present = 0
    # The first sweep counts each node's edges two places ahead in `start`. Summed, the place one
    # ahead is where its edges begin; the second sweep advances that to where they end.
    for sweep in range(2):
        cursor = at(start, 2 - sweep)
        for i in range(size):
            diagonal[i] = -1
            if gone[i]:
                nodes[size - 1 - i + present] = i
                continue
            nodes[present] = i
            present += 1
            if i < n:
                rows, columns, first = at(p_start, i), at(p_columns, 0), 0
            else:
                rows, columns, first = at(c_start, i - n), at(c_columns, 0), len(p_columns)
            own = cursor[i]
            for e in range(wide(rows[0]), wide(rows[1])):
                j = wide(columns[e])
                if j == i:
                    diagonal[i] = e
                elif not gone[j]:
                    if sweep:
                        adjacent[own], number[own] = j, first + e
                    own += 1
                    if i >= n:
                        if sweep:
                            adjacent[cursor[j]], number[cursor[j]] = i, first + e
                        cursor[j] += 1
            cursor[i] = own
        if sweep == 0:
            present = 0
            for i in range(size):
                cursor[i] += start[i + 1]
    return present
