"""Support vector classification."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import assert_all_finite
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from ipqp import tube
from svr.base import Fit, KernelMachine, Training
from svr.kernels import BLOCK_ENTRIES, Floats, count
from svr.pairs import Ints, OneAgainstOne, scores


class Pair(NamedTuple):
    """The problem between two classes. `places` index its coefficients among a `Fit`'s."""

    members: Ints
    places: tuple[Ints, Ints]
    gram: tube.Gram
    rows: tube.Rows


class SVC(ClassifierMixin, KernelMachine):
    """Support vector classification, one class against another, solved to a proven duality gap.

    It takes the place of `sklearn.svm.SVC`, with the same attributes, layouts and signs. For
    probabilities, use `CalibratedClassifierCV(SVC(), ensemble=False)`. The parameters and
    attributes that are not below are `SVR`'s.

    Parameters
    ----------
    class_weight : dict, "balanced" or None
        A factor on C for each class. "balanced" is inverse to the number of the class's rows.
    decision_function_shape : {"ovr", "ovo"}
        With over two classes, whether `decision_function` has a column for each class or pair.
    break_ties : bool
        Settle a tied vote by `decision_function`. Otherwise the first class wins.

    Attributes
    ----------
    classes_, class_weight_, n_support_ : ndarray of shape (n_classes,)
    support_, support_vectors_ : the rows with a coefficient, sorted by class
    dual_coef_ : ndarray of shape (n_classes - 1, n_support)
    intercept_, n_iter_ : ndarray of shape (n_pairs,)
    coef_ : ndarray of shape (n_pairs, n_features), for the linear kernel
    duality_gap_ : float, the widest of any pair
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = KernelMachine._parameter_constraints | {
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "break_ties": ["boolean"],
    }

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: Any = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-8,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        rank: int | None = None,
        warm_start: bool = False,
        standardize: bool = False,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.rank = rank
        self.warm_start = warm_start
        self.standardize = standardize

    def decision_function(self, X: Any) -> Floats:
        """With two classes, a value for each row that is positive for the second class.

        With more, "ovo" gives a column for each pair, positive for its first class. "ovr" gives
        each class its votes, plus less than a third of a vote for its confidence.
        """
        values, k = self._decision(X), len(self.classes_)
        if k == 2:
            return values[:, 0]
        return values if self.decision_function_shape == "ovo" else scores(values, k)

    def predict(self, X: Any) -> Any:
        """The class that wins the most pairs at each row of X."""
        Z = self._scaled(self._validated(X))
        parts = -(-count(Z) * len(self._intercept_) // BLOCK_ENTRIES)  # Many classes, many pairs.
        if parts <= 1:
            return self._labels(self._evaluate(Z))
        blocks = np.array_split(np.arange(count(Z)), min(parts, count(Z)))
        return np.concatenate([self._labels(self._evaluate(tube.pick(Z, b))) for b in blocks])

    def _labels(self, values: Floats) -> Any:
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        if len(self.classes_) == 2:
            return self.classes_[(values[:, 0] >= 0).astype(np.intp)]
        votes = scores(values, len(self.classes_))
        return self.classes_[(votes if self.break_ties else np.rint(votes)).argmax(axis=1)]

    def _targets(self, y: Any, weight: Floats) -> tuple[Any, Floats]:
        # Class weights go on the costs, not here: they must not move gamma="scale".
        if y.dtype.kind not in "biu":
            assert_all_finite(y, input_name="y")
            check_classification_targets(y)
        kept, codes = weight > 0, np.zeros(len(y), np.int64)
        self.classes_, codes[kept] = np.unique(y[kept], return_inverse=True)
        if len(self.classes_) == 1:
            raise ValueError("y needs at least two classes of nonzero weight; got 1 class")
        self.class_weight_ = np.ones(len(self.classes_))
        if self.class_weight is not None and kept.any():
            factors = compute_class_weight(self.class_weight, classes=self.classes_, y=y[kept])
            if not (np.isfinite(factors).all() and factors.min() >= 0 and factors.any()):
                raise ValueError(
                    "class_weight must be finite, not negative and not all zero, but it is "
                    f"{self.class_weight}"
                )
            self.class_weight_ = factors
        return codes, weight

    def _rows(self, labels: Ints, weight: Floats, first: int) -> tube.Rows:
        """Rows on the two sides of a margin. `first` is the lower of the two labels."""
        above = (labels == first) != (len(self.classes_) == 2)
        weight = weight * self.class_weight_[labels]
        cost = np.where(weight > 0, self.C, 0.0) * weight
        return tube.Rows.of(np.where(above, 1.0, -np.inf), np.where(above, np.inf, -1.0), cost)

    def _pairs(self, data: Training, wanted: Iterable[Any]) -> Iterator[Pair]:
        """The problems between the `wanted` pairs of classes, each with its lower label first."""

        def afresh(rows: Ints) -> tube.Gram:
            return self._gram(data.kernel, tube.pick(data.X, rows), rows)

        classes = [np.flatnonzero(data.y == label) for label in range(len(self.classes_))]
        groups = tube.Groups(data.gram, classes, afresh, self.cache_size)
        for first, second in wanted:
            members, gram = groups.pair(first, second)
            labels = data.y[members]
            places = np.where(labels == first, second - 1, first), members
            yield Pair(members, places, gram, self._rows(labels, data.weight[members], first))

    def _optimise(self, data: Training) -> Fit:
        k = len(self.classes_)
        warm = self.warm_start and len(getattr(self, "n_support_", ())) == k
        coef = self._last(data) if warm else np.zeros((k - 1, len(data.y)))
        outcomes, weights = [], []
        for pair in self._pairs(data, itertools.combinations(range(k), 2)):
            start = coef[pair.places] if warm else None
            try:
                solution = self._solve(pair.gram, pair.rows, start=start)
            except tube.ConflictError:
                first, second = self.classes_[np.unique(data.y[pair.members])]
                raise ValueError(
                    f"C=inf asks for a hard margin, but this kernel cannot separate class {first} "
                    f"from class {second}. Use a finite C."
                ) from None
            coef[pair.places] = solution.beta
            outcomes.append((solution.intercept, solution.gap, solution.iterations))
            if solution.weights is not None:
                weights.append(solution.weights)
        intercepts, gaps, iterations = np.array(outcomes).T
        fit = Fit(coef, intercepts.copy(), float(gaps.max()), iterations.astype(np.int32))
        return fit._replace(weights=np.array(weights)) if weights else fit

    def _store(self, data: Training, fit: Fit) -> None:
        super()._store(data, fit)
        used = np.searchsorted(data.index, self.support_)
        order = np.argsort(data.y[used], kind="stable")
        self.n_support_ = np.bincount(data.y[used], minlength=len(self.classes_)).astype(np.int32)
        self.support_, self.dual_coef_ = self.support_[order], self.dual_coef_[:, order]
        if not self._precomputed:
            self.support_vectors_ = tube.pick(self.support_vectors_, order)
        if isinstance(data.gram, tube.FactorGram):  # It predicts from the factor's weights.
            return
        same = data.scale is None and not self._precomputed
        self._centres_: Any = self.support_vectors_ if same else self._centres_[order]
        self._coef_ = np.ascontiguousarray(self.dual_coef_.T)
        if len(self.classes_) > 2:
            self._kernel_ = OneAgainstOne(data.kernel, self.n_support_)

    def _weights(self) -> Floats:
        if not isinstance(self._kernel_, OneAgainstOne):
            return super()._weights()
        weights = self._kernel_.weights(self._centres_, self._coef_).T
        return weights if self._scale_ is None else weights / self._scale_
