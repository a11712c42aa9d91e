"""Orderings, and the analysis of the fill that they make."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.linalg import splu

from ipqp.ldl.dissection import nested_dissection
from ipqp.ldl.minimum_degree import minimum_degree
from ipqp.ldl.separator import SEPARATOR, Weighted, level_cut, multilevel_cut
from ipqp.ldl.tree import elimination_tree
from tests.ldl.patterns import families, graph_of, laplacian, matrix, no_rows, scattered

FAMILIES = families()
ORDERINGS = {
    "degree": minimum_degree,
    "fill": lambda graph: minimum_degree(graph, by_fill=True),
    "dissection": nested_dissection,
}


def filled(K):
    """The pattern of L below the diagonal, by plain elimination."""
    L = np.tril(K.toarray() != 0, -1)
    for j in range(len(L)):
        rows = np.flatnonzero(L[:, j])
        if len(rows):
            L[rows[1:], rows[0]] = True
    return L


@pytest.mark.parametrize("ordering", ORDERINGS)
@pytest.mark.parametrize("family", FAMILIES)
def test_counts_and_parents_are_those_of_plain_elimination(family, ordering):
    P, C = FAMILIES[family]
    size = P.shape[0] + C.shape[0]
    absent = np.arange(size) % 11 == 5
    graph = graph_of(P, C, absent, equalities=True)
    tree = elimination_tree(graph, ORDERINGS[ordering](graph))
    assert sorted(tree.order) == np.flatnonzero(~absent).tolist()
    L = filled(matrix(P, C, np.ones(size))[tree.order][:, tree.order])
    assert tree.counts.tolist() == L.sum(axis=0).tolist()
    assert tree.parent.tolist() == np.where(L.any(axis=0), L.argmax(axis=0), len(L)).tolist()
    assert tree.entries == L.sum()


@given(st.integers(0, 2**32), st.integers(1, 400), st.integers(0, 300), st.integers(1, 40))
def test_every_ordering_is_a_permutation(seed, n, m, per_row):
    rng = np.random.default_rng(seed)
    F = scattered(rng, n // 3, n, 2)
    C = sp.vstack([scattered(rng, m, n, 2), scattered(rng, m // 8, n, per_row)])
    graph = graph_of(F.T @ F, C, equalities=bool(seed % 2))
    for ordering in ORDERINGS.values():
        assert sorted(ordering(graph)) == list(range(n + C.shape[0]))


@pytest.mark.parametrize("family", ["band", "linear", "mesh", "cube", "coupled", "long rows"])
def test_fill_is_close_to_that_of_superlu_minimum_degree(family):
    P, C = FAMILIES[family]
    K, graph = matrix(P, C, np.ones(P.shape[0] + C.shape[0])), graph_of(P, C)
    reference = splu(K.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
    entries = elimination_tree(graph, minimum_degree(graph)).entries
    assert entries <= 1.15 * (reference.L.nnz - K.shape[0])


def test_dissection_beats_minimum_degree_on_a_cube():
    graph = graph_of(laplacian(20, 20, 20), no_rows(8000))
    degree, dissected = (
        elimination_tree(graph, f(graph)) for f in (minimum_degree, nested_dissection)
    )
    assert dissected.products < 0.6 * degree.products


@pytest.mark.parametrize("cut", [level_cut, multilevel_cut])
def test_a_cut_separates_a_mesh_along_about_one_line(cut):
    M = laplacian(40, 40)
    graph = graph_of(M, no_rows(1600))
    edges = graph.start[-1]
    ones = np.ones(edges, np.int32)
    _, side = cut(Weighted(graph.start, graph.neighbours[:edges], ones, ones[:1600]))
    assert M[side == 0][:, side == 1].nnz == 0
    assert (side == SEPARATOR).sum() <= 48
    assert min((side == 0).sum(), (side == 1).sum()) > 400


def test_an_equality_follows_one_of_its_variables():
    P = sp.block_diag([laplacian(12, 12), sp.eye_array(50)])
    C = sp.kron(sp.eye_array(72, 97), [[1.0, -1.0]])  # These rows have the lowest degree.
    rank = np.argsort(minimum_degree(graph_of(P, C, equalities=True)))
    assert np.all(rank[194:] > rank[:144].reshape(72, 2).min(axis=1))


@pytest.mark.parametrize("copies", [1, 5])
def test_fill_grows_linearly_on_a_band_even_with_redundant_equalities(copies):
    per_variable = []
    for n in (1000, 10000):
        C = sp.vstack([laplacian(n)] * copies)
        graph = graph_of(sp.eye_array(n), C, equalities=True)
        per_variable.append(elimination_tree(graph, minimum_degree(graph)).entries / n)
    assert per_variable[1] < 1.1 * per_variable[0] < 20 * copies**2
