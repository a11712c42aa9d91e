"""Sparse arguments: checked, made canonical, and converted to and from dense arrays.

SciPy's own conversions trust their index arrays, and take longer than a small solve.
"""

from typing import Any

import numpy as np

from ipqp import memory
from ipqp.core.rows import Csr
from ipqp.data import arrays
from ipqp.native.jit import Floats, Ints, Unchecked

MOST_NONZEROS = 2**31 - 1


def _room(rows: int, nonzeros: int) -> Csr:
    if nonzeros > MOST_NONZEROS:
        raise ValueError(f"A matrix has {nonzeros:,} nonzeros; the limit is {MOST_NONZEROS:,}")
    return Csr(np.zeros(rows + 1, np.uint32), np.empty(nonzeros, np.uint32), np.empty(nonzeros))


@Unchecked
def _transpose(indptr: Ints, indices: Ints, data: Floats, out: Csr) -> int:
    """A counting sort, which sums duplicates and drops zeros.

    Returns the nonzeros left: -1 for a malformed index, -2 if a value is not finite.
    """
    major, minor, starts = len(indptr) - 1, len(out.indptr) - 1, out.indptr
    if indptr[0] != 0 or indptr[major] > min(len(indices), len(data)):
        return -1
    for i in range(major):
        if indptr[i] > indptr[i + 1]:
            return -1
    for t in range(indptr[major]):
        if not 0 <= indices[t] < minor:
            return -1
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
    indptr, indices = (
        np.ascontiguousarray(indptr, np.int64),
        np.ascontiguousarray(indices, np.int64),
    )
    outcome = _transpose[None](indptr, indices, np.ascontiguousarray(data), out)
    if outcome == -1:
        raise ValueError(f"{name} is a malformed sparse matrix: its index arrays are out of range")
    kept = out.indptr[-1]
    if kept < len(data):
        out = Csr(out.indptr, out.indices[:kept], out.data[:kept])
    return out, outcome >= 0


def _row_of(M: Csr, t: int) -> int:
    return int(np.searchsorted(M.indptr, t, side="right")) - 1


def canonical(name: str, value: Any) -> Csr:
    """Any two-dimensional SciPy sparse array or matrix."""
    if value.format not in ("csr", "csc"):
        value = arrays.triplets(name, value).tocsc()
    by_rows = value.format == "csr"
    major, minor = value.shape if by_rows else value.shape[::-1]
    indptr, indices, data = value.indptr, value.indices, arrays.floats(name, value.data)
    integers = indptr.dtype.kind in "iu" and indices.dtype.kind in "iu"
    if not integers or indptr.shape != (major + 1,) or not indices.ndim == data.ndim == 1:
        raise ValueError(f"{name} is a malformed sparse matrix: its index arrays do not fit it")
    M, finite = _flip(name, indptr, indices, data, minor)
    if by_rows:
        M, finite = _flip(name, *M, major)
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


def symmetric(name: str, P: Csr) -> tuple[Csr, Floats, int]:
    """As `arrays.symmetric`."""
    n = len(P.indptr) - 1
    diagonal = np.empty(n)
    if not _survey_square[None](P, _flip(name, *P, n)[0], diagonal):
        from scipy import sparse

        M = sparse.csr_array((P.data, P.indices.astype(int), P.indptr.astype(int)), shape=(n, n))
        excess, root = abs(M - M.T).tocoo(), np.sqrt(abs(diagonal) + 1e-9 * abs(diagonal).max())
        excess.data -= arrays.MOST_ASYMMETRY * root[excess.row] * root[excess.col]
        worst = np.argmax(excess.data)
        if excess.data[worst] > 0:
            i, j = excess.row[worst], excess.col[worst]
            triangular = not (sparse.triu(M, 1).nnz and sparse.tril(M, -1).nnz)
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
