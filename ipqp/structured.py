"""Forms of P whose structure makes the Newton system cheaper."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, eq=False)
class LowRank:
    """P = F F' + diag(diagonal), for F of shape (n, r). An iteration costs O(n r^2)."""

    F: Any
    diagonal: Any = None


@dataclass(frozen=True, eq=False)
class Paired:
    """P = [[K, -K], [-K, K]] + diag(diagonal), of order 2n. Only n x n matrices are formed.

    K is a matrix or a `LowRank`. `check=False` skips the passes that prove K finite, symmetric and
    convex, for a caller who knows that it is.
    """

    K: Any
    diagonal: Any = None
    check: bool = field(default=True, kw_only=True)
