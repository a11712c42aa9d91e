"""Thins a proof of infeasibility down to the few constraints that conflict.

An interior point gives weight to every constraint that it can. To find a few that suffice, a point
is projected onto them one at a time, by the dual active-set method (Goldfarb and Idnani 1983),
heavy ones first. The constraints that it holds stay independent. So when a violated one turns out
to be a negative combination of them, those in the combination conflict, and none can be spared.

Entries are as in `core.state`. Lengths are in natural units.
"""

from typing import NamedTuple

import numpy as np

from ipqp.core.certificates import MARGIN
from ipqp.core.rows import Csr, Stack, add_row, column, row, row_dot
from ipqp.native.jit import Compact, Floats, Ints, kernel

FEWEST_STEPS, MOST_STEPS = 100, 2000
SLICE = 20  # Steps between looks at Ctrl-C.
NOISE = 1e-13  # What is left of a dependent constraint, over the size of its combination.
CLEAR = 1e-4  # A squared distance from the held constraints that needs no refinement.
PASSES = 4
ROW_BULK, FEW = 4, 20  # A reader takes in several bounds as easily as one row.
SPARE = 0.9  # How much of a proof's margin may be given up to drop rows.
FOUND, FAILED = -1, -2


class Proof(NamedTuple):
    """Weights with C'w + z_box = 0, whose products with the limits on their side sum below zero."""

    C: Csr | Stack
    lo: Floats
    hi: Floats
    unit: Floats
    w: Floats


class _Search(NamedTuple):
    x: Floats
    scale: Floats  # Turns an entry into a constraint of unit length, with an upper limit.
    held: Ints  # The constraints that x is on, and then the one being added.
    L: Floats  # The Cholesky factor of their Gram matrix.
    by_held: Floats  # Their multipliers, their shares of the new one, and room to work.
    by_variable: Floats  # The part of the new one outside their span, as a force and as a move.


def thin(proof: Proof, x: Floats, steps: float) -> None:
    """Overwrite `proof.w` with sparser weights. The search starts at x, and has about `steps`."""
    n, key = len(x), isinstance(proof.C, Csr)
    steps = int(min(max(steps, FEWEST_STEPS), MOST_STEPS))
    room = min(steps + SLICE, n) + 1
    arrays = (np.empty(shape) for shape in ((room, room), (3, room), (2, n)))
    search = _Search(x.copy(), np.empty_like(proof.w), np.empty(room, np.int64), *arrays)
    size, other = 0, proof.w.copy()
    for _ in range(0, steps, SLICE):
        if (size := _advance[key](proof, search, size)) < 0:
            break
    if size != FOUND or _bulk(proof.w, n) > FEW:
        _shed[key](proof._replace(w=other), n, n + np.argsort(abs(other[n:]) * proof.unit[n:]))
        if _bulk(other, n) < _bulk(proof.w, n):
            proof.w[:] = other


def _bulk(w: Floats, n: int) -> int:
    return int(np.count_nonzero(w[:n]) + ROW_BULK * np.count_nonzero(w[n:]))


@kernel
def _dot(C: Csr | Stack, k: int, x: Floats) -> float:
    return x[k] if k < len(x) else row_dot(C, k - len(x), x)[0]


@kernel
def _add(C: Csr | Stack, k: int, weight: float, out: Floats) -> None:
    if k < len(out):
        out[k] += weight
    else:
        add_row(C, k - len(out), weight, out)


@kernel
def _limit(proof: Proof, k: int, weight: float) -> float:
    return proof.hi[k] if weight > 0.0 else proof.lo[k] if weight < 0.0 else 0.0


@Compact
def _advance(proof: Proof, s: _Search, size: int) -> int:
    """Add some constraints to the `size` that are held. Return the new size, FOUND or FAILED."""
    C, n, w, unit = proof.C, len(s.x), proof.w, proof.unit
    multiplier, share, move = s.by_held[0], s.by_held[1], s.by_variable[1]
    for k in range(len(w) if size == 0 else 0):
        square = unit[k] ** 2
        if k >= n:
            values, columns = row(C, k - n)
            square *= NOISE**2
            for t in range(len(values)):
                square += (values[t] * unit[column(columns, t)]) ** 2
        s.scale[k] = (1.0 if w[k] > 0.0 else -1.0) / np.sqrt(square)

    for _ in range(SLICE):
        new, worst, violation = -1, 0.0, 0.0
        for k in range(len(w)):
            limit = _limit(proof, k, w[k])
            excess = _dot(C, k, s.x) - limit
            if w[k] * excess > worst and abs(excess) > MARGIN * (abs(limit) + unit[k]):
                new, worst, violation = k, w[k] * excess, s.scale[k] * excess
        if new < 0:
            return FAILED
        s.held[size], multiplier[size] = new, 0.0
        while True:
            square, noise = _project(proof, s, size)
            dependent = square <= noise**2 or size == n
            length, blocking = np.inf if dependent else violation / square, -1
            for i in range(size):
                if share[i] > noise and multiplier[i] < length * share[i]:
                    length, blocking = multiplier[i] / share[i], i
            if not length < np.inf:
                return _conclude(proof, s, size, noise) if square <= noise**2 else FAILED
            for j in range(n):
                s.x[j] -= length * move[j]
            for i in range(size + 1):
                multiplier[i] -= length * share[i]
            violation -= length * square
            if blocking < 0:
                break
            _release(s, size, blocking)
            size -= 1
        s.L[size, size] = np.sqrt(square)
        size += 1
    return size


