"""Checks each of `solve`'s arguments, and that their shapes agree."""

import functools
import numbers
from typing import Any, NamedTuple

import numpy as np

from ipqp.core.rows import Csr
from ipqp.core.state import Settings
from ipqp.data import arrays, compressed
from ipqp.data.arrays import EMPTY, FLOAT, vector
from ipqp.native.jit import Floats, Unchecked
from ipqp.structured import LowRank, Paired

STRUCTURED = Paired | LowRank
TINY = 5000  # Entries, zeros included, in a sparse matrix that is quicker to check as a dense one.
VECTORS = frozenset(("q", "h", "b", "lb", "ub", "h_lower"))


class Square(NamedTuple):
    """A checked P: dense (with no rows for an LP), sparse, or structured with checked parts."""

    matrix: Any  # Floats | Csr | Paired | LowRank
    diagonal: Floats
    nonzeros: int
    convex: bool = False  # Whether that is known already.

    @property
    def coupled(self) -> bool:
        """Whether any entry off the diagonal is nonzero."""
        count = self.nonzeros
        return count > len(self.diagonal) or count > int(np.count_nonzero(self.diagonal))


class Block(NamedTuple):
    """A checked A or G."""

    matrix: Any  # Floats | Csr
    rows: int
    nonzeros: int
    wide: int  # Rows with several nonzeros.
    span: Any  # See `Stack`. None for a sparse matrix.


class Data(NamedTuple):
    P: Square
    q: Floats
    G: Block
    h: Floats
    A: Block
    b: Floats
    lb: Floats
    ub: Floats
    h_lower: Floats


def square(name: str, P: Any) -> Square:
    if type(P) is not np.ndarray or P.dtype is not FLOAT:
        if isinstance(P, Paired):
            return _paired(P)
        if isinstance(P, LowRank):
            return _low_rank(P)
        if not arrays.is_sparse(P):
            P = arrays.floats(name, P)
    shape = P.shape
    if len(shape) != 2 or shape[0] != shape[1]:
        if np.prod(shape) != 1:
            raise ValueError(f"{name} must be a square matrix, but its shape is {shape}")
        P, shape = P.reshape(1, 1), (1, 1)
    if type(P) is not np.ndarray:
        if shape[0] ** 2 > TINY:
            return Square(*compressed.symmetric(name, compressed.canonical(name, P)))
        P = compressed.to_array(name, P)
    return Square(*arrays.symmetric(name, P))


def _added_diagonal(owner: str, diagonal: Any, n: int) -> Floats:
    if diagonal is None:
        return np.zeros(n)
    diagonal = vector(f"{owner}'s diagonal", diagonal, n, "variable")
    if n and diagonal.min() < 0:
        j = diagonal.argmin()
        raise ValueError(f"P is not convex: {owner}'s diagonal[{j}] is {diagonal[j]:.9g}")
    return diagonal


def _paired(P: Paired) -> Square:
    if isinstance(P.K, Paired):
        raise TypeError("Paired's K must be a matrix or a LowRank, not another Paired")
    K = P.K if P.check or isinstance(P.K, LowRank) else arrays.floats("Paired's K", P.K)
    if P.check or isinstance(K, LowRank) or K.ndim != 2 or K.shape != K.shape[::-1]:
        inner = square("Paired's K", K)
    else:
        inner = Square(np.ascontiguousarray(K), K.diagonal(), K.size)
    extra = _added_diagonal("Paired", P.diagonal, 2 * len(inner.diagonal))
    diagonal = np.concatenate((inner.diagonal, inner.diagonal)) + extra
    return Square(Paired(inner, extra, check=P.check), diagonal, 4 * inner.nonzeros)


def _low_rank(P: LowRank) -> Square:
    from ipqp import tall

    F = tall.adopt("LowRank's F", P.F)
    extra = _added_diagonal("LowRank", P.diagonal, len(F))
    return Square(LowRank(F, extra), F.squares + extra, len(F) ** 2)


@functools.lru_cache(maxsize=64)
def no_rows(n: int) -> Block:
    return Block(np.empty((0, n)), 0, 0, 0, np.empty((0, 2), np.uint64))


@Unchecked
def _count_wide(indptr: Any) -> int:
    wide = 0
    for i in range(len(indptr) - 1):
        wide += indptr[i + 1] - indptr[i] > 1
    return wide


