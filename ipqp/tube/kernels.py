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
MANY_FEATURES = 128  # From here on, BLAS is quicker than the tiles.
FEW_POINTS = 8  # Fewer than these would leave most lanes, or most of BLAS, idle.
CURVE_WORK = 16  # A kernel's curve costs about as much as this many features.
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
    """Whether these points go through the tiles, where a value is as quick to make as to fetch."""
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


def _sparse_block(form: tiles.Form, X: Points, Y: Points) -> Floats:
    """The kernel through an index of the smaller side by feature, so only overlaps cost time."""
    if X.nnz < Y.nnz:
        return np.ascontiguousarray(_sparse_block(form, Y, X).T)
    family, gamma = form[:2]
    sums = np.zeros((X.shape[0], Y.shape[0]))
    biases = [np.zeros(Z.shape[0]) for Z in (X, Y)]
    if family <= tiles.LAPLACIAN:
        # A feature this large would swamp the others in the biases, so it takes differences.
        sizes = [abs(Z.data) if family == tiles.LAPLACIAN else 0.5 * Z.data**2 for Z in (X, Y)]
        for feature in np.unique(Y.indices[gamma * sizes[1] > tiles.WORST_LOSS]):
            gaps = X[:, [feature]].toarray() - Y[:, [feature]].toarray().T
            sums -= abs(gaps) if family == tiles.LAPLACIAN else 0.5 * gaps**2
            X, Y = X.copy(), Y.copy()
            for Z, size in zip((X, Y), sizes, strict=True):
                Z.data[Z.indices == feature] = size[Z.indices == feature] = 0.0
        biases = [-_row_sums(Z, size) for Z, size in zip((X, Y), sizes, strict=True)]
    (starts, *by_row), by_feature = _arrays(X), _arrays(Y.tocsc())

    def fill(part: slice) -> None:
        some = starts[part.start : part.stop + 1], by_row[0], by_row[1]
        tiles.add_overlaps(some, by_feature, family == tiles.LAPLACIAN, sums[part])
        tiles.finish(form, sums[part], biases[0][part], biases[1])

    share(fill, len(sums), sums.size * MANY_FEATURES)
    return sums


def _arrays(X: Points) -> tiles.Compressed:
    return X.indptr.astype(np.int64), X.indices.astype(np.int64), np.require(X.data, None, "CW")
