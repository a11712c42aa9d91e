"""Sparse QPs from statistics, control, finance and networks, and growth to a million variables."""

from .. import families
from ..bench import Bench
from ..families import case
from ..solvers import CLARABEL, IPQP, PIQP, PIQP_STAGES

SIZES = {
    families.lasso: (100, 1000),
    families.huber: (100, 1000),
    families.control: (100, 2000),
    families.factor_portfolio: (1000, 20_000),
    families.network_flow: (20, 150),
    families.trend_filter: (1000, 50_000),
}
BANDED_SIZES = (100_000, 300_000, 1_000_000)


def run(bench: Bench) -> None:
    cases = [
        case(family, size, skip=[] if family is families.control else [PIQP_STAGES.name])
        for family, sizes in SIZES.items()
        for size in sizes
    ]
    bench.compare("Sparse families", cases, [IPQP, PIQP, PIQP_STAGES, CLARABEL], time_limit=30)
    cases = [case(families.banded, n) for n in BANDED_SIZES]
    bench.compare("Growth on a banded problem", cases, [IPQP, PIQP], memory=True)