def block(name: str, M: Any, n: int) -> Block:
    if M is None:
        return no_rows(n)
    if (type(M) is not np.ndarray or M.dtype is not FLOAT) and not arrays.is_sparse(M):
        M = arrays.floats(name, M)
    shape = M.shape
    if len(shape) != 2 or shape[1] != n:
        if shape[:1] == (0,) or shape == (1, 0):
            return no_rows(n)
        if len(shape) > 1 or not (n == 1 or shape == (n,)):
            raise ValueError(f"{name} has shape {shape}, but needs {n} columns: one per variable")
        M = M.reshape(-1, n)
        shape = M.shape
    if shape[0] == 0:
        return no_rows(n)
    if type(M) is not np.ndarray:
        if shape[0] * n > TINY:
            C = compressed.canonical(name, M)
            return Block(C, shape[0], len(C.data), _count_wide[None](C.indptr), None)
        M = compressed.to_array(name, M)
    M, span = np.ascontiguousarray(M), np.empty((len(M), 2), np.uint64)
    nonzeros, wide = arrays.survey_rows[None](M, span)
    if nonzeros < 0:
        raise arrays.refuse_array(name, M)
    return Block(M, len(M), nonzeros, wide, span)


def _present(name: str, value: Any) -> bool:
    return value is not None and arrays.floats(name, value).size > 0


def check(P: Any, q: Any, G: Any, h: Any, A: Any, b: Any, lb: Any, ub: Any, h_lower: Any) -> Data:
    """P, G and A may have been checked before."""
    if P is None:
        if q is None:
            raise ValueError("P and q are both None, so the number of variables is unknown")
        q = vector("q", q, None)
        n = len(q)
        P = Square(no_rows(n).matrix, np.zeros(n), 0)
    else:
        P = P if type(P) is Square else square("P", P)
        n = len(P.diagonal)
        q = np.zeros(n) if q is None else vector("q", q, n, "row of P")
    if n == 0:
        raise ValueError("q is empty: there must be at least one variable")
    if G is None and (_present("h", h) or _present("h_lower", h_lower)):
        raise ValueError("h or h_lower is given without G")
    if A is None and _present("b", b):
        raise ValueError("b is given without A")
    G = G if type(G) is Block else block("G", G, n)
    A = A if type(A) is Block else block("A", A, n)
    h = EMPTY if h is None else vector("h", h, G.rows, "row of G", True)
    h_lower = EMPTY if h_lower is None else vector("h_lower", h_lower, G.rows, "row of G", True)
    if G.rows and not (len(h) or len(h_lower)):
        raise ValueError("G is given without h or h_lower")
    if A.rows and b is None:
        raise ValueError("A is given without b")
    b = EMPTY if b is None else vector("b", b, A.rows, "row of A")
    lb = EMPTY if lb is None else vector("lb", lb, n, "variable", True)
    ub = EMPTY if ub is None else vector("ub", ub, n, "variable", True)
    return Data(P, q, G, h, A, b, lb, ub, h_lower)


def unchecked(data: Data) -> dict[str, Any]:
    """Arguments that `check` would turn into this data, in public types only."""

    def plain(part: Any) -> Any:
        M = part.matrix if isinstance(part, Square | Block) else part
        if isinstance(M, Paired):
            return Paired(plain(M.K), M.diagonal, check=M.check)
        if isinstance(M, LowRank):
            return LowRank(M.F.rows(np.arange(len(M.F))), M.diagonal)
        if isinstance(M, Csr):
            return compressed.to_scipy(M, len(part.diagonal if type(part) is Square else data.q))
        return M if len(M) else None

    return {name: plain(part) for name, part in data._asdict().items()}


def at_least_zero(name: str, value: Any, kind: type = numbers.Real) -> None:
    if not isinstance(value, kind) or isinstance(value, bool):
        wanted = "an integer" if kind is numbers.Integral else "a number"
        raise TypeError(f"{name} must be {wanted}, not {value!r}")
    if not value >= 0:  # type: ignore[operator]
        raise ValueError(f"{name} must be zero or more, not {value!r}")


def settings(eps_abs: Any, eps_rel: Any, max_iter: Any, centering: Any, polish: Any) -> Settings:
    try:
        return _settings(eps_abs, eps_rel, max_iter, centering, polish)
    except TypeError:  # Perhaps from hashing, which names no argument.
        return _settings.__wrapped__(eps_abs, eps_rel, max_iter, centering, polish)


@functools.lru_cache(maxsize=64, typed=True)
def _settings(eps_abs: Any, eps_rel: Any, max_iter: Any, centering: Any, polish: Any) -> Settings:
    for name, eps in (("eps_abs", eps_abs), ("eps_rel", eps_rel)):
        at_least_zero(name, eps)
        if eps == np.inf:
            raise ValueError(f"{name} must be finite")
    if eps_abs == eps_rel == 0:
        raise ValueError("eps_abs and eps_rel are both zero, which no answer could meet")
    at_least_zero("max_iter", max_iter, numbers.Integral)
    if centering not in ("mehrotra", "loqo"):
        raise ValueError(f"centering must be 'mehrotra' or 'loqo', not {centering!r}")
    if not isinstance(polish, bool | np.bool_):
        raise TypeError(f"polish must be True or False, not {polish!r}")
    most = min(int(max_iter), 2**62)
    return Settings(float(eps_abs), float(eps_rel), most, centering == "loqo", bool(polish))
