"""Runs calls in another process, so that a solver's crash or hang costs only its own result."""

import contextlib
import multiprocessing
import signal
import time
import traceback
import warnings
from collections.abc import Callable
from typing import Any

import psutil

MEMORY_SAMPLE_SECONDS = 0.01


class Failure(Exception):
    """The call raised, crashed or ran out of time. `kind` says which in a word."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(detail)
        self.kind = kind


def _serve(pipe: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which ends us.
    warnings.simplefilter("ignore")  # Answers are judged by the checker, not by their warnings.
    with contextlib.suppress(EOFError):
        while True:
            function, arguments = pipe.recv()
            pipe.send("started")
            try:
                pipe.send((function(*arguments), None))
            except Exception as error:
                pipe.send((None, "".join(traceback.format_exception_only(error)).strip()))
            del function, arguments


class Worker:
    """A process that starts at the first call, and again after any call that ends it."""

    def __init__(self) -> None:
        self._process: Any = None
        self._pipe: Any = None
        self.peak_bytes = 0

    def call(
        self, function: Callable[..., Any], *arguments: Any, limit: float, memory: bool = False
    ) -> Any:
        """`function(*arguments)`, or `Failure`. With `memory`, sets `peak_bytes` by sampling."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, far_end = context.Pipe()
            self._process = context.Process(target=_serve, args=(far_end,))
            self._process.start()
            far_end.close()
        try:
            self._pipe.send((function, arguments))
            self._pipe.recv()  # Starting up and importing do not count against the limit.
            self._wait(limit, memory)
            value, error = self._pipe.recv()
        except (EOFError, OSError, psutil.NoSuchProcess):
            self.close()
            raise Failure("crash", "the process died") from None
        if error is not None:
            raise Failure("error", error)
        return value

    def _wait(self, limit: float, memory: bool) -> None:
        deadline = time.monotonic() + limit
        self.peak_bytes = 0
        while True:
            if memory:
                resident = psutil.Process(self._process.pid).memory_info().rss
                self.peak_bytes = max(self.peak_bytes, resident)
            if self._pipe.poll(MEMORY_SAMPLE_SECONDS if memory else limit):
                return
            if not memory or time.monotonic() > deadline:
                self.close()
                raise Failure("time-out", f"no answer in {limit:g} s")

    def close(self) -> None:
        """End the process, if there is one."""
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None
