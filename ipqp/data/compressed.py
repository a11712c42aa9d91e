"""Sparse arguments: checked, made canonical, and converted to and from dense arrays.

SciPy's own conversions trust their index arrays, and take longer than a small solve.
"""

from typing import Any

import numpy as np

from ipqp import memory
from ipqp.core.rows import Csr
from ipqp.data import arrays
from ipqp.native.jit import Compact, Floats, Ints, Unchecked, kernel
from ipqp.native.pointer import at

MOST_NONZEROS = 2**31 - 1
INDEX = np.dtype(np.int64)
OUT_OF_RANGE = "{} is a malformed sparse matrix: its index arrays are out of range"


def _room(rows: int, nonzeros: int) -> Csr:
    if nonzeros > MOST_NONZEROS:
        raise ValueError(f"A matrix has {nonzeros:,} nonzeros; the limit is {MOST_NONZEROS:,}")
    return Csr(np.zeros(rows + 1, np.uint32), np.empty(nonzeros, np.uint32), np.empty(nonzeros))


@kernel
def _in_range(indptr: Ints, indices: Ints, data: Floats, minor: int) -> bool:
    major, stray = len(indptr) - 1, False
    for i in range(major):
        stray |= indptr[i] > indptr[i + 1]
    if stray or indptr[0] != 0 or indptr[major] > min(len(indices), len(data)):
        return False
    for t in range(indptr[major]):
        stray |= (indices[t] < 0) | (indices[t] >= minor)
    return not stray


@Compact
def _transpose(indptr: Ints, indices: Ints, data: Floats, out: Csr) -> int:
    """A counting sort, which sums duplicates and drops zeros.

    Returns the nonzeros left: -1 for a malformed index, -2 if a value is not finite.
    """
    major, minor, starts = len(indptr) - 1, len(out.indptr) - 1, at(out.indptr, 0)
    if not _in_range(indptr, indices, data, minor):
        return -1
    for t in range(indptr[major]):
        starts[indices[t] + 1] += 1
    for j in range(minor):
        starts[j + 1] += starts[j]
    for i in range(major):
        for t in range(indptr[i], indptr[i + 1]):
            place = starts[indices[t]]
            starts[indices[t]] += 1
            out.indices[place], out.data[place] = i, data[t]
    kept, t, poison = 0, 0, 0.0
    for j in range(minor):  # starts[j] has moved on to the end of row j.
        stop, starts[j] = starts[j], kept
        while t < stop:
            i, total = out.indices[t], 0.0
            while t < stop and out.indices[t] == i:
                total += out.data[t]
                t += 1
            out.indices[kept], out.data[kept] = i, total
            kept += total != 0.0
            poison += total * 0.0
    starts[minor] = kept
    return kept if poison == 0.0 else -2


def _flip(name: str, indptr: Any, indices: Any, data: Any, minor: int) -> tuple[Csr, bool]:
    """The transpose, and whether it is finite."""
    out = _room(minor, len(data))
    indptr, indices = np.asarray(indptr, INDEX), np.asarray(indices, INDEX)
    outcome = _transpose[None](indptr, indices, data, out)
    if outcome == len(data):
        return out, True
    if outcome == -1:
        raise ValueError(OUT_OF_RANGE.format(name))
    kept = out.indptr[-1]
    return Csr(out.indptr, out.indices[:kept], out.data[:kept]), outcome >= 0


def _row_of(M: Csr, t: int) -> int:
    return int(np.searchsorted(M.indptr, t, side="right")) - 1


@Compact
def _spread(indptr: Ints, indices: Ints, data: Floats, by_rows: bool, out: Floats) -> bool:
    rows, columns = out.shape
    if not _in_range(indptr, indices, data, columns if by_rows else rows):
        return False
    major_step, minor_step = (columns, 1) if by_rows else (1, columns)
    for i in range(len(indptr) - 1):
        for t in range(indptr[i], indptr[i + 1]):
            at(out, i * major_step)[indices[t] * minor_step] += data[t]
    return True


def _compressed(name: str, value: Any) -> tuple[Ints, Ints, Floats, bool]:
    """The arrays of any SciPy sparse matrix once compressed, and whether that is by rows."""
    if value.format not in ("csr", "csc"):
        value = arrays.triplets(name, value).tocsc()
    by_rows = value.format == "csr"
    indptr, indices, data = value.indptr, value.indices, arrays.floats(name, value.data)
    if not (
        indptr.dtype.kind in "iu"
        and indices.dtype.kind in "iu"
        and indptr.shape == (value.shape[not by_rows] + 1,)
        and indices.ndim == data.ndim == 1
    ):
        raise ValueError(f"{name} is a malformed sparse matrix: its index arrays do not fit it")
    return indptr.astype(INDEX), indices.astype(INDEX), np.ascontiguousarray(data), by_rows


