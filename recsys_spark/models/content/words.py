"""Counting the words of the catalogue's text, with Spark ML. A word is a run of Unicode letters, digits and marks."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
from pyspark.ml.feature import CountVectorizer, RegexTokenizer
from pyspark.sql import functions as F

from recsys_spark.engine.shape import indices_of, list_starts
from recsys_spark.errors import InputError
from recsys_spark.rules.catalogue import Catalogue
from recsys_spark.spark.frames import read_frame, write_frame
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage import tables


@dataclass(frozen=True)
class Documents:
    """`counts` has a row for each of `ids`, and a column for each word of the sorted `vocabulary`."""

    ids: pa.Array
    vocabulary: pa.Array
    counts: sp.csr_matrix

    @property
    def has_text(self) -> np.ndarray:
        return np.diff(self.counts.indptr) > 0

    def table(self, values: np.ndarray) -> pa.Table:
        """A row per item, with one of `values` for each of its words."""
        columns = {"words": self.vocabulary.take(self.counts.indices), "counts": self.counts.data, "values": values}
        lists = {name: pa.LargeListArray.from_arrays(self.counts.indptr, flat) for name, flat in columns.items()}
        return pa.table({"item": self.ids, **lists})


# A run needs the words twice: for its model and for its alternatives.
_counted: WeakKeyDictionary[Catalogue, Documents] = WeakKeyDictionary()


def read_documents(workspace: Workspace, catalogue: Catalogue | None, ids: pa.Array) -> Documents:
    if catalogue is None or not catalogue.settings.text:
        raise InputError("This needs item text. Set items.path and items.text.")
    if catalogue not in _counted or not _counted[catalogue].ids.equals(ids):
        _counted[catalogue] = _count_words(workspace, catalogue, ids)
    return _counted[catalogue]


def _count_words(workspace: Workspace, catalogue: Catalogue, ids: pa.Array) -> Documents:
    text = F.concat_ws(" ", *(catalogue.column(name, "items.text").cast("string") for name in catalogue.settings.text))
    texts = catalogue.frame.groupBy("item").agg(F.concat_ws(" ", F.collect_set(text)).alias("text"))
    tokenizer = RegexTokenizer(inputCol="text", outputCol="words", pattern=r"(?U)\w+", gaps=False)
    tokenized, counted = workspace.temp_table(), workspace.temp_table()
    documents = tokenizer.transform(texts).select("item", "words")
    if not write_frame(documents, tokenized, {"words": F.sum(F.size("words"))})["words"]:
        raise InputError(f"items.text = {list(catalogue.settings.text)} holds no words. Name columns that have text.")
    words = read_frame(workspace.spark, tokenized)
    vectorizer = CountVectorizer(inputCol="words", outputCol="vector", vocabSize=2**31 - 1).fit(words)
    vector = F.unwrap_udt("vector")
    write_frame(
        vectorizer.transform(words).select("item", vector["indices"].alias("words"), vector["values"].alias("counts")),
        counted,
    )

    found = tables.read_arrow(counted)
    # Spark's order of equally frequent words depends on partitioning, and the order of a sum decides its last bit.
    vocabulary = pa.array(vectorizer.vocabulary, pa.string())
    alphabetical = np.asarray(pc.sort_indices(vocabulary))
    columns = np.argsort(alphabetical)[np.asarray(pc.list_flatten(found["words"]))]
    rows = np.repeat(indices_of(found["item"], ids), np.diff(list_starts(found["words"])))
    counts, known = np.asarray(pc.list_flatten(found["counts"])).astype(np.int32), rows >= 0
    matrix = sp.csr_matrix((counts[known], (rows[known], columns[known])), (len(ids), len(vocabulary)))
    return Documents(ids, vocabulary.take(alphabetical), matrix.sorted_indices())
