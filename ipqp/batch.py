"""Many problems of one shape, solved on all cores."""

import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ipqp import driver, solver
from ipqp.core import state
from ipqp.core.loop import iterate
from ipqp.core.rows import Stack
from ipqp.core.state import Memory, Problem, Settings
from ipqp.data import arguments, arrays
from ipqp.data.arguments import Data
from ipqp.data.choice import build
from ipqp.data.model import Model
from ipqp.kkt.dense import Dense
from ipqp.native.jit import Floats, Unchecked, kernel
from ipqp.result import FIELDS, ConvergenceWarning, Result, Status

MATRICES = ("P", "G", "A")
SMALL = 2e6  # Nanoseconds for a factorization below which Python's share of a solve shows.


class Stacked(NamedTuple):
    """Dense problems. The first axis of each array runs over them, or has length 1 if shared."""

    P: Floats
    A: Floats
    G: Floats
    span: Any
    diagonal: Floats
    q: Floats
    b: Floats
    h_lower: Floats
    h: Floats
    lb: Floats
    ub: Floats


@kernel
def _member(stack: Any, i: int) -> int:
    return min(i, len(stack) - 1)


@Unchecked
def _solve_range(
    kkt: Dense, model: Problem, s: Stacked, settings: Settings, memory: Memory,
    infos: Any, answers: Floats, start: int, stop: int,
) -> None:  # fmt: skip
    for i in range(start, stop):
        C = Stack(s.A[_member(s.A, i)], s.G[_member(s.G, i)], s.span[_member(s.span, i)])
        problem = Problem(
            C,
            s.diagonal[_member(s.diagonal, i)],
            s.q[_member(s.q, i)],
            s.b[_member(s.b, i)],
            s.h_lower[_member(s.h_lower, i)],
            s.h[_member(s.h, i)],
            s.lb[_member(s.lb, i)],
            s.ub[_member(s.ub, i)],
            model.factor_work,
            model.solve_work,
            len(s.P) > 1,
        )
        iterate(
            Dense(s.P[_member(s.P, i)], C, kkt.store, kkt.vectors, kkt.order, kkt.layout),
            problem,
            settings,
            Memory(infos[i : i + 1], answers[i], memory.entries, memory.sides, memory.codes),
            2 * settings.max_iter + 2,
        )


def _opaque(value: Any) -> bool:
    return arrays.is_sparse(value) or isinstance(value, arguments.STRUCTURED)


def _batched(given: dict[str, Any]) -> dict[str, Any]:
    """The arguments that have a batch axis."""
    found: dict[str, Any] = {}
    for name, value in given.items():
        if isinstance(value, list | tuple) and value and _opaque(value[0]):
            found[name] = value  # Sparse or structured matrices.
        elif value is not None and not _opaque(value):
            given[name] = value = arrays.floats(name, value)
            if value.ndim == (3 if name in MATRICES else 2):
                found[name] = value
    # A column vector is not a batch of scalars, unless scalars are what is wanted.
    for name in [
        name for name in found if name not in MATRICES and np.shape(found[name])[1:] == (1,)
    ]:
        owner = {"b": "A", "h": "G", "h_lower": "G"}.get(name, "P")
        shape = np.shape(found[owner][0] if owner in found else given[owner])
        if len(shape) == 2 and shape[0] == len(found[name]) > 1:
            del found[name]
    if len(sizes := {len(value) for value in found.values()}) > 1 or sizes == {0}:
        lengths = ", ".join(f"{name} has {len(value)}" for name, value in found.items())
        raise ValueError(f"The batch axes must have one length, of at least 1, but {lengths}")
    return found


