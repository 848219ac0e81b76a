"""The users to test. Their table has the columns of histories, and:

relevant   the items that the user liked in the test events, and that a list could be allowed to hold
"""

from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.errors import InputError
from recsys_spark.evaluation.settings import Protocol
from recsys_spark.evaluation.splits import Split, draw
from recsys_spark.histories.build import write_histories
from recsys_spark.histories.settings import FeedbackSettings, HistorySettings
from recsys_spark.rules.requests import with_histories
from recsys_spark.settings.sections import Settings
from recsys_spark.spark.frames import read_frame, write_frame
from recsys_spark.spark.workspace import Workspace


@dataclass(frozen=True)
class Holdout:
    """A cold user has no history. `repeats` counts the liked test pairs that no list may hold, before any sampling."""

    table: str
    users: int
    cold_users: int
    pairs: int
    repeats: int


def write_holdout(
    workspace: Workspace, split: Split, histories: str, settings: Settings, protocol: Protocol
) -> Holdout:
    liked = _liked_items(workspace, split, settings.feedback)
    joined = with_histories(liked, read_frame(workspace.spark, histories))
    barred = F.col("excluded") if settings.rules.repeats else F.concat("items", "seen", "excluded")
    answers = joined.withColumn("relevant", F.array_except("liked", barred))
    everyone, table = workspace.temp_table(), workspace.temp_table()
    repeats = write_frame(answers, everyone, {"repeats": F.sum(F.size("liked") - F.size("relevant"))})["repeats"]

    chosen = read_frame(workspace.spark, everyone).where(F.size("relevant") > 0).drop("liked")
    if protocol.sample:
        chosen = chosen.orderBy(draw(protocol.seed, "sample", "user"), "user").limit(protocol.sample)
    found = write_frame(
        chosen.repartition(workspace.cores, "user"),
        table,
        {"users": F.count("*"), "cold": F.count_if(F.size("items") == 0), "pairs": F.sum(F.size("relevant"))},
    )
    if not found["users"]:
        cause = "every item in it is one that its user already had" if repeats else "it holds no event that counts"
        raise InputError(f"The {split.name} split leaves nothing to predict: {cause}.")
    return Holdout(table, found["users"], found["cold"], found["pairs"], repeats)


def _liked_items(workspace: Workspace, split: Split, feedback: FeedbackSettings) -> DataFrame:
    """`user`, `liked` and `given_segment`, by the feedback rules. The window and decay of histories do not apply."""
    path = workspace.temp_table()
    write_histories(workspace, split.test, feedback, HistorySettings(), path)
    tested = read_frame(workspace.spark, path).where(F.size("items") > 0)
    segments = F.min(F.struct(*{"timestamp"} & set(split.test.events.columns), "segment"))["segment"]
    liked = tested.select("user", F.col("items").alias("liked"))
    if not split.test.has("segment"):
        return liked.withColumn("given_segment", F.lit(None).cast("string"))
    # The first, which is the one that a list could have been made for.
    firsts = split.test.events.dropna(subset="segment").groupBy("user").agg(segments.alias("given_segment"))
    return liked.join(firsts, "user", "left")
