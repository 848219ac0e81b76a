"""Training word2vec. The words are item indices, written as text."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.engine.join.columns import lookup
from recsys_spark.spark.frames import read_frame, write_frame
from recsys_spark.storage import tables

if TYPE_CHECKING:
    from recsys_spark.models.content.word2vec import Word2Vec
    from recsys_spark.models.training import Training


def embed(model: Word2Vec, training: Training, ids: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Which items have a vector, and the vectors. An item that is only ever alone in a history has none."""
    members, vectors = np.zeros(len(ids), bool), np.zeros((len(ids), model.dimensions), np.float32)
    if training.counter.users_by_length[2:].any():
        path = training.workspace.temp_table()
        write_frame(sentences(training, ids, model.seed), path)
        words, learnt = _cbow(model, path) if model.method == "cbow" else _skip_gram(model, training, path)
        members[words], vectors[words] = True, learnt
    return members, vectors


def sentences(training: Training, ids: pa.Array, seed: int) -> DataFrame:
    """Each counted history as `words`, by the time of each item's first event. Ties and users are in a seeded order."""
    workspace, log = training.workspace, training.log()
    histories = read_frame(workspace.spark, training.histories).where(F.col("counted") > 1)
    held = histories.select("user", F.explode(F.slice("items", 1, F.col("counted"))).alias("item"))
    if log.has("timestamp"):
        first_times = log.events.groupBy("user", "item").agg(F.min("timestamp").alias("time"))
        held = held.join(first_times, ["user", "item"], "left")
    else:
        held = held.withColumn("time", F.lit(0))
    indexed = held.join(lookup(workspace, item=ids, index=np.arange(len(ids), dtype=np.int32)), "item", "inner")
    draw = F.xxhash64(F.lit(seed), F.col("user").cast("string"))
    step = F.struct("time", F.xxhash64(draw, "index").alias("draw"), F.col("index").cast("string").alias("word"))
    grouped = indexed.groupBy("user").agg(F.sort_array(F.collect_list(step))["word"].alias("words"))
    # Training depends on the order of the sentences and on how they are split, so both are fixed.
    return grouped.repartition(1).sortWithinPartitions(draw, "user").select("words")


def _skip_gram(model: Word2Vec, training: Training, path: str) -> tuple[np.ndarray, np.ndarray]:
    from pyspark.ml.feature import Word2Vec as SkipGram
    from pyspark.ml.functions import vector_to_array

    trainer = SkipGram(
        inputCol="words",
        vectorSize=model.dimensions,
        windowSize=model.window,
        maxIter=model.epochs,
        stepSize=model.learning_rate,
        seed=model.seed,
        numPartitions=model.partitions,
        minCount=1,
    )
    trained = trainer.fit(read_frame(training.workspace.spark, path).coalesce(1)).getVectors()
    found = trained.select(F.col("word").cast("int"), vector_to_array(F.col("vector"), "float32")).toArrow()
    return np.asarray(found[0]), np.asarray(found[1].combine_chunks().flatten()).reshape(-1, model.dimensions)


@dataclass
class _Corpus:
    """gensim reads it once for each epoch."""

    path: str

    def __iter__(self) -> Iterator[list[str]]:
        for batch in tables.scan(self.path):
            yield from (sentence.as_py() for sentence in batch["words"])


def _cbow(model: Word2Vec, path: str) -> tuple[np.ndarray, np.ndarray]:
    from gensim.models import Word2Vec as Cbow

    learnt = Cbow(
        _Corpus(path),
        sg=0,
        vector_size=model.dimensions,
        window=model.window,
        epochs=model.epochs,
        alpha=model.learning_rate,
        seed=model.seed,
        workers=model.partitions,
        min_count=1,
        # An item occurs once in a sentence, so none is frequent in the way that "the" is.
        sample=0,
    ).wv
    return np.array(learnt.index_to_key, np.int64), learnt.vectors
