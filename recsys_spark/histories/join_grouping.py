"""Events to histories in DataFrames, for executors that have only the JVM."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from recsys_spark.histories.feedback import NO_TIME, SUMMED, Feedback, Outcome
from recsys_spark.histories.log import Log
from recsys_spark.histories.settings import HistorySettings
from recsys_spark.histories.table import BESIDE_ITEMS, REMOVED, TOTALS
from recsys_spark.inputs.event_types import Kind
from recsys_spark.spark.columns import NAMESPACE
from recsys_spark.spark.frames import write_frame
from recsys_spark.spark.session import sql_properties
from recsys_spark.spark.sizing import task_count
from recsys_spark.spark.workspace import Workspace
from recsys_spark.times import DAY

_EVENTS_PER_FILE = 6_000_000
# Sorts that fit the processor's cache are faster, as long as the shuffle's partitions stay few.
_EVENTS_PER_SORT = 300_000
_MOST_PARTITIONS = 200
# Spark's hash aggregate for lists falls back to sorting anyway, and slowly.
_SORTED_AGGREGATE = {"spark.sql.execution.useObjectHashAggregateExec": "false"}


def group(workspace: Workspace, log: Log, feedback: Feedback, settings: HistorySettings, path: str) -> dict[str, int]:
    """Write the histories, and return their `TOTALS`."""
    files = task_count(workspace.cores, log.rows, _EVENTS_PER_FILE)
    sorts_per_file = max(min(log.rows // (_EVENTS_PER_SORT * files), _MOST_PARTITIONS // files), 1)
    pairs = _without_rare_items(_pairs(log, feedback, files * sorts_per_file), settings.min_item_users)
    histories, size = _sample_overlong(_by_user(pairs, log, feedback), settings), F.size("items")
    totals = {"users": F.count("*"), "interactions": F.sum(size), "capped": F.count_if(size > settings.max_items)}
    totals |= {outcome.name: F.sum(outcome.name) for outcome in REMOVED}
    for role, ids in (("user", F.col("user")), ("item", F.array_join(F.concat("items", "seen", "excluded"), " "))):
        if log.events.schema[role].dataType == StringType():
            totals[f"decimal_{role}"] = F.count_if(ids.contains(".0"))
    with sql_properties(workspace.spark, _SORTED_AGGREGATE):
        found = write_frame(histories.coalesce(files), path, totals, without=TOTALS)
    return {name: found.get(name) or 0 for name in TOTALS}


def _pairs(log: Log, feedback: Feedback, partitions: int) -> DataFrame:
    """`user`, `item`, `outcome`, `days`, the totals of `Feedback.numbers`, and `segment`: a struct with its time."""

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
    typed = log.events.withColumn("kind", feedback.kind(NAMESPACE, event)).where(F.col("kind") != int(Kind.IGNORED))
    event.kind = F.col("kind")
    numbers = feedback.numbers(NAMESPACE, event)
    totals = {name: (F.sum if name in SUMMED else F.max)(number) for name, number in numbers.items()}
    if log.has("timestamp"):
        totals["days"] = F.size(F.collect_set(F.when(numbers["last"] > NO_TIME, F.floor(numbers["last"] / DAY))))
    if log.has("segment"):
        named = F.struct(event.time.alias("time"), F.col("segment").alias("name"))
        totals["segment"] = F.max(F.when(F.col("segment").isNotNull(), named))
    grouped = typed.repartition(partitions, "user").groupBy("user", "item")
    pairs = grouped.agg(*(total.alias(name) for name, total in totals.items()))
    return pairs.withColumn("outcome", feedback.outcome(NAMESPACE, {name: F.col(name) for name in numbers}))


def _is(*outcomes: Outcome) -> Column:
    return F.col("outcome").isin(*map(int, outcomes))


def _without_rare_items(pairs: DataFrame, least: int) -> DataFrame:
    if least == 1:
        return pairs
    marked = pairs.join(pairs.where(_is(Outcome.LIKED)).groupBy("item").count(), "item", "left")
    is_rare = _is(Outcome.LIKED) & (F.col("count") < least)
    return marked.withColumn("outcome", F.when(is_rare, int(Outcome.RARE_ITEM)).otherwise(F.col("outcome")))


def _by_user(pairs: DataFrame, log: Log, feedback: Feedback) -> DataFrame:
    def listed(condition: Column, name: str = "item") -> Column:
        return F.collect_list(F.when(condition, F.col(name)))

    liked, nothing, is_timed = _is(Outcome.LIKED), F.array(), log.has("timestamp")
    times = F.transform(listed(liked, "last"), lambda time: F.when(time > NO_TIME, F.timestamp_micros(time)))
    columns = {
        "items": listed(liked),
        "weights": (listed(liked, "weight") if feedback.is_weighted else nothing).cast("array<float>"),
        "times": times if is_timed else nothing.cast("array<timestamp>"),
        "days": listed(liked, "days") if is_timed else nothing.cast("array<int>"),
        "seen": listed(_is(Outcome.TOO_OLD, Outcome.RARE_ITEM)),
        "excluded": listed(_is(Outcome.LOW_RATING, Outcome.TAKEN_BACK)),
        "recent": listed(liked & feedback.is_recent(F.col("last"))),
        "segment": F.max("segment")["name"] if log.has("segment") else F.lit(None).cast("string"),
        **{outcome.name: F.count_if(_is(outcome)) for outcome in REMOVED},
    }
    return pairs.groupBy("user").agg(*(column.alias(name) for name, column in columns.items()))


def _sample_overlong(histories: DataFrame, settings: HistorySettings) -> DataFrame:
    """Put an overlong history in the order of a hash, so that its first items are a repeatable sample."""
    size = F.size("items")

    def draw(item: Column, position: Column) -> Column:
        return F.struct(F.xxhash64(item.cast("string"), F.col("user").cast("string")), position.alias("position"))

    def sampled_first(name: str) -> Column:
        order = F.sort_array(F.transform("items", draw))
        shuffled = F.transform(order, lambda drawn: F.col(name)[drawn["position"]])
        return F.when(F.size(name) > settings.max_items, shuffled).otherwise(F.col(name)).alias(name)

    counted = F.when(size >= settings.min_user_items, F.least(size, F.lit(settings.max_items))).otherwise(0)
    others = histories.drop("user", "items", *BESIDE_ITEMS).columns
    return histories.select(
        "user", sampled_first("items"), counted.alias("counted"), *map(sampled_first, BESIDE_ITEMS), *others
    )
