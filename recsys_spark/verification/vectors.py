"""Checking the vector models and `hybrid`: sampled rows are compared with every stored vector."""

from typing import Any

import numpy as np
import pyarrow.compute as pc
import scipy.sparse as sp

from recsys_spark.engine.shape import list_starts
from recsys_spark.storage import tables
from recsys_spark.verification.counts import Difference
from recsys_spark.verification.formulas import MultinomialFormulas
from recsys_spark.verification.weights import NEAR_TIE, TOLERANCE, Sample, is_valid_cut

# Below this a cosine may be rounding error.
_NEGLIGIBLE = 1e-12
_LOG_SLACK = 2e-6
_CELLS_AT_ONCE = 20_000_000


class _Vectors:
    def __init__(self, sample: Sample) -> None:
        stored = tables.read_arrow(f"{sample.fitted.folder}/vectors")
        starts, values = list_starts(stored["values"]), np.asarray(pc.list_flatten(stored["values"]), np.float64)
        self.members = np.diff(starts) > 0
        if "words" in stored.column_names:
            columns = np.asarray(pc.dictionary_encode(pc.list_flatten(stored["words"]).combine_chunks()).indices)
            counts = np.asarray(pc.list_flatten(stored["counts"]))
            expected = counts if sample.model.name == "bag-of-words" else _tf_idf(counts, columns, starts)
            if not np.allclose(values, expected, TOLERANCE, 0):
                raise Difference("the weights of the words differ from the formula")
        else:
            columns = np.arange(len(values)) % sample.model.dimensions
        self.X = sp.csr_matrix((values, columns, starts), (len(stored), columns.max(initial=0) + 1), copy=True)
        self.X.sort_indices()
        self.norms = np.sqrt(np.asarray(self.X.power(2).sum(axis=1)).ravel())

    def nearness(self, j: int, metric: str = "cosine", p: float = 2.0) -> np.ndarray:
        """The weight of every candidate, and 0 for those that cannot be neighbours."""
        if metric == "cosine":
            lengths = self.norms * self.norms[j]
            weights = np.maximum(self.X @ self.X[j].toarray()[0], 0) / np.where(lengths > 0, lengths, 1)
        else:
            step = max(_CELLS_AT_ONCE // (self.X[j].nnz + 1), 1)
            order = {"euclidean": 2.0, "manhattan": 1.0, "minkowski": p}[metric]
            blocks = (self.X[first : first + step] for first in range(0, len(self.members), step))
            weights = 1 / (1 + np.concatenate([_distances(block, self.X[j], order) for block in blocks]))
        weights[j] = 0
        return weights * self.members * self.members[j]


def check_vector_model(sample: Sample) -> None:
    vectors, stored, model = _Vectors(sample), sample.stored("item", sample.rows), sample.model
    for j in sample.rows.tolist():
        expected, kept = vectors.nearness(j, model.metric, model.p), np.asarray(stored[j]["candidate"])
        sample.require(
            np.isclose(np.asarray(stored[j]["weight"]), expected[kept], TOLERANCE, _NEGLIGIBLE), "the weights", j
        )
        is_kept = np.isin(np.arange(len(expected)), kept)
        is_cut = is_valid_cut(expected, is_kept, model.most_neighbours, expected > _NEGLIGIBLE)
        sample.require(is_cut and is_kept.sum() == len(kept), "the neighbours", j)
    if not model.needs_text:
        for j, row in sample.counted(sample.rows):
            shared = np.rint(row.toarray()[0].imag)[np.asarray(stored[j]["candidate"])]
            sample.require(np.asarray(stored[j]["users"]) == np.where(shared > 0, shared, -1), "the pair counts", j)


def check_hybrid(sample: Sample) -> None:
    model, users = sample.model, sample.counts.users
    vectors, formulas = _Vectors(sample), MultinomialFormulas(model, sample.counts)
    best = tables.read_arrow(f"{sample.fitted.folder}/best_weights")
    best_pairs, best_text = np.asarray(best["pairs"]), np.asarray(best["text"])
    scale = model.content_weight
    if best_pairs.any() and best_text.any():
        scale *= best_pairs[best_pairs > 0].mean() / best_text[best_text > 0].mean()

    stored, size = sample.stored("item", sample.rows), model.most_neighbours or len(users)
    for j, row in sample.counted(sample.rows):
        W, S = np.zeros(len(users)), vectors.nearness(j)
        W[row.indices] = formulas.kept_weight(row.data.real, j, row.indices)
        maxima = np.isclose([best_pairs[j], best_text[j]], [W.max(), S.max()], TOLERANCE, _LOG_SLACK)
        sample.require(maxima, "the largest weights", j)
        lean = model.content_half_users / (model.content_half_users + np.minimum(users, users[j]))
        # Either part of a weight may be missing where that part was a near-tie at its own cut.
        from_users, from_text = _least_and_most(W, size, _LOG_SLACK), _least_and_most(S, size, 0) * scale * lean

        kept, weights, shared = (np.asarray(stored[j][name]) for name in ("candidate", "weight", "users"))
        counted = np.where(shared > 0, from_users[1, kept], from_users[0, kept])
        matches = np.isclose(weights, counted + from_text[:, kept], TOLERANCE, 3 * _LOG_SLACK).any(axis=0)
        sample.require(matches, "the weights", j)
        is_text_alone = (shared == 0) & (from_users[0, kept] == 0)
        sample.require(is_text_alone | (shared == np.rint(row.toarray()[0].imag)[kept]), "the pair counts", j)
        bar = weights.min() * (1 + TOLERANCE) if len(kept) == size else 0
        left_out = np.delete(from_users[0] + from_text[0], kept)
        sample.require(len(kept) <= size and (left_out <= bar + _LOG_SLACK).all(), "the neighbours", j)


def _least_and_most(weights: np.ndarray, size: int, slack: float) -> np.ndarray:
    """The weights that are sure to be among the `size` largest, and those that may be, with 0 for the rest."""
    ranked = np.append(np.sort(weights)[::-1], 0)
    last_in, first_out = ranked[min(size, len(weights)) - 1], ranked[min(size, len(weights))]
    sure, possible = weights > first_out * (1 + NEAR_TIE) + slack, weights >= last_in * (1 - NEAR_TIE) - slack
    return np.array([weights * sure, weights * possible])


def _tf_idf(counts: np.ndarray, words: np.ndarray, starts: np.ndarray) -> np.ndarray:
    documents = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    frequency = counts / np.bincount(documents, counts)[documents]
    return frequency * -np.log(np.bincount(words)[words] / np.count_nonzero(np.diff(starts)))


def _distances(block: Any, vector: Any, p: float) -> np.ndarray:
    gaps = abs(block - vector[np.zeros(block.shape[0], int)])
    largest = gaps.max(axis=1).toarray().ravel()
    gaps.data = (gaps.data / np.repeat(largest, np.diff(gaps.indptr))) ** p
    return largest * np.asarray(gaps.sum(axis=1)).ravel() ** (1 / p)
