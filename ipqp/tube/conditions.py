"""The optimality conditions and the duality gap, row by row.

A problem's rows are packed in a table with one line for each name below. A row's coefficient lies
in [-UPPER_CAP, LOWER_CAP]. With C the cost of the side that it is on, a coefficient of size a adds

    I(a) = STIFFNESS C (a / C)^r / r

to the dual objective. The loss on an excess e is the conjugate: the largest a e - I(a).
"""

import numpy as np

from ipqp.native.jit import Floats, Ints, entry, kernel

LOWER, UPPER, LOWER_COST, UPPER_COST, LOWER_CAP, UPPER_CAP, OFFSET, STIFFNESS = range(8)
UP, DOWN, EITHER = range(3)
NO_ROW = -1
SNAP = 1e-13  # A relative difference this small is rounding.


@kernel
def _power(x: float, p: float) -> float:
    return x if p == 1.0 else x**p


@kernel
def pull(table: Floats, k: int, beta: float, r: float) -> float:
    """The derivative of I with respect to row k's coefficient."""
    if k == NO_ROW or table[STIFFNESS, k] == 0.0 or beta == 0.0:
        return 0.0
    cost = table[LOWER_COST if beta > 0.0 else UPPER_COST, k]
    size = table[STIFFNESS, k] * _power(abs(beta) / cost, r - 1.0)
    return size if beta > 0.0 else -size


@kernel
def limits(table: Floats, k: int, beta: float, r: float) -> tuple[float, float]:
    """The values of row k below which beta should rise, and above which it should fall."""
    held = pull(table, k, beta, r)
    lower = table[LOWER if beta >= 0.0 else UPPER, k] - held
    upper = table[LOWER if beta > 0.0 else UPPER, k] - held
    return (
        lower if beta < table[LOWER_CAP, k] else -np.inf,
        upper if beta > -table[UPPER_CAP, k] else np.inf,
    )


@kernel
def midpoint(least: float, greatest: float) -> float:
    """The middle of an interval; its finite end if it has one; otherwise zero."""
    if least > -np.inf and greatest < np.inf:
        return 0.5 * (least + greatest)
    return least if least > -np.inf else greatest if greatest < np.inf else 0.0


@entry
def violations(
    table: Floats, r: float, rows: Ints, beta: Floats, values: Floats, intercept: float, out: Floats
) -> tuple[float, float, int]:
    """How much each of `rows` wants to rise, to fall, and either, given `values` = (K beta)[rows].

    These go in the three lines of `out`; beta is optimal where none is positive. Returns the
    intercept that they assume, the worst of them, and the number of free rows. That intercept is
    the one given, unless that is NaN or the rows allow a whole interval of them. Then it is the
    middle one, as in LIBSVM.
    """
    least, greatest, free = -np.inf, np.inf, 0
    for i in range(len(rows)):
        k = rows[i]
        lower, upper = limits(table, k, beta[k], r)
        rise, fall, s = lower - values[i], upper - values[i], table[OFFSET, k]
        out[UP, i], out[DOWN, i] = rise, fall
        free += rise == fall and beta[k] != 0.0
        if s != 1.0 and s != 0.0:
            rise, fall = (rise / s, fall / s) if s > 0 else (fall / s, rise / s)
        if s != 0.0:
            least, greatest = max(least, rise), min(greatest, fall)
    if least <= greatest or np.isnan(intercept):
        intercept = midpoint(least, greatest)
    worst = 0.0
    for i in range(len(rows)):
        level = intercept * table[OFFSET, rows[i]]
        out[UP, i], out[DOWN, i] = out[UP, i] - level, level - out[DOWN, i]
        out[EITHER, i] = max(out[UP, i], out[DOWN, i])
        worst = max(worst, out[EITHER, i])
    return intercept, worst, free


def is_free(wants: Floats, beta: Floats) -> np.ndarray:
    """Which rows are neither at zero nor at a cap, from their `violations`."""
    return (wants[UP] == -wants[DOWN]) & (beta != 0.0)


