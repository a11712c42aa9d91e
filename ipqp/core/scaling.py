"""Natural units for every entry and for the objective.

A Newton step does not depend on diagonal scaling. Only the start, the regularisation and the norms
do, so they are written in these units and the data itself is never scaled or copied.
"""

import numpy as np

from ipqp.core.rows import column, row, row_dot
from ipqp.core.state import LOOSE, Entries, Info, Problem, System
from ipqp.native.hints import inlined
from ipqp.native.jit import kernel

BADLY_SCALED = 4.0  # The root mean square of the columns' logarithms, to base 2.
MOST_LOGARITHMIC_SWEEPS, MOST_SWEEPS = 40, 2
OUTLIER = 30.0  # Times the geometric mean.
MOST_SLACK = 100.0  # How much larger x may be taken to be than its limits force it to be.


@kernel
def _log2(value: float, shift: float) -> float:
    """Roughly, from the bits of the float. Zero for a zero, which has no say."""
    inlined()
    bits = np.float64(np.float64(abs(value)).view(np.int64))
    return bits * 2.0**-52 - 1023 + shift if value else 0.0


@kernel
def _exp2(power: float) -> float:
    inlined()
    return np.int64((power + 1023) * 2.0**52).view(np.float64)


@kernel
def equilibrate(problem: Problem, e: Entries, system: System) -> None:
    """Ruiz's iteration (2001), with the mean size of a row's nonzeros as its norm.

    Unlike the largest entry, the mean leads to one fixed point whatever the caller's units. q and
    sqrt(diag P) count as two more rows. The latter stands in for P, as |P_ij|^2 <= P_ii P_jj, and
    so has about the weight of the rest of its column.
    """
    n, N, C, q = len(problem.q), len(e.unit), problem.C, problem.q
    unit, total, count, root, weight = e.unit, system.rhs, system.pull, system.weight, system.theta
    slopes = curves = 0.0
    for j in range(n):
        root[j] = np.sqrt(max(problem.diagonal[j], 0.0))
        count[j] = (q[j] != 0.0) + (root[j] != 0.0)
        slopes += q[j] != 0.0
        curves += root[j] != 0.0
    for k in range(n, N):
        values, columns = row(C, k - n)
        nonzeros = 0.0
        for t in range(len(values) if e.kind[k] != LOOSE else 0):
            count[column(columns, t)] += values[t] != 0.0
            nonzeros += values[t] != 0.0
        count[k] = nonzeros
    for j in range(n):
        weight[j] = max(1.0, 0.5 * count[j])
        count[j] += (weight[j] - 1.0) * (root[j] != 0.0)

    _level(problem, e, system, max(slopes, 1.0), max(curves, 1.0))
    for _ in range(MOST_SWEEPS):
        slope = curve = 1e-300
        for j in range(n):
            slope += abs(q[j]) * unit[j]
            curve += root[j] * unit[j]
        for j in range(n):
            total[j] = abs(q[j]) * (slopes / slope) + weight[j] * root[j] * (curves / curve)
        for k in range(n, N):
            size = row_dot(C, k - n, unit)[1]
            unit[k] = size / max(count[k], 1.0) if size > 0.0 else 1.0
            values, columns = row(C, k - n)
            inverse = 1.0 / unit[k]
            for t in range(len(values) if count[k] else 0):
                total[column(columns, t)] += abs(values[t]) * inverse
        change = 1.0
        for j in range(n):
            if total[j] > 0.0:
                ratio = count[j] / (total[j] * unit[j])
                change = max(change, ratio, 1.0 / ratio)
                unit[j] *= ratio
        if change < 1.5:
            break


@kernel
def _level(problem: Problem, e: Entries, system: System, slopes: float, curves: float) -> None:
    """Give the variables their first units.

    Means of badly scaled data see only its largest entries, and take many sweeps. Means of the
    logarithms (Curtis and Reid 1972) do not, but give tiny entries too much say in good data.
    """
    n, q, level = len(problem.q), problem.q, system.d
    total, count, root, weight = system.rhs, system.pull, system.weight, system.theta
    for j in range(n):
        level[j], e.unit[j] = 0.0, 1.0
    for sweep in range(MOST_LOGARITHMIC_SWEEPS):
        slope = curve = change = spread = 0.0
        for j in range(n):
            slope += _log2(q[j], level[j])
            curve += _log2(root[j], level[j])
        for j in range(n):
            total[j] = _log2(q[j], -slope / slopes) + weight[j] * _log2(root[j], -curve / curves)
        for k in range(n, len(count)):
            values, columns = row(problem.C, k - n)
            mean, stored = 0.0, len(values) if count[k] else 0
            for t in range(stored):
                mean += _log2(values[t], level[column(columns, t)])
            mean /= count[k]
            for t in range(stored):
                total[column(columns, t)] += _log2(values[t], -mean)
        for j in range(n):
            new = -total[j] / max(count[j], 1.0)
            change, level[j] = max(change, abs(new - level[j])), new
            spread += new * new
        if sweep == 0 and spread < n * BADLY_SCALED**2:
            return
        if change < 0.3:
            break
    for j in range(n):
        e.unit[j] = _exp2(level[j])


@kernel
def gauge(problem: Problem, e: Entries, info: Info) -> None:
    """Fix what equilibration leaves open: the common size of the entries, and the objective's."""
    n, N = len(problem.q), len(e.unit)
    # A limit that keeps an entry from zero shows how large x must be. The others only hint at how
    # large it may be, and are often a stand-in for infinity, so they get a geometric mean.
    forced = forcing = hinted = hints = 0.0
    for plausible in (1e10, np.inf):
        for k in range(N):
            lo, hi = e.lo[k], e.hi[k]
            limit = max(lo, -hi)
            nearest = limit if limit > 0.0 else min(-lo if lo else np.inf, hi if hi else np.inf)
            if e.kind[k] == LOOSE or not 1.0 / plausible < nearest < plausible:
                continue
            if limit > 0.0:
                forced += _log2(nearest / e.unit[k], 0.0)
                forcing += 1.0
            else:
                hinted += _log2(nearest / e.unit[k], 0.0)
                hints += 1.0
        if forcing or hints:
            break
    least = 0.0
    if forcing:
        # A part that no row or cost ties to the rest has arbitrary units, so outliers are capped.
        cap, least = OUTLIER * _exp2(forced / forcing), 0.0
        for k in range(N):
            limit = max(e.lo[k], -e.hi[k], 0.0)
            e.unit[k] = max(e.unit[k], limit / cap)
            least += limit / (e.unit[k] * forcing)
    slope = curve = slopes = curves = 0.0
    for j in range(n):
        slope += abs(problem.q[j]) * e.unit[j]
        curve += abs(problem.diagonal[j]) * e.unit[j] ** 2
        slopes += problem.q[j] != 0.0
        curves += problem.diagonal[j] != 0.0
    slope, curve = slope / max(slopes, 1.0), curve / max(curves, 1.0)

    size = _exp2(hinted / hints) if hints else np.inf
    if slope > 0.0 and curve > 0.0:
        size = min(size, slope / curve * (n / curves))
    if forcing:
        size = min(max(size, least), MOST_SLACK * least) if size < np.inf else least
    elif size == np.inf:
        size = 1.0
    for k in range(N):
        e.unit[k] *= size
    cost = (slope + curve * size) * size
    info.definite = curves == n
    info.cost = cost if cost > 0.0 else 1.0
