"""Shares work that releases the GIL among the cores."""

import functools
import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from ipqp.native.cache import config

WORTH_A_THREAD = 6e6  # In arithmetic operations: several times the cost of waking one.
LONGEST_PART = 2e10  # Under a second, which is how long Ctrl-C may have to wait.


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(max(config.NUMBA_NUM_THREADS - 1, 1), "ipqp")


def share(task: Callable[[slice], None], count: int, work: float, chunk: int | None = None) -> None:
    """Run `task` on consecutive slices of `range(count)`, each at most `chunk` long.

    The slices depend on the job alone, so results do not depend on the number of threads.
    """
    parts = 1 if work < WORTH_A_THREAD else 2 if work < 64 * WORTH_A_THREAD else 16
    parts = max(parts, int(work / LONGEST_PART))
    length = max(min(-(-count // parts), chunk or count), 1)
    if length >= count:
        return task(slice(0, count))
    pending = itertools.count(0, length)

    def drain() -> None:
        while (first := next(pending)) < count:
            task(slice(first, min(first + length, count)))

    threads = min(config.NUMBA_NUM_THREADS, -(-count // length))
    helpers = [_pool(os.getpid()).submit(drain) for _ in range(threads - 1)]
    try:
        drain()
    finally:
        pending = itertools.count(count)  # After Ctrl-C, the helpers take nothing more.
    for helper in helpers:
        if not helper.cancel():
            helper.result()
