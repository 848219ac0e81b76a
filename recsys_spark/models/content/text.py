"""Content models: items are alike when their catalogue text is. They need no history of an item, so new ones count.

    bag-of-words    x[i, t] = how often item i has the word t
    tfidf           x[i, t] = that count / the item's number of words · ln(N / items that have t)

N is the number of items with text. Spark ML's own IDF adds 1 to both counts, so it is not used. The driver holds the
vectors, and each host maps them; see `nearest` for the cost of the search.
"""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from recsys_spark.engine.shape import Background
from recsys_spark.models.content.vector import VectorModel
from recsys_spark.storage import tables

if TYPE_CHECKING:
    from recsys_spark.models.training import Training


class TextModel(VectorModel):
    needs_text: ClassVar[bool] = True

    @abstractmethod
    def vectors(self, counts: Any) -> Any:
        """From a sparse matrix of word counts, one with the same entries."""

    def fit(self, training: Training, folder: str) -> Background:
        self.write_tables(training, f"{folder}/vectors", f"{folder}/weights")
        return self.popularity(training.counter.item_counts(self.history_damping))

    def write_tables(self, training: Training, vectors_path: str, weights_path: str) -> None:
        from recsys_spark.models.content.words import read_documents

        ids = training.counter.item_counts(self.history_damping).ids
        documents = read_documents(training.workspace, training.catalogue, ids)
        vectors = self.vectors(documents.counts)
        tables.write_arrow(documents.table(vectors.data), vectors_path)
        self.write_neighbours(training.workspace, vectors, documents.has_text, weights_path)


class BagOfWords(TextModel):
    name: Literal["bag-of-words"] = "bag-of-words"

    def vectors(self, counts: Any) -> Any:
        return counts.astype(np.float64)


class TfIdf(TextModel):
    name: Literal["tfidf"] = "tfidf"

    def vectors(self, counts: Any) -> Any:
        vectors, lengths = counts.astype(np.float64), np.asarray(counts.sum(axis=1)).ravel()
        frequency = vectors.data / np.repeat(lengths, np.diff(vectors.indptr))
        vectors.data = frequency * np.log(np.count_nonzero(lengths) / np.bincount(vectors.indices)[vectors.indices])
        return vectors
