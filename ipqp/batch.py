"""Many problems of one shape, solved on all cores."""

import threading
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ipqp import driver, solver
from ipqp.core import state
from ipqp.core.loop import advance
from ipqp.core.rows import Stack
from ipqp.core.state import Memory, Problem, Settings
from ipqp.data import arguments, arrays
from ipqp.data.arguments import Data
from ipqp.data.choice import build
from ipqp.kkt.dense import Dense
from ipqp.native import indirect
from ipqp.native.blas_threads import one_blas_thread
from ipqp.native.jit import Floats, Unchecked, kernel
from ipqp.native.threads import share
from ipqp.result import FIELDS, ConvergenceWarning, Result, Start, Status

MATRICES = ("P", "G", "A")
SMALL = 2e6  # Nanoseconds for a factorization below which Python's share of a solve shows.
ITERATIONS = 8  # In a typical solve.
WORTH_A_THREAD = 2e5  # Nanoseconds of work.
CHUNKS = 16  # At least this many, so that the threads finish together.
SAFETY = 20  # A time limit this far beyond the estimate for max_iter iterations cannot be reached.
OPERATIONS = 20  # In a nanosecond.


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
    loop: int, kkt: Dense, model: Problem, s: Stacked, settings: Settings, memory: Memory,
    infos: Any, answers: Floats, start: int, stop: int,
) -> None:  # fmt: skip
    """`loop` is the address of `advance` for a dense model."""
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
            True,
            True,
        )
        own = Dense(s.P[_member(s.P, i)], C, kkt.store, kkt.codes)
        room = Memory(infos[i : i + 1], answers[i], memory.entries, memory.sides, memory.codes)
        indirect.call(loop, (own, problem, settings, room, 2 * settings.max_iter + 2))  # type: ignore[call-arg]


def _opaque(value: Any) -> bool:
    return arrays.is_sparse(value) or isinstance(value, arguments.STRUCTURED)


def _length(name: str, problem: dict[str, Any]) -> int | None:
    """The length that one problem's matrices imply for a vector."""
    if owner := {"b": "A", "h": "G", "h_lower": "G"}.get(name):
        shape = np.shape(problem.get(owner, ()))
        return shape[0] if len(shape) == 2 else 1
    if problem.get("P") is not None:
        return len(arguments.square("P", problem["P"]).diagonal)
    shapes = (np.shape(problem.get(owner, ())) for owner in "GA")
    return next((shape[1] for shape in shapes if len(shape) == 2), None)


