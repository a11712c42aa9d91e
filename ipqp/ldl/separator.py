"""Small vertex separators, by the multilevel method (Karypis and Kumar, SIAM J. Sci. Comput. 20,
1998) or from the level sets of a breadth-first search (George and Liu, SIAM J. Numer. Anal. 15,
1978). The second is cheaper, and finds the short diagonal cuts of a mesh that the first misses.
"""

from typing import NamedTuple

import numpy as np

from ipqp.native.hints import inlined, short_loops
from ipqp.native.jit import Ints, Unchecked, kernel
from ipqp.native.pointer import Indices, Pointer, at, wide

SEPARATOR = 2  # The sides are 0 and 1.
COARSEST = 120  # Nodes.
SEEDS = 6
PASSES = 8
PATIENCE = 60  # Moves that a pass makes beyond its best cut.


class Weighted(NamedTuple):
    """A graph whose nodes and edges stand for several of another's."""

    start: Indices
    neighbours: Indices
    strength: Indices  # Of each edge.
    weight: Indices  # Of each node.


def contract(graph: Weighted, pairs: Indices) -> tuple[Weighted, Indices]:
    """The graph with a node for each row of `pairs`, and each old node's new number (or -1)."""
    n, room = len(pairs), len(graph.neighbours)
    new = Weighted(*(np.empty(size, np.int32) for size in (n + 1, room, room, n)))
    label = np.full(len(graph.weight), -1, np.int32)
    edges = _contract[None](graph, pairs, label, np.full(n, -1, np.int32), new)
    return new._replace(neighbours=new.neighbours[:edges], strength=new.strength[:edges]), label


def level_cut(graph: Weighted, seed: int = 0, searches: int = 2) -> tuple[float, Indices]:
    """A cut's cost and each node's side. Each search starts where the one before it ended."""
    side, queue = np.empty((2, len(graph.weight)), np.int32)
    for _ in range(searches):
        seed = _search[None](graph, seed, side, queue)
    return _improve(graph, side)