@entry
def measure(
    table: Floats, r: float, beta: Floats, values: Floats, intercept: float
) -> tuple[float, float, float]:
    """The primal objective, the duality gap, and the worst excess of a hard row.

    `values` is K beta. The gap is summed from the rows' Fenchel-Young terms, none of which is
    negative, so it loses nothing to the cancellation in primal minus dual.
    """
    objective = gap = breach = balance = 0.0
    for k in range(len(beta)):
        f = values[k] + table[OFFSET, k] * intercept
        objective += 0.5 * beta[k] * values[k]
        balance += table[OFFSET, k] * beta[k]
        stiffness = table[STIFFNESS, k]
        for side in range(2):
            cost, cap = table[LOWER_COST + side, k], table[LOWER_CAP + side, k]
            if cap == 0.0:
                continue
            excess = f - table[UPPER, k] if side else table[LOWER, k] - f
            a = max(-beta[k] if side else beta[k], 0.0)
            best = cap if excess > 0.0 else 0.0  # The coefficient that this excess calls for.
            if cost == np.inf:
                breach, best = max(breach, excess), 0.0
            loss, penalty = best * excess, 0.0
            if stiffness > 0.0:
                if excess > 0.0:
                    best = min(cap, cost * _power(excess / stiffness, 1.0 / (r - 1.0)))
                loss = best * (excess - stiffness * _power(best / cost, r - 1.0) / r)
                penalty = a * stiffness * _power(a / cost, r - 1.0) / r
            objective += loss
            gap += abs(loss + penalty - a * excess)
    return objective, gap + abs(intercept * balance), breach


@entry
def complete(
    table: Floats, stiffness: float, lossy: int, capped: bool
) -> tuple[bool, bool, bool, bool, float, float, float]:
    """Fill in a table that has its limits, costs and offsets. The first `lossy` rows get a loss.

    The limits are moved to be measured from a typical one, if they are all far from zero. Returns
    whether the rows are valid, any is hard, any has an offset, and all offsets are 0 or 1; then the
    intercept that was taken out, the typical size of a limit, and the greatest cost.
    """
    valid, hard, offsets, plain, dearest = True, False, False, True, 0.0
    count, total, least, greatest = 0, 0.0, np.inf, -np.inf
    for k in range(table.shape[1]):
        lower, upper, s = table[LOWER, k], table[UPPER, k], table[OFFSET, k]
        valid &= lower <= upper and lower < np.inf and upper > -np.inf and abs(s) < np.inf
        offsets, plain, soft = offsets or s != 0.0, plain and (s == 0.0 or s == 1.0), True
        for side in range(2):
            valid &= table[LOWER_COST + side, k] >= 0.0
            if abs(table[LOWER + side, k]) == np.inf:
                table[LOWER_COST + side, k] = 0.0
            soft &= table[LOWER_COST + side, k] < np.inf
        table[STIFFNESS, k], hard = stiffness if soft and k < lossy else 0.0, hard or not soft
        for side in range(2):
            limit, cost = table[LOWER + side, k], table[LOWER_COST + side, k]
            unbounded = cost > 0.0 and table[STIFFNESS, k] > 0.0 and not capped
            table[LOWER_CAP + side, k], dearest = np.inf if unbounded else cost, max(dearest, cost)
            if cost > 0.0 and s == 1.0:
                count, total = count + 1, total + limit
                least, greatest = min(least, limit), max(greatest, limit)
    mean = total / max(count, 1)
    shift = midpoint(least, greatest) if count and abs(mean) > greatest - least else 0.0
    sides, spread = 0, 0.0
    for k in range(table.shape[1]):
        s = table[OFFSET, k]
        for side in range(2):
            if table[LOWER_COST + side, k] > 0.0 and (s == 1.0 or not count):
                sides, spread = sides + 1, spread + abs(table[LOWER + side, k] - mean)
            table[LOWER + side, k] -= shift * s
    return valid, hard, offsets, plain, shift, spread / sides if spread else 1.0, dearest


@entry
def snap(table: Floats, beta: Floats) -> None:
    """Put each coefficient that is beyond a cap, or short of it by rounding, on that cap."""
    for k in range(len(beta)):
        if beta[k] >= table[LOWER_CAP, k] * (1 - SNAP):
            beta[k] = table[LOWER_CAP, k]
        elif beta[k] <= table[UPPER_CAP, k] * (SNAP - 1):
            beta[k] = 0.0 - table[UPPER_CAP, k]
