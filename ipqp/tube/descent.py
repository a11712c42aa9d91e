"""Finds the low points of a function on a box, from many starts at once.

Each start follows the projected gradient with the step of Barzilai and Borwein (1988). Distances
are in units of `scale`, the length over which the function changes along each axis.
"""

from collections.abc import Callable

import numpy as np

from ipqp.native.jit import Floats, Ints, entry

FIRST_STEP = 0.2
LONGEST_STEP = 0.6
# Columns of a path's state.
VALUE, BEST, RATE, HOPE = range(4)


def descend(
    function: Callable[[Floats], Floats],
    starts: Floats,
    box: tuple[Floats, Floats],
    scale: Floats,
    *,
    widths: tuple[int, ...],
    resolution: float,
    level: float,
    reach: float,
) -> tuple[Floats, Floats]:
    """The lowest point on each path that was followed, and the values there.

    `function` maps points to rows that hold the value and then the gradient. Step k follows at most
    `widths[k]` paths, those whose tangents fall lowest within `reach`. A path ends when its step is
    under `resolution`, or when that tangent stays above both `level` and the lowest value seen.
    """
    trials = np.array(starts, order="C")
    points, slopes, best = np.empty((3, *trials.shape))
    state = np.full((len(trials), 4), np.inf)
    live = np.arange(len(trials))
    limits = np.array([*box, scale])
    for count in (*widths, 0):
        found = function(trials[live])
        live = _advance(found, live, trials, points, slopes, best, state, limits, resolution, reach)
        live = live[state[live, HOPE] < max(level, state[:, BEST].min())]
        if len(live) > count:
            live = live[np.argpartition(state[live, HOPE], count)[:count]]
        if not len(live):
            break
    return best, state[:, BEST]


@entry
def _advance(
    found: Floats,
    live: Ints,
    trials: Floats,
    points: Floats,
    slopes: Floats,
    best: Floats,
    state: Floats,
    limits: Floats,
    resolution: float,
    reach: float,
) -> Ints:
    """Take in the function at the live paths' trials, propose the next, and return who goes on."""
    lower, upper, scale = limits[0], limits[1], limits[2]
    d, going = len(scale), 0
    remaining = np.empty_like(live)
    for i, path in enumerate(live):
        x, g, trial, own, value = points[path], slopes[path], trials[path], state[path], found[i, 0]
        fresh = own[VALUE] == np.inf
        ss = sy = fall = 0.0
        for k in range(0 if fresh else d):
            s = trial[k] - x[k]
            ss, sy, fall = (
                ss + (s / scale[k]) ** 2,
                sy + s * (found[i, 1 + k] - g[k]),
                fall - s * g[k],
            )
        rise = value - own[VALUE]
        if rise > fall:  # Far past the bottom: go back, to the lowest point of the parabola.
            own[RATE] *= max(0.5 * fall / (rise + fall), 0.1)
        else:
            own[VALUE], own[RATE] = value, ss / sy if sy > 0 else np.inf
            for k in range(d):
                x[k], g[k] = trial[k], found[i, 1 + k]
        if value < own[BEST]:
            own[BEST] = value
            for k in range(d):
                best[path, k] = trial[k]

        steepness = 0.0
        for k in range(d):
            if x[k] > lower[k] if g[k] > 0 else x[k] < upper[k]:
                steepness += (g[k] * scale[k]) ** 2
        steepness = np.sqrt(steepness)
        if not steepness > 0:
            continue
        own[HOPE] = own[VALUE] - reach * steepness
        own[RATE] = min(own[RATE], (FIRST_STEP if fresh else LONGEST_STEP) / steepness)
        for k in range(d):
            trial[k] = min(max(x[k] - own[RATE] * g[k] * scale[k] ** 2, lower[k]), upper[k])
        if own[RATE] * steepness > resolution:
            remaining[going] = path
            going += 1
    return remaining[:going]


@entry
def separated(points: Floats, radius: float, limit: int) -> Ints:
    """The first `limit` points that lie over `radius` from every point chosen before them."""
    d, count = points.shape[1], 0
    chosen = np.empty(min(limit, len(points)), np.int64)
    kept = np.empty((d, len(chosen)))
    squares = np.empty(len(chosen))
    for i in range(len(points)):
        if count == len(chosen):
            break
        for j in range(count):
            squares[j] = 0.0
        for k in range(d):
            for j in range(count):
                squares[j] += (kept[k, j] - points[i, k]) ** 2
        near = 0
        for j in range(count):
            near += squares[j] <= radius * radius
        if not near:
            for k in range(d):
                kept[k, count] = points[i, k]
            chosen[count] = i
            count += 1
    return chosen[:count]
