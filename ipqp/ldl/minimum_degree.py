"""Approximate minimum degree ordering (Amestoy, Davis and Duff, SIAM J. Matrix Anal. 17, 1996).

An eliminated node becomes an *element*, which stands for the clique of its neighbours. A node not
yet eliminated is a *variable*; its list holds its elements and then the variables that it still
touches directly. Variables with equal lists are fused into one of greater weight.
"""

import numpy as np

from ipqp.ldl.graph import Graph
from ipqp.ldl.pointer import Indices, Pointer, at
from ipqp.native.jit import Ints, entry, kernel

# A node with more than DENSE * sqrt(nodes) neighbours is set aside and ordered last.
DENSE = 10.0
WORK_ROWS = 11


def minimum_degree(graph: Graph) -> Indices:
    """The nodes that are present, in an order of elimination that makes little fill."""
    size = len(graph.nodes)
    order = np.empty(graph.present, np.int32)
    pools = np.empty((2, 3 * int(graph.start[-1]) // 2 + 2 * size + 1), np.int32)
    work = np.empty((WORK_ROWS, size + 1), np.int32)
    _eliminate(
        graph.start, graph.neighbours, graph.nodes, order, pools, work, np.ones(size, np.int64)
    )
    return order


@kernel
def _link(after: Pointer, before: Pointer, head: int, i: int) -> None:
    first = after[head]
    after[i], before[i] = first, head
    after[head] = before[first] = i


@entry
def _eliminate(
    graph_start: Indices,
    graph_neighbours: Indices,
    nodes: Indices,
    order: Indices,
    pools: Indices,
    work: Indices,
    stamps: Ints,
) -> None:
    size, present, capacity = len(nodes), len(order), pools.shape[1]
    edges, neighbours = at(graph_start, 0), at(graph_neighbours, 0)
    pool, spare = at(pools, 0), at(pools, capacity)
    stride = size + 1
    start, length, elements = at(work, 0), at(work, stride), at(work, 2 * stride)
    # Weight is zero unless the node is a variable, and negated while it is in the new element.
    weight = at(work, 3 * stride)
    degree = at(work, 4 * stride)  # For an element, the weight of its variables.
    fused = at(work, 5 * stride)  # Rings of variables that are eliminated together.
    bucket = at(work, 6 * stride)
    # Rings of variables by degree; the ring of degree k starts at the extra node size + k.
    after, before = at(work, 7 * stride), at(work, 9 * stride)
    # For an element e, stamp[e] - now is its weight outside the new one; zero means absorbed.
    stamp, now = at(stamps, 0), 2

    for i in range(size):
        weight[i] = length[i] = elements[i] = 0
        fused[i], bucket[i] = i, -1
        after[size + i] = before[size + i] = size + i
    dense, total = DENSE * np.sqrt(present), present
    for t in range(present):
        i = nodes[t]
        if edges[i + 1] - edges[i] > dense:
            total -= 1
            order[total] = i
        else:
            weight[i] = 1
    free = 0
    for t in range(present - 1, -1, -1):
        i = nodes[t]
        if weight[i]:
            start[i] = free
            for q in range(edges[i], edges[i + 1]):
                j = neighbours[q]
                pool[free] = j
                free += weight[j]
            degree[i] = length[i] = free - start[i]
            _link(after, before, size + degree[i], np.int64(i))
    mask = 1
    while 2 * mask <= size:
        mask *= 2
    mask -= 1

    done = lowest = 0
    while done < total:
        while after[size + lowest] >= size:
            lowest += 1
        pivot = np.int64(after[size + lowest])
        after[size + lowest], before[after[pivot]] = after[pivot], size + lowest

        if free + total - done > capacity:
            free = 0
            for i in range(size):
                source, start[i] = start[i], free
                for q in range(length[i]):
                    spare[free + q] = pool[source + q]
                free += length[i]
            pool, spare = spare, pool

        # 1. The new element is the union of the pivot's elements and variables.
        eliminated, weight[pivot] = np.int64(weight[pivot]), 0
        first, reach = free, 0
        for t in range(elements[pivot] + 1):
            if t < elements[pivot]:
                e = pool[start[pivot] + t]
                members, count = at(pool, start[e]), np.int64(length[e])
                stamp[e] = length[e] = 0
            else:
                members, count = at(pool, start[pivot] + t), length[pivot] - t
            for q in range(count):
                i = members[q]
                if weight[i] > 0:
                    reach += weight[i]
                    weight[i] = -weight[i]
                    pool[free] = i
                    free += 1
                    after[before[i]], before[after[i]] = after[i], before[i]

        # 2. Find how much of each neighbouring element lies outside it.
        for t in range(first, free):
            i = pool[t]
            members, inside = at(pool, start[i]), weight[i]
            for q in range(elements[i]):
                e = members[q]
                old = stamp[e]
                fresh = (degree[e] + now) * (old != 0)
                stamp[e] = max(old, fresh * (old < now)) + inside * (old != 0)

        # 3. Prune each variable's list, and bound its degree outside the new element.
        for t in range(first, free):
            i = pool[t]
            members = at(pool, start[i])
            kept = outside = checksum = 0
            for q in range(elements[i]):
                e = members[q]
                extra = max(stamp[e] - now, 0)
                live = extra > 0
                length[e] *= live
                stamp[e] *= live
                members[kept] = e
                kept += live
                outside += extra
                checksum += e * live
            kept_elements = kept
            for q in range(elements[i], length[i]):
                j = members[q]
                extra = max(weight[j], 0)
                live = extra > 0
                members[kept] = j
                kept += live
                outside += extra
                checksum += j * live
            if kept == 0:  # It touches nothing else, so it can go with the pivot.
                eliminated -= weight[i]
                reach += weight[i]
                weight[i] = length[i] = 0
                fused[pivot], fused[i] = fused[i], fused[pivot]
                continue
            # There is room, since the pivot or one of its elements has just left the list.
            members[kept] = members[kept_elements]
            members[kept_elements] = members[0]
            members[0] = pivot
            elements[i], length[i] = kept_elements + 1, kept + 1
            degree[i] = min(degree[i], outside)
            # Out of its ring, a variable's links are free to chain those of equal checksum.
            before[i] = checksum = checksum & mask
            after[i], bucket[checksum] = bucket[checksum], i
        now += size + 1

        # 4. Fuse variables with equal lists.
        for t in range(first, free):
            if weight[pool[t]] == 0:
                continue
            checksum = before[pool[t]]
            i, bucket[checksum] = bucket[checksum], -1
            while i >= 0 and after[i] >= 0:
                if weight[i]:
                    for q in range(start[i] + 1, start[i] + length[i]):
                        stamp[pool[q]] = now
                    j = after[i]
                    while j >= 0:
                        if length[j] == length[i]:
                            q, stop = start[j] + 1, start[j] + length[j]
                            while q < stop and stamp[pool[q]] == now:
                                q += 1
                            if q == stop:
                                weight[i] += weight[j]
                                weight[j] = length[j] = 0
                                fused[i], fused[j] = fused[j], fused[i]
                        j = after[j]
                    now += 1
                i = after[i]

        # 5. Return the variables to the rings, and record the element.
        kept = first
        for t in range(first, free):
            i = pool[t]
            if weight[i]:
                weight[i] = -weight[i]
                degree[i] = min(degree[i] + reach, total - done - eliminated) - weight[i]
                _link(after, before, size + degree[i], np.int64(i))
                lowest = min(lowest, degree[i])
                pool[kept] = i
                kept += 1
        start[pivot], length[pivot], degree[pivot], free = first, kept - first, reach, kept
        for _ in range(eliminated):
            order[done] = pivot
            pivot = fused[pivot]
            done += 1
