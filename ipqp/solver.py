"""`solve`, for one problem, and `Solver`, for one that changes."""

import time
from collections.abc import Callable
from typing import Any

from ipqp import driver
from ipqp.data import arguments
from ipqp.data.model import build
from ipqp.result import Result, Start

EPS, MAX_ITER, CENTERING, POLISH = 1e-8, 200, "mehrotra", True


def solve(
    P: Any,
    q: Any,
    G: Any = None,
    h: Any = None,
    A: Any = None,
    b: Any = None,
    lb: Any = None,
    ub: Any = None,
    *,
    h_lower: Any = None,
    eps_abs: float = EPS,
    eps_rel: float = EPS,
    max_iter: int = MAX_ITER,
    time_limit: float | None = None,
    centering: str = CENTERING,
    polish: bool = POLISH,
    warm_start: Result | Start | None = None,
    verbose: bool = False,
    callback: Callable[[Result], Any] | None = None,
) -> Result:
    """Minimise  x'Px/2 + q'x  subject to  Ax = b,  h_lower <= Gx <= h  and  lb <= x <= ub."""
    began = time.perf_counter()
    settings = arguments.settings(eps_abs, eps_rel, max_iter, centering, polish)
    watching = driver.watch(time_limit, verbose, callback)
    model = build(arguments.check(P, q, G, h, A, b, lb, ub, h_lower))
    driver.prime(model, warm_start)
    return driver.run(model, settings, watching, began)
