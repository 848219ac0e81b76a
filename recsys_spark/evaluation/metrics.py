"""The metrics. Each is a mean over users of a function of one list, so Spark returns only sums.

Relevance is binary. R is the number of a user's relevant items, and a hit is a rank up to k that holds one.
"""

from collections import defaultdict
from collections.abc import Callable
from math import log2

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.evaluation.results import Sums

# The sums of each metric, by trial and then by whether the users are cold.
Measured = dict[int, dict[bool, dict[str, Sums]]]


def accuracy(hits: Column, relevant: Column, k: int) -> dict[str, Column]:
    """`hits` is the sorted array of a user's hit ranks, and `relevant` is R."""

    def total(term: Callable[[Column, Column], Column]) -> Column:
        return F.aggregate(F.transform(hits, term), F.lit(0.0), lambda so_far, value: so_far + value)

    found, possible = F.size(hits), F.least(relevant, F.lit(k))
    ideal = [0.0]
    for rank in range(1, k + 1):
        ideal.append(ideal[-1] + 1 / log2(rank + 1))
    return {
        "ndcg": total(lambda rank, _: 1 / F.log2(rank + 1)) / F.get(F.expr(f"array({_doubles(ideal)})"), possible),
        "recall": found / relevant,
        "capped_recall": found / possible,
        "precision": found / k,
        "map": total(lambda rank, earlier: (earlier + 1) / rank) / possible,
        "mrr": F.coalesce(1 / F.array_min(hits), F.lit(0.0)),
        "hit_rate": (found > 0).cast("double"),
    }


def measure(lists: DataFrame, holdout: DataFrame, k: int, items: DataFrame | None = None) -> Measured:
    """`lists` has `trial`, `user`, `rank` and `item`. `items` has `item` and values to average over each list.

    A user with no list adds nothing to a sum, which is right for accuracy as long as the caller divides by all users.
    """
    traits = [name for name in items.columns if name != "item"] if items else []
    shown = lists.where(F.col("rank") <= k)
    if items:
        shown = shown.join(items, "item", "left")
    answers = holdout.select("user", "relevant", (F.size("items") == 0).alias("cold"))
    judged = shown.join(answers, "user", "inner").withColumn("is_hit", F.array_contains("relevant", F.col("item")))
    if not traits:
        judged = judged.where("is_hit")
    per_user = judged.groupBy("trial", "user", "cold", F.size("relevant").alias("wanted")).agg(
        F.sort_array(F.collect_list(F.when(F.col("is_hit"), F.col("rank")))).alias("hits"),
        *(F.avg(name).alias(name) for name in traits),
    )
    values = accuracy(F.col("hits"), F.col("wanted"), k) | {name: F.col(name) for name in traits}
    long = per_user.select("trial", "cold", F.posexplode(F.array(*values.values())).alias("metric", "value"))
    value = F.col("value")
    sums = long.where(value.isNotNull()).groupBy("trial", "cold", "metric")
    measured: Measured = defaultdict(lambda: {False: defaultdict(Sums), True: defaultdict(Sums)})
    for trial, cold, metric, *parts in sums.agg(F.count("*"), F.sum(value), F.sum(value * value)).collect():
        measured[trial][cold][list(values)[metric]] = Sums(*parts)
    return measured


def _doubles(numbers: list[float]) -> str:
    """As SQL, because a list of literals costs a call to the JVM for each."""
    return ", ".join(f"{number!r}D" for number in numbers)
