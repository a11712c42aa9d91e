"""Approximate minimum degree ordering (Amestoy, Davis and Duff, SIAM J. Matrix Anal. 17, 1996).

An eliminated node becomes an *element*, which stands for the clique of its neighbours. A node not
yet eliminated is a *variable*; its list holds its elements and then the variables that it still
touches directly. Variables with equal lists are fused into one of greater weight.

A long constraint would have its list read once for each of its variables, at quadratic cost. Such
a list is left *stale* instead, with a lower bound for its degree, until it is next needed.

An equality's pivot is only the regularisation until some unknown of the problem has been eliminated
for it, and so small a pivot would wipe out the digits of its neighbours. So each such unknown
earns a *credit*, which elements carry, and an equality is held back until it can spend one.
"""

import numpy as np

from ipqp.ldl.graph import Graph
from ipqp.native.hints import inlined, short_loops
from ipqp.native.jit import Ints, Unchecked, kernel
from ipqp.native.pointer import Indices, Pointer, at, wide

# A node with more than DENSE * sqrt(nodes) neighbours is set aside and ordered last.
DENSE = 10.0
# A list is long if it has this many members more than the pivot has neighbours.
LONG = 8
# Up to this degree, ties go to the variable that has waited longest. A band is then eaten from both
# ends, and the processor overlaps the two chains of divisions.
THIN = 3
STALE = -1  # In place of a variable's number of elements.
# Redundant equalities never get credit. Held back for ever, they would form a dense block.
MOST_DELAYS = 3
WORK_ROWS = 16


