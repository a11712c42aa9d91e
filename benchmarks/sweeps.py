"""Checks a model's shape on dense lines through and beyond its data, using only `predict`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ipqp.native.jit import Floats
from svr import Bounds, Concave, Convex, Decreasing, Equals, Increasing

BEYOND = 0.25  # Of the domain's width, on each side.
ALONG = 100  # Points on a line, or 100 times as many if there is only one line.
SIGNS: dict[type, int] = {Increasing: 1, Convex: 1, Decreasing: -1, Concave: -1}


def worst(model: Any, constraints: Sequence[Any], X: Any, lines: int, domain: Any = None) -> float:
    """The largest violation, in the units of y, on this many lines for each feature named.

    For monotonicity that is the largest fall between two points of a line, and for curvature the
    largest distance from a chord. Curvature is checked inside `domain`, a pair of corners, and the
    rest beyond it too. By default it is the model's, or the box around X. `where` is not read.
    """
    names, data = list(getattr(X, "columns", [])), np.asarray(X, dtype=float)
    if domain is None:
        own = getattr(model, "domain_", None)
        domain = np.transpose(list(own.values())) if own else (data.min(axis=0), data.max(axis=0))
    (lower, upper), random, d = domain, np.random.default_rng(1), data.shape[1]
    lines, along = (1, 100 * ALONG) if d == 1 else (lines, ALONG)

    def predict(points: Floats) -> Floats:
        return model.predict(type(X)(points, columns=names) if names else points)

    def sweep(j: int, beyond: float) -> Floats:
        """A third of the lines go through rows of X. Many of the others lie on the box's faces."""
        shares = random.uniform(-BEYOND, 1 + BEYOND, (lines, d))
        anchors = lower + np.clip(shares, -beyond, 1 + beyond) * (upper - lower)
        anchors[::3] = data[random.choice(len(data), len(anchors[::3]))]
        points = np.repeat(anchors[:, None], along, axis=1)
        points[..., j] = lower[j] + np.linspace(-beyond, 1 + beyond, along) * (upper - lower)[j]
        return predict(points.reshape(-1, d)).reshape(lines, along)

    found = [0.0]
    for constraint in constraints:
        if isinstance(constraint, Equals):
            found.append(abs(predict(np.reshape(constraint.at, (-1, d))) - constraint.value).max())
        elif isinstance(constraint, Bounds):
            values = sweep(0, BEYOND)
            found += [] if constraint.lower is None else [constraint.lower - values.min()]
            found += [] if constraint.upper is None else [values.max() - constraint.upper]
        else:
            for key in np.atleast_1d(constraint.features):
                j, sign = names.index(key) if names else key, SIGNS[type(constraint)]
                if isinstance(constraint, Increasing | Decreasing):
                    values = sign * sweep(j, BEYOND)
                    found.append((np.maximum.accumulate(values, axis=1) - values).max())
                else:
                    found.append(_bulge(sign * sweep(j, 0.0)))
    return float(max(found))


def _bulge(values: Floats) -> float:
    """How far the lines rise above the middles of their chords."""
    spans = np.unique(np.geomspace(1, (values.shape[1] - 1) // 2, 30).astype(int))
    return max(
        (values[:, k:-k] - (values[:, 2 * k :] + values[:, : -2 * k]) / 2).max() for k in spans
    )
