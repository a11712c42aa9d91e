"""Reads the public test problems, from a folder of the user's, and runs them as a comparison."""

import contextlib
import dataclasses
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp

from .bench import Bench, UsageError
from .check import QP, judge, limits
from .measure import Case, Contender

PIQP_DATA = "tests/data/ of https://github.com/PREDICT-EPFL/piqp"
SOURCES = {
    "maros_meszaros": "data/*.mat of https://github.com/qpsolvers/maros_meszaros_qpbenchmark",
    "mpc": f"data/*.npz of https://github.com/qpsolvers/mpc_qpbenchmark, and *.mat in {PIQP_DATA}",
    "netlib": f"the Netlib *.mat files in {PIQP_DATA}, in folders named feasible and infeasible",
}
EQUALITY_WIDTH = 1e-10


def _read_npz(path: Path) -> QP:
    """qpsolvers' format. Absent parts are stored as a pickled None, which NumPy refuses to read."""
    qp = {}
    with np.load(path, allow_pickle=False) as archive:
        for name in archive:
            with contextlib.suppress(ValueError):
                qp[name] = archive[name]
    return qp


def _read_mat(path: Path) -> QP:
    stored = scipy.io.loadmat(path)

    def vector(name: str) -> np.ndarray:
        return limits(stored[name], np.nan, stored[name].size)

    def matrix(name: str) -> sp.csc_matrix:
        return sp.csc_matrix(stored[name], dtype=float)

    if "x_l" in stored:  # PIQP's format, where only the upper triangle of P counts.
        P = sp.triu(matrix("P"), 1)
        qp = {"P": sp.csc_matrix(P + P.T + sp.diags(matrix("P").diagonal()))}
        vectors = {"q": "c", "b": "b", "h_lower": "h_l", "h": "h_u", "lb": "x_l", "ub": "x_u"}
        qp |= {"A": matrix("A"), "G": matrix("G")}
        return qp | {ours: vector(theirs) for ours, theirs in vectors.items()}
    # l <= Ax <= u, where the last n rows are the bounds.
    C, lower, upper = matrix("A").tocsr(), vector("l"), vector("u")
    m = C.shape[0] - C.shape[1]
    narrow = upper[:m] - lower[:m] < EQUALITY_WIDTH
    equal, wide = np.flatnonzero(narrow), np.flatnonzero(~narrow)
    qp = {"P": matrix("P"), "q": vector("q"), "lb": lower[m:], "ub": upper[m:]}
    qp |= {"A": C[equal].tocsc(), "b": upper[equal]}
    return qp | {"G": C[wide].tocsc(), "h_lower": lower[wide], "h": upper[wide]}


def load(path: Path) -> QP:
    """The problem in a file of any of the public sets, as arguments for `ipqp.solve`."""
    return _read_npz(path) if path.suffix == ".npz" else _read_mat(path)


def files(bench: Bench, collection: str, pattern: str) -> list[Path]:
    """A collection's files. `--data` is its folder, or the folder above that."""
    if (data := bench.options.data) is not None:
        for folder in (data / collection, data):
            if found := sorted(folder.glob(pattern)):
                return found
    trouble = "needs --data DIR" if data is None else f"found no {pattern} in {data}"
    raise UsageError(f"{bench.suite} {trouble}. Put in DIR {SOURCES[collection]}.")


def compare(
    bench: Bench,
    title: str,
    paths: Sequence[Path],
    contenders: Sequence[Contender],
    expected: str = "optimal",
) -> None:
    """Compare on these files, at default settings or at the tolerance of `--absolute`."""
    absolute = bench.options.absolute
    if absolute is not None:
        title += f", to {absolute:g} absolute"
        contenders = [
            dataclasses.replace(c, prepare=partial(c.prepare, absolute=absolute))
            for c in contenders
        ]
    check = partial(judge, expected=expected, absolute=absolute)
    bench.compare(title, [Case(p.stem, partial(load, p), check) for p in paths], contenders)
