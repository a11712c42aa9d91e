"""Finds identical rows of a matrix."""

import numpy as np

from ipqp.native.jit import Floats, Ints, entry
from ipqp.tube.kernels import Points, as_points

MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, for multiplicative hashing.


def first_copies(X: Points) -> Ints:
    """For each row, the position of the first row that equals it."""
    if isinstance(X, np.ndarray):
        X = as_points(X)
        return _first_copies(X, X.view(np.uint64))
    seen: dict[bytes, int] = {}
    spans = map(slice, X.indptr[:-1], X.indptr[1:])
    keys = (X.indices[span].tobytes() + X.data[span].tobytes() for span in spans)
    return np.array([seen.setdefault(key, i) for i, key in enumerate(keys)], dtype=np.int64)


@entry
def _first_copies(X: Floats, bits: np.ndarray) -> Ints:
    n, d = X.shape
    size = 2
    while size < 2 * n:
        size *= 2
    table = np.zeros(size, np.int64)  # Open addressing. A slot holds a position plus one.
    first = np.zeros(n, np.int64)
    for i in range(n):
        code = np.uint64(0)
        for k in range(d):
            code = (code ^ bits[i, k]) * MIXER
            code ^= code >> np.uint64(32)
        slot = np.int64(code * MIXER >> np.uint64(24)) & (size - 1)
        while table[slot]:
            k = 0
            while k < d and X[i, k] == X[table[slot] - 1, k]:
                k += 1
            if k == d:
                break
            slot = (slot + 1) & (size - 1)
        if not table[slot]:
            table[slot] = i + 1
        first[i] = table[slot] - 1
    return first
