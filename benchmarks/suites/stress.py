"""Planted optimal, infeasible and unbounded problems for every back end (see --count)."""

from collections import Counter
from typing import Any

from ..bench import Bench
from ..check import QP
from ..measure import Contender
from ..planted import BACK_ENDS, Planted, generate, grade
from ..solvers import CLARABEL, IPQP, PIQP
from ..worker import Failure

GRADES = ("right", "undecided", "inaccurate", "false", "crash")
TIME_LIMIT = 10.0
PROGRESS_STEP = 250
LISTED_MISSES = 40


def _answer(contender: Contender, qp: QP) -> Any:
    return contender.read(qp, contender.prepare(qp)())


def _attempt(bench: Bench, contender: Contender, problem: Planted) -> tuple[str, str]:
    """The grade, and what the solver said."""
    qp = problem.qp if contender.requires else problem.arguments
    limit = bench.limit(contender, TIME_LIMIT)
    try:
        answer = bench.workers[contender.name].call(_answer, contender, qp, limit=limit)
    except Failure as failure:
        return "undecided" if failure.kind == "time-out" else "crash", str(failure)
    return grade(problem, answer), str(answer.status)


def run(bench: Bench) -> None:
    contenders, count = bench.entrants([IPQP, PIQP, CLARABEL]), bench.options.count
    rows, misses = [], []
    for back_end in filter(bench.wants, BACK_ENDS):
        tallies: dict[str, Counter[str]] = {contender.name: Counter() for contender in contenders}
        for seed in range(count):
            if seed % PROGRESS_STEP == 0:
                bench.progress(f"Stress [{seed}/{count}] {back_end}")
            problem = generate(back_end, seed)
            for contender in contenders:
                mark, said = _attempt(bench, contender, problem)
                tallies[contender.name][mark] += 1
                if mark != "right" and contender is IPQP:
                    misses.append([problem.name, mark, said])
        rows += [
            [back_end, name, *(tally[mark] for mark in GRADES), f"{tally['right'] / count:.2%}"]
            for name, tally in tallies.items()
        ]
    misses.sort(key=lambda miss: -GRADES.index(miss[1]))
    title = f"The worst of the {len(misses)} that ipqp missed"
    bench.table(title, ["back end, seed and kind", "grade", "said"], misses[:LISTED_MISSES])
    bench.table("Planted problems", ["back end", "solver", *GRADES, "share right"], rows)
