"""Chooses which rows stand for a demand, from one solve to the next."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ipqp import tube
from ipqp.native.jit import Floats
from svr.prior.certify import MOST_FEATURES, certify
from svr.prior.demands import AtPoints, Functionals, OverRegion
from svr.prior.inputs import Box
from svr.prior.search import QUICK, THOROUGH, Search, grid, slack
from svr.prior.space import Function, Space

ALL_AT_ONCE = 512  # Up to this many rows at points are posed without waiting to see them broken.
POINT_TOLERANCE = 1e-8
SOFT_POINTS = 1024
ROUNDING = 1e-12  # Of a limit.


class Policy(NamedTuple):
    """Violations and margins are in the demand's `unit`; `spacing` is in the search's lengths."""

    tolerance: float
    margin: float  # New rows are tightened by this at first.
    widest: float
    budget: float  # The share of the objective that margins may cost.
    spacing: float
    batch: int
    sliver: float  # Its share of the domain's width.


FEW_FEATURES = Policy(1e-7, 2e-5, 1e-2, 1e-3, 0.02, 256, 1e-4)
MANY_FEATURES = Policy(5e-4, 1e-2, 1e-1, 5e-2, 0.3, 256, 5e-3)
WIDENING = 1.3
OVERSHOOT = 3.0
PATIENCE = 2
LEEWAY = 0.1
NEAR = 0.5
GIVE = 0.5  # The share of the tolerance by which a limit may be relaxed.


def policy(box: Box) -> Policy:
    return FEW_FEATURES if np.count_nonzero(box.width) <= MOST_FEATURES else MANY_FEATURES


class Setting(NamedTuple):
    """What every demand of one fit shares."""

    space: Space
    domain: Box
    data: Floats
    spread: float  # The standard deviation of y.


class Trial(NamedTuple):
    """The outcome of one solve."""

    function: Function
    norm: float
    objective: float


class Posed(ABC):
    """The rows of one demand that are in the problem now, and their multipliers `beta`."""

    rows: AtPoints
    beta: Floats
    held = "at points"
    searches = False
    lean = 0.0  # The margin, with its sign, that the fit's trend should have in this derivative.
    leeway = np.inf  # If finite, rough solves may serve, whose scaled rows are out by this much.

    def __init__(self, setting: Setting, feature: int, order: int, cost: float) -> None:
        self.cost, self.feature, self.order = cost, feature, order
        self._step = setting.space.lengths(setting.domain)[feature]
        # A violation of one unit, all across the domain, would put f out by `spread`.
        width = setting.domain.width[feature] or setting.space.scale[feature]
        self.unit = setting.spread * (1, 1 / width, 8 / width**2)[order]

    def scaled(self) -> tuple[Functionals, Floats]:
        """The rows' functionals at about the size of a sample's, and the factor of each."""
        rows = self.rows.functionals._replace(step=self._step)
        scales = np.full(rows.size, self._step**self.order)
        if rows.weights is None or not rows.weights.nnz:
            return rows, scales
        weights, largest = rows.weights.copy(), np.zeros(rows.size)
        owners = np.repeat(np.arange(rows.size), np.diff(weights.indptr))
        np.maximum.at(largest, owners, abs(weights.data))
        largest[largest == 0] = 1.0
        weights.data /= largest[owners]
        return rows._replace(weights=weights), scales / largest

    @abstractmethod
    def accepts(self, trial: Trial) -> bool:
        """Whether a quick look finds no need for other rows."""

    def confirms(self, trial: Trial) -> bool:
        """Whether a close look agrees."""
        return True

    @abstractmethod
    def revise(self) -> None:
        """Change the rows by what the last look found."""

    def loosen(self) -> bool:
        """Take back any tightening of the rows. Returns whether there was some."""
        return False

    def give_way(self) -> bool:
        """Relax the rows within the tolerance. Returns whether that is new."""
        return False

    @abstractmethod
    def worst(self, function: Function) -> tuple[float, Floats]:
        """The least slack, which is negative for a violation, and where it is."""


class PosedPoints(Posed):
    """A finite set of rows. Of a large one, only the rows that have been broken are posed."""

    def __init__(self, demand: AtPoints, cost: float, setting: Setting) -> None:
        functionals = demand.functionals
        super().__init__(setting, functionals.feature, functionals.order, cost)
        self._all = self.rows = demand
        self._chosen = np.arange(functionals.size)
        self.beta = np.zeros(functionals.size)
        self._tolerances = POINT_TOLERANCE * self.unit * self._step**self.order / self.scaled()[1]
        self._broken = self._chosen[:0]
        if functionals.size > ALL_AT_ONCE:
            self._chosen, self.beta = self._chosen[:0], self.beta[:0]
            self._pose()

    def _pose(self) -> None:
        (functionals, lower, upper), chosen = self._all, self._chosen
        self.rows = AtPoints(functionals.take(chosen), lower[chosen], upper[chosen])

    def _slacks(self, function: Function) -> Floats:
        values = function.apply(self._all.functionals)
        return np.minimum(values - self._all.lower, self._all.upper - values)

    def accepts(self, trial: Trial) -> bool:
        self._broken = self._broken[:0]
        if len(self._chosen) < len(self._tolerances):
            excess = -self._slacks(trial.function) / self._tolerances
            excess[self._chosen] = 0
            self._broken = np.argsort(-excess, kind="stable")[: np.count_nonzero(excess > 1)]
        return not len(self._broken)

    def revise(self) -> None:
        # The worst rows tend to be neighbours, so the new ones are spread over all the broken.
        stride = -(-len(self._broken) // max(ALL_AT_ONCE // 2, len(self._chosen) // 2))
        if stride:
            new = self._broken[::stride]
            self._chosen = np.concatenate([self._chosen, new])
            self.beta = np.concatenate([self.beta, np.zeros(len(new))])
            self._pose()

    def worst(self, function: Function) -> tuple[float, Floats]:
        slacks = self._slacks(function)
        return float(slacks.min()), self._all.functionals.location(int(slacks.argmin()))


class PosedSoftRegion(PosedPoints):
    """Evenly spread points, which share the penalty so that it prices the mean violation."""

    def __init__(self, region: OverRegion, cost: float, setting: Setting) -> None:
        box, dimension = region.box, int(np.count_nonzero(region.box.width))
        if dimension <= MOST_FEATURES:
            side = ALL_AT_ONCE // 2 if dimension < 2 else SOFT_POINTS**0.5
            points = grid(box, np.full(len(box.lower), side))
        else:
            points = box.spread(SOFT_POINTS)
        lower, upper = (np.full(len(points), limit) for limit in (region.lower, region.upper))
        super().__init__(AtPoints(region.at(points), lower, upper), cost / len(points), setting)
        self._region = region
        self._search = Search(region, setting.space.lengths(setting.domain), setting.data)

    def worst(self, function: Function) -> tuple[float, Floats]:
        least, place = super().worst(function)
        if self._region.mirror is not None:
            return least, place
        points, slacks = self._search.run(function, THOROUGH, place[None], -np.inf)
        return (float(slacks[0]), points[0]) if slacks[0] < least else (least, place)


class PosedRegion(Posed):
    """Rows at the worst points found so far, for a hard demand over a region.

    Between rows that sit exactly on the limit the fit sags below it, and more rows cure that only
    slowly. So each row is tightened by a margin, which widens while the search goes on. Near a
    point where another constraint pins the fit to the limit, a margin could be met only by bending
    the fit. So it is at most a few times the violation that the row cures, and it is cut back when
    the multipliers show that it costs too much.
    """

    held = "unfinished"
    searches = True

    def __init__(self, region: OverRegion, seeds: Floats, opposed: bool, setting: Setting) -> None:
        """`opposed` is whether another demand limits the same derivative from the other side."""
        super().__init__(setting, region.feature, region.order, np.inf)
        self._policy, self._laxity = policy(region.box), 0.0
        if region.sliver:
            self._laxity = GIVE * self._policy.tolerance * self.unit / self._policy.sliver
        region = region._replace(
            lower=region.lower - self._laxity, upper=region.upper + self._laxity
        )
        self._region, self._give = region, 0.0
        self._search = Search(region, setting.space.lengths(setting.domain), setting.data)
        size = max((abs(v) for v in (region.lower, region.upper) if np.isfinite(v)), default=0.0)
        self._tolerance = max(self._policy.tolerance * self.unit, ROUNDING * size)
        self._widest = min(self._policy.widest * self.unit, (region.upper - region.lower) / 4)
        if region.sliver:
            self._widest = min(self._widest, self._laxity / 2)
        self._widest /= max(region.order, 1)  # A margin on curvature biases the fit more.
        self._flat = setting.space.degree - region.order <= 1  # Then the worst point is a vertex.
        if self._flat:
            self._tolerance, self._widest = max(POINT_TOLERANCE * self.unit, ROUNDING * size), 0.0
        self._margin = min(self._policy.margin * self.unit, self._widest)
        if self._policy is MANY_FEATURES and not self._flat:
            self.leeway = LEEWAY * self._margin * self._step**self.order
        self._sign, self._searched = 0, False
        if (
            self._policy is MANY_FEATURES
            and setting.space.takes_trend
            and region.order
            and not opposed
        ):
            self._sign = int(region.lower == 0) - int(region.upper == 0)
        self._points = seeds
        self._margins, self._idle, self.beta = np.zeros((3, len(seeds)))
        self._low = self._points, self._margins
        self._pose()

    def _pose(self) -> None:
        region, margins = self._region, self._margins - self._give
        self.rows = AtPoints(
            region.at(self._points), region.lower + margins, region.upper - margins
        )

    def _holds(self) -> bool:
        return bool(self._low[1][0] >= -self._tolerance)

    def accepts(self, trial: Trial) -> bool:
        self.held = "unfinished"
        active = self._points[self.beta != 0]
        self._low = self._search.run(trial.function, QUICK, active, self._margin / 2)
        prices = abs(self.beta) * self._margins
        allowed = self._policy.budget * abs(trial.objective)
        if dear := prices.sum() > allowed:
            over = prices > allowed / 2 / len(active)
            self._margins[over] *= allowed / 2 / len(active) / prices[over]
            self._margin = self._widest = self._margin / 2
        return self._holds() and not dear

    def confirms(self, trial: Trial) -> bool:
        active = self._points[self.beta != 0]
        proof = certify(trial.function, trial.norm, self._region, self._tolerance)
        if len(proof.violators):
            slacks = slack(self._region, trial.function.apply(self._region.at(proof.violators)))
            self._low = proof.violators[slacks.argsort()], np.sort(slacks)
            return False
        if not proof.complete and not self._searched:
            self._low = self._search.run(
                trial.function, THOROUGH, active.repeat(2, axis=0), self._margin / 2
            )
        self._searched = self._holds()
        if self._holds():
            self.held = "certified" if proof.complete else "searched"
        return self._holds()

    def revise(self) -> None:
        (points, slacks), self._searched = self._low, False
        points = points[: np.searchsorted(slacks, NEAR * abs(self._sign * self.lean))]
        new = self._search.apart(
            points, self._policy.spacing, 1 if self._flat else self._policy.batch
        )
        self._idle = np.where(self.beta == 0, self._idle + 1, 0)
        kept = self._idle < PATIENCE
        margins = np.minimum(self._margin, -OVERSHOOT * slacks[new])
        self._points = np.vstack([self._points[kept], points[new]])
        self._margins = np.concatenate([self._margins[kept], margins])
        self._idle, self.beta = (np.pad(a[kept], (0, len(new))) for a in (self._idle, self.beta))
        if self._sign and (len(new) or self.lean):
            self._margins[:], self.lean = self._margin, self._sign * self._margin
        if len(new):
            self._margin = min(self._margin * WIDENING, self._widest)
        self._pose()

    def loosen(self) -> bool:
        tightened = bool(self._margins.any() or self.lean)
        self._margins[:] = self._margin = self._widest = self.lean = 0.0
        self._pose()
        return tightened

    def give_way(self) -> bool:
        firm, self._give = not self._give, GIVE * self._tolerance
        self._margin = self._widest = 0.0
        self._pose()
        return firm

    def worst(self, function: Function) -> tuple[float, Floats]:
        points, slacks = self._low
        return float(slacks[0]) - self._laxity, points[0]


def join(posed: Sequence[Posed], space: Space) -> tuple[list[Functionals], tube.Rows, Floats]:
    """Some demands as the solver takes them, and the factor by which each row is scaled."""
    blocks, tables = [], [np.empty((5, 0))]
    for p in posed:
        block, scales = p.scaled()
        blocks.append(block)
        limits = p.rows.lower * scales, p.rows.upper * scales
        tables.append(np.array([*limits, p.cost / scales, space.offsets(block), scales]))
    lower, upper, cost, offset, scales = np.hstack(tables)
    return blocks, tube.Rows(lower, upper, cost, cost, offset), scales
