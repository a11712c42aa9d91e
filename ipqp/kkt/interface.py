"""What the loop asks of a back end.

With C = [A; G], every Newton system of the method has the quasi-definite matrix::

    [ P + diag(d[:n])        C'       ]
    [        C         -diag(d[n:])   ]

A back end is a named tuple of arrays, with a kernel for each function below (see `implements`).
It works in the caller's units. Scaling, regularisation and refinement happen above it.
"""

from typing import Any

from ipqp.native.jit import Floats


def factor(kkt: Any, d: Floats, exact: bool) -> bool:
    """Factor the matrix, and say whether that worked.

    Every d[k] is positive. An infinite one pins unknown k: its row and column are left out, and
    its entry of any solution is zero. Unless `exact`, a few correct digits are enough.
    """
    raise NotImplementedError


def solve(kkt: Any, v: Floats) -> None:
    """Overwrite the right-hand side v with the solution."""
    raise NotImplementedError


def multiply(kkt: Any, x: Floats, out: Floats) -> None:
    """Write P x to out."""
    raise NotImplementedError
