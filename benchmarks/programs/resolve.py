"""Sequences of slowly changing problems: each solver is set up once, then updated and solved.

A sequence is a problem and a list of changes to it. One timed call goes through all the changes,
and as they lead back to the start, every call does the same work.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

import ipqp

from .. import families
from ..bench import Bench
from ..check import QP, judge_all
from ..measure import Case, Contender, Verdict, looped
from ..solvers import DAQP, IPQP, PIQP, Call, daqp_arguments, piqp_solver

STEPS = 50
DRIFT = 0.025  # How far a vector's entries move in a step, relative to their spread.

Sequence = tuple[QP, list[QP]]


def circling(
    family: families.Family, size: int, name: str, steps: int, entries: int | None = None
) -> Sequence:
    """A vector, or its first entries, goes once round a circle."""
    qp = family(size)
    rng = np.random.default_rng(0)
    axes = np.zeros((2, len(qp[name])))
    moving = qp[name][:entries]
    axes[:, :entries] = (
        DRIFT * moving.std() * steps / (2 * np.pi) * rng.standard_normal((2, len(moving)))
    )
    angles = 2 * np.pi * np.arange(1, steps + 1) / steps
    return qp, [{name: qp[name] + np.array([np.cos(a) - 1, np.sin(a)]) @ axes} for a in angles]


def judge_sequence(sequence: Sequence, answers: list[Any]) -> Verdict:
    """The worst verdict on the answers to the steps."""
    qp, changes = sequence
    return judge_all([qp | change for change in changes], answers)


def _warm(sequence: Sequence) -> Call:
    qp, changes = sequence
    solver = ipqp.Solver(**qp)

    def step(change: QP) -> Any:
        solver.update(**change)
        return solver.solve()

    return looped(step, changes)


def _cold(sequence: Sequence) -> Call:
    problems = [sequence[0] | change for change in sequence[1]]
    return looped(lambda qp: ipqp.solve(**qp), problems)


def _piqp(sequence: Sequence) -> Call:
    solver = piqp_solver(sequence[0])()
    changes = [{"c" if k == "q" else k: v for k, v in change.items()} for change in sequence[1]]

    def step(change: QP) -> Any:
        solver.update(**change)
        solver.solve()
        return solver

    return looped(step, changes)


def _daqp(sequence: Sequence) -> Call:
    import daqp

    qp, changes = sequence
    model = daqp.Model()
    model.setup(*daqp_arguments(qp))

    def translated(change: QP) -> QP:
        _, f, _, upper, lower, _ = daqp_arguments(qp | change)
        return {"f": f} if "q" in change else {"bupper": upper, "blower": lower}

    def step(change: QP) -> Any:
        model.update(**change)
        return model.solve()

    return looped(step, [translated(change) for change in changes])


def _read_each(single: Contender, sequence: Sequence, replay: Iterable[Any]) -> list[Any]:
    return [single.read(sequence[0], returned) for returned in replay]


def _stepping(name: str, prepare: Callable[[Sequence], Call], single: Contender) -> Contender:
    """A contender on sequences, each of whose steps returns what `single` does for one problem."""
    return Contender(name, prepare, partial(_read_each, single), single.requires)


def compare(bench: Bench) -> None:
    """Drifting costs on dense problems, and a drifting initial state in control."""
    cases = [
        Case(
            f"resolve {families.name(family, n)}",
            partial(circling, family, n, "q", STEPS),
            judge_sequence,
        )
        for family in families.DENSE
        for n in (10, 100)
    ]
    for horizon in (10, 50):
        make = partial(circling, families.control, horizon, "b", STEPS, families.CONTROL_STATES)
        cases.append(Case(f"resolve control {horizon}", make, judge_sequence))
    contenders = [
        _stepping("ipqp", _warm, IPQP),
        _stepping("ipqp-cold", _cold, IPQP),
        _stepping("PIQP", _piqp, PIQP),
        _stepping("DAQP", _daqp, DAQP),
    ]
    bench.compare(f"{STEPS} updates and solves", cases, contenders)
