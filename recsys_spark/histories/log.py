"""A log of events, and the facts about it that rules depend on."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.errors import InputError

OPTIONAL_COLUMNS = ("timestamp", "rating", "quantity", "event", "basket", "segment")
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_CLOCK_SLACK = timedelta(days=2)


@dataclass(frozen=True)
class Stored:
    """`events` is the kept rows of these batches, less those from `before` on."""

    events: DataFrame
    folders: tuple[str, ...]
    before: datetime | None = None


@dataclass(frozen=True)
class Log:
    """`events` has `user`, `item`, and only those optional columns that hold something. None is at or after `as_of`."""

    events: DataFrame
    rows: int
    newest: datetime | None
    as_of: datetime | None = None
    stored: Stored | None = None

    @staticmethod
    def measure(events: DataFrame, as_of: datetime | None = None) -> "Log":
        """Costs one pass over the events."""
        offered = [name for name in OPTIONAL_COLUMNS if name in events.columns]
        if as_of and "timestamp" in offered:
            events = events.where(F.col("timestamp").isNull() | (F.col("timestamp") < instant(as_of)))
        newest = F.unix_micros(F.max("timestamp")) if "timestamp" in offered else F.lit(None)
        rows, micros, *filled = events.agg(F.count("*"), newest, *map(F.count, offered)).collect()[0]
        in_use = [name for name, count in zip(offered, filled, strict=True) if count]
        latest = None if micros is None else _EPOCH + timedelta(microseconds=micros)
        return Log(events.select("user", "item", *in_use), rows, latest, as_of)

    def until(self, as_of: datetime | None) -> "Log":
        """The half-open interval that ends at `as_of`."""
        if not (as_of and self.newest and self.newest >= as_of):
            return replace(self, as_of=as_of)
        cut, stored = Log.measure(self.events, as_of), self.as_stored()
        return replace(cut, stored=stored and Stored(cut.events, stored.folders, as_of))

    def as_stored(self) -> Stored | None:
        """Where the events lie, unless they have been changed since they were read."""
        return self.stored if self.stored and self.stored.events is self.events else None

    def has(self, column: str) -> bool:
        return column in self.events.columns

    def cutoff(self, needed_by: str) -> datetime:
        if not self.newest:
            raise InputError(f"{needed_by} needs timestamps, and the log has none. Name the column in input.timestamp.")
        if not self.as_of and self.newest > datetime.now(timezone.utc) + _CLOCK_SLACK:
            raise InputError(
                f"{needed_by} would count back from the newest event, which is in the future, at "
                f"{self.newest:%Y-%m-%d %H:%M}. Give the cut-off with --as-of."
            )
        return self.as_of or self.newest

    def within(self, days: float, needed_by: str) -> Column:
        """Whether an event lies in the last `days` before the cut-off. Events with no time always do."""
        return _since(self.cutoff(needed_by) - timedelta(days=days))

    def recent_since(self, days: float) -> datetime | None:
        """One event with a wrong year must not make all the others old."""
        latest = self.newest and min(self.as_of or self.newest, datetime.now(timezone.utc) + _CLOCK_SLACK)
        return latest and latest - timedelta(days=days)

    def is_recent(self, days: float) -> Column:
        """Like `within`, but for any log."""
        start = self.recent_since(days)
        return _since(start) if start else F.lit(True)


def _since(start: datetime) -> Column:
    return F.col("timestamp").isNull() | (F.col("timestamp") >= instant(start))


def instant(moment: datetime) -> Column:
    """A literal that no time zone setting can move."""
    return F.timestamp_micros(F.lit((moment - _EPOCH) // timedelta(microseconds=1)))
