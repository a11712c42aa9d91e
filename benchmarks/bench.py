"""The object that a suite is given: it runs comparisons, prints tables and keeps the results."""

import dataclasses
import fnmatch
import importlib.util
import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from . import report
from .measure import Case, Contender, Outcome, Verdict, best_time, settle
from .report import Results
from .worker import Failure, Worker

TIME_LIMIT = 120.0
COMPILE_ALLOWANCE = 600.0  # Our first call may have to compile, which is not what is limited.
IMPORT_ALLOWANCE = 3.0  # A peer that is racing another also has to import, and may repeat its call.


class UsageError(Exception):
    """The suite cannot run as asked. The message says what to do."""


@dataclass(frozen=True)
class Options:
    """The command line's options; `ipqp-bench --help` describes them."""

    out: Path | None = None
    data: Path | None = None
    problems: Sequence[str] | None = None
    solvers: Sequence[str] | None = None
    time_limit: float | None = None
    budget: float = 0.1
    absolute: float | None = None
    count: int = 2000


def _matches(name: str, patterns: Sequence[str] | None) -> bool:
    return patterns is None or any(fnmatch.fnmatchcase(name.lower(), p.lower()) for p in patterns)


class Bench:
    """One run of one suite. As a context manager, it ends its workers and writes `--out`."""

    def __init__(self, suite: str, options: Options) -> None:
        self.suite = suite
        self.options = options
        self.workers: dict[str, Worker] = defaultdict(Worker)
        self._sections: list[dict[str, Any]] = []
        self._figures: dict[str, Any] = {}
        self._said: set[str] = set()
        self._unmatched: list[str] = []

    def __enter__(self) -> Self:
        if self.options.out is not None:
            try:
                self.options.out.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise UsageError(f"--out is not usable as a folder: {error}") from None
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self.progress("")
        for worker in self.workers.values():
            worker.close()
        if self._sections and (out := self.options.out) is not None:
            report.write_json(out / f"{self.suite}.json", self.options, self._sections)
            for name, figure in self._figures.items():
                figure.savefig(out / f"{name}.png", dpi=130)
            print(f"\nResults are in {out}")
        if error_type is None and not self._sections and self._unmatched:
            names = ", ".join(dict.fromkeys(self._unmatched))
            raise UsageError(f"nothing in {self.suite} matches the selection; it has: {names}")

    def progress(self, text: str) -> None:
        """Say what is running, on stderr: in place on a terminal, else a line at a time."""
        if sys.stderr.isatty():
            print(f"\r\033[K{text}\r", end="", file=sys.stderr, flush=True)
        elif text:
            print(text, file=sys.stderr, flush=True)

    def note(self, text: str) -> None:
        """Print a line, once."""
        if text not in self._said:
            self._said.add(text)
            self.progress("")
            print(text, flush=True)

    def wants(self, problem: str) -> bool:
        """Whether `--problems` selects this name."""
        if not (wanted := _matches(problem, self.options.problems)):
            self._unmatched.append(problem)
        return wanted

    def has(self, module: str, purpose: str) -> bool:
        """Whether an optional module is installed. If not, says that `purpose` is skipped."""
        if not (found := importlib.util.find_spec(module) is not None):
            self.note(f"Skipping {purpose}: {module} is not installed.")
        return found

    def entrants(self, contenders: Iterable[Contender]) -> list[Contender]:
        """Those that `--solvers` selects and that are installed."""
        chosen = []
        for contender in contenders:
            if not _matches(contender.name, self.options.solvers):
                self._unmatched.append(contender.name)
            elif contender.requires is None or self.has(contender.requires, contender.name):
                chosen.append(contender)
        return chosen

    def limit(self, contender: Contender, time_limit: float = TIME_LIMIT) -> float:
        """Seconds after which a contender's process is ended."""
        allowance = COMPILE_ALLOWANCE if contender.requires is None else 0
        return (self.options.time_limit or time_limit) + allowance

    def compare(
        self,
        title: str,
        cases: Iterable[Case],
        contenders: Sequence[Contender],
        *,
        accuracy: str = "error",
        time_limit: float = TIME_LIMIT,
        memory: bool = False,
        outpaced: float = math.inf,
    ) -> Results:
        """Time and judge each contender on each case, print the table, and return the outcomes.

        Ratios are to the first contender. `accuracy` heads the columns of `Verdict.error`. With
        `memory`, each call gets a new process, whose peak resident size is reported. A peer is
        cut off once it has taken `outpaced` times as long as an earlier peer that passed.
        """
        selected = [case for case in cases if self.wants(case.name)]
        entrants = self.entrants(contenders) if selected else []
        results: Results = {}
        for number, case in enumerate(selected if entrants else [], 1):
            self.progress(f"{title} [{number}/{len(selected)}] {case.name}")
            data = case.make()
            results[case.name], limit = {}, time_limit
            for entrant in (e for e in entrants if e.name not in case.skip):
                outcome = self._measure(case, data, entrant, limit, memory)
                results[case.name][entrant.name] = outcome
                if entrant.requires and outcome.verdict.ok:
                    limit = min(limit, outpaced * outcome.seconds + IMPORT_ALLOWANCE)
        if results:
            self._show(title, report.comparison(results, entrants, accuracy))
            outcomes = {
                name: {solver: dataclasses.asdict(outcome) for solver, outcome in row.items()}
                for name, row in results.items()
            }
            summary = report.summary(results, entrants)
            self._sections.append({"title": title, "results": outcomes, "summary": summary})
            if len(entrants) > 1 and (figure := self.figure(f"{self.suite}-{report.slug(title)}")):
                report.plot(figure, title, results)
        return results

    def _measure(
        self, case: Case, data: Any, contender: Contender, time_limit: float, memory: bool
    ) -> Outcome:
        worker = self.workers[contender.name]
        if memory:
            worker.close()
        settle()
        limit, budget = self.limit(contender, time_limit), self.options.budget
        try:
            seconds, answer = worker.call(
                best_time, contender, data, budget, limit=limit, memory=memory
            )
        except Failure as failure:
            self.note(f"{contender.name} on {case.name}: {failure}")
            return Outcome(math.nan, Verdict(False, note=failure.kind))
        if memory:
            worker.close()
        return Outcome(seconds, case.judge(data, answer), worker.peak_bytes if memory else None)

    def table(self, title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Print and keep a table of anything else. Floats are shown to three digits."""
        if rows := list(rows):
            self._show(title, report.aligned([header, *rows]))
            records = [dict(zip(header, row, strict=True)) for row in rows]
            self._sections.append({"title": title, "rows": records})

    def figure(self, name: str, size: tuple[float, float] = (8, 5)) -> Any:
        """A Matplotlib figure that will be saved as `name`.png, or None if none is to be drawn."""
        if self.options.out is None or not self.has("matplotlib", "plots"):
            return None
        from matplotlib.figure import Figure

        self._figures[name] = Figure(figsize=size, layout="constrained")
        return self._figures[name]

    def _show(self, title: str, text: str) -> None:
        self.progress("")
        print(f"\n{title}\n{text}", flush=True)
