"""The histories table, which both plans count and score. One row per user:

user
items      what the user is interested in; all of it is scored
counted    how many of the first `items` are counted
weights    x for each of `items`; empty when all are 1
seen       other items that the user has touched, barred unless repeats are allowed
excluded   items that are always barred
recent     those of `items` that were touched recently
segment    the user's latest
"""

from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, StringType

from recsys_spark.engine.workspace import Workspace
from recsys_spark.errors import InputError
from recsys_spark.histories.feedback import Feedback, Outcome
from recsys_spark.histories.funnel import Funnel
from recsys_spark.histories.log import Log, Stored
from recsys_spark.histories.pairs import pair_outcomes
from recsys_spark.histories.settings import FeedbackSettings, HistorySettings
from recsys_spark.inputs.event_types import Kind
from recsys_spark.inputs.ids import WHOLE_NUMBER
from recsys_spark.inputs.profile import Tally
from recsys_spark.inputs.settings import InputSettings
from recsys_spark.session import sql_properties
from recsys_spark.storage import tables
from recsys_spark.storage.files import is_local

_EVENTS_PER_FILE = 6_000_000
# Sorts that fit the processor's cache are faster, as long as the shuffle's partitions stay few.
_EVENTS_PER_SORT = 300_000
_MOST_PARTITIONS = 200
# Spark's hash aggregate for lists falls back to sorting anyway, and slowly.
_SORTED_AGGREGATE = {"spark.sql.execution.useObjectHashAggregateExec": "false"}


_REMOVED = {
    Outcome.LOW_RATING: "rated low",
    Outcome.TAKEN_BACK: "taken back",
    Outcome.TOO_OLD: "before the window",
    Outcome.RARE_ITEM: "of rare items",
}


@dataclass(frozen=True)
class HistoryFacts:
    """`ignored` counts the events of types that are not kept, and `removed` the pairs that each rule took away."""

    users: int
    interactions: int
    notes: list[str]
    ignored: int
    removed: dict[str, int]

    def funnel(self, rows: Tally, log: Log) -> Funnel:
        """`rows` are all that are stored, and `log` is the part of them that the histories were built from."""
        unused = {
            "repeated by overlapping files": log.repeated,
            "after the cut-off": rows.kept - log.repeated - log.rows,
            "of other event types": self.ignored,
        }
        return Funnel(
            rows_read=rows.rows,
            rejected=rows.rejected,
            unused={why: count for why, count in unused.items() if count},
            pairs=self.interactions + sum(self.removed.values()),
            removed=self.removed,
        )

    def require_interest(self) -> None:
        if not self.interactions:
            causes = self.removed | (
                {"events of other types than feedback.events": self.ignored} if self.ignored else {}
            )
            counts = ", ".join(f"{count:,} {why}" for why, count in causes.items())
            raise InputError(
                f"No event counts as interest: {counts}." + "".join(f" Note that {note}." for note in self.notes)
            )


