"""The built-in kernels, on dense or sparse points."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg.blas import dgemm, dgemv

from ipqp.native.jit import Floats, Ints
from ipqp.native.threads import share
from ipqp.tube import tiles
from ipqp.tube.lanes import aligned

Points = Any  # A C-ordered float64 array, or a canonical float64 CSR array: one point a row.

FAMILIES = {
    "rbf": tiles.RBF,
    "laplacian": tiles.LAPLACIAN,
    "poly": tiles.POLYNOMIAL,
    "linear": tiles.POLYNOMIAL,
    "sigmoid": tiles.SIGMOID,
}
MANY_FEATURES = 256  # From here on, BLAS is quicker than the tiles.
FEW_POINTS = 8  # Fewer than these would leave most lanes, or most of BLAS, idle.
CURVE_WORK = 16  # A kernel's curve costs about as much as this many features.
SPARSE_WORK = 128  # ... and an entry between sparse points, about this many.
BLOCK_ENTRIES = 1 << 21  # Of a kernel matrix that is made only to be multiplied.
TILE_BYTES = 1 << 20  # Of centres at a time, so that they stay in the second-level cache.
DENSE_FEATURES, DENSE_FILL = 32, 0.15  # Sparse points this narrow or this full are made dense.


def as_points(X: Any) -> Points:
    """`X` in the form that the kernels take. It is never modified, and copied only if need be."""
    if sp.issparse(X):
        n, d = X.shape
        if d > DENSE_FEATURES and X.nnz < DENSE_FILL * n * d:
            X = sp.csr_array(X, dtype=np.float64)
            if not X.has_canonical_format:
                X = X.copy()
                X.sum_duplicates()
            return X
        X = X.toarray()
    points = np.ascontiguousarray(X, dtype=np.float64).view()
    points.flags.writeable = False  # So that read-only data needs no second compilation.
    return points


class Kernel(NamedTuple):
    """A kernel with scikit-learn's name and parameters.

    `name` is "rbf", "laplacian", "poly", "linear" or "sigmoid".
    """

    name: str
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    @property
    def form(self) -> tiles.Form:
        if self.name not in FAMILIES:
            raise ValueError(f"the kernel must be one of {sorted(FAMILIES)}, not {self.name!r}")
        if self.name == "linear":
            return tiles.POLYNOMIAL, 1.0, 0.0, 1
        return FAMILIES[self.name], float(self.gamma), float(self.coef0), int(self.degree)

    @property
    def definite(self) -> bool:
        """Whether every matrix of this kernel is known to be positive semidefinite."""
        family, gamma, coef0, _ = self.form
        signs = gamma >= 0 and (family != tiles.POLYNOMIAL or coef0 >= 0)
        return family != tiles.SIGMOID and signs

    def diagonal(self, X: Any) -> Floats:
        """The kernel between each point and itself."""
        X = as_points(X)
        if self.form[0] <= tiles.LAPLACIAN:
            return np.ones(X.shape[0])
        values = _squares(X)[None]
        tiles.finish(self.form, values, np.zeros(1), np.zeros(values.size))
        return values[0]

    def matrix(self, X: Any, Y: Any) -> Floats:
        """The kernel between each row of `X` and each row of `Y`."""
        X, Y = _pair(X, Y)
        return block(self.form, X, np.arange(X.shape[0]), Y, np.arange(Y.shape[0]))

    def apply(self, X: Any, Y: Any, coef: Floats) -> Floats:
        """`matrix(X, Y) @ coef`, in bounded memory. `coef` has one or two dimensions."""
        X, Y = _pair(X, Y)
        coef = np.asarray(coef, dtype=np.float64)
        if len(coef) != Y.shape[0]:
            raise ValueError(f"coef has {len(coef)} rows, but there are {Y.shape[0]} points")
        return product(self.form, X, np.arange(X.shape[0]), Y, np.arange(Y.shape[0]), coef)


def _pair(X: Any, Y: Any) -> tuple[Points, Points]:
    X, Y = as_points(X), as_points(Y)
    if X.ndim != 2 or X.shape[1:] != Y.shape[1:]:
        raise ValueError(f"points need the same features, but the shapes are {X.shape}, {Y.shape}")
    if isinstance(X, np.ndarray) != isinstance(Y, np.ndarray):
        return sp.csr_array(X), sp.csr_array(Y)
    return X, Y


def tiled(form: tiles.Form, X: Points) -> bool:
    """Whether these points go through the tiles, which can also work in float32."""
    return isinstance(X, np.ndarray) and (X.shape[1] < MANY_FEATURES or form[0] == tiles.LAPLACIAN)


def block(
    form: tiles.Form, X: Points, rows: Ints, Y: Points, columns: Ints, dtype: type = np.float64
) -> Any:
    """kernel(X[rows], Y[columns]), which is in `dtype` where that saves time."""
    if not len(rows) or not len(columns):
        return np.zeros((len(rows), len(columns)))
    if not isinstance(X, np.ndarray):
        return _sparse_block(form, _take(X, rows), _take(Y, columns))
    if not tiled(form, X) and min(len(rows), len(columns)) >= FEW_POINTS:
        out = _blas_block(form, X[rows], Y[columns])
        if out is not None:
            return out
    out, nothing = aligned((len(rows), len(columns)), dtype), np.empty(0)
    share(
        lambda part: tiles.evaluate(form, Y, columns, X, rows[part], nothing, out[part]),
        len(rows),
        out.size * (X.shape[1] + CURVE_WORK),
        TILE_BYTES // X.strides[0] + tiles.CENTRES,
    )
    return out


def product(
    form: tiles.Form,
    X: Points,
    rows: Ints,
    Y: Points,
    columns: Ints,
    weights: Floats,
    dtype: type = np.float64,
) -> Any:
    """kernel(X[rows], Y[columns]) @ weights, worked in `dtype` where that saves time."""
    n, m = len(rows), len(columns)
    if not n or not m:
        return np.zeros((n, *weights.shape[1:]))
    if weights.size == m and n >= FEW_POINTS and tiled(form, X):
        out: Any = np.empty((1, n), dtype)
        line = weights.flatten()
        share(
            lambda part: tiles.evaluate(form, X, rows[part], Y, columns, line, out[:, part]),
            n,
            n * m * (X.shape[1] + CURVE_WORK),
        )
        return out.reshape(n, *weights.shape[1:])
    out = np.zeros((n, weights.size // m))
    side = max(BLOCK_ENTRIES // m, int(BLOCK_ENTRIES**0.5))
    for i in range(0, n, side):
        span = BLOCK_ENTRIES // min(side, n)
        for j in range(0, m, span):
            values = block(form, X, rows[i : i + side], Y, columns[j : j + span])
            out[i : i + side] += times(values, weights.reshape(m, -1)[j : j + span])
    return out.reshape(n, *weights.shape[1:])


def times(matrix: Floats, weights: Floats) -> Floats:
    """`matrix @ weights` on SciPy's BLAS, whose idle threads would spin against NumPy's."""
    if not matrix.size:
        return np.zeros((len(matrix), *weights.shape[1:]))
    a, transposed = (matrix.T, True) if matrix.flags.c_contiguous else (matrix, False)
    if weights.size == len(weights):
        return dgemv(1.0, a, weights.ravel(), trans=transposed).reshape(-1, *weights.shape[1:])
    return dgemm(1.0, a, weights, trans_a=transposed)


def _take(X: Points, rows: Ints) -> Points:
    return X if len(rows) == X.shape[0] and (np.diff(rows) == 1).all() else X[rows]


def _squares(X: Points) -> Floats:
    if isinstance(X, np.ndarray):
        return np.einsum("ij,ij->i", X, X)
    return _row_sums(X, X.data * X.data)


def _row_sums(X: Points, data: Floats) -> Floats:
    sums, filled = np.zeros(X.shape[0]), np.flatnonzero(np.diff(X.indptr))
    sums[filled] = np.add.reduceat(data, X.indptr[filled])
    return sums


def _blas_block(form: tiles.Form, X: Floats, Y: Floats) -> Floats | None:
    """The kernel between two arrays, which are overwritten. None if it would be inaccurate."""
    biases = np.zeros(len(X)), np.zeros(len(Y))
    if form[0] == tiles.RBF:
        origin = X.mean(axis=0)
        X -= origin
        Y -= origin
        biases = -0.5 * _squares(X), -0.5 * _squares(Y)
        if not -2 * form[1] * biases[0].min() <= tiles.WORST_LOSS:
            return None
    sums = dgemm(1.0, Y.T, X.T, trans_a=True).T
    tiles.finish(form, sums, *biases)
    return sums


class SparseIndex:
    """Sparse points Y listed by feature, so that only their overlaps with others cost time."""

    def __init__(self, form: tiles.Form, Y: Points) -> None:
        self._form, self._points = form, Y
        # A feature this large would swamp the others in the biases, so it takes differences.
        self._large = np.unique(Y.indices[form[1] * self._sizes(Y) > tiles.WORST_LOSS])
        Y, self._bias = self._ordinary(Y)
        self._by_feature = _arrays(Y.tocsc())

    def _sizes(self, Z: Points) -> Floats:
        """What each entry adds to a distance, where the other point lacks that feature."""
        if self._form[0] > tiles.LAPLACIAN:
            return np.zeros(Z.nnz)
        return abs(Z.data) if self._form[0] == tiles.LAPLACIAN else 0.5 * Z.data**2

    def _ordinary(self, Z: Points) -> tuple[Points, Floats]:
        """The points without the large features, and their biases."""
        if len(self._large):
            Z = Z.copy()
            Z.data[np.isin(Z.indices, self._large)] = 0.0
        return Z, -_row_sums(Z, self._sizes(Z))

    def matrix(self, X: Points) -> Floats:
        """kernel(X, Y)"""
        absolute = self._form[0] == tiles.LAPLACIAN
        sums = np.zeros((X.shape[0], len(self._bias)))
        for feature in self._large:
            gaps = X[:, [feature]].toarray() - self._points[:, [feature]].toarray().T
            sums -= abs(gaps) if absolute else 0.5 * gaps**2
        X, bias = self._ordinary(X)
        starts, features, values = _arrays(X)

        def fill(part: slice) -> None:
            some = starts[part.start : part.stop + 1], features, values
            tiles.add_overlaps(some, self._by_feature, absolute, sums[part])
            tiles.finish(self._form, sums[part], bias[part], self._bias)

        share(fill, len(sums), sums.size * SPARSE_WORK)
        return sums


def _sparse_block(form: tiles.Form, X: Points, Y: Points) -> Floats:
    if X.shape[0] < FEW_POINTS < Y.shape[0]:  # Listing Y would cost more than all the rest.
        return np.ascontiguousarray(SparseIndex(form, X).matrix(Y).T)
    return SparseIndex(form, Y).matrix(X)


def _arrays(X: Points) -> tiles.Compressed:
    return X.indptr.astype(np.int64), X.indices.astype(np.int64), X.data.copy()
