"""Batches of ingested rows: storing one, and reading them all as a log."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.errors import InputError, setting_line
from recsys_spark.histories.feedback import check_event_names
from recsys_spark.histories.log import Log, Stored
from recsys_spark.histories.overlap import files_overlap, once_each, sample_in_tasks
from recsys_spark.histories.ratings import settle_scale
from recsys_spark.inputs.clean_copy import copy_if_clean
from recsys_spark.inputs.columns import IDS
from recsys_spark.inputs.event_types import kind_of
from recsys_spark.inputs.events import Events, check_events
from recsys_spark.inputs.memory import Memory
from recsys_spark.inputs.parsing.rows import is_one_of, without_stray_text
from recsys_spark.inputs.parsing.values import as_integer_id
from recsys_spark.inputs.profile import Profile, profile_of, profile_of_batch
from recsys_spark.inputs.select import running_select
from recsys_spark.inputs.settings import InputSettings
from recsys_spark.settings.sections import Settings
from recsys_spark.spark.frames import read_frame, write_frame
from recsys_spark.spark.session import sql_properties
from recsys_spark.spark.workspace import Workspace
from recsys_spark.warehouse.records import Batch

_NARROWEST_FIRST = ("tinyint", "smallint", "int", "bigint", "string")
# Each of these settings has no effect without the column.
_NEEDS_COLUMN = {
    "input.timestamp_format": "timestamp",
    "input.time_zone": "timestamp",
    "history.recent_days": "timestamp",
    "feedback.unrated": "rating",
    "feedback.negative_events": "event",
}


@dataclass(frozen=True)
class Rows:
    """The stored batches below `root`, and what is known of them."""

    spark: SparkSession
    root: str
    batches: Sequence[Batch]
    profile: Profile
    memory: Memory

    def frames(self) -> list[DataFrame]:
        """One scan for the batches of each pair of id types."""
        alike = defaultdict(list)
        for batch in self.batches:
            alike[batch.user_type, batch.item_type].append(f"{self.root}/{batch.path}")
        return [read_frame(self.spark, *paths) for paths in alike.values()]

    def log(self, settings: InputSettings, workspace: Workspace | None = None) -> Log:
        """The kept rows, with each kind of id in the type that it is published in. A workspace saves time."""
        whole, types = self.profile.whole, self.memory.id_types
        if not whole.kept:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in whole.rejected.items())
            raise InputError("The input has no usable rows." + (f" All were rejected: {reasons}." if reasons else ""))
        frames = [frame.where(F.col("rejected").isNull()) if whole.rejected else frame for frame in self.frames()]
        rows = reduce(DataFrame.unionByName, (_with_id_types(frame, types, settings) for frame in frames))
        rows = rows.select("source", *IDS, *(name for name in self.profile.filled if settings.names(name) != ()))
        has_returns = self.profile.returns or any(kind_of(name).takes_back for name in self.profile.events)
        folders = tuple(f"{self.root}/{batch.path}" for batch in self.batches)
        is_as_stored = all(
            (batch.user_type, batch.item_type) == (types["user"], types["item"]) for batch in self.batches
        )
        sample = (
            partial(sample_in_tasks, workspace, folders)
            if workspace and workspace.plan == "block" and is_as_stored
            else None
        )
        if has_returns and "quantity" in rows.columns and files_overlap(rows, self.profile.sources, sample):
            log = Log.of(once_each(rows))
            return replace(log, repeated=whole.kept - log.rows)
        log = Log.of(rows, self.profile)
        return replace(log, stored=Stored(log.events, folders)) if is_as_stored else log


def store_events(
    workspace: Workspace,
    events: Events,
    paths: dict[int, str],
    settings: InputSettings,
    root: str,
    path: str,
    is_first: bool = True,
    screen: Callable[[DataFrame], DataFrame] | None = None,
) -> tuple[Batch, Profile]:
    """Store and check `events` as the batch `path` below `root`. `paths` names their sources, by number."""
    spark, location, columns = workspace.spark, f"{root}/{path}", events.memory.columns
    in_tasks = workspace.plan == "block" and not workspace.is_relayed
    with sql_properties(spark, events.properties), running_select(settings):
        if not (in_tasks and not screen and copy_if_clean(workspace, events, settings, location)):
            write_frame(without_stray_text(screen(events.frame) if screen else events.frame), location, unindexed=IDS)
        stored = read_frame(spark, location)
        profile = (
            profile_of_batch(workspace, location, columns)
            if in_tasks
            else profile_of(stored, columns, find_suspects=True)
        )
        check_events(events, stored, profile, paths, settings, is_first)
    return _batch(path, stored, profile), profile


def store_batch(rows: DataFrame, root: str, path: str) -> tuple[Batch, Profile]:
    write_frame(rows, f"{root}/{path}", unindexed=IDS)
    profile = profile_of(read_frame(rows.sparkSession, f"{root}/{path}"))
    return _batch(path, rows, profile), profile


def _batch(path: str, rows: DataFrame, profile: Profile) -> Batch:
    user_type, item_type = (rows.schema[role].dataType.simpleString() for role in IDS)
    return Batch(path=path, rows=profile.whole.rows, user_type=user_type, item_type=item_type)


def settle_id_types(batches: Sequence[Batch], settings: InputSettings, earlier: Mapping[str, str]) -> dict[str, str]:
    """The type in which each kind of id is published. Only a setting changes it."""
    types = {}
    for role in IDS:
        declared, stored = getattr(settings, f"{role}_type"), [getattr(batch, f"{role}_type") for batch in batches]
        if declared == "integer":
            stored = ["bigint" if kind == "string" else kind for kind in stored]
        widest = "string" if declared == "text" else max(stored, key=_NARROWEST_FIRST.index, default=None)
        if kind := earlier.get(role, widest) if declared == "auto" else widest:
            types[role] = kind
    return types


def settle_feedback(profile: Profile, new: Profile, settings: Settings, memory: Memory) -> Memory:
    """`memory` with the log's rating scale, if the settings fit the log. `new` is the part that arrived tonight."""
    for key, role in _NEEDS_COLUMN.items():
        section, name = key.split(".")
        group = getattr(settings, section)
        if role not in (*memory.columns, *profile.filled) and getattr(group, name) not in (
            type(group).model_fields[name].default,
            (),
        ):
            raise InputError(f"{key} needs the {role} column, and the log has none. Name it in input.{role}.")
    if settings.input.event != "":
        check_event_names(profile.events, settings.feedback)
    ratings = ({}, {}) if settings.input.rating == "" else (profile.ratings, new.ratings)
    return memory.model_copy(update={"rating_scale": settle_scale(*ratings, settings.feedback, memory.rating_scale)})


def _with_id_types(rows: DataFrame, types: Mapping[str, str], settings: InputSettings) -> DataFrame:
    """Batches keep the type that they were read in, so a change of the setting can be undone."""
    for role, wanted in types.items():
        kind = rows.schema[role].dataType
        if kind.simpleString() != "string" or wanted == "string":
            rows = rows if kind.simpleString() == wanted else rows.withColumn(role, F.col(role).cast(wanted))
            continue
        rows = rows.where(~is_one_of(F.col(role), kind, getattr(settings, f"placeholder_{role}s")))
        if unfit := rows.where(as_integer_id(F.col(role)).isNull()).select(role).first():
            raise InputError(
                f"Stored rows have {role} ids that are no integers, such as {unfit[0]!r}, and would be lost. If they "
                f"stand for nobody, list them in input.placeholder_{role}s. Or "
                f"else:{setting_line(f'input.{role}_type', 'text')}"
            )
        rows = rows.withColumn(role, as_integer_id(F.col(role)).cast(wanted))
    return rows
