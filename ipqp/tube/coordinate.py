"""Coordinate descent on a small block of rows, in float32.

Rows with offset 1 move in pairs, which keeps the equality. The first of a pair is the most violated
and the second gains the most with it (Fan, Chen and Lin 2005). Rows with offset 0 move alone.
"""

from typing import Any

from ipqp.native.jit import Floats, Ints, entry, kernel
from ipqp.tube.conditions import (
    LOWER,
    LOWER_CAP,
    LOWER_COST,
    OFFSET,
    STIFFNESS,
    UPPER,
    UPPER_CAP,
    UPPER_COST,
)
from ipqp.tube.lanes import filled, inlined, load, reciprocal, store, tagged, width, winner

# The lines of the workspace. Those for pairs hold -FAR and FAR at single rows, and the reverse.
MOVED, DIAGONAL, RISE, FALL, SINGLE_RISE, SINGLE_FALL = range(6)
FAR = 1e15  # Stands for infinity, which has no room for a tag. Its square is a float32.
FLAT = 1e-6  # The least curvature of a pair, relative to its first row: float32 sees no less.


@kernel
def _refresh(table: Floats, k: int, beta: float, base: float, work: Any, i: int) -> None:
    """Note the slopes of row k, the block's i-th, where `base` is its value less what has moved."""
    lower, upper = table[LOWER, k], table[UPPER, k]
    line = RISE if table[OFFSET, k] else SINGLE_RISE
    work[line, i] = (upper if beta < 0 else lower) - base if beta < table[LOWER_CAP, k] else -FAR
    work[line + 1, i] = (
        (lower if beta > 0 else upper) - base if beta > -table[UPPER_CAP, k] else FAR
    )


@kernel
def _stop(table: Floats, k: int, beta: float, rising: bool) -> float:
    """Where a coefficient next meets a bound or the kink at zero."""
    if rising:
        return 0.0 if beta < 0 else table[LOWER_CAP, k]
    return 0.0 if beta > 0 else -table[UPPER_CAP, k]


@inlined
def _move(K: Any, i: int, up: float, j: int, down: float, work: Any) -> int:
    """Account for changes of two coefficients. Returns the paired row that most wants to rise."""
    q, best = len(K), filled(K, -2 * FAR)
    for at in range(0, q, width(K)):
        moved = load(work, at) + load(K, i * q + at) * up + load(K, j * q + at) * down
        store(work, at, moved)
        best = max(best, tagged(load(work, RISE * q + at) - moved, at))
    return winner(best)


@inlined
def _partner(K: Any, i: int, top: float, work: Any) -> int:
    q, best, own = len(K), filled(K, -2 * FAR), work[DIAGONAL, i]
    for at in range(0, q, width(K)):
        slope = max(load(work, at) - load(work, FALL * q + at) + top, 0.0)
        curvature = load(K, i * q + at) * -2.0 + load(work, DIAGONAL * q + at) + own
        best = max(best, tagged(slope * slope * reciprocal(max(curvature, FLAT * own)), at))
    return winner(best)


@inlined
def _worst(work: Any, line: int) -> int:
    """The row that most wants to fall, by one line of the workspace."""
    q, best = work.shape[1], filled(work, -2 * FAR)
    for at in range(0, q, width(work)):
        best = max(best, tagged(load(work, at) - load(work, line * q + at), at))
    return winner(best)


@inlined
def _single(work: Any) -> int:
    q, best = work.shape[1], filled(work, -2 * FAR)
    for at in range(0, q, width(work)):
        moved = load(work, at)
        slope = max(
            load(work, SINGLE_RISE * q + at) - moved, moved - load(work, SINGLE_FALL * q + at)
        )
        slope = max(slope, 0.0)
        best = max(best, tagged(slope * slope * reciprocal(load(work, DIAGONAL * q + at)), at))
    return winner(best)


CHECK_EVERY = 8


@entry
def descend(
    K: Any,
    table: Floats,
    rows: Ints,
    beta: Floats,
    values: Floats,
    tolerance: float,
    max_steps: int,
    work: Any,
) -> int:
    """Improve beta[rows] until no slope exceeds `tolerance`, and return the number of steps.

    K is the block's Gram matrix, padded to whole lanes; it is overwritten. `values` are the rows'
    K beta + offset b, for some b near the intercept. The loss is at most quadratic.
    """
    m, q = len(rows), len(K)
    singles = False
    for i in range(q):
        work[MOVED, i], work[DIAGONAL, i] = 0.0, 1.0
        work[RISE, i] = work[SINGLE_RISE, i] = -FAR
        work[FALL, i] = work[SINGLE_FALL, i] = FAR
    for i in range(m):
        k = rows[i]
        singles |= table[OFFSET, k] == 0.0
        if table[STIFFNESS, k] > 0.0:
            below, above = table[LOWER_COST, k], table[UPPER_COST, k]
            cost = below if beta[k] > 0 or above == 0 else above
            K[i, i] += table[STIFFNESS, k] / cost
            values[i] += beta[k] * table[STIFFNESS, k] / cost
        work[DIAGONAL, i] = max(K[i, i], 1 / FAR)
        _refresh(table, k, beta[k], values[i], work, i)

    i = j = steps = 0
    up = down = 0.0
    while steps < max_steps:
        i = min(_move(K, i, up, j, down, work), m - 1)
        top = work[RISE, i] - work[MOVED, i]
        up = down = 0.0
        violation = tolerance + 1.0
        if steps % CHECK_EVERY == 0:
            j = _worst(work, FALL)
            violation = top - (work[FALL, j] - work[MOVED, j])
        j = min(_partner(K, i, top, work), m - 1)
        slope = top - (work[FALL, j] - work[MOVED, j])
        if slope > 0.0 and i != j:
            a, b = rows[i], rows[j]
            own = work[DIAGONAL, i]
            step = slope / max(own + work[DIAGONAL, j] - 2.0 * K[i, j], FLAT * own)
            high, low = _stop(table, a, beta[a], True), _stop(table, b, beta[b], False)
            up = min(step, high - beta[a], beta[b] - low)
            down = -up
            beta[a] = high if up == high - beta[a] else beta[a] + up
            beta[b] = low if up == beta[b] - low else beta[b] - up
            _refresh(table, a, beta[a], values[i], work, i)
            _refresh(table, b, beta[b], values[j], work, j)
        if singles:
            _move(K, i, up, j, down, work)
            i = min(_single(work), m - 1)
            a, up, down = rows[i], 0.0, 0.0
            rise, fall = (
                work[SINGLE_RISE, i] - work[MOVED, i],
                work[SINGLE_FALL, i] - work[MOVED, i],
            )
            violation = max(violation, rise, -fall)
            if rise > 0.0 or fall < 0.0:
                stop = _stop(table, a, beta[a], rise > 0.0)
                goal = beta[a] + (rise if rise > 0.0 else fall) / work[DIAGONAL, i]
                goal = min(goal, stop) if rise > 0.0 else max(goal, stop)
                up, beta[a] = goal - beta[a], goal
                _refresh(table, a, goal, values[i], work, i)
        steps += 1
        if violation <= tolerance:
            break
    return steps
