"""Batches of ingested rows: storing one, and reading them all as a log."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.histories.log import OPTIONAL_COLUMNS, Log, Stored
from recsys_spark.inputs.events import Events, as_integer_id, check_malformed, read_events
from recsys_spark.inputs.settings import InputSettings
from recsys_spark.inputs.sources import Source
from recsys_spark.session import sql_properties
from recsys_spark.storage import tables
from recsys_spark.storage.files import spark_pattern
from recsys_spark.warehouse.records import Batch, State

FORGOTTEN = "forgotten user"


def ingest_sources(
    spark: SparkSession,
    sources: Sequence[Source],
    settings: InputSettings,
    root: str,
    path: str,
    date_order: str | None = None,
    transform: Callable[[DataFrame], DataFrame] = lambda frame: frame,
) -> tuple[Batch, Events]:
    """Read, check and store `sources` as the batch `path` below `root`."""
    events = read_events(spark, sources, settings, date_order)
    with sql_properties(spark, events.properties):
        batch = store_batch(transform(events.frame), root, path)
    check_malformed(tables.read_frame(spark, f"{root}/{path}"), batch.rejected, batch.rows, sources, settings)
    return batch, events


def store_batch(frame: DataFrame, root: str, path: str) -> Batch:
    """Counts come from the Parquet footers, so a log with no rejected row costs no second pass."""
    location = f"{root}/{path}"
    tables.write_frame(frame, location, unindexed=("user", "item"))
    rows, filled, newest = 0, set(), None
    for footer in tables.footers(location):
        rows += footer.num_rows
        for group in map(footer.row_group, range(footer.num_row_groups)):
            for column in map(group.column, range(group.num_columns)):
                if column.statistics is None or column.statistics.null_count < group.num_rows:
                    filled.add(column.path_in_schema)
                    if column.path_in_schema == "timestamp":
                        newest = max(newest or column.statistics.max, column.statistics.max)

    rejected: dict[str, int] = {}
    if "rejected" in filled:
        stored = tables.read_frame(frame.sparkSession, location)
        by_reason = stored.groupBy("rejected").agg(F.count("*"), F.max("timestamp")).toArrow().to_pydict().values()
        found = {reason: (count, latest) for reason, count, latest in zip(*by_reason, strict=True)}
        newest = found.pop(None, (0, None))[1]
        rejected = {reason: found[reason][0] for reason in sorted(found)}
    return Batch(
        path=path,
        rows=rows,
        rejected=rejected,
        filled=[name for name in OPTIONAL_COLUMNS if name in filled],
        newest=newest,
        user_type=frame.schema["user"].dataType.simpleString(),
        item_type=frame.schema["item"].dataType.simpleString(),
    )


def read_log(spark: SparkSession, root: str, batches: Sequence[Batch], settings: InputSettings) -> Log:
    """The kept rows of all the batches, with one type for each kind of id."""
    batches = [batch for batch in batches if batch.rows > sum(batch.rejected.values())]
    alike = defaultdict(list)
    for batch in batches:
        alike[batch.user_type, batch.item_type].append(f"{root}/{batch.path}")
    frames = [
        spark.read.schema(tables.read_frame(spark, paths[0]).schema).parquet(*map(spark_pattern, paths))
        for paths in alike.values()
    ]
    for role, declared in (("user", settings.user_type), ("item", settings.item_type)):
        is_text = [frame.schema[role].dataType.simpleString() == "string" for frame in frames]
        if declared == "integer":
            frames = [_as_integers(frame, role) if text else frame for frame, text in zip(frames, is_text, strict=True)]
        elif declared == "text" or any(is_text):
            frames = [frame.withColumn(role, F.col(role).cast("string")) for frame in frames]
    events = reduce(DataFrame.unionByName, frames)
    if any(batch.rejected for batch in batches):
        events = events.where(F.col("rejected").isNull())
    in_use = [
        name
        for name in OPTIONAL_COLUMNS
        if any(name in batch.filled for batch in batches) and getattr(settings, name) != ""
    ]
    newest = max((batch.newest for batch in batches if batch.newest), default=None) if "timestamp" in in_use else None
    events, first = events.select("user", "item", *in_use), batches[0]
    is_as_stored = len(alike) == 1 and events.dtypes[:2] == [("user", first.user_type), ("item", first.item_type)]
    stored = Stored(events, tuple(alike[first.user_type, first.item_type])) if is_as_stored else None
    return Log(events, sum(batch.rows for batch in batches), newest, stored=stored)


def user_hash(user: Column, state: State) -> Column:
    return F.xxhash64(F.lit(state.id), user.cast("string"))


def is_forgotten(user: Column, state: State) -> Column:
    return user_hash(user, state).isin(state.forgotten) if state.forgotten else F.lit(False)


def blank_forgotten(rows: DataFrame, state: State) -> DataFrame:
    """A forgotten user's rows stay countable, and hold nothing."""
    if not state.forgotten:
        return rows
    marked = rows.withColumn("forgotten", is_forgotten(F.col("user"), state))
    blanks = {name: F.when(~F.col("forgotten"), F.col(name)) for name in rows.columns if name != "source"}
    blanks["rejected"] = F.when(F.col("forgotten"), FORGOTTEN).otherwise(F.col("rejected"))
    return marked.withColumns(blanks).drop("forgotten")


def _as_integers(frame: DataFrame, role: str) -> DataFrame:
    """For rows stored as text before the ids were declared to be integers, whose files have since expired."""
    return frame.withColumn(role, as_integer_id(F.col(role))).where(F.col(role).isNotNull())
