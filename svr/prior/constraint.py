"""What all constraints share."""

import dataclasses
import numbers
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from svr.prior.demands import AtPoints, Demand, Functionals, OverRegion
from svr.prior.inputs import Inputs, is_train, limits

SHOWN_IN_FULL = 12  # Entries of an array.


class Constraint(ABC):
    """Prior knowledge about a fit, in the user's terms.

    A subclass is a dataclass with a `penalty` field, and defines `demands`. Like an estimator's
    parameters, its fields are kept as given and checked by `fit`.
    """

    penalty: float | None

    @abstractmethod
    def demands(self, inputs: Inputs) -> list[Demand]:
        """What this asks of the fit. It raises `ValueError` if a field is malformed."""

    def cost(self) -> float:
        """The price of a unit of violation, which is infinite if the constraint is hard."""
        if self.penalty is None:
            return np.inf
        number = isinstance(self.penalty, numbers.Real) and not isinstance(self.penalty, bool)
        if not number or not self.penalty >= 0:
            raise ValueError(f"penalty must be None or a number >= 0, not {self.penalty!r}")
        return float(self.penalty)

    def __repr__(self) -> str:
        parts = []
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            text = _brief(getattr(self, field.name))
            if field.default is dataclasses.MISSING:
                parts.append(text)
            elif text != _brief(field.default):
                parts.append(f"{field.name}={text}")
        return f"{type(self).__name__}({', '.join(parts)})"


def _brief(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_brief(k)}: {_brief(v)}" for k, v in value.items()) + "}"
    if hasattr(value, "shape"):
        if np.prod(value.shape) > SHOWN_IN_FULL or hasattr(value, "toarray"):
            return f"<{' x '.join(map(str, value.shape))} values>"
        return repr(np.asarray(value).tolist())
    if isinstance(value, list | tuple):
        if len(value) > SHOWN_IN_FULL:
            return f"<{len(value)} entries>"
        return ("[{}]" if isinstance(value, list) else "({})").format(", ".join(map(_brief, value)))
    return str(getattr(value, "__name__", repr(value)))


def between(
    inputs: Inputs, lower: Any, upper: Any, at: Any, where: Any, feature: int = 0, order: int = 0
) -> Demand:
    """A derivative lies between limits: over `where`, or at those points of `at` that are in it."""
    if at is None:
        low, high = limits(lower, upper)
        return OverRegion(inputs.intervals(where), low[0], high[0], feature, order)
    points, rows = (inputs.X, inputs.kept) if is_train(at) else (inputs.points(at), slice(None))
    low, high = limits(lower, upper, len(points))
    points, low, high = points[rows], low[rows], high[rows]
    if where is not None:
        inside = inputs.intervals(where).contains(points)
        if not inside.any():
            raise ValueError("none of the points of at lies in where")
        points, low, high = points[inside], low[inside], high[inside]
    return AtPoints(Functionals(points, None, feature, order), low, high)