def _divide(given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments that all problems share, and those with a batch axis."""
    shared: dict[str, Any] = {}
    varied: dict[str, Any] = {}
    for name, value in given.items():
        if value is None or (name in MATRICES and _opaque(value)):
            shared[name] = value
        elif isinstance(value, list | tuple) and any(map(_opaque, value)):
            varied[name] = value
        else:
            value = arrays.floats(name, value)
            (varied if value.ndim > (2 if name in MATRICES else 1) else shared)[name] = value

    # A column of the length that a vector needs is that vector, as it is to `solve`.
    for name in [k for k, value in varied.items() if getattr(value, "shape", ())[1:] == (1,)]:
        firsts = shared | {k: value[0] for k, value in varied.items() if len(value)}
        if (needed := _length(name, firsts)) != 1 and needed in (None, len(varied[name])):
            shared[name] = varied.pop(name)

    if len(sizes := {len(value) for value in varied.values()} - {1}) > 1 or sizes == {0}:
        lengths = ", ".join(f"{name} has {len(value)}" for name, value in varied.items())
        raise ValueError(f"The batch axes must have one length, of at least 1, but {lengths}")
    for name in [name for name, value in varied.items() if len(value) == 1]:
        shared[name] = varied.pop(name)[0]
    return shared, varied


class _Batch:
    def __init__(self, given: dict[str, Any], settings: Settings, watching: driver.Watch) -> None:
        self.settings, self.watching = settings, watching
        self.shared, self.varied = _divide(given)
        self.size = max(map(len, self.varied.values()), default=1)
        self.first = self.member(0)
        self.shared |= {name: getattr(self.first, name) for name in MATRICES}
        try:
            self.model = build(self.first)
            driver.check_convex(self.model, settings)
        except ValueError as error:
            raise self.blame(error, 0) if "P" in self.varied else error from None
        self.first = self.first._replace(P=self.first.P._replace(convex=True))
        self.shared["P"] = self.first.P
        self.iteration = self.model.problem.factor_work + 8 * self.model.problem.solve_work + 1
        self.own = threading.local()  # The model that each thread works in.
        self.infos = np.zeros(self.size, state.INFO)
        self.answers = np.empty((self.size, len(self.model.memory.answer)))
        self.starts: Floats | None = None
        self.times = np.empty(self.size)
        self.results: dict[int, Result] = {}

    def blame(self, error: Exception, i: int) -> Exception:
        return type(error)(f"{error} (problem {i} of the batch)") if self.varied else error

    def member(self, i: int) -> Data:
        try:
            return arguments.check(**self.shared | {k: v[i] for k, v in self.varied.items()})
        except (TypeError, ValueError) as error:
            raise self.blame(error, i) from None

    def fields(self, answers: Floats) -> dict[str, Floats]:
        n, p = len(self.first.q), len(self.first.b)
        parts = np.split(answers, [n, 2 * n, 2 * n + p], axis=-1)
        return dict(zip(("x", "z_box", "y", "z"), parts, strict=True))

    def load(self, start: Any) -> None:
        """A guess for each problem, or one for all. A guess with no point in it is ignored."""
        start = start if isinstance(start, Result | Start) else Start(start)
        self.starts = np.zeros_like(self.answers)
        for name, field in self.fields(self.starts).items():
            if (value := getattr(start, name)) is not None:
                value = arrays.floats(f"warm_start.{name}", value)
                if value.shape not in (field.shape, field.shape[1:]):
                    raise ValueError(
                        f"warm_start.{name} has shape {value.shape}, but needs {field.shape}"
                    )
                field[:] = value
        self.answers[:] = self.starts
        self.infos["phase"][np.isfinite(self.starts).all(axis=1)] = state.WARM

    def stack(self) -> Stacked | None:
        """All the members, checked, if they are small dense problems that need no clock."""
        model, varied, n = self.model, self.varied, len(self.first.q)
        small = model.key == "dense" and model.problem.factor_work < SMALL
        longest, limit = 1e-9 * self.settings.max_iter * self.iteration, self.watching.time_limit
        if not small or (limit is not None and limit < SAFETY * longest):
            return None
        stacks = {"P": model.kkt.P, **model.problem._asdict(), **model.problem.C._asdict()}
        stacks = {name: stacks[name][None] for name in Stacked._fields}
        for name, value in varied.items():
            if not isinstance(value, np.ndarray):
                return None
            # The first member has passed, so its entries are those of the model.
            shape = (n, n) if name == "P" else stacks[name].shape[1:]  # Its P may be a diagonal.
            stacks[name] = np.ascontiguousarray(value).reshape(self.size, *shape)
            bad = np.isnan(value) if name in ("lb", "ub", "h", "h_lower") else ~np.isfinite(value)
            if bad.any():
                self.member(int(np.argwhere(bad)[0, 0]))
        if "P" in varied:
            stacks["diagonal"], grades = np.empty((self.size, n)), np.empty(self.size, np.int64)
            arrays.survey_squares[None](stacks["P"], stacks["diagonal"], grades)
            if len(suspects := np.flatnonzero(grades).tolist()):
                stacks["P"] = stacks["P"].copy()
            for i in suspects:
                stacks["P"][i] = self.member(i).P.matrix
        if "A" in varied or "G" in varied:
            spans = []
            for name in "AG":
                count, rows, _ = stacks[name].shape
                span = arguments.block(name, stacks[name].reshape(-1, n), n).span
                spans.append(np.broadcast_to(span.reshape(count, rows, 2), (self.size, rows, 2)))
            stacks["span"] = np.ascontiguousarray(np.concatenate(spans, axis=1))
        return Stacked(**stacks)

    def solve(self) -> None:
        model, everyone = self.model, range(self.size)
        if self.watching.verbose or self.watching.callback or self.size == 1:
            self.solve_singly(everyone)
        elif (stacked := self.stack()) is not None:
            advance["dense"](model.kkt, model.problem, self.settings, model.memory, 0)
            loop = indirect.address(advance, "dense")
            self.share(lambda part: self.solve_range(loop, stacked, part))
            # Certificates and second attempts are the driver's business.
            self.solve_singly(np.flatnonzero(self.infos["status"] != state.OPTIMAL).tolist())
        elif ITERATIONS * self.iteration < WORTH_A_THREAD:  # Threads would queue for the GIL.
            self.solve_singly(everyone)
        else:
            self.share(lambda part: self.solve_singly(everyone[part]))

    def share(self, task: Callable[[slice], None]) -> None:
        each = ITERATIONS * self.iteration
        if each * self.size < WORTH_A_THREAD:
            return task(slice(0, self.size))
        with one_blas_thread():
            chunk = max(min(int(driver.SLICE / each), self.size // CHUNKS), 1)
            share(task, self.size, OPERATIONS * each * self.size, chunk)

    def solve_range(self, loop: int, stacked: Stacked, part: slice) -> None:
        began = time.perf_counter()
        model = self.own.model = getattr(self.own, "model", None) or build(self.first)
        _solve_range[None](
            loop, model.kkt, model.problem, stacked, self.settings, model.memory,
            self.infos, self.answers, part.start, part.stop,
        )  # fmt: skip
        self.times[part] = (time.perf_counter() - began) / (part.stop - part.start)

    def solve_singly(self, indices: Iterable[int]) -> None:
        for i in indices:
            began, data, first = time.perf_counter(), self.member(i), self.first
            try:
                if (len(data.q), data.A.rows, data.G.rows) != (
                    len(first.q),
                    len(first.b),
                    first.G.rows,
                ):
                    raise ValueError("The problems of a batch must all have the shape of the first")
                model = self.own.model = build(data, getattr(self.own, "model", None))
                if self.starts is not None and np.isfinite(self.starts[i]).all():
                    driver.load(model, Start(**self.fields(self.starts[i])))
                self.results[i] = driver.run(model, self.settings, self.watching, began, False)
            except ValueError as error:
                raise self.blame(error, i) from None

    def gather(self) -> Result:
        fields: dict[str, Any] = {k: v.copy() for k, v in self.fields(self.answers).items()}
        fields |= {name: self.infos[name].copy() for name in state.SUMMARY}
        status, certificate = np.empty(self.size, object), np.empty(self.size, object)
        status.fill(Status.OPTIMAL)
        fields |= {"status": status, "certificate": certificate, "solve_time": self.times}
        for i, single in self.results.items():
            for name in FIELDS:
                fields[name][i] = getattr(single, name)
        return Result(**fields)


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
    warm_start: Result | Start | None = None,
    verbose: bool = False,
    callback: Callable[[Result], Any] | None = None,
) -> Result:
    """`solve`, where any array may have a leading batch axis. The others are shared.

    A list of sparse or structured matrices is a batch too. Every field of the result has the batch
    axis, and `result[i]` is one problem's. Each problem has its own status, and its own limits on
    iterations and time. Malformed data or a P that is not convex raises, naming the problem. With
    `verbose` or a `callback`, the problems are solved one after another.
    """
    settings = arguments.settings(eps_abs, eps_rel, max_iter, centering, polish)
    given = dict(zip(Data._fields, (P, q, G, h, A, b, lb, ub, h_lower), strict=True))
    batch = _Batch(given, settings, driver.watch(time_limit, verbose, callback))
    if warm_start is not None:
        batch.load(warm_start)
    batch.solve()
    if undecided := sorted(i for i, r in batch.results.items() if r.status in driver.UNDECIDED):
        message = (
            f"{len(undecided)} of {batch.size} problems are undecided. "
            f"Problem {undecided[0]}: {batch.results[undecided[0]].explain()}"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return batch.gather()
