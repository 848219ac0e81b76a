"""The histories to score: those of the listed users, with their exclusions."""

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.engine.workspace import Workspace
from recsys_spark.errors import InputError
from recsys_spark.inputs.columnar import column_named
from recsys_spark.inputs.settings import TextFormat
from recsys_spark.inputs.side_tables import find_column, match_id_type, read_side_table
from recsys_spark.rules.spelling import respell
from recsys_spark.storage import tables

_LISTS = ("items", "weights", "seen", "excluded", "recent")


def build_requests(
    workspace: Workspace,
    histories: str,
    items: pa.Array,
    users: str | None,
    exclusions: str | None,
    segment: str | None,
) -> DataFrame:
    """A row per user, with the columns of histories. `segment` names the column that a list of users may have."""
    known = requests = tables.read_frame(workspace.spark, histories)
    if users:
        requests = with_histories(_wanted_users(known, users, segment), known).select(*known.columns)
    if exclusions:
        pairs = read_side_table(
            workspace.spark, exclusions, TextFormat(), {"user": None, "item": None}, "rules.exclusions"
        )
        item_ids = workspace.share(pa.table({"item": items}))
        pairs = respell(match_id_type(pairs, "user", known.schema["user"].dataType), "user", requests)
        pairs = respell(match_id_type(pairs, "item", known.schema["items"].dataType.elementType), "item", item_ids)  # type: ignore[attr-defined]
        withheld = pairs.groupBy("user").agg(F.collect_set("item").alias("withheld"))
        excluded = F.coalesce(F.concat("excluded", "withheld"), "excluded")
        requests = requests.join(withheld, "user", "left").withColumn("excluded", excluded).drop("withheld")
    return requests


def with_histories(wanted: DataFrame, known: DataFrame) -> DataFrame:
    """Each of the `wanted` users, who have a `given_segment`, with their history or an empty one."""
    filled = {name: F.coalesce(name, F.array().cast(known.schema[name].dataType)) for name in _LISTS}
    filled |= {"counted": F.coalesce("counted", F.lit(0)), "segment": F.coalesce("given_segment", "segment")}
    return wanted.join(known, "user", "left").withColumns(filled).drop("given_segment")


def _wanted_users(known: DataFrame, path: str, segment: str | None) -> DataFrame:
    given = read_side_table(known.sparkSession, path, TextFormat(), {"user": None}, "recommend.users")
    matched = match_id_type(given.withColumn("_as_given", F.col("user")), "user", known.schema["user"].dataType)
    if given.schema["user"].dataType != known.schema["user"].dataType and (
        unfit := matched.where(F.col("user").isNull()).first()
    ):
        raise InputError(
            f"recommend.users holds {unfit['_as_given']!r}, which does not fit the log's integer ids. "
            'Remove it, or set input.user_type = "text".'
        )
    given_segment = F.lit(None)
    for name in filter(None, (segment, "segment")):
        try:
            given_segment = column_named(find_column(given, name, "input.segment"))
            break
        except InputError:
            continue
    return (
        respell(matched, "user", known).groupBy("user").agg(F.max(given_segment.cast("string")).alias("given_segment"))
    )