def multilevel_cut(graph: Weighted) -> tuple[float, Indices]:
    """The same, from a cut of a coarser graph."""
    n = len(graph.weight)
    if n > COARSEST:
        pairs = np.empty((n, 2), np.int32)
        visits = np.random.default_rng(n).permutation(n).astype(np.int32)
        count = _match[None](graph, visits, np.full(n, -1, np.int32), pairs)
        if count < 0.9 * n:
            coarse, label = contract(graph, pairs[:count])
            return _improve(graph, multilevel_cut(coarse)[1][label])
    return min((level_cut(graph, n * t // SEEDS, 1) for t in range(SEEDS)), key=lambda cut: cut[0])


def _improve(graph: Weighted, side: Indices) -> tuple[float, Indices]:
    n = len(side)
    heap = np.empty(2 * n + len(graph.neighbours) + 2, np.int64)
    return _refine[None](graph, side, np.empty((3, n + 1), np.int32), heap), side


@Unchecked
def _match(graph: Weighted, visits: Indices, mates: Indices, pairs: Indices) -> int:
    """Pair each node with its most strongly tied free neighbour, or with itself."""
    short_loops()
    start, neighbours = at(graph.start, 0), at(graph.neighbours, 0)
    strength, weight, mate = at(graph.strength, 0), at(graph.weight, 0), at(mates, 0)
    for i in visits:
        if mate[i] < 0:
            chosen, best = i, 0.0
            for q in range(start[i], start[i + 1]):
                j = neighbours[q]
                tie = (mate[j] < 0) * strength[q] / weight[j]
                if tie > best:
                    chosen, best = j, tie
            mate[i], mate[chosen] = chosen, i
    count = 0
    for i in range(len(visits)):
        if mate[i] >= i:
            pairs[count, 0], pairs[count, 1] = i, mate[i]
            count += 1
    return count


@Unchecked
def _contract(old: Weighted, pairs: Indices, labels: Indices, spots: Indices, new: Weighted) -> int:
    short_loops()
    start, label, spot = at(old.start, 0), at(labels, 0), at(spots, 0)
    neighbours, strength = at(new.neighbours, 0), at(new.strength, 0)
    for c in range(len(pairs)):
        label[pairs[c, 0]] = label[pairs[c, 1]] = c
    edges = 0
    for c in range(len(pairs)):
        new.start[c], new.weight[c], first = edges, 0, edges
        for member in range(1 + (pairs[c, 0] != pairs[c, 1])):
            i = pairs[c, member]
            new.weight[c] += old.weight[i]
            for q in range(start[i], start[i + 1]):
                j = label[at(old.neighbours, 0)[q]]
                if j >= 0 and j != c:
                    if spot[j] < first:
                        spot[j], neighbours[edges], strength[edges] = edges, j, 0
                        edges += 1
                    strength[spot[j]] += at(old.strength, 0)[q]
    new.start[len(pairs)] = edges
    return edges


@Unchecked
def _search(graph: Weighted, seed: int, sides: Indices, queues: Indices) -> int:
    """Cut along the front of a breadth-first search where that costs least. Returns its end."""
    short_loops()
    n, start, neighbours = len(sides), at(graph.start, 0), at(graph.neighbours, 0)
    side, queue, weight = at(sides, 0), at(queues, 0), at(graph.weight, 0)
    behind = front = ahead = 0
    for i in range(n):
        side[i] = 1
        ahead += weight[i]
    tail, best, best_head, best_tail = 0, np.inf, 0, 0
    for head in range(n):
        if head == tail:  # A new component.
            while side[seed] != 1:
                seed = (seed + 1) % n
            queue[tail], side[seed], tail = seed, 0, tail + 1
            front, ahead = front + weight[seed], ahead - weight[seed]
        i = queue[head]
        for q in range(start[i], start[i + 1]):
            j = neighbours[q]
            if side[j]:
                queue[tail], side[j], tail = j, 0, tail + 1
                front, ahead = front + weight[j], ahead - weight[j]
        behind, front = behind + weight[i], front - weight[i]
        cost = _cost(behind, ahead, front)
        if cost < best:
            best, best_head, best_tail = cost, head + 1, tail
    for t in range(best_head, n):
        side[queue[t]] = SEPARATOR if t < best_tail else 1
    return queue[n - 1]


@kernel
def _cost(one: int, other: int, separator: int) -> float:
    """The separator's weight, raised for imbalance. Infinite if a side is empty."""
    inlined()
    balance = 4.0 * one * other / float(one + other + separator) ** 2
    return (separator + 1.0) / (balance * min(1.0, 2.0 * balance))


@kernel
def _push(heap: Pointer, size: int, key: int) -> int:
    child = size + 1
    while child > 1 and heap[child >> 1] < key:
        heap[child], child = heap[child >> 1], child >> 1
    heap[child] = key
    return size + 1


@Unchecked
def _refine(graph: Weighted, sides: Indices, work: Indices, heaps: Ints) -> float:
    """Shrink the separator, and return the cut's cost.

    A pass moves separator nodes to one side, best first; their neighbours on the other side then
    join the separator. It goes on through worse cuts for a while, and returns to the best.
    """
    short_loops()
    n, start, neighbours = len(sides), at(graph.start, 0), at(graph.neighbours, 0)
    side, weight, heap = at(sides, 0), at(graph.weight, 0), at(heaps, 0)
    gain, members, moved = at(work, 0), at(work, n + 1), at(work, 2 * n + 2)
    count = into = against = separator = 0
    for i in range(n):
        members[count] = i
        count += side[i] == SEPARATOR
        into += weight[i] * (side[i] == 0)
        against += weight[i] * (side[i] == 1)
        separator += weight[i] * (side[i] == SEPARATOR)
    best, failures = _cost(into, against, separator), 0
    for turn in range(PASSES):
        target, other = turn & 1, 1 - (turn & 1)
        size = moves = rated = 0
        kept = (moves, count, into, against, separator)
        while moves - kept[0] < PATIENCE + kept[1] // 4:
            for t in range(rated, count):  # Those that have just joined the separator.
                i = members[t]
                gain[i] = weight[i]
                for q in range(start[i], start[i + 1]):
                    j = neighbours[q]
                    gain[i] -= weight[j] * (side[j] == other)
                size = _push(heap, size, (wide(gain[i]) << 32) + i)
            rated = count
            if size == 0:
                break
            i, last, parent, size = heap[1] & 0xFFFFFFFF, heap[size], 1, size - 1
            while 2 * parent <= size:
                child = 2 * parent + (heap[2 * parent + 1] > heap[2 * parent])
                if heap[child] <= last:
                    break
                heap[parent], parent = heap[child], child
            heap[parent] = last
            if side[i] != SEPARATOR:  # Gains only rise, so this was an outdated copy.
                continue
            side[i], moved[moves], moves = target, i, moves + 1
            into, separator = into + weight[i], separator - weight[i]
            for q in range(start[i], start[i + 1]):
                j = neighbours[q]
                if side[j] != other:
                    continue
                against, separator = against - weight[j], separator + weight[j]
                for r in range(start[j], start[j + 1]):
                    k = neighbours[r]
                    if side[k] == SEPARATOR:
                        gain[k] += weight[j]
                        size = _push(heap, size, (wide(gain[k]) << 32) + k)
                side[j], members[count], count = SEPARATOR + 1, j, count + 1
            for t in range(rated, count):
                side[members[t]] = SEPARATOR
            cost = _cost(into, against, separator)
            if cost < best:
                best, kept = cost, (moves, count, into, against, separator)

        for t in range(kept[0], moves):
            side[moved[t]] = SEPARATOR
        for t in range(kept[1], count):
            side[members[t]] = other
        count, against, into, separator = 0, kept[2], kept[3], kept[4]
        for t in range(kept[1]):
            members[count] = i = members[t]
            count += side[i] == SEPARATOR
        failures = 0 if kept[0] else failures + 1
        if failures == 2:
            break
    return best
