"""The feedback rules on Spark columns: from events to one row for each user and item."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.engine.join.columns import NAMESPACE
from recsys_spark.histories.feedback import NO_TIME, SUMMED, Feedback, Outcome
from recsys_spark.histories.log import Log
from recsys_spark.inputs.event_types import Kind


def pair_outcomes(log: Log, feedback: Feedback, partitions: int) -> DataFrame:
    """`user`, `item`, `outcome`, `weight`, `recent`, and `segment`: a struct of its time and its name.

    If the feedback is plain, a pair's events are left unmerged.
    """

    def column(name: str, kind: str = "double") -> Column:
        return F.col(name) if log.has(name) else F.lit(None).cast(kind)

    def by_type(values: Mapping[str, Any], default: Any) -> Column:
        if not values:
            return F.lit(default)
        lookup = F.create_map(*(F.lit(part) for entry in values.items() for part in entry))
        return F.coalesce(F.try_element_at(lookup, F.col("event")), F.lit(default))

    event = SimpleNamespace(
        time=F.coalesce(F.unix_micros(column("timestamp", "timestamp")), F.lit(NO_TIME)),
        kind=by_type({name: int(kind) for name, kind in feedback.kinds.items()}, int(feedback.untyped)),
        weight=by_type(feedback.weights, 1.0),
        rating=column("rating"),
        is_rated=column("rating").isNotNull() & ~column("rating").isin(list(feedback.unrated)),
        quantity=F.coalesce(column("quantity"), F.lit(0.0)),
        refunded=F.coalesce(column("refunded"), F.lit(0.0)),
        has_quantity=column("quantity").isNotNull() | (F.coalesce(column("refunded"), F.lit(0.0)) > 0),
    )
    segment = column("segment", "string")
    segment = F.when(segment.isNotNull(), F.struct(event.time.alias("time"), segment.alias("name"))).alias("segment")
    weight = (F.col("weight") if feedback.is_weighted else F.lit(None)).cast("float").alias("weight")
    if feedback.is_plain:
        liked, recent = F.lit(int(Outcome.LIKED)).alias("outcome"), feedback.is_recent(event.time).alias("recent")
        return log.events.select("user", "item", liked, weight, recent, segment).repartition(partitions, "user")

    typed = log.events.withColumn("kind", feedback.kind(NAMESPACE, event)).where(F.col("kind") != int(Kind.IGNORED))
    event.kind = F.col("kind")
    numbers = feedback.numbers(NAMESPACE, event)
    totals = [(F.sum if name in SUMMED else F.max)(number).alias(name) for name, number in numbers.items()]
    latest_segment = F.max(segment).alias("segment") if log.has("segment") else F.lit(None).alias("segment")
    pairs = typed.repartition(partitions, "user").groupBy("user", "item").agg(*totals, latest_segment)
    outcome = feedback.outcome(NAMESPACE, {name: F.col(name) for name in numbers})
    return pairs.select(
        "user", "item", outcome.alias("outcome"), weight, feedback.is_recent(F.col("last")).alias("recent"), "segment"
    )
