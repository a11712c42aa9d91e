"""The Maros-Meszaros QPs, beside PIQP and Clarabel (needs --data)."""

from .. import public
from ..bench import Bench
from ..solvers import CLARABEL, IPQP, PIQP


def run(bench: Bench) -> None:
    paths = public.files(bench, "maros_meszaros", "*.mat")
    public.compare(bench, "Maros-Meszaros", paths, [IPQP, PIQP, CLARABEL])
