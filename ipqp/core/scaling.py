"""Natural units for every entry and for the objective.

A Newton step does not depend on diagonal scaling. Only the start, the regularisation and the norms
do, so they are written in these units and the data itself is never scaled or copied.
"""

import numpy as np

from ipqp.core.rows import column, row, row_dot
from ipqp.core.state import LOOSE, Entries, Info, Problem, System
from ipqp.native.jit import kernel


@kernel
def _log2(value: float, shift: float) -> float:
    return np.float64(abs(value)).view(np.int64) * 2.0**-52 - 1023 + shift if value else 0.0


@kernel
def equilibrate(problem: Problem, e: Entries, system: System, info: Info) -> None:
    """Ruiz's iteration (2001), with the mean size of a row's nonzeros as its norm.

    Unlike the largest entry, the mean leads to one fixed point whatever the caller's units. q and
    sqrt(diag P) count as two more rows. The latter stands in for P, as |P_ij|^2 <= P_ii P_jj.
    """
    n, N = len(problem.q), len(e.unit)
    unit, total, count, root = e.unit, system.rhs, system.pull, system.weight
    for k in range(N):
        unit[k], count[k] = 1.0, 0.0
    slopes = curves = 0.0
    for j in range(n):
        root[j] = np.sqrt(max(problem.diagonal[j], 0.0))
        count[j] = (problem.q[j] != 0.0) + (root[j] != 0.0)
        slopes += problem.q[j] != 0.0
        curves += root[j] != 0.0
    for k in range(n, N):
        values, columns = row(problem.C, k - n)
        nonzeros = 0.0
        for t in range(len(values) if e.kind[k] != LOOSE else 0):
            count[column(columns, t)] += values[t] != 0.0
            nonzeros += values[t] != 0.0
        count[k] = nonzeros

    weight = system.theta
    for j in range(n):
        weight[j] = max(1.0, info.u[13] * count[j])
        count[j] += (weight[j] - 1.0) * (root[j] != 0.0)
    level = system.d
    for j in range(n):
        level[j] = 0.0
    for sweep in range(int(info.u[21])):
        slope = curve = 0.0
        for j in range(n):
            slope += _log2(problem.q[j], level[j])
            curve += _log2(root[j], level[j])
        slope, curve = slope / max(slopes, 1.0), curve / max(curves, 1.0)
        for j in range(n):
            total[j] = _log2(problem.q[j], -slope) + weight[j] * _log2(root[j], -curve)
        for k in range(n, N):
            if count[k] > 0.0:
                values, columns = row(problem.C, k - n)
                mean = 0.0
                for t in range(len(values)):
                    mean += _log2(values[t], level[column(columns, t)])
                mean /= count[k]
                for t in range(len(values)):
                    total[column(columns, t)] += _log2(values[t], -mean)
        change = spread = 0.0
        for j in range(n):
            new = -total[j] / max(count[j], 1.0)
            change, level[j] = max(change, abs(new - level[j])), new
            spread += new * new
        if sweep == 0 and np.sqrt(spread / n) < info.u[23]:
            for j in range(n):
                level[j] = 0.0
            break
        if change < info.u[22]:
            break
    for j in range(n):
        unit[j] = np.int64((level[j] + 1023) * 2.0**52).view(np.float64)
    for k in range(n, N):
        if count[k] > 0.0:
            unit[k] = row_dot(problem.C, k - n, unit)[1] / count[k]
    for _ in range(int(info.t[0])):
        slope = curve = 1e-300
        for j in range(n):
            slope += abs(problem.q[j]) * unit[j]
            curve += root[j] * unit[j]
        for j in range(n):
            total[j] = abs(problem.q[j]) * (slopes / slope) + weight[j] * root[j] * (curves / curve)
        for k in range(n, N):
            if count[k] > 0.0:
                unit[k] = row_dot(problem.C, k - n, unit)[1] / count[k]
                values, columns = row(problem.C, k - n)
                inverse = 1.0 / unit[k]
                for t in range(len(values)):
                    total[column(columns, t)] += abs(values[t]) * inverse
        change = 1.0
        for j in range(n):
            if total[j] > 0.0:
                ratio = count[j] / (total[j] * unit[j])
                change = max(change, ratio, 1.0 / ratio)
                unit[j] *= ratio ** info.u[14]
        if change < info.t[1]:
            break
    for k in range(n, N):
        if count[k] == 0.0:
            size = row_dot(problem.C, k - n, unit)[1]
            unit[k] = size if size > 0.0 else 1.0


@kernel
def gauge(problem: Problem, e: Entries, info: Info) -> None:
    """Fix what equilibration leaves open: the common size of the entries, and the objective's."""
    n, N = len(problem.q), len(e.unit)
    # A limit that keeps an entry from zero shows how large x must be. The others only hint at how
    # large it may be, and are often a stand-in for infinity, so they get a geometric mean. The
    # bits of a float are close enough to its logarithm for that.
    forced = forcing = bits = hints = 0.0
    for plausible in (1e10, np.inf):
        for k in range(N):
            lo, hi = e.lo[k], e.hi[k]
            limit = max(lo, -hi)
            nearest = limit if limit > 0.0 else min(-lo if lo else np.inf, hi if hi else np.inf)
            if e.kind[k] == LOOSE or not 1.0 / plausible < nearest < plausible:
                continue
            if limit > 0.0:
                forced += nearest / e.unit[k]
                forcing += 1.0
            else:
                bits += np.float64(nearest / e.unit[k]).view(np.int64)
                hints += 1.0
        if forcing or hints:
            break
    slope = curve = slopes = curves = 0.0
    for j in range(n):
        slope += abs(problem.q[j]) * e.unit[j]
        curve += abs(problem.diagonal[j]) * e.unit[j] ** 2
        slopes += problem.q[j] != 0.0
        curves += problem.diagonal[j] != 0.0
    slope, curve = slope / max(slopes, 1.0), curve / max(curves, 1.0)

    size = np.int64(bits / hints).view(np.float64) if hints else np.inf
    if slope > 0.0 and curve > 0.0:
        size = min(size, slope / curve * (n / curves) ** info.u[20])
    if forcing:
        least = forced / forcing
        size = min(max(size, least), info.t[2] * least) if size < np.inf else least
    elif size == np.inf:
        size = 1.0
    for k in range(N):
        e.unit[k] *= size
    cost = (slope + curve * size) * size
    info.quadratic = curve > 0.0
    info.cost = cost if cost > 0.0 else 1.0
