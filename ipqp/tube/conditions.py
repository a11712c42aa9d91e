"""The optimality conditions and the duality gap, row by row.

A problem's rows are packed in a table with one line for each name below. A row's coefficient lies
in [-UPPER_CAP, LOWER_CAP]. With C the cost of the side that it is on, a coefficient of size a adds

    I(a) = STIFFNESS C (a / C)^r / r

to the dual objective. The loss on an excess e is the conjugate: the largest a e - I(a).
"""

import numpy as np

from ipqp.native.jit import Floats, Ints, entry, kernel

LOWER, UPPER, LOWER_COST, UPPER_COST, LOWER_CAP, UPPER_CAP, OFFSET, STIFFNESS = range(8)


@kernel
def _power(x: float, p: float) -> float:
    return x if p == 1.0 else x**p


@kernel
def limits(table: Floats, k: int, beta: float, r: float) -> tuple[float, float]:
    """The values of row k below which beta should rise, and above which it should fall."""
    lower, upper = table[LOWER, k], table[UPPER, k]
    if beta != 0.0:
        side = 0 if beta > 0.0 else 1
        pull = 0.0
        if table[STIFFNESS, k] > 0.0:
            pull = table[STIFFNESS, k] * _power(abs(beta) / table[LOWER_COST + side, k], r - 1.0)
        lower = upper = upper + pull if side else lower - pull
    return (
        lower if beta < table[LOWER_CAP, k] else -np.inf,
        upper if beta > -table[UPPER_CAP, k] else np.inf,
    )


@entry
def slopes(
    table: Floats, r: float, rows: Ints, beta: Floats, values: Floats, rise: Floats, fall: Floats
) -> tuple[float, float]:
    """Fill in each row's `limits` less its entry of `values` = (K beta)[rows].

    Beta is optimal when rise <= offset b <= fall on every row. Returns the least and the greatest
    intercept b that the rows with an offset allow.
    """
    least, greatest = -np.inf, np.inf
    for i in range(len(rows)):
        k = rows[i]
        lower, upper = limits(table, k, beta[k], r)
        rise[i], fall[i] = lower - values[i], upper - values[i]
        s = table[OFFSET, k]
        if s != 0.0:
            a, b = rise[i] / s, fall[i] / s
            least, greatest = max(least, a if s > 0 else b), min(greatest, b if s > 0 else a)
    return least, greatest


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


def midpoint(least: float, greatest: float) -> float:
    """The middle of an interval; its finite end if it has one; otherwise zero."""
    ends = [end for end in (least, greatest) if abs(end) < np.inf]
    return sum(ends) / max(len(ends), 1)
