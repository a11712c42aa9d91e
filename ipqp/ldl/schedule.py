"""Shares the panels among threads.

Threads claim tasks in order. The first tasks are whole subtrees, which wait for nothing. The panels
above them are a task each, and take their updates as the sources finish, so a chain of panels runs
as a pipeline. Each panel does its own sums in a fixed order: the bits do not depend on the threads.
"""

import numpy as np

from ipqp.ldl.supernodes import PANEL, PANEL_ENTRY, PANEL_PRODUCT, SCATTER
from ipqp.native.cache import config
from ipqp.native.jit import Ints
from ipqp.native.pointer import Indices

MAX_THREADS = 8
TASKS_PER_THREAD = 12
# Nanoseconds of work that repay starting a thread, and that it takes to hand a panel to another.
WORK_PER_THREAD, HANDOVER = 5e5, 2e3


def threads_for(work: float) -> int:
    """How many threads to give that many nanoseconds of work."""
    return int(max(1, min(work // WORK_PER_THREAD, config.NUMBA_NUM_THREADS, MAX_THREADS)))


def one_task(n_panels: int) -> tuple[Indices, Indices]:
    """The queue of panels, and where each task starts in it, for a single thread."""
    return np.arange(n_panels, dtype=np.int32), np.array((0, n_panels), np.int32)


def share(width: Ints, height: Ints, parent: Ints, threads: int) -> tuple[Indices, Indices]:
    """The same for several threads, unless the tree is too much of a chain for them to gain."""
    n, mean, below = len(width), height - width / 2, (height - width).astype(float)
    cost = PANEL + width * mean * (PANEL_ENTRY + PANEL_PRODUCT * mean / 2) + SCATTER * below**2 / 2
    # What no other thread can overlap: the panel's own columns, and its update of the next panel.
    serial = HANDOVER + np.minimum(cost, 1.5 * PANEL_PRODUCT * width**2 * mean)
    above, subtree, finish = parent.tolist(), [*cost.tolist(), 0.0], [0.0] * (n + 1)
    for s, delay in enumerate(serial.tolist()):
        subtree[above[s]] += subtree[s]
        finish[s] += delay
        finish[above[s]] = max(finish[above[s]], finish[s])
    if finish[n] > 0.7 * subtree[n]:
        return one_task(n)

    small = np.array(subtree) <= subtree[n] / (TASKS_PER_THREAD * threads)
    root = np.where(small[parent], parent, np.arange(n))
    while not np.array_equal(root, higher := root[root]):
        root = higher
    # Large subtrees go first. Above them, the order of finishing interleaves the branches.
    priority = np.where(small[:n], -np.array(subtree)[root], finish[:n])
    queue = np.lexsort((root, priority))
    tasks = np.flatnonzero(np.diff(root[queue], prepend=-1, append=-1))
    return queue.astype(np.int32), tasks.astype(np.int32)
