"""Draws a fit along one feature. Matplotlib is needed only here."""

from typing import Any

import numpy as np

from ipqp.native.jit import Floats
from svr.prior.constraint import Constraint
from svr.prior.demands import AtPoints, OverRegion
from svr.prior.estimator import PKSVR, dense
from svr.prior.inputs import Box, Inputs, per_row

CURVE_POINTS = 400
MOST_DATA = 2000
BAND = 0.018  # Of the height of the axes.


def plot_fit(
    model: PKSVR, X: Any, y: Any = None, feature: int | str = 0, at: Any = None, ax: Any = None
) -> Any:
    """Draw a fitted model along `feature`, with the data and the constraints. Returns the axes.

    There is a curve through each point of `at`, which by default is the median of X. Limits on
    values are lines or markers. A bar along the top shows where a slope or curvature is held.
    """
    if not isinstance(model, PKSVR):
        raise TypeError(f"plot_fit needs a PKSVR, not {type(model).__name__}")
    X = dense(model._validated(X))
    inputs = model._inputs(X, np.arange(len(X)))
    j = inputs.feature(feature)
    anchors = np.median(X, axis=0)[None] if at is None else inputs.points(at)
    heights = None if y is None else per_row(y, len(X), "y")
    ends = model.domain_[inputs.label(j)] if model.domain_ else (X[:, j].min(), X[:, j].max())
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots()[1]

    legend: dict[str, Any] = {}
    if heights is not None:
        some = slice(None, None, -(-len(X) // MOST_DATA))
        legend["data"] = ax.scatter(X[some, j], heights[some], s=10, color="0.7", linewidths=0)
    for anchor in anchors:
        points = np.tile(anchor, (CURVE_POINTS, 1))
        points[:, j] = np.linspace(ends[0], ends[1], CURVE_POINTS)
        (legend["PKSVR"],) = ax.plot(points[:, j], model._predicted(points), color="C0", zorder=3)
    bands = 0
    for number, finding in enumerate(model.constraint_report_):
        colour, label = f"C{1 + number % 9}", repr(finding.constraint)
        for demand in _demands(finding.constraint, inputs):
            if isinstance(demand, AtPoints):
                legend |= _mark(ax, demand, j, colour, label)
            elif isinstance(demand, OverRegion) and _crosses(demand.box, anchors, j):
                span = np.clip([demand.box.lower[j], demand.box.upper[j]], *ends)
                if demand.order and demand.feature == j:
                    bands += 1
                    rows = 1 - BAND * bands, 1 - BAND * (bands - 1)
                    legend[label] = ax.axvspan(*span, *rows, color=colour, alpha=0.6, linewidth=0)
                elif not demand.order and demand.mirror is None:
                    for limit in filter(np.isfinite, (demand.lower, demand.upper)):
                        (legend[label],) = ax.plot(span, [limit] * 2, color=colour, linewidth=2)
    ax.margins(y=0.05 + BAND * bands)

    # Names are the user's text, in which a dollar sign is not mathematics.
    ax.set_xlabel(inputs.names[j] if inputs.names else f"feature {j}", parse_math=False)
    ax.set_ylabel(str(getattr(y, "name", None) or "y"), parse_math=False)
    for text in ax.legend(legend.values(), legend, fontsize="small").get_texts():
        text.set_parse_math(False)
    return ax


def _demands(constraint: Constraint, inputs: Inputs) -> list[Any]:
    """None of them, if the constraint is tied to training rows that are not the rows drawn."""
    try:
        return constraint.demands(inputs)
    except ValueError:
        return []


def _crosses(box: Box, anchors: Floats, j: int) -> bool:
    points = anchors.copy()
    points[:, j] = box.clip(anchors)[:, j]
    return bool(box.contains(points).any())


def _mark(ax: Any, demand: AtPoints, j: int, colour: str, label: str) -> dict[str, Any]:
    (points, weights, _, order, _), lower, upper = demand
    entry = {}
    if weights is None and not order:
        kinds = (
            (lower == upper, lower, "D"),
            (lower < upper, lower, "^"),
            (lower < upper, upper, "v"),
        )
        for chosen, limit, marker in kinds:
            if (shown := chosen & np.isfinite(limit)).any():
                style = {"color": colour, "marker": marker, "s": 24, "zorder": 4}
                entry[label] = ax.scatter(points[shown, j], limit[shown], **style)
    return entry
