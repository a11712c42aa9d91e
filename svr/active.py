"""Active learning: which rows are most worth labelling (Tong and Koller 2001)."""

import copy
from typing import Any

import numpy as np

from ipqp import tube
from svr import pairs
from svr.base import Training
from svr.classification import SVC, Pair
from svr.kernels import Floats, count
from svr.pairs import Ints

STRATEGIES = ("simple", "maxmin", "ratio")


def query(
    model: SVC, X: Any, y: Any, pool: Any, strategy: str = "simple", sample_weight: Any = None
) -> Ints:
    """The positions of the rows of `pool`, with the one whose label would tell the most first.

    A copy of `model` is fitted to the labelled X and y, from the model's own fit if it has one.
    "simple" prefers rows near the boundary. The others refit with the row labelled each way, which
    gives two margins: "maxmin" prefers the smaller to be large, and "ratio" the two to be alike.
    Ties go to the row nearer the boundary.

    With over two classes, a row is judged in the pair of its two leading classes, and in units of
    that pair's margin.
    """
    if not isinstance(model, SVC):
        raise TypeError(f"query needs an svr.SVC, not {type(model)}")
    if strategy not in STRATEGIES:
        raise ValueError(f"strategy must be one of {STRATEGIES}, not {strategy!r}")
    if strategy != "simple" and (model._precomputed or model.rank is not None):
        raise ValueError(f"strategy {strategy!r} needs rank=None, and no precomputed kernel")
    model = copy.copy(model).set_params(warm_start=True)
    model._validate_params()
    data = model._training(X, y, sample_weight)
    if not count(pool):
        return np.zeros(0, np.int64)
    model._train(data)
    Z = model._scaled(model._validated(pool))
    values, k = model._evaluate(Z), len(model.classes_)

    leaders = np.sort(np.argsort(-pairs.scores(values, k), axis=1, kind="stable")[:, :2], axis=1)
    values = values[np.arange(len(values)), pairs.numbers(k)[leaders[:, 0], leaders[:, 1] - 1]]
    if strategy == "simple":
        return np.argsort(abs(values), kind="stable")
    margins = np.empty((len(values), 2))
    wanted = np.unique(leaders, axis=0)
    for classes, pair in zip(wanted, model._pairs(data, wanted), strict=True):
        own = np.flatnonzero((leaders == classes).all(axis=1))
        margins[own] = _margins(model, data, pair, classes, tube.pick(Z, own), values[own])
    least, most = margins.min(axis=1), margins.max(axis=1)
    if strategy == "ratio":
        least = np.divide(least, most, out=np.ones(len(least)), where=least < most)
    return np.lexsort([abs(values), -least])


def _margins(
    model: SVC, data: Training, pair: Pair, classes: Ints, Z: Any, values: Floats
) -> Floats:
    """The margin 1 / |w| of two classes after each row of Z joins each, over its size before."""
    beta, points = model._last(data)[pair.places], tube.pick(data.X, pair.members)
    labelled = tube.stored(pair.gram)
    square = beta @ labelled.product(beta)
    added = model._rows(classes, np.ones(2), classes[0])
    problems = [tube.Rows.join(pair.rows, added.take([side])) for side in range(2)]
    squares, start = np.full((len(values), 2), square), np.append(beta, 0.0)
    for i, corner in enumerate(data.kernel.diagonal(Z)):
        cross = data.kernel.matrix(tube.pick(Z, np.array([i])), points)
        gram = tube.BorderedGram(labelled, cross, np.array([[corner]]))
        # A row that is beyond its margin already changes nothing.
        for side in np.flatnonzero((values[i] < added.lower) | (values[i] > added.upper)):
            try:
                fit = model._solve(gram, problems[side], start=start, verbose=False)
                squares[i, side] = fit.beta @ (fit.values - fit.intercept)
            except tube.ConflictError:  # With C = inf, no margin is left.
                squares[i, side] = np.inf
    with np.errstate(divide="ignore"):
        return np.sqrt((square if square > 0 else 1.0) / np.maximum(squares, 0.0))