def minimum_degree(graph: Graph, by_fill: bool = False, stage: Indices | None = None) -> Indices:
    """The nodes that are present, in an order of elimination that makes little fill.

    `by_fill` ranks them by approximate mean fill, not by degree (Rothberg and Eisenstat, SIAM J.
    Matrix Anal. 19, 1998). That is better on meshes and worse on bands. With a `stage` for each
    node, those of a lower stage go first.
    """
    size = len(graph.nodes)
    order = np.empty(graph.present, np.int32)
    pools = np.empty((2, 3 * int(graph.start[-1]) // 2 + 2 * size + 1), np.int32)
    work, stamps = np.empty((WORK_ROWS, size + 1), np.int32), np.empty((2, size), np.int64)
    work[-2, :size], work[-1, :size] = 0 if stage is None else stage, graph.credit
    _eliminate[None](
        graph.start, graph.neighbours, graph.nodes, order, pools, work, stamps, by_fill
    )
    return order


@kernel
def _link(after: Pointer, before: Pointer, head: int, i: int) -> None:
    inlined()
    first = after[head]
    after[i], before[i] = first, head
    after[head] = before[first] = i


@kernel
def _refresh(
    members: Pointer, length: int, weight: Pointer, heir: Pointer, seen: Pointer, visit: int
) -> tuple[int, int]:
    """Bring a stale list up to date, and return how many elements and members it has."""
    short_loops()
    elements = kept = 0
    for q in range(length):
        e = members[q]
        if weight[e]:
            members[kept] = e
            kept += 1
        elif heir[e] >= 0:
            while heir[e] != e:
                heir[e] = heir[heir[e]]
                e = heir[e]
            if seen[e] != visit:
                seen[e] = visit
                members[kept], members[elements] = members[elements], e
                elements += 1
                kept += 1
    return elements, kept


@Unchecked
def _eliminate(
    graph_start: Indices,
    graph_neighbours: Indices,
    nodes: Indices,
    order: Indices,
    pools: Indices,
    work: Indices,
    stamps: Ints,
    by_fill: bool,
) -> None:
    short_loops()
    size, present, capacity = len(nodes), len(order), pools.shape[1]
    edges, neighbours = at(graph_start, 0), at(graph_neighbours, 0)
    pool, spare = at(pools, 0), at(pools, capacity)
    stride = size + 1
    start, length, elements = at(work, 0), at(work, stride), at(work, 2 * stride)
    # Weight is zero unless the node is a variable, and negated while it is in the new element.
    weight = at(work, 3 * stride)
    degree = at(work, 4 * stride)  # For an element, the weight of its variables.
    fused = at(work, 5 * stride)  # Rings of variables that are eliminated together.
    heir = at(work, 6 * stride)  # For an element, the one that absorbed it, or itself.
    bucket = at(work, 7 * stride)
    # Rings of variables by degree; the ring of degree k starts at the extra node size + k.
    after, before = at(work, 8 * stride), at(work, 10 * stride)
    # A variable of a later stage waits in a ring of its own.
    stage, current, last_stage = at(work, 14 * stride), 0, 0
    credit, delays, own = at(work, 12 * stride), at(work, 13 * stride), at(work, 15 * stride)
    # For an element e, stamp[e] - now is its weight outside the new one; zero means absorbed.
    stamp, now = at(stamps, 0), 2
    seen, visit = at(stamps, size), 0

    for i in range(size):
        weight[i] = length[i] = elements[i] = stamp[i] = seen[i] = 0
        fused[i], credit[i], delays[i] = i, own[i], 0
        bucket[i] = heir[i] = -1
        last_stage = max(last_stage, stage[i])
        after[size + i] = before[size + i] = size + i
    after[2 * size] = 0  # Ends the search for the lowest ring.
    dense, total = DENSE * np.sqrt(present), present
    for t in range(present - 1, -1, -1):
        i = nodes[t]
        if edges[i + 1] - edges[i] > dense:
            total -= 1
            order[total] = i
        else:
            weight[i] = 1
    free = 0
    for t in range(present):
        i = nodes[t]
        if weight[i]:
            start[i] = free
            for q in range(edges[i], edges[i + 1]):
                j = neighbours[q]
                pool[free] = j
                free += weight[j]
            degree[i] = length[i] = free - start[i]
            after[i] = before[i] = i
            if stage[i] == 0:
                _link(after, before, size + degree[i], wide(i))
    mask = 1
    while 2 * mask <= size:
        mask *= 2
    mask -= 1

    done = lowest = 0
    while done < total:
        while after[size + lowest] >= size:
            lowest += 1
        if lowest == size:
            current, lowest = current + 1, 0
            for i in range(size):
                if weight[i] and (stage[i] == current or current > last_stage):
                    _link(after, before, size + degree[i], i)
            continue
        pivot = wide(after[size + lowest])
        after[size + lowest], before[after[pivot]] = after[pivot], size + lowest

        if elements[pivot] == STALE:  # Find its true degree, and put it back.
            members, visit = at(pool, start[pivot]), visit + 1
            elements[pivot], length[pivot] = _refresh(
                members, wide(length[pivot]), weight, heir, seen, visit
            )
            reach, seen[pivot] = 0, visit
            for t in range(length[pivot]):
                e = members[t]
                others, count = at(members, t), 1
                if t < elements[pivot]:
                    others, count = at(pool, start[e]), wide(length[e])
                for q in range(count):
                    reach += weight[others[q]] * (seen[others[q]] != visit)
                    seen[others[q]] = visit
            degree[pivot], lowest = reach, min(lowest, reach)
            _link(after, before, size + reach, pivot)
            continue

        funds = wide(credit[pivot])
        for t in range(elements[pivot]):
            funds += credit[pool[start[pivot] + t]]
        if funds < 0 and delays[pivot] < MOST_DELAYS and current <= last_stage:
            after[pivot] = before[pivot] = pivot  # Until it is in a new element.
            delays[pivot] += 1
            continue
        funds = max(funds, 0)

        if free + total - done > capacity:
            free = 0
            for i in range(size):
                source, start[i] = start[i], free
                for q in range(length[i]):
                    spare[free + q] = pool[source + q]
                free += length[i]
            pool, spare = spare, pool

        # 1. The new element is the union of the pivot's elements and variables.
        eliminated, weight[pivot] = wide(weight[pivot]), 0
        heir[pivot], stamp[pivot] = pivot, 0
        first, reach = free, 0
        long, unusual = LONG + degree[pivot], False
        for t in range(elements[pivot] + 1):
            if t < elements[pivot]:
                e = pool[start[pivot] + t]
                members, count = at(pool, start[e]), wide(length[e])
                stamp[e], length[e], heir[e] = 0, 0, pivot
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
                    unusual |= (length[i] > long) | (elements[i] == STALE)

        # Variables from `last` on are left stale, if that saves more than it adds to step 2.
        last = free
        if unusual:
            saving = 0
            for t in range(first, free):
                i = pool[t]
                saving += length[i] if length[i] > long else -abs(elements[i]) * (free - first)
            for t in range(free - 1, first - 1, -1):
                i = pool[t]
                if saving > 0 and length[i] > long:
                    last -= 1
                    pool[t], pool[last], elements[i] = pool[last], i, STALE
                elif elements[i] == STALE:
                    degree[i], visit = total, visit + 1
                    elements[i], length[i] = _refresh(
                        at(pool, start[i]), wide(length[i]), weight, heir, seen, visit
                    )

        # 2. Find how much of each neighbouring element lies outside the new one.
        for t in range(first, last):
            i = pool[t]
            members, inside = at(pool, start[i]), weight[i]
            if last == free:
                for q in range(elements[i]):
                    e = members[q]
                    old = stamp[e]
                    stamp[e] = (max(old, (degree[e] + now) * (old < now)) + inside) * (old != 0)
                continue
            for q in range(elements[i]):
                e = members[q]
                if 0 < stamp[e] < now:
                    outside = 0
                    for r in range(start[e], start[e] + length[e]):
                        outside += max(weight[pool[r]], 0)
                    stamp[e] = now + outside

        # 3. Prune each variable's list, and bound its degree outside the new element.
        for t in range(first, last):
            i = pool[t]
            members = at(pool, start[i])
            kept = outside = checksum = 0
            for q in range(elements[i]):
                e = members[q]
                extra = stamp[e] - now
                if extra == 0:
                    stamp[e], length[e], heir[e] = 0, 0, pivot
                    funds += credit[e]
                members[kept] = e
                kept += extra > 0
                outside += max(extra, 0)
                checksum += e * (extra > 0)
            kept_elements = kept
            for q in range(elements[i], length[i]):
                members[kept] = j = members[q]
                extra = max(weight[j], 0)
                kept += extra > 0
                outside += extra
                checksum += j * (extra > 0)
            if kept == 0 and funds + credit[i] >= 0:  # Touching no other, it goes with the pivot.
                funds += credit[i]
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
        stamp[pivot] = 1

        # 4. Fuse variables with equal lists.
        for t in range(first, last):
            if weight[pool[t]] == 0:
                continue
            checksum = before[pool[t]]
            i, bucket[checksum] = bucket[checksum], -1
            while i >= 0 and after[i] >= 0:
                if weight[i]:
                    visit += 1
                    for q in range(start[i] + 1, start[i] + length[i]):
                        seen[pool[q]] = visit
                    j = after[i]
                    while j >= 0:
                        if length[j] == length[i]:
                            q, stop = start[j] + 1, start[j] + length[j]
                            while q < stop and seen[pool[q]] == visit:
                                q += 1
                            if q == stop:
                                weight[i] += weight[j]
                                weight[j] = length[j] = 0
                                credit[i] += credit[j]
                                stage[i] = min(stage[i], stage[j])
                                fused[i], fused[j] = fused[j], fused[i]
                        j = after[j]
                i = after[i]

        # 5. Return the variables to the rings, and record the element.
        kept = first
        for t in range(first, free):
            i = pool[t]
            if weight[i]:
                weight[i] = -weight[i]
                if t < last:
                    degree[i] = min(degree[i] + reach, total - done - eliminated) - weight[i]
                    key = wide(degree[i])
                    if by_fill:  # The new element's variables are joined already.
                        joined = float(reach - weight[i])
                        key = wide(np.sqrt(max(key * key - joined * joined, 0) / weight[i]))
                else:
                    key = degree[i] = max(degree[i] - eliminated, reach - weight[i])
                if stage[i] <= current:
                    _link(
                        after,
                        before,
                        wide(before[size + key]) if key <= THIN else size + key,
                        wide(i),
                    )
                    lowest = min(lowest, key)
                else:
                    after[i] = before[i] = i
                pool[kept] = i
                kept += 1
        start[pivot], length[pivot], degree[pivot], free = first, kept - first, reach, kept
        credit[pivot], front, back = funds, done, done + eliminated - 1
        for _ in range(eliminated):  # The problem's unknowns first, and then the rows.
            order[front] = order[back] = pivot
            front, back = front + (own[pivot] > 0), back - (own[pivot] <= 0)
            pivot = fused[pivot]
        done += eliminated
