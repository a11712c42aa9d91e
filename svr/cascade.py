"""A reduced classifier in front of the full one."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from ipqp import tube
from svr import pairs
from svr.base import NONNEGATIVE
from svr.classification import SVC
from svr.kernels import Floats, count
from svr.simplified import Reduction, Wrapper

FIRST_SIZE, LAST_SIZE = 8, 256  # The sizes that are tried double from one to the other.
TRIAL_ROWS = 2000
BOUND_SHARES = 0.125, 0.375, 1.0  # Of the vectors, for bounds that are ever tighter and dearer.
BOUND_COST = 16.0, 2.0, 60.0  # On m vectors, one costs about a + m (b + m / c) kernel values.

Stage = tuple[tuple[Any, ...], Floats | None]  # The fields of a `tube.Reduced`, and its factor.


class Cascade(ClassifierMixin, Wrapper):
    """Lets a reduced model decide the clear cases, and passes the rest on to the full `SVC`.

    Parameters
    ----------
    estimator : SVC, a `FrozenEstimator` of a fitted one, or None for `SVC()`
    n_vectors : int or None
        The size of the reduced model. None takes the size that is quickest on the X given to `fit`.
    threshold : float or None
        A row is clear when one class wins all its pairs by more than this. None takes the bound on
        the reduced model's error at that row, so every decision is the full model's.

    Attributes
    ----------
    estimator_ : the full SVC
    n_vectors_, error_bound_ : the reduced model's, as in `Simplified`
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = Wrapper._parameter_constraints | {
        "estimator": [*Wrapper._parameter_constraints["estimator"], None],
        "threshold": [NONNEGATIVE, None],
    }

    def __init__(
        self, estimator: Any = None, *, n_vectors: int | None = None, threshold: float | None = None
    ) -> None:
        self.estimator = estimator
        self.n_vectors = n_vectors
        self.threshold = threshold

    def predict(self, X: Any) -> Any:
        """The class of each row of X."""
        Z = self._points(X)
        values, unclear, _ = self._screen(self.estimator_, self._stage_, Z)
        if len(unclear):
            values[unclear] = self.estimator_._evaluate(tube.pick(Z, unclear))
        return self.estimator_._labels(values)

    def passed_on(self, X: Any) -> NDArray[np.bool_]:
        """Which rows of X the reduced model leaves to the full one."""
        Z = self._points(X)
        values, unclear, _ = self._screen(self.estimator_, self._stage_, Z)
        return np.bincount(unclear, minlength=len(values)) > 0

    def _points(self, X: Any) -> Any:
        if not hasattr(self, "estimator_"):
            check_is_fitted(self, "estimator_")
        return self.estimator_._scaled(self.estimator_._validated(X))

    def _screen(self, model: SVC, stage: Stage, Z: Any) -> tuple[Floats, pairs.Ints, float]:
        """The reduced model's values, the rows left unclear, and the work, in kernel values."""
        reduced, factor = tube.Reduced(*stage[0]), stage[1]
        values, k = reduced(Z) + model._intercept_, len(model.classes_)
        work = float(len(values) * len(reduced.coef))
        if self.threshold is not None:
            return values, _unclear(values, self.threshold, k), work
        unclear = _unclear(values, reduced.bound(Z), k)
        for share in BOUND_SHARES:
            if factor is not None and len(unclear) and (size := int(share * len(factor))):
                work += len(unclear) * (
                    BOUND_COST[0] + size * (BOUND_COST[1] + size / BOUND_COST[2])
                )
                bound = reduced.bound(tube.pick(Z, unclear), factor[:size, :size])
                unclear = unclear[_unclear(values[unclear], bound, k)]
        return values, unclear, work

    @property
    def _template(self) -> Any:
        return SVC() if self.estimator is None else self.estimator

    def _build(self, model: Any, X: Any) -> None:
        if not isinstance(model, SVC):
            raise TypeError(f"Cascade needs an svr.SVC, not {type(model)}")
        reduction = Reduction(model)
        if self.n_vectors is None and not reduction.closed:
            reduced = self._quickest(model, reduction, model._scaled(model._validated(X)))
        else:
            reduced = reduction.to(self.n_vectors)
        self.estimator_, self._stage_ = model, (tuple(reduced), reduced.factor())
        self.n_vectors_, self.error_bound_ = len(reduced.coef), float(reduced.distance.max())

    def _quickest(self, model: SVC, reduction: Reduction, Z: Any) -> tube.Reduced:
        """The reduced model that leaves the least work for rows like Z."""
        Z = tube.pick(Z, np.random.default_rng(0).permutation(count(Z))[:TRIAL_ROWS])
        trials: list[tuple[float, tube.Reduced]] = []
        size, least = FIRST_SIZE, np.inf
        while size <= min(LAST_SIZE, least):
            reduced = reduction.to(size)
            _, unclear, work = self._screen(model, (reduced, reduced.factor()), Z)
            cost = (work + len(unclear) * reduction.size) / count(Z)
            trials.append((cost, reduced))
            size, least = 2 * size, min(least, cost)
        return min(trials, key=lambda trial: trial[0])[1]


def _unclear(values: Floats, bound: Any, k: int) -> pairs.Ints:
    """The rows at which no class is sure to win all its pairs, and so the vote."""
    if k == 2:
        return np.flatnonzero(~(abs(values) > bound))
    above, below = values > bound, values < -bound
    clear = np.zeros(len(values), bool)
    for i, own in enumerate(pairs.numbers(k)):
        clear |= below[:, own[:i]].all(axis=1) & above[:, own[i:]].all(axis=1)
    return np.flatnonzero(~clear)
