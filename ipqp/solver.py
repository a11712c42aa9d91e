"""`solve`, for one problem, and `Solver`, for one that changes."""

import copy
import functools
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ipqp import driver
from ipqp.core import state
from ipqp.core.rows import Csr
from ipqp.data import arguments
from ipqp.data.arguments import Data
from ipqp.data.arrays import vector
from ipqp.data.choice import build
from ipqp.data.model import find_pinned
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
    """Minimise  x'Px/2 + q'x  subject to  Ax = b,  h_lower <= Gx <= h  and  lb <= x <= ub.

    Parameters
    ----------
    P : (n, n) array, sparse matrix, `Paired`, `LowRank` or None
        Symmetric and positive semidefinite, with both triangles. None gives a linear program.
    q, G, h, A, b, lb, ub, h_lower
        G and A may be dense or sparse. A scalar stands for a whole vector. A limit that is None,
        or is infinite or 1e20 on its open side, is no limit. No argument is modified.
    eps_abs, eps_rel
        The gap and both residuals must each be within `eps_abs + eps_rel * its scale`.
    max_iter, time_limit
        The most iterations, and seconds.
    centering
        "mehrotra", or "loqo" for the rule of Premalatha and VijayaLakshmi's equation (12).
    polish
        Finish with active-set steps, which put x exactly on its active bounds and make the other
        multipliers exactly zero. Their result is kept only if it is no worse.
    warm_start
        The result of a similar problem, or a `Start`.
    verbose
        Print a line for each iteration.
    callback
        Called after each iteration with the result that stopping would give. True stops.

    Raises
    ------
    ValueError, TypeError
        For malformed input or a P that is not convex, naming the argument and the cause.
    MemoryError
        Before allocating a factor that would not fit.
    """
    began = time.perf_counter()
    settings = arguments.settings(eps_abs, eps_rel, max_iter, centering, polish)
    watching = driver.watch(time_limit, verbose, callback)
    model = build(arguments.check(P, q, G, h, A, b, lb, ub, h_lower))
    if warm_start is not None:
        driver.load(model, warm_start)
    return driver.warned(driver.run(model, settings, watching, began, False))


def _own(part: Any) -> Any:
    """A checked argument that shares no memory with the caller's."""
    if type(part) is np.ndarray:
        return part.copy()
    if type(part.matrix) is np.ndarray:
        return part._make((part.matrix.copy(), *part[1:]))
    return part if type(part.matrix) is Csr else copy.deepcopy(part)  # Checking made the Csr.


def _is_present(part: Any) -> bool:
    return (part.rows if type(part) is arguments.Block else len(part)) > 0


class Solver:
    """A problem that is set up once, and then updated and solved many times.

    It takes the arguments of `solve`, and keeps its own copy of the data. Each solve starts from
    the last answer.
    """

    def __init__(
        self,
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
    ) -> None:
        self._settings = arguments.settings(eps_abs, eps_rel, max_iter, centering, polish)
        self._watching = driver.watch(time_limit, verbose, callback)
        self._data = Data._make(map(_own, arguments.check(P, q, G, h, A, b, lb, ub, h_lower)))
        self._model = build(self._data)
        driver.check_convex(self._model, self._settings)
        if warm_start is not None:
            driver.load(self._model, warm_start)
        self._lock = threading.RLock()
        self._interrupted = False

    def __reduce__(self) -> tuple[Callable[[], "Solver"], tuple[()]]:
        """A copy or a pickle holds the problem and the settings, but not the last answer."""
        eps_abs, eps_rel, max_iter, loqo, polish = self._settings
        time_limit, verbose, callback, _ = self._watching
        with self._lock:
            data = copy.deepcopy(arguments.unchecked(self._data))
        return functools.partial(
            type(self), **data, eps_abs=eps_abs, eps_rel=eps_rel, max_iter=max_iter,
            time_limit=time_limit, centering="loqo" if loqo else CENTERING, polish=polish,
            verbose=verbose, callback=callback,
        ), ()  # fmt: skip

    def solve(self, warm_start: Result | Start | None = None) -> Result:
        """Solve the problem as it now stands."""
        began = time.perf_counter()
        with self._lock:
            if self._interrupted:
                self._model.memory.info["phase"] = state.COLD
            if warm_start is not None:
                driver.load(self._model, warm_start)
            self._interrupted = True
            result = driver.run(self._model, self._settings, self._watching, began, True)
            self._interrupted = result.status is not driver.OPTIMAL
        return driver.warned(result)

    def update(self, **changes: Any) -> None:
        """Replace any of P, q, G, h, A, b, lb, ub and h_lower. None removes a part.

        If this raises, the solver is as it was.
        """
        with self._lock:
            if not self._overwrite(changes):
                self._rebuild(changes)

    def _overwrite(self, changes: dict[str, Any]) -> bool:
        """Make the changes in place, if they are to vectors and need no other back end."""
        data, model = self._data, self._model
        checked: dict[str, Any] = {}
        for name, value in changes.items():
            if (
                name not in arguments.VECTORS
                or value is None
                or not len(old := getattr(data, name))
            ):
                return False
            try:
                checked[name] = new = vector(name, value, len(old), "", name not in ("q", "b"))
            except ValueError:  # The size may be changing. If not, the slow way names the fault.
                return False
            if not len(new):
                return False
        if model.pinned is not None and (len(checked) > 1 or "q" not in checked):
            pinned = find_pinned(model.problem._replace(**checked), model.memory)
            if (model.pinned > pinned).any():
                return False
        for name, new in checked.items():
            getattr(data, name)[:] = new
        return True

    def _rebuild(self, changes: dict[str, Any]) -> None:
        before, old = self._data, self._model
        if unknown := changes.keys() - Data._fields:
            raise TypeError(
                f"update takes {', '.join(Data._fields)}, not {', '.join(sorted(unknown))}"
            )
        given = [
            changes.get(name, part if _is_present(part) else None)
            for name, part in zip(Data._fields, before, strict=True)
        ]
        if "P" not in changes and not before.P.nonzeros and np.ndim(changes.get("q", 0)):
            given[0] = None  # A linear program takes its size from q.
        checked = zip(Data._fields, arguments.check(*given), strict=True)
        data = Data._make([_own(part) if name in changes else part for name, part in checked])
        for name in "GA" if len(data.q) != len(before.q) else "":
            if name not in changes and getattr(before, name).rows:
                raise ValueError(
                    f"{name} has {len(before.q)} columns, but needs {len(data.q)}: one per variable"
                )
        model = build(data, old)
        driver.check_convex(model, self._settings)
        if (len(data.q), data.A.rows, data.G.rows) == (len(before.q), before.A.rows, before.G.rows):
            model.memory.answer[:] = old.memory.answer
            model.memory.info[0]["phase"] = old.memory.info[0]["phase"]
        self._data, self._model = data, model
