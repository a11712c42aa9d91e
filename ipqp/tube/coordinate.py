"""Coordinate descent on a small block of rows, in float32.

Rows with offset 1 move in pairs, which keeps the equality. The first of a pair is the most violated
and the second gains the most with it (Fan, Chen and Lin 2005). Rows with offset 0 move alone.
"""

from typing import Any

import numpy as np

from ipqp.native.jit import Floats, Ints, entry, kernel
from ipqp.tube.conditions import (
    LOWER_CAP,
    LOWER_COST,
    NO_ROW,
    OFFSET,
    STIFFNESS,
    UPPER_CAP,
    UPPER_COST,
    limits,
    pull,
)
from ipqp.tube.lanes import filled, inlined, load, reciprocal, store, tagged, width, winner

# The lines of the workspace. Those for pairs hold -FAR and FAR at single rows, and the reverse.
MOVED, DIAGONAL, RISE, FALL, SINGLE_RISE, SINGLE_FALL = range(6)
FAR = 1e15  # Stands for infinity, which has no room for a tag. Its square is a float32.
FLAT = 1e-6  # The least curvature of a pair, relative to its first row: float32 sees no less.
OFF_CENTRE = 64  # Tags cost half the digits, so slopes are kept within this many violations of 0.
CHECK_EVERY = 8  # Steps between tests for convergence, each of which costs a pass.
LEAP = 16.0  # The most that a line search's bracket shrinks by in one bisection.
MOST_TRIALS, ENOUGH = 24, 0.2  # A line search ends when this share of the slope is left.


@kernel
def _refresh(table: Floats, r: float, k: int, beta: float, base: float, work: Any, i: int) -> None:
    """Note the slopes of row k, the block's i-th. `base` is its value before anything moved."""
    lower, upper = limits(table, k, beta, r)
    line = RISE if table[OFFSET, k] else SINGLE_RISE
    work[line, i], work[line + 1, i] = max(lower - base, -FAR), min(upper - base, FAR)


@kernel
def _stiffen(table: Floats, r: float, moves: Any, slope: float, bend: float, step: float) -> float:
    """Shorten a step for the loss. `moves` is the rising row and its beta, then the falling.

    Without the loss the slope would be `slope - bend t`. One secant step is exact if r is 2.
    """
    a, rising, b, falling = moves
    start = pull(table, a, rising, r) - pull(table, b, falling, r)
    short, ahead, long, behind, t = 0.0, slope, step, 0.0, step
    for trial in range(MOST_TRIALS):
        change = pull(table, a, rising + t, r) - pull(table, b, falling - t, r) - start
        left = slope - bend * t - change
        if left >= 0.0 if trial == 0 else abs(left) < ENOUGH * slope:
            return t
        if left > 0.0:
            short, ahead = t, left
        else:
            long, behind = t, left
        if trial % 2:  # A steep power can leave the answer decades below `long`.
            t = max((short * long) ** 0.5, long / LEAP)
        else:
            t = short + (long - short) * ahead / (ahead - behind)
    return short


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
def _worst(work: Any) -> int:
    """The paired row that most wants to fall."""
    q, best = work.shape[1], filled(work, -2 * FAR)
    for at in range(0, q, width(work)):
        best = max(best, tagged(load(work, at) - load(work, FALL * q + at), at))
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


@entry
def descend(
    K: Any,
    table: Floats,
    r: float,
    rows: Ints,
    beta: Floats,
    values: Floats,
    tolerance: float,
    max_steps: int,
) -> int:
    """Improve beta[rows] until no violation exceeds `tolerance`, and return the number of steps.

    K is the block's Gram matrix, padded to whole lanes, and `values` is its part of the whole
    K beta. It is overwritten.
    """
    m, q = len(rows), len(K)
    work, singles = np.zeros((SINGLE_FALL + 1, q), np.float32), False
    for i in range(q):
        work[RISE, i] = work[SINGLE_RISE, i] = -FAR
        work[FALL, i] = work[SINGLE_FALL, i] = work[DIAGONAL, i] = FAR
    for i in range(m):
        k = rows[i]
        singles |= table[OFFSET, k] == 0.0
        bend = table[STIFFNESS, k] / max(table[LOWER_COST, k], table[UPPER_COST, k])
        work[DIAGONAL, i] = max(K[i, i] + bend, 1 / FAR)
        _refresh(table, r, k, beta[k], values[i], work, i)

    i = j = 0
    up = down = 0.0
    for steps in range(max_steps):
        i = min(_move(K, i, up, j, down, work), m - 1)
        top, violation = work[RISE, i] - work[MOVED, i], np.inf
        if steps % CHECK_EVERY == 0:
            j = _worst(work)
            violation = 0.5 * (top - (work[FALL, j] - work[MOVED, j]))
            if OFF_CENTRE * max(violation, tolerance) < abs(top) < 0.5 * FAR:
                for t in range(m):
                    values[t] += top * table[OFFSET, rows[t]]
                    work[RISE, t], work[FALL, t] = work[RISE, t] - top, work[FALL, t] - top
                top, violation = 0.0, np.inf
        j = min(_partner(K, i, top, work), m - 1)
        a, b, slope, up = rows[i], rows[j], top - (work[FALL, j] - work[MOVED, j]), 0.0
        if slope > 0.0 and i != j:
            bend = max(K[i, i] + K[j, j] - 2.0 * K[i, j], FLAT * work[DIAGONAL, i])
            high, low = _stop(table, a, beta[a], True), _stop(table, b, beta[b], False)
            up = min(slope / bend, high - beta[a], beta[b] - low)
            if table[STIFFNESS, a] + table[STIFFNESS, b] > 0.0:
                up = _stiffen(table, r, (a, beta[a], b, beta[b]), slope, bend, up)
            beta[a] = high if up == high - beta[a] else beta[a] + up
            beta[b] = low if up == beta[b] - low else beta[b] - up
            _refresh(table, r, a, beta[a], values[i], work, i)
            _refresh(table, r, b, beta[b], values[j], work, j)
        down = -up
        if singles:
            if up:
                _move(K, i, up, j, down, work)
            i = min(_single(work), m - 1)
            rise = work[SINGLE_RISE, i] - work[MOVED, i]
            a, slope = rows[i], max(rise, work[MOVED, i] - work[SINGLE_FALL, i])
            violation, up, down = max(violation, slope), 0.0, 0.0
            if slope > 0.0:
                stop, bend = _stop(table, a, beta[a], rise > 0), max(K[i, i], 1 / FAR)
                up = min(slope / bend, abs(stop - beta[a]))
                if table[STIFFNESS, a] > 0.0:
                    moves = (a, beta[a], NO_ROW, 0.0) if rise > 0 else (NO_ROW, 0.0, a, beta[a])
                    up = _stiffen(table, r, moves, slope, bend, up)
                up = up if rise > 0 else -up
                beta[a] = stop if up == stop - beta[a] else beta[a] + up
                _refresh(table, r, a, beta[a], values[i], work, i)
        if violation <= tolerance:
            return steps + 1
    return max_steps
