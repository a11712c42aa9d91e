"""Model-predictive-control QPs, beside PIQP, Clarabel and DAQP (needs --data)."""

from .. import public
from ..bench import Bench
from ..solvers import CLARABEL, DAQP, IPQP, PIQP, PIQP_SPARSE, PIQP_STAGES


def run(bench: Bench) -> None:
    paths = public.files(bench, "mpc", "*.[mn][ap][tz]")
    dense = [path for path in paths if path.suffix == ".npz"]
    sparse = [path for path in paths if path.suffix == ".mat"]
    public.compare(bench, "Control, dense arrays", dense, [IPQP, PIQP, PIQP_SPARSE, CLARABEL, DAQP])
    public.compare(bench, "Control, sparse matrices", sparse, [IPQP, PIQP, PIQP_STAGES, CLARABEL])
