"""Each item's most similar items, by a window over the weights."""

import numpy as np
from pyspark.sql import functions as F

from recsys_spark.engine.join.columns import cut_to_k, dot, factor_columns, lookup
from recsys_spark.engine.shape import CandidateFilter, Scores
from recsys_spark.spark.frames import read_frame, write_frame
from recsys_spark.spark.workspace import Workspace


def write_similar(
    workspace: Workspace, scores: Scores, candidate_filter: CandidateFilter, min_users: int, path: str
) -> None:
    background, ids = scores.background, candidate_filter.items
    indices = np.arange(len(ids), dtype=np.int32)
    owners = lookup(workspace, item=indices, id=ids, **factor_columns("f", background.history))
    candidates = lookup(
        workspace,
        candidate=indices,
        similar=ids,
        eligible=candidate_filter.eligible,
        category=candidate_filter.category,
        **factor_columns("g", background.candidate),
    )
    supported = (F.col("users") >= min_users) | (F.col("users") == 0)
    weights = read_frame(workspace.spark, scores.weights)
    shown = weights.where(supported & (F.col("weight") > 0) & (F.col("item") != F.col("candidate")))
    scored = (
        shown.join(owners, "item", "inner")
        .join(candidates.where("eligible"), "candidate", "inner")
        .withColumn("score", (F.col("weight") + dot("f", "g", background.rank)).cast("float"))
    )
    ranked = cut_to_k(scored, "item", candidate_filter)
    write_frame(ranked.select(F.col("id").alias("item"), "rank", "similar", "score", "users"), path)
