"""A log of events, and the facts about it that rules depend on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta, timezone

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.errors import InputError
from recsys_spark.inputs.profile import Profile, profile_of
from recsys_spark.times import from_micros, to_micros

_LONG_AGO = datetime(1901, 1, 1, tzinfo=timezone.utc)


@dataclass(frozen=True)
class Stored:
    """`events` is the kept rows of these batches, less those from `before` on."""

    events: DataFrame
    folders: tuple[str, ...]
    before: datetime | None = None


@dataclass(frozen=True)
class Log:
    """`events` has `user`, `item`, and only those optional columns that hold something. None is at or after `as_of`.

    `newest` passes over stray dates. `ratings` and the keys of `event_types` are those of the whole log, so that a
    part of it is read by the same rules. `repeated` counts the rows that overlapping files hold twice.
    """

    events: DataFrame
    rows: int
    newest: datetime | None
    as_of: datetime | None = None
    stored: Stored | None = None
    ratings: Mapping[float, int] = field(default_factory=dict)
    event_types: Mapping[str, int] = field(default_factory=dict)
    latest: datetime | None = None  # Of all the events, strays too.
    future_from: datetime | None = None
    repeated: int = 0

    @staticmethod
    def of(events: DataFrame, profile: Profile | None = None) -> "Log":
        """Without the events' `profile`, this costs a pass over them."""
        profile = profile or profile_of(events)
        whole = profile.whole
        return Log(
            events.select("user", "item", *(name for name in profile.filled if name in events.columns)),
            whole.kept,
            profile.end() if "timestamp" in events.columns else None,
            ratings=profile.ratings,
            event_types=profile.events,
            latest=None if whole.newest is None else from_micros(whole.newest),
            future_from=profile.future_from(),
        )

    def until(self, as_of: datetime | None) -> "Log":
        """The half-open interval that ends at `as_of`. With none, events dated in the future are taken to be old."""
        if as_of is None:
            if not (self.future_from and self.has("timestamp")):
                return self
            time = F.when(F.col("timestamp") >= instant(self.future_from), instant(_LONG_AGO)).otherwise(
                F.col("timestamp")
            )
            return replace(self, events=self.events.withColumn("timestamp", time), future_from=None)
        latest = self.latest or self.newest
        if not (latest and self.has("timestamp")):
            raise InputError(
                "A cut-off (--as-of) needs times, and the log has none. Name the column in input.timestamp."
            )
        if latest < as_of:
            return replace(self, as_of=as_of)
        events, stored = (
            self.events.where(F.col("timestamp").isNull() | (F.col("timestamp") < instant(as_of))),
            self.as_stored(),
        )
        cut = Log.of(events)
        return replace(
            cut,
            events=events,
            as_of=as_of,
            stored=stored and Stored(events, stored.folders, as_of),
            ratings=self.ratings,
            event_types=dict.fromkeys(self.event_types, 0) | dict(cut.event_types),
            repeated=self.repeated,
        )

    def as_stored(self) -> Stored | None:
        """Where the events lie, unless they have been changed since they were read."""
        return self.stored if self.stored and self.stored.events is self.events else None

    def has(self, column: str) -> bool:
        return column in self.events.columns

    def cutoff(self, needed_by: str) -> datetime:
        if not self.newest:
            raise InputError(f"{needed_by} needs timestamps, and the log has none. Name the column in input.timestamp.")
        return self.as_of or self.newest

    def within(self, days: float, needed_by: str) -> Column:
        """Whether an event lies in the last `days` before the cut-off. Events with no time always do."""
        start = self.cutoff(needed_by) - timedelta(days=days)
        return F.col("timestamp").isNull() | (F.col("timestamp") >= instant(start))

    def recent_since(self, days: float) -> datetime | None:
        return self.newest and (self.as_of or self.newest) - timedelta(days=days)


def instant(moment: datetime) -> Column:
    """A literal that no time zone setting can move."""
    return F.timestamp_micros(F.lit(to_micros(moment)))