def write_histories(
    workspace: Workspace,
    log: Log,
    feedback: FeedbackSettings,
    settings: HistorySettings,
    path: str,
    undeclared: Collection[str] = (),
) -> HistoryFacts:
    """`undeclared` names the roles, `user` or `item`, whose text ids might really be numbers."""
    files = max(-(-log.rows // (_EVENTS_PER_FILE * workspace.cores)), 1) * workspace.cores
    sorts_per_file = max(min(log.rows // (_EVENTS_PER_SORT * files), _MOST_PARTITIONS // files), 1)
    rules = Feedback.of(log, feedback, settings)
    all_liked = rules.is_plain and settings.min_item_users == 1
    doubtful = [role for role in undeclared if log.events.schema[role].dataType == StringType()]
    if all_liked and not log.has("segment") and (stored := log.as_stored()) and _is_at_hand(workspace, stored, path):
        found = _write_directly(workspace, log, stored, settings, files, path)
    else:
        pairs = _drop_rare_items(pair_outcomes(log, rules, files * sorts_per_file), settings.min_item_users, rules)
        found = _write_by_spark(_cap(_group(pairs, log, all_liked), settings).coalesce(files), settings, doubtful, path)
    for role in doubtful:
        if found[role]:
            _refuse_two_spellings(tables.read_frame(workspace.spark, path), role)
    remarks = {
        f"histories sampled down to {settings.max_items:,} items for counting: {found['capped']:,}": found["capped"],
        "a few events are dated long after the others, and do not decide what is recent": log.newest
        and log.latest != log.newest,
    }
    return HistoryFacts(
        users=found["users"],
        interactions=found["interactions"] or 0,
        notes=[*rules.notes, *(note for note, applies in remarks.items() if applies)],
        ignored=sum(log.event_types[name] for name, kind in rules.kinds.items() if kind == Kind.IGNORED),
        removed={why: found[outcome.name] for outcome, why in _REMOVED.items() if found.get(outcome.name)},
    )


def undeclared_roles(settings: InputSettings) -> list[str]:
    return [role for role, kind in (("user", settings.user_type), ("item", settings.item_type)) if kind == "auto"]


def _write_by_spark(histories: DataFrame, settings: HistorySettings, doubtful: list[str], path: str) -> dict[str, int]:
    size, ids = F.size("items"), {"user": F.col("user"), "item": F.array_join("items", " ")}
    metrics = {"users": F.count("*"), "interactions": F.sum(size), "capped": F.count_if(size > settings.max_items)}
    metrics |= {role: F.max(ids[role].contains(".0")) for role in doubtful}
    removed = [outcome.name for outcome in _REMOVED if outcome.name in histories.columns]
    with sql_properties(histories.sparkSession, _SORTED_AGGREGATE):
        return tables.write_frame(histories, path, metrics | {name: F.sum(name) for name in removed}, without=removed)


def _is_at_hand(workspace: Workspace, stored: Stored, path: str) -> bool:
    return workspace.plan == "block" and workspace.is_local and all(map(is_local, [path, *stored.folders]))


def _write_directly(
    workspace: Workspace, log: Log, stored: Stored, settings: HistorySettings, files: int, path: str
) -> dict[str, int]:
    from recsys_spark.histories.direct import Grouping

    ids, overlong = tables.read_schema(stored.folders[0]), workspace.temp_table()
    schema = _schema(ids.field("user").type, ids.field("item").type)
    since = log.recent_since(settings.recent_days)
    buckets = Grouping(stored.folders, stored.before, since, settings, schema, files, path, overlong).run(workspace)
    found = {name: sum(bucket[name] for bucket in buckets) for name in buckets[0]}
    if found["capped"]:
        capped = workspace.temp_table()
        tables.write_frame(_cap(tables.read_frame(workspace.spark, overlong), settings), capped)
        # Not moved but written again, so that all the files have one schema.
        for number, batch in enumerate(tables.scan(capped), files):
            tables.write_arrow(pa.table(batch).cast(schema), path, f"part-{number:05d}")
    return found


def _schema(user_type: pa.DataType, item_type: pa.DataType) -> pa.Schema:
    items = pa.list_(item_type)
    liked = {"items": items, "counted": pa.int32(), "weights": pa.list_(pa.float32())}
    return pa.schema(
        {"user": user_type, **liked, "seen": items, "excluded": items, "recent": items, "segment": pa.string()}
    )


def _drop_rare_items(pairs: DataFrame, least: int, rules: Feedback) -> DataFrame:
    if least == 1:
        return pairs
    if rules.is_plain:
        pairs = pairs.groupBy("user", "item", "outcome", "weight").agg(
            *(F.max(name).alias(name) for name in ("recent", "segment"))
        )
    is_liked = F.col("outcome") == int(Outcome.LIKED)
    marked = pairs.join(pairs.where(is_liked).groupBy("item").agg(F.count("*").alias("users")), "item", "left")
    return marked.withColumn(
        "outcome", F.when(is_liked & (F.col("users") < least), int(Outcome.RARE_ITEM)).otherwise(F.col("outcome"))
    )


def _group(pairs: DataFrame, log: Log, all_liked: bool) -> DataFrame:
    def items_where(condition: Column, can_hold: bool) -> Column:
        """Collecting a list costs time for every row, even when it stays empty."""
        held = F.array_distinct(F.collect_list(F.when(condition, F.col("item"))))
        return held if can_hold else F.array().cast(ArrayType(pairs.schema["item"].dataType))

    outcome = F.col("outcome")
    liked, disliked = outcome == int(Outcome.LIKED), outcome.isin(int(Outcome.LOW_RATING), int(Outcome.TAKEN_BACK))
    weights = F.array().cast("array<float>") if all_liked else F.collect_list(F.when(liked, F.col("weight")))
    return pairs.groupBy("user").agg(
        items_where(liked, True).alias("items"),
        weights.alias("weights"),
        items_where(~liked & ~disliked, not all_liked).alias("seen"),
        items_where(disliked, not all_liked).alias("excluded"),
        items_where(liked & F.col("recent"), log.has("timestamp") or log.has("segment")).alias("recent"),
        (F.max("segment")["name"] if log.has("segment") else F.lit(None).cast("string")).alias("segment"),
        *(F.count_if(outcome == int(removed)).alias(removed.name) for removed in _REMOVED if not all_liked),
    )


def _cap(histories: DataFrame, settings: HistorySettings) -> DataFrame:
    """Put an overlong history in the order of a hash, so that its first items are a repeatable sample."""
    size = F.size("items")

    def draw(item: Column, position: Column) -> Column:
        return F.struct(F.xxhash64(item.cast("string"), F.col("user").cast("string")), position.alias("position"))

    def sampled_first(name: str) -> Column:
        order = F.sort_array(F.transform("items", draw))
        shuffled = F.transform(order, lambda drawn: F.col(name)[drawn["position"]])
        return F.when(F.size(name) > settings.max_items, shuffled).otherwise(F.col(name)).alias(name)

    counted = F.when(size >= settings.min_user_items, F.least(size, F.lit(settings.max_items))).otherwise(0)
    return histories.select(
        "user",
        sampled_first("items"),
        counted.alias("counted"),
        sampled_first("weights"),
        *histories.drop("user", "items", "counted", "weights").columns,
    )


def _refuse_two_spellings(histories: DataFrame, role: str) -> None:
    """An export that passed through floats writes 17850 as 17850.0, which must not become a second id."""
    held = F.explode(F.concat("items", "seen", "excluded")) if role == "item" else F.col("user")
    ids = histories.select(held.alias("id")).where(F.col("id").rlike(WHOLE_NUMBER))
    spellings = ids.groupBy(F.substring_index("id", ".", 1)).agg(F.min("id").alias("one"), F.max("id").alias("other"))
    clash = spellings.where(F.col("one") != F.col("other")).first()
    if clash:
        raise InputError(
            f"The {role} ids {clash['one']} and {clash['other']} look like one number written in two ways. "
            f'Set input.{role}_type = "integer" to read them as one, or "text" to keep them apart.'
        )