@kernel
def _project(proof: Proof, s: _Search, size: int) -> tuple[float, float]:
    """Split the new constraint into shares of the held ones and a rest, and extend L by its row.

    Returns the rest's squared length, and the length that rounding alone would give it.
    """
    C, n, L, held = proof.C, len(s.x), s.L, s.held
    share, part, force, move = s.by_held[1], s.by_held[2], s.by_variable[0], s.by_variable[1]
    for j in range(n):
        force[j] = 0.0
    for i in range(size):
        share[i] = part[i] = 0.0
    share[size], part[size] = 0.0, -1.0
    square = total = 0.0
    for done in range(PASSES):
        square = total = 0.0
        for i in range(size + 1):
            _add(C, held[i], -part[i] * s.scale[held[i]], force)
            share[i] += part[i]
            total += abs(share[i])
        for j in range(n):
            move[j] = proof.unit[j] ** 2 * force[j]
            square += move[j] * force[j]
        if done and square > CLEAR:
            break
        for i in range(size):
            rest = s.scale[held[i]] * _dot(C, held[i], move)
            for k in range(i):
                rest -= L[i, k] * part[k]
            part[i] = rest / L[i, i]
            if done == 0:
                L[size, i] = part[i]
        for i in range(size - 1, -1, -1):
            part[i] = known = part[i] / L[i, i]
            for k in range(i):
                part[k] -= known * L[i, k]
        part[size] = 0.0
    return square, NOISE * total


@kernel
def _release(s: _Search, size: int, gone: int) -> None:
    """Stop holding one constraint. Givens rotations make L triangular again."""
    L = s.L
    for i in range(gone, size):
        s.held[i], s.by_held[0, i] = s.held[i + 1], s.by_held[0, i + 1]
        for k in range(min(i + 2, size)):
            L[i, k] = L[i + 1, k]
    for k in range(gone, size - 1):
        radius = np.sqrt(L[k, k] ** 2 + L[k, k + 1] ** 2)
        cos, sin = L[k, k] / radius, L[k, k + 1] / radius
        for i in range(k, size - 1):
            left, right = L[i, k], L[i, k + 1]
            L[i, k], L[i, k + 1] = cos * left + sin * right, cos * right - sin * left


@kernel
def _conclude(proof: Proof, s: _Search, size: int, noise: float) -> int:
    """Take the combination as the proof, if its limits conflict as clearly as the loop demands."""
    weights, support, margin = s.by_held[1], 0.0, 0.0
    for i in range(size + 1):
        k = s.held[i]
        weights[i] = -weights[i] * s.scale[k] if weights[i] < -noise else 0.0
        limit = _limit(proof, k, weights[i])
        support += weights[i] * limit
        margin += abs(weights[i]) * (abs(limit) + min(proof.unit[k], 1.0))
    if not support < -MARGIN * margin:
        return FAILED
    for k in range(len(proof.w)):
        proof.w[k] = 0.0
    for i in range(size + 1):
        proof.w[s.held[i]] = weights[i]
    return FOUND


@kernel
def _plus(a: float, b: float) -> float:
    return a + b if abs(a + b) > NOISE * abs(b) else 0.0


@Compact
def _shed(proof: Proof, n: int, rows: Ints) -> None:
    """For a large conflict: drop each row whose part the bounds can take over."""
    w, spare = proof.w, 0.0
    for k in range(len(w)):
        spare -= SPARE * w[k] * _limit(proof, k, w[k])
    for i in range(len(rows)):
        k = rows[i]
        values, columns = row(proof.C, k - n)
        cost = -w[k] * _limit(proof, k, w[k])
        for t in range(len(values)):
            j = column(columns, t)
            after = _plus(w[j], w[k] * values[t])
            cost += after * _limit(proof, j, after) - w[j] * _limit(proof, j, w[j])
        if cost < spare:
            for t in range(len(values)):
                j = column(columns, t)
                w[j] = _plus(w[j], w[k] * values[t])
            w[k], spare = 0.0, spare - cost