class _Batch:
    def __init__(self, given: dict[str, Any], settings: Settings, watching: driver.Watch) -> None:
        self.varied, self.settings, self.watching = _batched(given), settings, watching
        self.size = max(map(len, self.varied.values()), default=1)
        self.shared = given
        self.first = self.member(0)
        self.shared = given | {name: getattr(self.first, name) for name in MATRICES}
        self.model = build(self.first)
        self.infos = state.BLANK.repeat(self.size)
        self.answers = np.empty((self.size, len(self.model.memory.answer)))
        self.times = np.empty(self.size)
        self.results: dict[int, Result] = {}

    def member(self, i: int) -> Data:
        try:
            return arguments.check(**self.shared | {k: v[i] for k, v in self.varied.items()})
        except ValueError as error:
            raise ValueError(
                f"{error} (problem {i} of the batch)" if self.varied else error
            ) from None

    def stack(self) -> Stacked:
        """Check all the members of a dense batch."""
        model, varied, n = self.model, self.varied, len(self.first.q)
        stacks = {"P": model.kkt.P, **model.problem._asdict(), **model.problem.C._asdict()}
        stacks = {name: stacks[name][None] for name in Stacked._fields}
        for name, value in varied.items():
            stacks[name] = value = np.ascontiguousarray(value)
            bad = np.isnan(value) if name in ("lb", "ub", "h", "h_lower") else ~np.isfinite(value)
            if bad.any():
                self.member(int(np.argwhere(bad)[0, 0]))
        if "P" in varied:
            stacks["diagonal"], grades = np.empty((self.size, n)), np.empty(self.size, np.int64)
            arrays.survey_squares[None](stacks["P"], stacks["diagonal"], grades)
            if len(suspects := np.flatnonzero(grades)):
                stacks["P"] = stacks["P"].copy()
            for i in suspects:
                stacks["P"][i] = self.member(i).P.matrix
        if "A" in varied or "G" in varied:
            spans = [
                arguments.block(name, M.reshape(-1, n), n).span.reshape(*M.shape[:2], 2)
                for name in "AG"
                for M in [stacks[name]]
            ]
            spans = [np.broadcast_to(span, (self.size, *span.shape[1:])) for span in spans]
            stacks["span"] = np.ascontiguousarray(np.concatenate(spans, axis=1))
        return Stacked(**stacks)

    def solve_compiled(self, stacked: Stacked, part: slice) -> None:
        began, model = time.perf_counter(), build(self.first)
        _solve_range[None](
            model.kkt, model.problem, stacked, self.settings, model.memory,
            self.infos, self.answers, part.start, part.stop,
        )  # fmt: skip
        self.times[part] = (time.perf_counter() - began) / (part.stop - part.start)

    def solve_singly(self, indices: Any) -> None:
        model: Model | None = None
        for i in indices:
            began, data = time.perf_counter(), self.member(i)
            try:
                model = build(
                    data._replace(P=data.P._replace(convex="P" not in self.varied)), model
                )
                self.results[i] = driver.run(model, self.settings, self.watching, began, False)
            except ValueError as error:
                raise ValueError(f"{error} (problem {i} of the batch)") from None

    def gather(self) -> Result:
        n, rows = len(self.first.q), 2 * len(self.first.q) + len(self.first.b)
        x, z_box, y, z = (
            np.ascontiguousarray(a) for a in np.split(self.answers, [n, 2 * n, rows], 1)
        )
        status, certificates = np.empty(self.size, object), np.empty(self.size, object)
        status.fill(Status.OPTIMAL)
        summary = (self.infos[name].copy() for name in state.SUMMARY)
        result = Result(status, x, y, z, z_box, *summary, self.times, certificates)
        for i, single in self.results.items():
            for name in FIELDS:
                if np.shape(getattr(single, name)) != getattr(result, name).shape[1:]:
                    raise ValueError(f"Problem {i} of the batch differs in shape from the first")
                getattr(result, name)[i] = getattr(single, name)
        return result


def solve_batch(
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
    eps_abs: float = solver.EPS,
    eps_rel: float = solver.EPS,
    max_iter: int = solver.MAX_ITER,
    time_limit: float | None = None,
    centering: str = solver.CENTERING,
    polish: bool = solver.POLISH,
    verbose: bool = False,
    callback: Callable[[Result], Any] | None = None,
) -> Result:
    """`solve`, where any array may have a leading batch axis. The others are shared.

    A list of sparse or structured matrices is a batch too. Every field of the result has the batch
    axis, and `result[i]` is one problem's. Limits apply to each problem. With `verbose` or a
    `callback`, the problems are solved one after another.
    """
    from ipqp.native.threads import share

    settings = arguments.settings(eps_abs, eps_rel, max_iter, centering, polish)
    watching = driver.watch(time_limit, verbose, callback)
    given = dict(zip(Data._fields, (P, q, G, h, A, b, lb, ub, h_lower), strict=True))
    batch = _Batch(given, settings, watching)
    model, problem = batch.model, batch.model.problem
    driver.check_convex(model, settings)
    work = 8 * (problem.factor_work + 8 * problem.solve_work)
    plain = all(isinstance(value, np.ndarray) for value in batch.varied.values())
    if (
        model.key == "dense"
        and plain
        and watching is driver.UNWATCHED
        and problem.factor_work < SMALL
    ):
        stacked, chunk = batch.stack(), max(min(int(driver.SLICE / work), batch.size // 8), 1)
        share(
            lambda part: batch.solve_compiled(stacked, part),
            batch.size,
            20 * work * batch.size,
            chunk,
        )
        # Certificates and second attempts are the driver's business.
        batch.solve_singly(np.flatnonzero(batch.infos["status"] != state.OPTIMAL).tolist())
    else:
        total = 0 if watching.verbose or watching.callback else 20 * work * batch.size
        share(lambda part: batch.solve_singly(range(batch.size)[part]), batch.size, total)
    result = batch.gather()
    if undecided := sorted(i for i, r in batch.results.items() if r.status in driver.UNDECIDED):
        first = batch.results[undecided[0]].explain()
        message = f"{len(undecided)} of {batch.size} problems are undecided. Problem {undecided[0]}: {first}"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return result
