"""Reads features, points and intervals as users write them."""

import difflib
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.stats import qmc

from ipqp.native.jit import Floats, Ints

NO_LIMIT = 1e20  # A limit this large is no limit, as in `ipqp.solve`.


class Box(NamedTuple):
    """An interval for each feature."""

    lower: Floats
    upper: Floats

    @property
    def width(self) -> Floats:
        return self.upper - self.lower

    def clip(self, points: Floats) -> Floats:
        return np.clip(points, self.lower, self.upper)

    def intersection(self, other: "Box") -> "Box":
        """The part that is in both. Where they do not meet, its width is negative."""
        return Box(np.maximum(self.lower, other.lower), np.minimum(self.upper, other.upper))

    def spread(self, count: int) -> Floats:
        """Evenly spread points. `count` is a power of two."""
        return self.lower + qmc.Sobol(len(self.lower), scramble=False).random(count) * self.width

    def contains(self, points: Floats) -> Any:
        return ((self.lower <= points) & (points <= self.upper)).all(axis=1)


def is_train(at: Any) -> bool:
    return isinstance(at, str) and at == "train"


def reals(value: Any, what: str) -> Floats:
    """`value` as a new float array without NaN."""
    try:
        array = np.asarray(value.toarray() if sp.issparse(value) else value)
        if array.dtype.kind in "cSUmM":
            raise TypeError
        array = array.astype(np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{what} must be real numbers, not {value!r}") from None
    if np.isnan(array).any():
        raise ValueError(f"{what} must not hold NaN or None")
    return array


def per_row(value: Any, count: int | None, what: str) -> Floats:
    """One number, or one for each of `count` rows, as a vector. With no count, only the former."""
    array = reals(value, what)
    if array.size == 1:
        return np.full(1 if count is None else count, array.item())
    if count is None:
        raise ValueError(f"{what} must be one number over a region, not of shape {array.shape}")
    if array.shape not in ((count,), (count, 1)):
        raise ValueError(f"{what} must be one number or {count}, not of shape {array.shape}")
    return array.ravel()


def limits(lower: Any, upper: Any, count: int | None = None) -> tuple[Floats, Floats]:
    """Both limits by `per_row`, with infinities for those that are absent."""
    if lower is None and upper is None:
        raise ValueError("give lower, upper or both")
    low = per_row(-np.inf if lower is None else lower, count, "lower")
    high = per_row(np.inf if upper is None else upper, count, "upper")
    low[low <= -NO_LIMIT], high[high >= NO_LIMIT] = -np.inf, np.inf
    if (empty := (low > high) | (low == np.inf) | (high == -np.inf)).any():
        k = empty.argmax()
        raise ValueError(f"no value lies between lower={low[k]:g} and upper={high[k]:g}")
    return low, high


@dataclass(frozen=True)
class Inputs:
    """What constraints can refer to: the columns of X, and its rows in the caller's units."""

    names: tuple[str, ...] | None
    X: Floats
    kept: Ints  # The rows whose weight is not zero.
    precomputed: bool = False  # Then there are no features, and X holds each row's position.

    @property
    def count(self) -> int:
        return int(self.X.shape[1])

    def label(self, feature: int) -> str | int:
        return self.names[feature] if self.names else int(feature)

    def feature(self, key: Any) -> int:
        """The position of a feature that is given by position or by name."""
        self.require_features()
        if isinstance(key, str):
            if self.names is None:
                raise ValueError(f"feature {key!r} is a name, but X has no column names")
            if key not in self.names:
                close = difflib.get_close_matches(key, self.names, 1)
                hint = f"did you mean {close[0]!r}?" if close else f"it has {list(self.names)}"
                raise ValueError(f"X has no column {key!r}; {hint}")
            return self.names.index(key)
        if not isinstance(key, numbers.Integral) or isinstance(key, bool):
            raise ValueError(f"a feature is a position or a column name, not {key!r}")
        if not -self.count <= int(key) < self.count:
            raise ValueError(f"there is no feature {key}: X has {self.count}")
        return int(key) % self.count

    def features(self, keys: Any) -> list[int]:
        """The positions of one feature or of several."""
        several = np.iterable(keys) and not isinstance(keys, str)
        if not (found := [self.feature(key) for key in (keys if several else [keys])]):
            raise ValueError("no feature is named")
        return list(dict.fromkeys(found))

    def points(self, at: Any, what: str = "at") -> Floats:
        """A matrix of points, one a row. Labelled columns are matched by name."""
        if is_train(at):
            return self.X[self.kept]
        if at is None or isinstance(at, str):
            raise ValueError(f"{what} must be an array of points or 'train', not {at!r}")
        self.require_features()
        points = reals(self._by_name(at, what), what)
        if points.ndim < 2:
            points = points.reshape((-1, 1) if self.count == 1 else (1, -1))
        if points.ndim > 2 or points.shape[1] != self.count or not len(points):
            raise ValueError(
                f"{what} must hold points with {self.count} features, not shape {points.shape}"
            )
        if not np.isfinite(points).all():
            raise ValueError(f"{what} must be finite")
        return np.ascontiguousarray(points)

    def _by_name(self, at: Any, what: str) -> Any:
        keys = list(at.keys()) if hasattr(at, "keys") else []
        named = self.names and any(isinstance(key, str) for key in keys)
        if not named and not isinstance(at, Mapping):
            return at
        columns = {self.feature(key): reals(at[key], what) for key in keys}
        if missing := [self.label(j) for j in range(self.count) if j not in columns]:
            raise ValueError(f"{what} lacks the features {missing}")
        return np.column_stack(np.broadcast_arrays(*(columns[j] for j in range(self.count))))

    def intervals(self, where: Any, what: str = "where") -> Box:
        """The box of a mapping from features to (lo, hi). It is infinite where nothing is said."""
        self.require_features()
        box = Box(np.full(self.count, -np.inf), np.full(self.count, np.inf))
        if where is not None and not isinstance(where, Mapping):
            raise ValueError(f"{what} must map features to intervals (lo, hi), not {where!r}")
        for key, interval in (where or {}).items():
            j, name = self.feature(key), f"the interval {interval!r} of feature {key!r} in {what}"
            if np.shape(np.array(interval, dtype=object)) != (2,):
                raise ValueError(f"{name} must be a pair (lo, hi)")
            lo, hi = (
                per_row(side * np.inf if end is None else end, None, name)[0]
                for side, end in zip((-1, 1), interval, strict=True)
            )
            box.lower[j] = max(box.lower[j], lo if lo > -NO_LIMIT else -np.inf)
            box.upper[j] = min(box.upper[j], hi if hi < NO_LIMIT else np.inf)
            if box.lower[j] > box.upper[j] or lo == np.inf or hi == -np.inf:
                raise ValueError(f"{name} is empty")
        return box

    def require_features(self) -> None:
        if self.precomputed:
            raise ValueError("a precomputed kernel has no features, so only at='train' can be used")
