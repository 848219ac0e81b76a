"""The histories to score: those of the listed users, with their exclusions."""

from collections.abc import Sequence

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType

from recsys_spark.errors import InputError
from recsys_spark.inputs.settings import TextFormat
from recsys_spark.inputs.side_tables import find_column, match_ids, read_side_table
from recsys_spark.inputs.table import column_named
from recsys_spark.spark.frames import read_frame
from recsys_spark.spark.workspace import Workspace


def build_requests(
    workspace: Workspace,
    histories: str,
    items: pa.Array,
    users: str | None,
    exclusions: str | None,
    segments: Sequence[str],
) -> tuple[DataFrame, dict[str, tuple[int, int]]]:
    """A row per user, with the columns of histories; and the rows of the exclusions, with how many of them match.

    `segments` names the column that a list of users may have.
    """
    known = requests = read_frame(workspace.spark, histories)
    if users:
        requests = with_histories(_wanted_users(workspace, known, users, segments), known).select(*known.columns)
    if not exclusions:
        return requests, {}
    roles, item_ids = {"user": None, "item": None}, workspace.share(pa.table({"item": items}))
    given = read_side_table(workspace.spark, workspace.temp_table, exclusions, TextFormat(), roles, "rules.exclusions")
    pairs = match_ids(match_ids(given, "user", requests), "item", item_ids)
    # The users who are scored may be any few, so only the items must be known.
    matched = pairs.where(F.col("user").isNotNull()).join(item_ids, "item", "left_semi")
    withheld = matched.groupBy("user").agg(F.collect_set("item").alias("withheld"))
    excluded = F.coalesce(F.concat("excluded", "withheld"), "excluded")
    requests = requests.join(withheld, "user", "left").withColumn("excluded", excluded).drop("withheld")
    return requests, {"rules.exclusions": (given.count(), matched.count())}


def with_histories(wanted: DataFrame, known: DataFrame) -> DataFrame:
    """Each of the `wanted` users, who have a `given_segment`, with their history or an empty one."""
    lists = [field.name for field in known.schema if isinstance(field.dataType, ArrayType)]
    filled = {name: F.coalesce(name, F.array().cast(known.schema[name].dataType)) for name in lists}
    filled |= {"counted": F.coalesce("counted", F.lit(0)), "segment": F.coalesce("given_segment", "segment")}
    return wanted.join(known, "user", "left").withColumns(filled).drop("given_segment")


def _wanted_users(workspace: Workspace, known: DataFrame, path: str, segments: Sequence[str]) -> DataFrame:
    given = read_side_table(
        workspace.spark, workspace.temp_table, path, TextFormat(), {"user": None}, "recommend.users"
    )
    matched = match_ids(given.withColumn("_as_given", F.col("user")), "user", known)
    if given.schema["user"].dataType != known.schema["user"].dataType and (
        unfit := matched.where(F.col("user").isNull()).first()
    ):
        raise InputError(
            f"recommend.users holds {unfit['_as_given']!r}, which does not fit the log's integer ids. "
            'Remove it, or set input.user_type = "text".'
        )
    given_segment = F.lit(None)
    for name in (*segments, "segment"):
        try:
            given_segment = column_named(find_column(given, name, "input.segment"))
            break
        except InputError:
            continue
    return matched.groupBy("user").agg(F.max(given_segment.cast("string")).alias("given_segment"))
