"""Checks a caller's rows, fuses the identical ones, and packs them for `conditions`."""

from typing import NoReturn

import numpy as np

from ipqp.native.jit import Floats, Ints
from ipqp.tube.conditions import (
    LOWER,
    LOWER_CAP,
    LOWER_COST,
    OFFSET,
    SNAP,
    STIFFNESS,
    UPPER,
    UPPER_CAP,
    UPPER_COST,
    complete,
    snap,
)
from ipqp.tube.duplicates import first_copies
from ipqp.tube.gram import Gram
from ipqp.tube.problem import ConflictError, Loss, Rows

LIMITS = slice(LOWER, UPPER + 1)
COSTS = slice(LOWER_COST, UPPER_COST + 1)
CAPS = slice(LOWER_CAP, UPPER_CAP + 1)
SIGNS = np.array([[1.0], [-1.0]])  # beta = alpha - alpha*
GIVEN = LOWER, UPPER, LOWER_COST, UPPER_COST, OFFSET


class Table:
    """A problem's rows in standard form.

    `lines` is the table of `conditions` and `r` the power in its I(a). The limits are measured from
    the intercept `shift`, so that a large constant in the targets costs no accuracy, and `spread`
    is their typical size. The first of some identical rows carries all their costs; the rest, none.
    """

    def __init__(self, gram: Gram, rows: Rows, loss: Loss) -> None:
        n = gram.size
        self.lines = lines = np.empty((STIFFNESS + 1, n))
        for name, line, field in zip(Rows._fields, GIVEN, rows, strict=True):
            if np.shape(field) != (n,):
                raise ValueError(f"{name} must have shape {(n,)}, not {np.shape(field)}")
            lines[line] = field
        self.stiffness, self.r, capped = _shape(loss)
        lossy = n if loss.rows is None else int(loss.rows)
        facts = complete(lines, self.stiffness, lossy, capped)
        valid, self.has_hard, self.has_intercept, self.plain, self.shift, self.spread, cost = facts
        if not valid:
            _complain(Rows(*map(np.asarray, rows)))
        self.unit = min(self.spread * cost, self.spread * self.spread, 1.0)  # Of the objective.

        self._first: Ints | None = None
        if gram.first_copy is not None:
            self._fuse(gram.first_copy)
        self.live = (lines[LOWER_CAP] + lines[UPPER_CAP]).nonzero()[0]  # The rows that can move.

    def _fuse(self, points: Ints) -> None:
        lines = self.lines
        names = np.where(np.isinf(lines[COSTS]).any(axis=0), -1 - np.arange(len(points)), points)
        self._first = first = first_copies(
            np.column_stack([names, lines[[LOWER, UPPER, OFFSET, STIFFNESS]].T])
        )
        own = lines[COSTS].copy()
        for line in (LOWER_COST, UPPER_COST, LOWER_CAP, UPPER_CAP):
            lines[line] = np.bincount(first, lines[line], len(first))
        self._own, self._total = own, lines[COSTS][:, first]

    def split(self, beta: Floats) -> Floats:
        """Share each fused coefficient among its rows, in proportion to their costs."""
        if self._first is None:
            return beta
        beta = beta[self._first]
        own, total = (np.where(beta > 0, *costs) for costs in (self._own, self._total))
        shared = own != total
        beta[shared] = beta[shared] / total[shared] * own[shared]
        return beta

    def adopt(self, start: Floats | None) -> Floats:
        """Coefficients near `start` that are within their caps and meet the equality."""
        lines, n = self.lines, self.lines.shape[1]
        if start is None:
            return np.zeros(n)
        beta = np.array(start, dtype=np.float64)
        if beta.shape != (n,) or not np.isfinite(beta).all():
            raise ValueError(f"start must be {n} finite numbers")
        if self._first is not None:
            beta = np.bincount(self._first, beta, n).astype(np.float64, copy=False)
        snap(lines, beta)
        terms = lines[OFFSET] * beta
        surplus = terms.sum()
        if abs(surplus) > SNAP * abs(terms).sum():
            _give_up(beta, terms * np.sign(surplus), abs(surplus))
        return beta

    def within(self, budget: float, beta: Floats) -> Floats:
        """Coefficients near `beta` whose sizes sum to at most `budget`, and keep the equality."""
        size = abs(beta).sum()
        if size <= budget * (1 + SNAP):
            return beta
        if not (self.lines[OFFSET] == 1).all():
            return beta * (budget / size)
        beta = beta.copy()
        for sign in (1.0, -1.0):
            _give_up(beta, sign * beta, (size - budget) / 2)
        return beta

    def widened(self, amount: float) -> Floats:
        """The table with every row's limits moved apart by `amount` on each side."""
        if not amount:
            return self.lines
        lines = self.lines.copy()
        lines[LIMITS] -= SIGNS * amount
        return lines


def _give_up(beta: Floats, terms: Floats, amount: float) -> None:
    """Take `amount` off the positive `terms`, smallest first, so that few rows leave their caps."""
    givers = np.flatnonzero(terms > 0)
    givers = givers[np.argsort(terms[givers], kind="stable")]
    beta[givers] *= np.clip((np.cumsum(terms[givers]) - amount) / terms[givers], 0.0, 1.0)


def _complain(rows: Rows) -> NoReturn:
    if not ((rows.cost_lower >= 0) & (rows.cost_upper >= 0)).all():
        raise ValueError("costs must not be negative or NaN")
    if not np.isfinite(rows.offset).all():
        raise ValueError("offsets must be finite")
    hard = np.isinf(rows.cost_lower) & np.isinf(rows.cost_upper)
    crossed = np.flatnonzero(hard & (rows.lower > rows.upper))
    if len(crossed):
        raise ConflictError(crossed[:1], np.zeros(1))
    raise ValueError("each row needs lower <= upper, lower < inf and upper > -inf, and no NaN")


def _shape(loss: Loss) -> tuple[float, float, bool]:
    """A loss's stiffness, its power r in the dual, and whether costs cap the coefficients."""
    match loss.name:
        case "linear":
            return 0.0, 2.0, True
        case "squared":
            return 0.5, 2.0, False
        case "huber" if 0 < loss.delta < np.inf:
            return float(loss.delta), 2.0, True
        case "power" if 1 < loss.power < np.inf:
            return 1.0, loss.power / (loss.power - 1.0), False
    raise ValueError(
        f'the loss must be "linear", "squared", "huber" with delta > 0 or "power" with power > 1, '
        f"not {loss}"
    )
