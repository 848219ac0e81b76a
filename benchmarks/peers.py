"""One peer, from Parquet to top-10 lists in Parquet. It runs in the peers' own environment.

    python benchmarks/peers.py PEER LOG OUTPUT

Prints the seconds spent fitting and scoring, where they can be told apart from reading and writing.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np

NEIGHBOURS, K, CORES = 100, 10, 2


def spark_pairs(log: str):
    """Sized as our own local session is."""
    from pyspark.sql import SparkSession

    os.environ["PYSPARK_PYTHON"] = sys.executable
    properties = {
        "spark.master": f"local[{CORES}]",
        "spark.driver.memory": "4g",
        "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "8",
    }
    spark = SparkSession.builder.config(map=properties).getOrCreate()
    pairs = spark.read.parquet(log).selectExpr("int(user) AS user_idx", "int(item) AS item_idx").distinct()
    return spark, pairs.selectExpr("*", "1.0D AS relevance").cache()


def replay(log: str, output: str) -> None:
    from replay.data import Dataset, FeatureHint, FeatureInfo, FeatureSchema, FeatureType
    from replay.models import ItemKNN
    from replay.utils.session_handler import State

    spark, pairs = spark_pairs(log)
    State(spark)
    features = [
        FeatureInfo("user_idx", FeatureType.CATEGORICAL, FeatureHint.QUERY_ID),
        FeatureInfo("item_idx", FeatureType.CATEGORICAL, FeatureHint.ITEM_ID),
        FeatureInfo("relevance", FeatureType.NUMERICAL, FeatureHint.RATING),
    ]
    dataset = Dataset(FeatureSchema(features), pairs, check_consistency=False, categorical_encoded=True)
    model = ItemKNN(num_neighbours=NEIGHBOURS)
    model.fit(dataset)
    model.predict(dataset, K, recs_file_path=output)


def als(log: str, output: str) -> None:
    """Seen items stay in its lists, which flatters it."""
    from pyspark.ml.recommendation import ALS

    _, pairs = spark_pairs(log)
    columns = {"userCol": "user_idx", "itemCol": "item_idx", "ratingCol": "relevance"}
    model = ALS(rank=64, maxIter=10, implicitPrefs=True, seed=0, **columns).fit(pairs)
    model.recommendForAllUsers(K).write.parquet(output)


def similaripy_lists(matrix):
    import similaripy

    options = {"num_threads": CORES, "verbose": False, "format_output": "csr"}
    # Each item is its own nearest neighbour.
    weights = similaripy.cosine(matrix.T, k=NEIGHBOURS + 1, **options)
    lists = similaripy.dot_product(matrix, weights, k=K, filter_cols=matrix, **options).tocoo()
    return lists.row, lists.col, lists.data


def implicit_lists(matrix):
    from implicit.nearest_neighbours import CosineRecommender

    model = CosineRecommender(K=NEIGHBOURS + 1, num_threads=CORES)
    matrix = matrix.astype(np.float64)
    model.fit(matrix, show_progress=False)
    items, scores = model.recommend(np.arange(matrix.shape[0]), matrix, N=K)
    users, places = np.nonzero(items >= 0)
    return users, items[users, places], scores[users, places]


def native(recommend, log: str, output: str) -> float:
    import pyarrow as pa
    import pyarrow.parquet as pq
    import scipy.sparse as sp

    events = pq.read_table(log, columns=["user", "item"])
    users, items = (column.combine_chunks().dictionary_encode() for column in events.columns)
    matrix = sp.csr_matrix((np.ones(len(events), np.float32), (users.indices.to_numpy(), items.indices.to_numpy())))
    matrix.data[:] = 1
    start = time.perf_counter()
    rows, columns, scores = recommend(matrix)
    seconds = time.perf_counter() - start
    Path(output).mkdir()
    lists = {"user": users.dictionary.take(rows), "item": items.dictionary.take(columns), "score": scores}
    pq.write_table(pa.table(lists), f"{output}/lists.parquet")
    return seconds


if __name__ == "__main__":
    peer, log, output = sys.argv[1:]
    if peer in ("replay", "als"):
        core = {"replay": replay, "als": als}[peer](log, output)
    else:
        core = native({"similaripy": similaripy_lists, "implicit": implicit_lists}[peer], log, output)
    print(json.dumps({"core": core}))
