"""The joins, windows and columns that the `join` plan's steps share."""

from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from recsys_spark.engine.shape import CandidateFilter
from recsys_spark.spark.workspace import Workspace

_BROADCAST_BYTES = 128 << 20


def lookup(workspace: Workspace, **columns: Any) -> DataFrame:
    """Per-item arrays as a table to join with, broadcast while it is small."""
    table = pa.table(columns)
    return broadcast_if_small(workspace.share(table), table.nbytes)


def broadcast_if_small(frame: DataFrame, size: int) -> DataFrame:
    return F.broadcast(frame) if size <= _BROADCAST_BYTES else frame


def cut_to_k(scored: DataFrame, owner: str, candidate_filter: CandidateFilter) -> DataFrame:
    """Add `rank` to each owner's best rows by `score` and `candidate`, within the limit per `category`."""
    best_first = F.col("score").desc(), F.col("candidate").asc()
    if candidate_filter.per_category:
        in_category = F.row_number().over(Window.partitionBy(owner, "category").orderBy(*best_first))
        numbered = scored.withColumn("in_category", in_category)
        scored = numbered.where((F.col("category") < 0) | (F.col("in_category") <= candidate_filter.per_category))
    rank = F.row_number().over(Window.partitionBy(owner).orderBy(*best_first))
    return scored.withColumn("rank", rank).where(F.col("rank") <= candidate_filter.k)


def dot(left: str, right: str, rank: int) -> Column:
    """Σ over r of the columns `left`r · `right`r."""
    return sum((F.col(f"{left}{r}") * F.col(f"{right}{r}") for r in range(rank)), F.lit(0.0))


def factor_columns(prefix: str, factors: Any) -> dict[str, Any]:
    return {f"{prefix}{r}": factors[:, r].copy() for r in range(factors.shape[1])}
