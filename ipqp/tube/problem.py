"""What a caller gives to `tube.solve`, and what comes back."""

from typing import Any, NamedTuple

import numpy as np

from ipqp.native.jit import Floats, Ints


class Rows(NamedTuple):
    """Linear functionals of the fit f = g + b, each of which should lie in [lower, upper].

    An infinite cost makes a side hard. A zero cost or an infinite limit drops it. `offset` is what
    the functional makes of the constant 1; with no offsets there is no intercept.
    """

    lower: Floats
    upper: Floats
    cost_lower: Floats
    cost_upper: Floats
    offset: Floats

    @classmethod
    def of(
        cls, lower: Any, upper: Any, cost: Any, cost_upper: Any = None, offset: Any = 1.0
    ) -> "Rows":
        """Rows from arrays and scalars. `cost` serves both sides unless `cost_upper` is given."""
        fields = lower, upper, cost, cost if cost_upper is None else cost_upper, offset
        table = np.empty((len(fields), *(np.broadcast(*fields).shape or (1,))))
        for line, field in zip(table, fields, strict=True):
            line[:] = field
        return cls(*table)

    @classmethod
    def join(cls, *parts: "Rows") -> "Rows":
        """The rows of `parts`, in order."""
        return cls(*(np.concatenate(field) for field in zip(*parts, strict=True)))

    def take(self, indices: Any) -> "Rows":
        """Some of the rows."""
        return Rows(*(field[indices] for field in self))


class Loss(NamedTuple):
    """What an excess e beyond a row's limits costs, in units of the row's cost.

    "linear" is e, "squared" is e^2, "huber" is e^2 / (2 delta) up to delta and then e - delta / 2,
    and "power" is e^power / power. It applies to the first `rows` rows; the rest are linear.
    """

    name: str = "linear"
    delta: float = 1.0
    power: float = 2.0
    rows: int | None = None


class Solution(NamedTuple):
    """The fit is f = sum of beta[k] L_k kernel + intercept, and `values[k]` is L_k f.

    `gap` is (primal - dual) / (|primal| + 1) over all rows, and `objective` is the primal.
    `widening` is the multiplier of the budget: the amount by which every row's limits moved apart.
    For a Gram matrix F F', `weights` is F'beta without the cancellation in that sum. The values
    and the gap are those of these weights.
    """

    beta: Floats
    intercept: float
    values: Floats
    gap: float
    objective: float
    iterations: int
    widening: float
    converged: bool
    weights: Floats | None = None


class ConflictError(ValueError):
    """No fit meets the hard `rows`: their sum with `weights` vanishes, but not the limits' sum."""

    def __init__(self, rows: Ints, weights: Floats) -> None:
        super().__init__(rows, weights)
        self.rows, self.weights = rows, weights

    def __str__(self) -> str:
        return f"hard rows conflict, or cannot be met with this kernel: {self.rows}"


class StallError(ValueError):
    """Rounding stopped the solve at the coefficients `beta`, with a `gap` too wide to keep."""

    def __init__(self, gap: float, beta: Floats) -> None:
        super().__init__(gap, beta)
        self.gap, self.beta = gap, beta

    def __str__(self) -> str:
        return (
            f"rounding stopped the fit at a relative duality gap of {self.gap:.1e}. "
            "Lower C, or scale the features so that the kernel's values are near 1."
        )
