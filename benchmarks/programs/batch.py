"""Many problems that differ in their linear term: `solve_batch` beside loops in Python."""

import operator
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

import ipqp

from .. import families
from ..bench import Bench
from ..check import QP, judge_all
from ..measure import Case, Contender, Verdict, looped
from ..solvers import DAQP, IPQP, PIQP, Answer, Call

COUNTS = {10: 1000, 30: 400, 100: 100}  # Problems in a batch, by their size.


def _batch(family: families.Family, n: int) -> QP:
    qp = family(n)
    noise = np.random.default_rng(0).standard_normal((COUNTS[n], n))
    return qp | {"q": qp["q"] + qp["q"].std() * noise}


def _members(batch: QP) -> list[QP]:
    return [batch | {"q": q} for q in batch["q"]]


def _judge(batch: QP, answers: list[Any]) -> Verdict:
    return judge_all(_members(batch), answers)


def _together(batch: QP) -> Call:
    return partial(ipqp.solve_batch, **batch)


def _read_together(batch: QP, result: Any) -> list[Answer]:
    fields = result.status, result.iterations, result.x, result.y, result.z, result.z_box
    return [Answer(*member) for member in zip(*fields, strict=True)]


def _loop(single: Contender, batch: QP) -> Call:
    return looped(operator.call, [single.prepare(qp) for qp in _members(batch)])


def _read_loop(single: Contender, batch: QP, returned: Iterable[Any]) -> list[Any]:
    return [single.read(qp, one) for qp, one in zip(_members(batch), returned, strict=True)]


def compare(bench: Bench) -> None:
    """Batches of small dense problems."""
    cases = [
        Case(f"batch {count} x {families.name(family, n)}", partial(_batch, family, n), _judge)
        for family in (families.least_squares, families.box_equality)
        for n, count in COUNTS.items()
    ]
    loops = [
        Contender(f"{c.name}-loop", partial(_loop, c), partial(_read_loop, c), c.requires)
        for c in (IPQP, PIQP, DAQP)
    ]
    bench.compare("Batches", cases, [Contender("ipqp", _together, _read_together), *loops])
