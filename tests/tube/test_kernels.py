import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from ipqp import tube

NAMES = ["rbf", "laplacian", "poly", "linear", "sigmoid"]


def reference(kernel, X, Y):
    X, Y = (Z.toarray() if sp.issparse(Z) else Z for Z in (X, Y))
    name, gamma, degree, coef0 = kernel
    return {
        "rbf": lambda: np.exp(-gamma * cdist(X, Y, "sqeuclidean")),
        "laplacian": lambda: np.exp(-gamma * cdist(X, Y, "cityblock")),
        "poly": lambda: (gamma * X @ Y.T + coef0) ** degree,
        "linear": lambda: X @ Y.T,
        "sigmoid": lambda: np.tanh(gamma * X @ Y.T + coef0),
    }[name]()


def assert_close(actual, expected, tolerance=1e-12):
    scale = max(abs(expected).max(initial=0), 1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize("name", NAMES)
@given(
    st.integers(1, 70),
    st.integers(1, 40),
    st.sampled_from([1, 2, 7, 40, 300]),
    st.sampled_from([0.0, 1.0, 30.0]),
    st.integers(0, 5),
    st.tuples(st.booleans(), st.booleans()),
)
def test_values_match_the_formula(name, n, m, d, gamma, degree, sparse):
    random = np.random.default_rng(n + m)
    X, Y = (random.normal(size=(k, d)) * (random.random((k, d)) < 0.1 + 1 / d) for k in (n, m))
    X, Y = (sp.coo_array(Z) if s else Z for Z, s in zip((X, Y), sparse, strict=True))
    kernel, coef = tube.Kernel(name, gamma / d, degree, 0.5), random.normal(size=(m, 3))
    K = reference(kernel, X, Y)
    assert_close(kernel.matrix(X, Y), K)
    assert_close(kernel.apply(X, Y, coef), K @ coef)
    assert_close(kernel.apply(X, Y, coef[:, 0]), K @ coef[:, 0])
    assert_close(kernel.diagonal(X), reference(kernel, X, X).diagonal())


def test_the_exponential_is_right_to_rounding():
    X = np.linspace(0, 50, 20001)[:, None]
    values = tube.Kernel("laplacian").matrix(np.zeros((1, 1)), X)[0]
    assert (abs(values / np.exp(-X[:, 0]) - 1) < 1e-15 * (1 + X[:, 0])).all()


@pytest.mark.parametrize("name", ["rbf", "laplacian"])
@pytest.mark.parametrize(("d", "form"), [(3, np.array), (300, np.array), (150, sp.csr_array)])
def test_huge_offsets_and_outliers_cost_no_accuracy(name, d, form):
    random = np.random.default_rng(0)
    X = random.normal(size=(40, d)) * (random.random((40, d)) < 3 / d)
    X[:, 0] += 1e9
    X[::2, 1] += 1e7
    X[7, 2] = 1e15
    kernel = tube.Kernel(name, 0.2)
    assert_close(kernel.matrix(form(X), form(X)), reference(kernel, X, X))


def sources(X, kernel):
    K = reference(kernel, X, X)
    n, little = len(K) - 9, 20 * 8 * len(K) / 2**20
    yield tube.PointGram(kernel, X, cache_size=little)
    yield tube.PointGram(kernel, sp.csr_array(X), cache_size=little)
    yield tube.MatrixGram(K)
    yield tube.FunctionGram(lambda A, B: reference(kernel, A, B), X, cache_size=little)
    yield tube.BorderedGram(tube.PointGram(kernel, X[:n]), K[n:, :n], K[n:, n:])
    yield tube.SumGram([tube.MatrixGram(2 * K), tube.PointGram(kernel, X)], [0.25, 0.5])
    yield tube.PointGram(kernel, np.vstack([X[:5], X])).take(slice(5, None))


@pytest.mark.parametrize("d", [4, 300])
def test_every_source_gives_the_same_matrix(d):
    random, kernel, n = np.random.default_rng(0), tube.Kernel("rbf", 0.1), 300
    X = (random.normal(size=(n, d)) * (random.random((n, d)) < 0.1 + 2 / d))[
        random.integers(n, size=n)
    ]
    K = reference(kernel, X, X)
    for gram in sources(X, kernel):
        assert_close(gram.diagonal, K.diagonal())
        beta = random.normal(size=n)
        for sizes in (n, 12), (12, n), (n, 50), (1, 1), (0, 3), (3, 0), (n, 12):
            rows, columns = (random.integers(n, size=size) for size in sizes)
            weights, part = random.normal(size=len(columns)), K[np.ix_(rows, columns)]
            for rough, tolerance in (False, 1e-12), (True, 1e-5):
                assert_close(gram.block(rows, columns, rough), part, tolerance)
                assert_close(
                    gram.multiply(rows, columns, weights, rough), part @ weights, tolerance
                )
            beta *= 1.5
            beta[columns] = weights
            assert_close(gram.product(beta), K @ beta)


def large_product(_=None):
    X = np.random.default_rng(0).normal(size=(1500, 5))
    return tube.Kernel("rbf").apply(X, X, X[:, 0])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_and_forked_children_get_the_same_bits():
    expected = large_product()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(large_product, range(8)))
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as children:
            results.append(children.apply_async(large_product).get(60))
    assert all(np.array_equal(result, expected) for result in results)
