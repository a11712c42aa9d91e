"""Fits whose Gram matrix is F F': the linear kernel on many rows, and any kernel with `rank`."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from ipqp import memory, tall, tube
from svr import kernels
from svr.kernels import Floats

# The linear kernel is left as X X' from this many rows, and this many rows to a feature.
LINEAR_ROWS, LINEAR_ROWS_PER_FEATURE = 64, 2
SPARSE_FEATURES = 2048  # A sparse X that is wider than this is not made dense for that.


def gram(
    kernel: Any, X: Any, index: NDArray[np.int64], weight: Floats, rank: int | None, state: Any
) -> tube.FactorGram | None:
    """The factored Gram matrix of a fit, or None if it should work with the kernel's entries."""
    if getattr(kernel, "name", None) == "linear" and (rank is None or rank >= X.shape[1]):
        wanted = rank is not None or isinstance(X, tall.Tall) or _is_narrow(X)
        return tube.FactorGram(X) if wanted else None
    if rank is None:
        return None
    seed = check_random_state(state).randint(2**31 - 1)
    if not isinstance(kernel, kernels.Precomputed):
        return tube.NystromGram(kernel, X, int(rank), weight, seed)
    tube.MatrixGram(X)  # Checks that it is square and symmetric.
    rows = X if len(index) == len(X) else X[index]
    return tube.NystromGram(kernel, rows, int(rank), weight, seed, centres=index)


def _is_narrow(X: Any) -> bool:
    n, d = X.shape
    if n < max(LINEAR_ROWS, LINEAR_ROWS_PER_FEATURE * d):
        return False
    return not sp.issparse(X) or (d <= SPARSE_FEATURES and 16 * n * d < memory.available())


def compress(gram: tube.FactorGram, coef: Floats, weights: Floats | None) -> tuple[Any, Floats]:
    """A few centres and their coefficients, for the functions in the rows of `coef`."""
    if weights is None:
        weights = np.array([gram.weights(beta) for beta in coef])
    if isinstance(gram, tube.NystromGram):
        return gram.landmarks, np.ascontiguousarray(gram.coefficients(weights.T))
    if len(weights) > weights.shape[1]:  # The pairs of many classes.
        return np.eye(weights.shape[1]), np.ascontiguousarray(weights.T)
    return weights, np.eye(len(weights))


def report(gram: tube.Gram, index: NDArray[np.int64]) -> tuple[float, NDArray[np.int64] | None]:
    """The share of the kernel that a fit left out, and its landmarks among the caller's rows."""
    if isinstance(gram, tube.NystromGram):
        return gram.left_out, index[gram.chosen]
    return 0.0, None


def stays_distributed(X: Any, kernel: Any, rank: int | None) -> bool:
    """Whether X is a Dask array that this fit has no need to gather."""
    return tall.is_dask(X) and kernel != "precomputed" and (kernel == "linear" or rank is not None)


def distribute(estimator: Any, X: Any, reset: bool) -> tall.Tall:
    """A Dask array, checked as scikit-learn would, and held on its workers."""
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array for X, but its shape is {X.shape}")
    X = tall.adopt("X", X)
    if not X.size:
        raise ValueError(f"X must have a row and a feature, but its shape is {X.shape}")
    validate_data(estimator, np.zeros((1, X.shape[1])), reset=reset)
    return X


def apply(kernel: Any, X: tall.Tall, centres: Any, coef: Floats) -> Floats:
    """`kernel.apply`, block by block where the blocks are."""
    return np.concatenate(X.each(partial(kernel.apply, Y=centres, coef=coef)))
