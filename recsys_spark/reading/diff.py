"""How far two runs' lists differ."""

from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F


def diff_lists(before: DataFrame, after: DataFrame) -> dict[str, Any]:
    """Shares are over the users in both. Overlap is the items in common over the length of the longer list."""

    def lists(rows: DataFrame, name: str) -> DataFrame:
        ranked = F.array_sort(F.collect_list(F.struct("rank", F.col("item").cast("string").alias("item"))))
        return rows.groupBy(F.col("user").cast("string").alias("user")).agg(ranked["item"].alias(name))

    old, new = F.col("old"), F.col("new")
    in_both = old.isNotNull() & new.isNotNull()
    overlap = F.size(F.array_intersect(old, new)) / F.greatest(F.size(old), F.size(new))
    figures = (
        lists(before, "old")
        .join(lists(after, "new"), "user", "full")
        .agg(
            F.count_if(in_both).alias("users_in_both"),
            F.count_if(new.isNull()).alias("users_lost"),
            F.count_if(old.isNull()).alias("users_gained"),
            F.avg(F.when(in_both, overlap)).alias("mean_overlap"),
            F.avg(F.when(in_both, (old == new).cast("int"))).alias("share_identical"),
            F.avg(F.when(in_both, (F.get(old, 0) == F.get(new, 0)).cast("int"))).alias("share_same_first_item"),
        )
    )
    return figures.collect()[0].asDict()
