"""A minute's tour that needs no download and no optional package."""

from .. import families
from ..bench import Bench
from ..families import DENSE, case
from ..solvers import CLARABEL, DAQP, IPQP, PIQP
from . import sinc, svr


def run(bench: Bench) -> None:
    dense = [case(family, n) for family in DENSE for n in (30, 300)]
    bench.compare("Dense QPs", dense, [IPQP, PIQP, DAQP])
    sparse = [
        case(families.lasso, 300),
        case(families.control, 200),
        case(families.network_flow, 50),
    ]
    bench.compare("Sparse QPs", sparse, [IPQP, PIQP, CLARABEL])
    svr.quick(bench)
    sinc.quick(bench)
