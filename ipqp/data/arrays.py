"""Turns whatever holds the caller's numbers into C-ordered float64 arrays, and checks them."""

from typing import Any

import numpy as np
from numpy import ndarray

from ipqp.native.jit import Floats, Unchecked, kernel

FLOAT = np.dtype(float)
EMPTY = np.empty(0)
# Asymmetry is measured against sqrt(P_ii P_jj). Up to the first share it is ignored, and up to the
# second, which single precision explains, it is averaged away.
NEGLIGIBLE_ASYMMETRY, MOST_ASYMMETRY = 1e-13, 1e-5
TILE = 64


def is_sparse(value: Any) -> bool:
    """Without importing scipy.sparse, which would slow the start for those who never use it."""
    return hasattr(value, "tocoo")


def triplets(name: str, value: Any) -> Any:
    """A sparse matrix as COO. SciPy checks indices on building a matrix, but not on converting."""
    kind, shape = type(value), value.shape
    try:
        if value.format == "dia":
            value = kind((value.data, value.offsets), shape=shape)
        elif value.format == "lil":
            lengths = [len(row) for row in value.rows]
            if len(lengths) != shape[0] or lengths != [len(row) for row in value.data]:
                raise ValueError("its rows and data differ in length")
        elif value.format in ("csr", "csc", "bsr"):
            if value.indptr.dtype.kind not in "iu" or value.indices.dtype.kind not in "iu":
                raise ValueError("its index arrays do not hold integers")
            value = kind((value.data, value.indices, value.indptr), shape=shape)
            if (value.indptr[1:] < value.indptr[:-1]).any():
                raise ValueError("its indptr decreases")
        coo = value.tocoo()
        return type(coo)((coo.data, coo.coords), shape=shape)
    except ValueError as error:
        raise ValueError(f"{name} is a malformed sparse matrix: {error}") from None


