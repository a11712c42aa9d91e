"""Feasible and infeasible Netlib LPs, beside PIQP and Clarabel (needs --data)."""

from .. import public
from ..bench import Bench
from ..solvers import CLARABEL, IPQP, PIQP


def run(bench: Bench) -> None:
    paths = public.files(bench, "netlib", "*feasible/*.mat")
    for folder, expected in (("feasible", "optimal"), ("infeasible", "infeasible")):
        chosen = [path for path in paths if path.parent.name == folder]
        public.compare(bench, f"Netlib, {folder}", chosen, [IPQP, PIQP, CLARABEL], expected)