def to_array(name: str, value: Any) -> Floats:
    """A two-dimensional SciPy sparse array or matrix as a dense one, with its values unchecked."""
    out = np.zeros(value.shape)
    if not _spread[None](*_compressed(name, value), out):
        raise ValueError(OUT_OF_RANGE.format(name))
    return out


def canonical(name: str, value: Any) -> Csr:
    """Any two-dimensional SciPy sparse array or matrix."""
    indptr, indices, data, by_rows = _compressed(name, value)
    M, finite = _flip(name, indptr, indices, data, value.shape[by_rows])
    if by_rows:
        M, finite = _flip(name, *M, len(indptr) - 1)
    if not finite:
        t = int(np.argmin(np.isfinite(M.data)))
        raise arrays.refuse_entry(name, (_row_of(M, t), M.indices[t]), M.data[t])
    return M


@Unchecked
def _survey_square(P: Csr, transposed: Csr, diagonal: Floats) -> bool:
    """Copy out the diagonal, and say whether P is exactly symmetric."""
    same = True
    for i in range(len(diagonal)):
        diagonal[i] = 0.0
        same &= P.indptr[i] == transposed.indptr[i]
        for t in range(P.indptr[i], P.indptr[i + 1]):
            same &= P.indices[t] == transposed.indices[t] and P.data[t] == transposed.data[t]
            if P.indices[t] == i:
                diagonal[i] = P.data[t]
    return same


def to_scipy(M: Csr, columns: int) -> Any:
    from scipy import sparse

    parts = M.data, M.indices.astype(int), M.indptr.astype(int)
    return sparse.csr_array(parts, shape=(len(M.indptr) - 1, columns))


def symmetric(name: str, P: Csr) -> tuple[Csr, Floats, int]:
    """As `arrays.symmetric`."""
    n = len(P.indptr) - 1
    diagonal = np.empty(n)
    if not _survey_square[None](P, _flip(name, *P, n)[0], diagonal):
        M = to_scipy(P, n)
        excess, root = abs(M - M.T).tocoo(), np.sqrt(abs(diagonal) + 1e-9 * abs(diagonal).max())
        excess.data -= arrays.MOST_ASYMMETRY * root[excess.row] * root[excess.col]
        worst = np.argmax(excess.data)
        if excess.data[worst] > 0:
            i, j = excess.row[worst], excess.col[worst]
            triangular = len(set(np.sign(np.subtract(*M.nonzero()))) - {0}) < 2
            raise arrays.refuse_asymmetry(name, triangular, i, j, M[i, j], M[j, i])
        P = canonical(name, (M + M.T) / 2)
    return P, diagonal, len(P.data)


@Unchecked
def _gather(M: Floats, out: Csr) -> None:
    kept = 0
    for i in range(len(M)):
        for j in range(M.shape[1]):
            if M[i, j] != 0.0:
                out.indices[kept], out.data[kept] = j, M[i, j]
                kept += 1
        out.indptr[i + 1] = kept


@Unchecked
def _scatter(M: Csr, out: Floats) -> None:
    for i in range(len(out)):
        for t in range(M.indptr[i], M.indptr[i + 1]):
            out[i, M.indices[t]] = M.data[t]


def sparsify(M: Csr | Floats, nonzeros: int) -> Csr:
    """`nonzeros` may be an overestimate."""
    if isinstance(M, Csr):
        return M
    out = _room(len(M), nonzeros)
    _gather[None](M, out)
    return Csr(out.indptr, out.indices[: out.indptr[-1]], out.data[: out.indptr[-1]])


def densify(M: Csr | Floats, columns: int) -> Floats:
    if not isinstance(M, Csr):
        return M
    rows = len(M.indptr) - 1
    memory.require(8 * rows * columns, f"A dense {rows:,} x {columns:,} matrix")
    out = np.zeros((rows, columns))
    _scatter[None](M, out)
    return out


def stack(A: Csr, G: Csr) -> Csr:
    if len(A.indptr) == 1 or len(G.indptr) == 1:
        return G if len(A.indptr) == 1 else A
    return Csr(
        np.concatenate((A.indptr[:-1], G.indptr + A.indptr[-1])),
        np.concatenate((A.indices, G.indices)),
        np.concatenate((A.data, G.data)),
    )