def floats(name: str, value: Any) -> Floats:
    """An array of any layout. It may be the caller's own, so it is never written to."""
    if type(value) is np.ndarray and value.dtype is FLOAT:
        return value
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries")
    if is_sparse(value):
        value = triplets(name, value).toarray()
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biufO":
            return array.astype(float, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise type(error)(f"{name} is not an array of real numbers: {error}") from None
    raise TypeError(f"{name} must hold real numbers, not {array.dtype}")


def refuse_entry(name: str, index: Any, value: float) -> ValueError:
    where = ", ".join(str(i) for i in index)
    return ValueError(f"{name}[{where}] is {'NaN' if np.isnan(value) else 'infinite'}")


def refuse_array(name: str, array: Floats, infinite: bool = False) -> ValueError:
    index = tuple(np.argwhere(np.isnan(array) if infinite else ~np.isfinite(array))[0])
    return refuse_entry(name, index, array[index])


@Unchecked
def _all_numbers(v: Floats, infinite: bool) -> bool:
    bad = 0
    for i in range(len(v)):
        bad += not abs(v[i]) <= (np.inf if infinite else 1.7976931348623157e308)
    return bad == 0


def vector(name: str, value: Any, size: int | None, of: str = "", infinite: bool = False) -> Floats:
    """A vector of `size` entries, one for each `of`. A scalar stands for all of them."""
    v = value if type(value) is ndarray and value.dtype is FLOAT else floats(name, value)
    if v.ndim != 1:
        if v.ndim == 0:
            v = np.full(1 if size is None else size, v)
        elif v.size in (0, *v.shape):
            v = v.ravel()
        else:
            raise ValueError(f"{name} must be a vector, but its shape is {v.shape}")
    if len(v) != size and size is not None:
        if infinite and len(v) == 0:
            return EMPTY
        raise ValueError(f"{name} has length {len(v)}, but needs {size}: one entry for each {of}")
    v = np.ascontiguousarray(v)
    if not _all_numbers[None](v, infinite):
        raise refuse_array(name, v, infinite)
    return v


@Unchecked
def survey_rows(M: Floats, span: Any) -> tuple[int, int]:
    """Fill in each row's span. Count the nonzeros (-1 if any is not finite) and the wide rows."""
    nonzeros = wide = 0
    poison = 0.0
    for i in range(len(span)):
        values, count = M[i], 0
        for j in range(len(values)):
            count += values[j] != 0.0
            poison += values[j] * 0.0
        start, stop = 0, len(values) if count else 0
        while start < stop and values[start] == 0.0:
            start += 1
        while start < stop and values[stop - 1] == 0.0:
            stop -= 1
        span[i, 0], span[i, 1] = start, stop
        nonzeros += count
        wide += count > 1
    return nonzeros if poison == 0.0 else -1, wide


@kernel
def _survey(P: Floats, diagonal: Floats) -> tuple[int, int]:
    """Copy out the diagonal. Count the nonzeros, and grade P: 0 symmetric, 1 nearly, 2 neither."""
    n, largest = len(P), 0.0
    for j in range(n):
        largest = max(largest, abs(P[j, j]))
    for j in range(n):  # A rounded zero on the diagonal must not magnify the rounding beside it.
        diagonal[j] = np.sqrt(abs(P[j, j]) + 1e-9 * largest)
    nonzeros = nonzeros_on_diagonal = uneven = wrong = 0
    for top in range(0, n, TILE):
        for left in range(0, top + 1, TILE):
            for i in range(top, min(top + TILE, n)):
                for j in range(np.uint64(left), np.uint64(min(left + TILE, i + 1))):
                    difference, size = abs(P[i, j] - P[j, i]), diagonal[i] * diagonal[j]
                    nonzeros += (P[i, j] != 0.0) | (P[j, i] != 0.0)
                    uneven += difference > NEGLIGIBLE_ASYMMETRY * size
                    wrong += not difference <= MOST_ASYMMETRY * size
    for j in range(n):
        diagonal[j] = P[j, j]
        nonzeros_on_diagonal += P[j, j] != 0.0
    return 2 * nonzeros - nonzeros_on_diagonal, 2 if wrong else min(uneven, 1)


@Unchecked
def _survey_square(P: Floats, diagonal: Floats) -> tuple[int, int]:
    return _survey(P, diagonal)


@Unchecked
def survey_squares(P: Floats, diagonals: Floats, grades: Any) -> None:
    for i in range(len(P)):
        grades[i] = _survey(P[i], diagonals[i])[1]


def refuse_asymmetry(name: str, triangular: bool, i: int, j: int, a: float, b: float) -> ValueError:
    if triangular:
        return ValueError(
            f"{name} is triangular, not symmetric. If it is one half of the matrix, pass "
            f"{name} + {name}.T - diag({name}); if it is the whole, pass ({name} + {name}.T) / 2"
        )
    return ValueError(
        f"{name} is not symmetric: {name}[{i}, {j}] is {a:.9g}, but {name}[{j}, {i}] is {b:.9g}. "
        f"({name} + {name}.T) / 2 gives the same objective"
    )


def symmetric(name: str, P: Floats) -> tuple[Floats, Floats, int]:
    """A square matrix, made exactly symmetric if it nearly is, with its diagonal and nonzeros."""
    given, P = P, np.ascontiguousarray(P.T if P.flags.f_contiguous else P)
    diagonal = np.empty(len(P))
    nonzeros, grade = _survey_square[None](P, diagonal)
    if grade == 2:
        if not np.isfinite(P).all():
            raise refuse_array(name, given)
        i, j = np.unravel_index(np.argmax(abs(P - P.T)), P.shape)
        triangular = not (np.triu(P, 1).any() and np.tril(P, -1).any())
        raise refuse_asymmetry(name, triangular, int(i), int(j), given[i, j], given[j, i])
    if grade == 1:
        P = np.add(P, P.T, order="C")
        P *= 0.5
    return P, diagonal, nonzeros
