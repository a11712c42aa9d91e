"""What a suite describes (cases and contenders), and how one call is timed."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from numba.core import event

MAX_REPEATS = 2000
QUIET_SECONDS = 0.004
MAX_SETTLE_SECONDS = 0.5


@dataclass(frozen=True)
class Verdict:
    """An independent judgement of one answer. Only answers that are `ok` count in the ratios."""

    ok: bool
    error: float = math.nan
    note: str = ""
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    """A problem. `make()` builds its data, and `judge(data, answer)` checks an answer to it."""

    name: str
    make: Callable[[], Any]
    judge: Callable[[Any, Any], Verdict]
    skip: Collection[str] = ()  # Contenders that do not take this case.


def _as_returned(data: Any, returned: Any) -> Any:
    return returned


@dataclass(frozen=True)
class Contender:
    """A solver. Its functions run in a process of its own, so they and the data must pickle.

    `prepare(data)` imports the solver, puts the data in the form that it likes best, and returns
    the call to time. `read(data, returned)` turns that call's value into the answer to judge.
    A peer names the module that it `requires`; our own contenders name none.
    """

    name: str
    prepare: Callable[..., Callable[[], Any]]
    read: Callable[[Any, Any], Any] = _as_returned
    requires: str | None = None


@dataclass(frozen=True)
class Outcome:
    """One contender on one case. `seconds` is NaN if it gave no answer."""

    seconds: float
    verdict: Verdict
    peak_bytes: int | None = None


def looped(step: Callable[[Any], Any], items: Sequence[Any]) -> Callable[[], Iterator[Any]]:
    """A call that takes a step for each item. It keeps no results, but returns a lazy replay.

    Some solvers overwrite their last result, and others would be slowed by holding thousands.
    """

    def call() -> Iterator[Any]:
        for item in items:
            step(item)
        return map(step, items)

    return call


def settle() -> None:
    """Wait until this process is idle: OpenBLAS threads spin for a while after their last job."""
    for _ in range(int(MAX_SETTLE_SECONDS / QUIET_SECONDS)):
        before = time.process_time()
        time.sleep(QUIET_SECONDS)
        if time.process_time() - before < QUIET_SECONDS / 4:
            return


def _clock(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    returned = call()
    return time.perf_counter() - start, returned


def best_time(contender: Contender, data: Any, budget: float) -> tuple[float, Any]:
    """The best time of as many calls as fit in `budget` seconds, and the answer."""
    call = contender.prepare(data)
    settle()
    with event.install_recorder("numba:compiler_lock") as compiling:
        best, returned = _clock(call)
    if compiling.buffer:  # That call compiled code, or loaded it, so it was only a warm-up.
        del returned
        best, returned = _clock(call)
    spent, repeats = best, 1
    # A call that is only a few budgets long is still worth a second, warm, try.
    while repeats < MAX_REPEATS and spent < (5 * budget if repeats == 1 else budget):
        del returned
        seconds, returned = _clock(call)
        best, spent, repeats = min(best, seconds), spent + seconds, repeats + 1
    answer = contender.read(data, returned)
    settle()
    return best, answer
