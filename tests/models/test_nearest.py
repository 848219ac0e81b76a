"""The neighbour search against scipy.spatial.distance, with no Spark."""

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from recsys_spark.models.content.nearest import NeighbourSearch
from recsys_spark.models.content.text import TfIdf

METRICS = [("cosine", 2.0), ("euclidean", 2.0), ("cityblock", 1.0), ("minkowski", 1.5), ("minkowski", 7.0)]


def word_counts(rng, items, words=400, longest=14):
    """Zipf-like, so that some words are common and most are rare. Some rows are copies."""
    rows = np.repeat(np.arange(items), rng.integers(1, longest, items))
    columns = (words ** rng.random(len(rows))).astype(int) - 1
    counts = sp.csr_matrix((np.ones(len(rows), int), (rows, columns)), (items, words))
    return counts[np.where(rng.random(items) < 0.1, 0, np.arange(items))].sorted_indices()


def search(vectors, candidates, metric, p, keep):
    """A dense matrix of the kept weights."""
    prepared = NeighbourSearch.prepare(vectors, candidates, metric == "cosine", p, keep)
    found = pa.Table.from_batches(prepared.weights(np.arange(len(candidates))))
    places = np.asarray(found["item"]), np.asarray(found["candidate"])
    return sp.coo_matrix((np.asarray(found["weight"]), places), (len(candidates),) * 2).toarray()


@pytest.mark.parametrize(("metric", "p"), METRICS)
@pytest.mark.parametrize("kind", ["counts", "tfidf", "dense"])
@given(seed=st.integers(0, 10**6), items=st.integers(2, 150), keep=st.integers(1, 12))
def test_neighbours_are_those_of_scipy(kind, metric, p, seed, items, keep):
    rng = np.random.default_rng(seed)
    counts = word_counts(rng, items)
    vectors = {"counts": counts, "tfidf": TfIdf().vectors(counts), "dense": rng.normal(size=(items, 5))}[kind]
    candidates = rng.random(items) < 0.8
    dense = vectors if kind == "dense" else vectors.toarray()
    distances = cdist(dense, dense, metric, **({"p": p} if metric == "minkowski" else {}))
    expected = np.nan_to_num(np.maximum(1 - distances, 0)) if metric == "cosine" else 1 / (1 + distances)
    expected *= candidates * (1 - np.eye(items))

    found = search(vectors, candidates, metric, p, keep)

    np.testing.assert_allclose(found[found > 0], expected[found > 0], rtol=1e-6, atol=1e-12)
    best = -np.sort(-expected) * (np.arange(items) < keep)
    np.testing.assert_allclose(-np.sort(-found), best, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize(("metric", "p"), METRICS)
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
def test_ties_go_to_the_smaller_index(layout, metric, p):
    found = search(layout(np.tile([1.0, 2.0, 0.0], (6, 1))), np.ones(6, bool), metric, p, 2)
    assert [np.flatnonzero(row).tolist() for row in found] == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1], [0, 1]]


@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e3])
def test_a_huge_order_neither_overflows_nor_underflows(scale):
    vectors = word_counts(np.random.default_rng(0), 120) * scale
    expected = (1 - np.eye(120)) / (1 + cdist(vectors.toarray(), vectors.toarray(), "chebyshev"))
    found = search(vectors, np.ones(120, bool), "minkowski", 1e6, 5)
    np.testing.assert_allclose(-np.sort(-found)[:, :5], -np.sort(-expected)[:, :5], rtol=1e-5)


@pytest.mark.parametrize(("metric", "p"), METRICS)
def test_texts_that_are_all_alike_have_no_direction_and_no_distance(metric, p):
    found = search(TfIdf().vectors(sp.csr_matrix(np.ones((3, 2)))), np.ones(3, bool), metric, p, 2)
    assert (found == (1 - np.eye(3)) * (metric != "cosine")).all()
