"""Any reasonable form of an argument gives the same answer. Any other names its fault."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import ipqp
from tests.ipqp.problems import BOTH, SMALL_X, chain, inf, mixed, same_bits, small, solved


def _read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def _unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), offset=1).reshape(array.shape)


FORMS = {
    "lists": lambda a: a.tolist(),
    "tuples of integers": lambda a: tuple(a.astype(int).tolist()),
    "int8": lambda a: a.astype(np.int8),
    "float32": lambda a: a.astype(np.float32),
    "long double": lambda a: a.astype(np.longdouble),
    "objects": lambda a: a.astype(object),
    "swapped bytes": lambda a: a.astype(a.dtype.newbyteorder()),
    "Fortran order": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "unaligned": _unaligned,
    "read-only": _read_only,
    "unpickled": lambda a: pickle.loads(pickle.dumps(a)),
    "columns": lambda a: a[:, None] if a.ndim == 1 else a,
    "rows": np.atleast_2d,
    "np.matrix": lambda a: np.atleast_2d(a).view(np.matrix),
    "masked, with nothing hidden": np.ma.array,
    "pandas": lambda a: pd.Series(a) if a.ndim == 1 else pd.DataFrame(a),
    "nullable pandas": lambda a: pd.DataFrame(a).astype("Int64"),
    "all sparse": lambda a: sp.csr_matrix(a.astype(int)),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_container_gives_the_same_bits(form):
    result = ipqp.solve(**{name: FORMS[form](value) for name, value in small().items()})
    assert same_bits(result, solved(small()))


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("make", BOTH.values(), ids=BOTH)
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
def test_any_sparse_format_gives_the_same_bits(layout, kind, make):
    qp, convert = make(), getattr(sp, f"{layout}_{kind}")
    assert same_bits(ipqp.solve(**qp | {k: convert(qp[k]) for k in "PAG"}), ipqp.solve(**qp))


def _untidy(matrix):
    """CSC with descending rows, every entry in two halves, and stored zeros."""
    rows, columns = matrix.shape
    indices = np.tile(np.repeat(np.arange(rows)[::-1], 2), columns).astype(np.int64)
    data = np.repeat(matrix[::-1].T.ravel() / 2, 2)
    return sp.csc_matrix((data, indices, 2 * rows * np.arange(columns + 1)), matrix.shape)


def test_unsorted_and_repeated_sparse_entries_are_summed_and_left_as_they_were():
    untidy = {name: _untidy(small()[name]) for name in "PAG"}
    assert same_bits(ipqp.solve(**small() | untidy), solved(small()))
    for name, matrix in untidy.items():
        assert np.array_equal(matrix.indices, _untidy(small()[name]).indices)


def test_scalars_stand_for_vectors_and_a_vector_for_one_row():
    short = ipqp.solve(**small() | {"ub": 4, "b": np.float32(2), "A": [1, 1, 1, 1]})
    assert same_bits(short, solved(small()))
    assert ipqp.solve(2, -8, G=1, h=3).x == pytest.approx([3])


@pytest.mark.parametrize(
    "matrix, vector",
    [
        (None, None),
        ([], []),
        (np.empty((0, 4)), np.empty(0)),
        (sp.csc_matrix((0, 4)), []),
        ([[]], []),
    ],
)
def test_empty_blocks_are_absent_and_have_empty_multipliers(matrix, vector):
    P, q = small()["P"], small()["q"]
    result = ipqp.solve(P, q, matrix, vector, matrix, vector, vector, vector)
    assert_allclose(result.x, np.linalg.solve(P, -q))
    assert (result.y.shape, result.z.shape) == ((0,), (0,))
    assert result.z_box.tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize("layout", [np.array, sp.csc_matrix])
def test_asymmetry_of_rounding_size_is_accepted(layout):
    P = small()["P"]
    P[0, 1] *= 1 + 2e-7
    assert_allclose(ipqp.solve(**small() | {"P": layout(P)}).x, SMALL_X, atol=1e-6)


@pytest.mark.parametrize("make", BOTH.values(), ids=BOTH)
@pytest.mark.parametrize("function", [ipqp.solve, ipqp.solve_batch, ipqp.Solver])
def test_inputs_are_not_modified(function, make):
    qp = make()
    qp["P"][0, 1] *= 1 + 1e-9
    qp["lb"][0], qp["h"][0] = -1e20, 1e30
    before = pickle.dumps(qp)
    result = function(**qp)
    if function is ipqp.Solver:
        result.update(**{name: qp[name] / 2 for name in ("q", "b", "h", "lb")})
        result = result.solve()
    result.x[:] = result.z_box[:] = 7
    assert pickle.dumps(qp) == before


def _spoilt(name, index, value):
    array = small()[name]
    array[index] = value
    return {name: array}


FAULTS = [
    *((_spoilt(k, 0, np.nan), rf"{k}\[0(, 0)?\] is NaN") for k in small()),
    *((_spoilt(k, 0, inf), rf"{k}\[0(, 0)?\] is infinite") for k in "PqAbG"),
    (_spoilt("P", (2, 1), np.nan), r"P\[2, 1\] is NaN"),
    (_spoilt("P", (1, 2), -inf), r"P\[1, 2\] is infinite"),
    (_spoilt("P", (3, 3), inf), r"P\[3, 3\] is infinite"),
    (_spoilt("P", (0, 1), 1.01), r"P is not symmetric: P\[0, 1\] is 1.01"),
    ({"P": np.triu(small()["P"])}, r"P is triangular.*P \+ P.T - diag\(P\)"),
    ({"P": np.tril(small()["P"])}, "P is triangular"),
    (_spoilt("P", (2, 2), -0.01), "P is not convex"),
    ({"P": np.ones((4, 4)) - 0.01 * np.eye(4)}, "P is not convex"),
    ({"P": np.ones((4, 4)) - np.eye(4)}, "P is not convex"),
    ({"P": -1e-12 * np.eye(4)}, "P is not convex"),
    ({"P": np.ones((4, 3))}, r"P must be a square matrix.*\(4, 3\)"),
    ({"G": np.ones((2, 3))}, r"G has shape \(2, 3\), but needs 4 columns"),
    ({"A": np.ones((4, 1))}, r"A has shape \(4, 1\)"),
    ({"q": np.ones(3)}, "q has length 3, but needs 4"),
    ({"q": np.ones((2, 2))}, "q must be a vector"),
    ({"h": np.ones(3)}, "h has length 3, but needs 2"),
    ({"h_lower": [np.nan, 0]}, r"h_lower\[0\] is NaN"),
    ({"b": [1, 2]}, "b has length 2, but needs 1"),
    ({"lb": [0]}, "lb has length 1, but needs 4"),
    ({"h": None}, "G is given without h"),
    ({"b": None}, "A is given without b"),
    ({"G": None}, "h .*G"),
    ({"A": None}, "b .*A"),
    ({"G": None, "h": 1}, "h .*G"),
    ({"A": None, "b": 1}, "b .*A"),
    ({"ub": [1, None, 1, 1]}, r"ub\[1\]"),
    ({"q": np.ma.masked_less([1, 2, 3, 4], 2)}, "q has masked"),
    ({"G": [[1, 2, 3, 4], [1, 2]]}, "G is not an array"),
    ({"P": None, "q": None}, "P and q are both None"),
    ({"P": None, "q": []}, "q is empty"),
    ({"P": ipqp.Paired([[1, 2], [2, 1]])}, "not convex"),
    ({"P": ipqp.Paired(np.eye(4))}, "q has length 4, but needs 8"),
    ({"P": ipqp.LowRank(np.ones((4, 2)), -1)}, "not convex.*diagonal"),
    ({"P": ipqp.LowRank(np.full((4, 2), np.nan))}, r"F\[0, 0\] is NaN"),
]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("changes, message", FAULTS)
def test_malformed_data_is_named(changes, message, sparse):
    qp = small() | changes
    if sparse:
        qp |= {k: sp.csr_array(qp[k]) for k in "PAG" if isinstance(qp[k], np.ndarray)}
    with pytest.raises(ValueError, match=message):
        ipqp.solve(**qp)


@pytest.mark.parametrize(
    "changes, error",
    [
        ({"q": ["1", "2", "3", "4"]}, TypeError),
        ({"q": {"a": 1}}, TypeError),
        ({"P": np.eye(4) + 0j}, TypeError),
        ({"G": sp.csr_array(1j * np.ones((2, 4)))}, TypeError),
        ({"G": ipqp.LowRank(np.ones((4, 2)))}, TypeError),
        ({"eps_abs": -1}, ValueError),
        ({"eps_abs": "tight"}, TypeError),
        ({"eps_rel": np.nan}, ValueError),
        ({"eps_rel": inf}, ValueError),
        ({"eps_abs": 0, "eps_rel": 0}, ValueError),
        ({"max_iter": -1}, ValueError),
        ({"max_iter": 2.5}, TypeError),
        ({"max_iter": [1]}, TypeError),
        ({"time_limit": -1}, ValueError),
        ({"centering": "LOQO"}, ValueError),
        ({"polish": "no"}, TypeError),
        ({"callback": 3}, TypeError),
        ({"warm_start": ipqp.Start([1, 2])}, ValueError),
        ({"warm_start": ipqp.Start(SMALL_X, y=[np.nan])}, ValueError),
    ],
)
def test_a_wrong_type_or_setting_is_named(changes, error):
    with pytest.raises(error, match=next(iter(changes))):
        ipqp.solve(**small() | changes)


@pytest.mark.parametrize("scale", [1e-10, 1, 1e10])
def test_nonconvexity_is_found_in_large_matrices_in_any_units(scale):
    for qp in (chain(), mixed(150)):
        lowest = np.linalg.eigvalsh(sp.csc_matrix(qp["P"]).toarray())[0]
        P = sp.csc_matrix(qp["P"]) - (lowest + 0.01) * sp.eye(len(qp["q"]))
        with pytest.raises(ValueError, match="P is not convex"):
            ipqp.solve(**qp | {"P": scale * P})


def _put(index, value):
    def damage(array):
        array = array.copy()
        array[index] = value
        return array

    return damage


COMPRESSED = [
    ("indices", _put(1, 10**6)),
    ("indices", _put(1, -1)),
    ("indices", lambda a: a[:-1]),
    ("indices", lambda a: a + 0.5),
    ("indptr", _put(0, 1)),
    ("indptr", _put(0, -(10**6))),
    ("indptr", _put(1, 10**6)),
    ("indptr", _put(1, -(10**6))),
    ("indptr", _put(-1, 10**6)),
    ("indptr", lambda a: a[:-1]),
    ("data", lambda a: a[:-1]),
]
DAMAGE = [
    *((layout, *damage) for layout in ("csr", "csc", "bsr") for damage in COMPRESSED),
    ("coo", "row", _put(1, 10**6)),
    ("coo", "col", _put(1, -1)),
    ("coo", "data", lambda a: a[:-1]),
    ("lil", "rows", _put(0, [10**6] * 2)),
    ("lil", "rows", _put(0, list(range(4)) * 1000)),
    ("lil", "data", _put(0, [1.0] * 4000)),
    ("dia", "offsets", lambda a: a[:-1]),
    ("dia", "data", lambda a: a[:-1]),
]


@pytest.mark.parametrize("name", ["P", "G"])
@pytest.mark.parametrize("layout, part, damage", DAMAGE)
def test_malformed_sparse_indices_are_refused(layout, part, damage, name):
    matrix = copy.deepcopy(sp.csr_matrix(small()[name]).asformat(layout))
    setattr(matrix, part, damage(getattr(matrix, part)))
    with pytest.raises(ValueError, match=f"{name} is a malformed sparse matrix"):
        ipqp.solve(**small() | {name: matrix})


@pytest.mark.parametrize("part, damage", COMPRESSED)
def test_a_malformed_sparse_vector_is_refused(part, damage):
    q = sp.csr_matrix(small()["q"])
    setattr(q, part, damage(getattr(q, part)))
    with pytest.raises(ValueError, match="q is a malformed sparse matrix"):
        ipqp.solve(**small() | {"q": q})
