"""Counts of a set of rows, by source, day, rating and event type. Rules that hold for everyone are drawn from these."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime, timezone

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, Field
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.errors import InputError, setting_line
from recsys_spark.inputs.columns import IDS, OPTIONAL_ROLES
from recsys_spark.inputs.id_checks import suspect_id, suspects_among
from recsys_spark.inputs.limits import MOST_EVENT_TYPES
from recsys_spark.spark.tasks import Batches, Scan, reduce
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage import tables
from recsys_spark.times import CLOCK_SLACK, DAY, from_micros, to_micros

# The last days of a log are strays if they lie after a long gap, and have next to no events.
_SHORTEST_GAP_DAYS = 3
_LARGEST_RATING = 1000.0
_MOST_STRAYS = 3
_STRAY_SHARE = 0.05
_MERGES: dict[str, Callable[..., int]] = {"first": min, "last": max}


class Tally(BaseModel):
    """Rows, and the span of their times in microseconds. `newest` is the latest time of a kept one."""

    kept: int = 0
    rejected: dict[str, int] = {}
    first: int | None = None
    last: int | None = None
    newest: int | None = None

    @property
    def rows(self) -> int:
        return self.kept + sum(self.rejected.values())

    @staticmethod
    def total(parts: Iterable["Tally"]) -> "Tally":
        parts, rejected = list(parts), Counter[str]()
        for part in parts:
            rejected.update(part.rejected)
        return Tally(
            kept=sum(part.kept for part in parts),
            rejected=dict(sorted(rejected.items())),
            first=min((part.first for part in parts if part.first is not None), default=None),
            last=max((part.last for part in parts if part.last is not None), default=None),
            newest=max((part.newest for part in parts if part.newest is not None), default=None),
        )


class Profile(BaseModel):
    sources: dict[int, Tally] = {}
    days: dict[int, Tally] = {}  # By the number of days since 1970, in UTC.
    ratings: dict[float, int] = {}
    events: dict[str, int] = {}
    filled: list[str] = []  # The optional columns that hold something in a kept row.
    returns: int = 0  # Kept rows with a negative or a refunded quantity.
    # For each kind of id, those that `id_checks.suspect_id` picks.
    suspects: dict[str, dict[str, int]] = Field({}, exclude=True)

    @property
    def whole(self) -> Tally:
        return Tally.total(self.sources.values())

    def __add__(self, other: "Profile") -> "Profile":
        def merged(one: dict[int, Tally], two: dict[int, Tally]) -> dict[int, Tally]:
            return one | two | {key: Tally.total([one[key], two[key]]) for key in one.keys() & two.keys()}

        return Profile(
            sources=merged(self.sources, other.sources),
            days=merged(self.days, other.days),
            ratings=Counter(self.ratings) + Counter(other.ratings),
            events=Counter(self.events) + Counter(other.events),
            filled=[name for name in OPTIONAL_ROLES if name in (*self.filled, *other.filled)],
            returns=self.returns + other.returns,
        )

    def end(self) -> datetime | None:
        """The time of the newest event, strays apart: one wrong date must not make all the others old."""
        days = self._credible_days()
        if not days:
            return None
        counts, gaps = np.array([self.days[day].kept for day in days]), np.diff(days)
        longest_usual = max(_SHORTEST_GAP_DAYS, 5 * float(np.median(gaps)) if len(gaps) > 2 else 0)
        few = min(max(_MOST_STRAYS, _STRAY_SHARE * float(np.median(counts))), _STRAY_SHARE * counts.sum())
        after = counts.sum() - np.cumsum(counts)[:-1]
        breaks = np.flatnonzero((gaps > longest_usual) & (after <= few))
        return from_micros(self.days[days[breaks[0] if len(breaks) else -1]].newest or 0)

    def future_from(self) -> datetime | None:
        """If some events are dated in the future, a time that only they are at or after."""
        days = self._credible_days()
        has_future = any(day > days[-1] and tally.kept for day, tally in self.days.items())
        return from_micros((days[-1] + 1) * DAY) if has_future else None

    def _credible_days(self) -> list[int]:
        """The days with events, without the future unless most of the log lies there, as a simulation's does."""
        days = sorted(day for day, tally in self.days.items() if tally.kept)
        today = to_micros(datetime.now(timezone.utc) + CLOCK_SLACK) // DAY
        past = [day for day in days if day <= today]
        return (
            past if 2 * sum(self.days[day].kept for day in past) >= sum(self.days[day].kept for day in days) else days
        )


def profile_of(rows: DataFrame, columns: Collection[str] = OPTIONAL_ROLES, find_suspects: bool = False) -> Profile:
    """One pass over `rows`, which reads of the optional columns only `columns`. Without `rejected`, all are kept."""
    present = [name for name in OPTIONAL_ROLES if name in columns and name in rows.columns]
    reason = F.col("rejected") if "rejected" in rows.columns else F.lit(None).cast("string")
    time = F.unix_micros("timestamp") if "timestamp" in present else F.lit(None).cast("long")
    keys = {"source": F.col("source") if "source" in rows.columns else F.lit(0), "day": F.floor(time / DAY)}
    keys["whole"] = F.lit(0)
    if "rating" in present:
        keys["rating"] = F.when(F.abs("rating") > _LARGEST_RATING, F.signum("rating") * _LARGEST_RATING).otherwise(
            F.round("rating", 2)
        )
    if "event" in present:
        keys["event"] = F.col("event")
    if find_suspects:
        keys |= {role: suspect_id(F.col(role), rows.schema[role].dataType) for role in IDS}
    sums = {name: F.count(name) for name in present} | {
        "rows": F.count("*"),
        "returns": F.count_if(_is_return(present)),
    }
    fine = rows.groupBy(reason.alias("reason"), *(key.alias(f"by_{name}") for name, key in keys.items())).agg(
        F.min(time).alias("first"), F.max(time).alias("last"), *(total.alias(name) for name, total in sums.items())
    )
    # Each key apart, since their combinations could be as many as the rows.
    facets = [F.struct(F.lit(name).alias("facet"), F.col(f"by_{name}").cast("string").alias("key")) for name in keys]
    spread = fine.select(F.inline(F.array(*facets)), "reason", "first", "last", *sums).where(F.col("key").isNotNull())
    totals = spread.groupBy("facet", "key", "reason").agg(
        F.min("first").alias("first"), F.max("last").alias("last"), *(F.sum(name).alias(name) for name in sums)
    )
    return _from_totals(totals.toArrow().to_pylist(), present)


def profile_of_batch(workspace: Workspace, path: str, columns: Collection[str]) -> Profile:
    """As `profile_of` with `find_suspects`, for a stored batch and in tasks, which take a third of the time."""
    present = [name for name in OPTIONAL_ROLES if name in columns]
    scan = Scan.of_tables(workspace, [path], ["source", "rejected", *IDS, *present])

    def count(batches: Batches) -> list[dict]:
        return _merged(_totals_of(batch, present) for batch in batches)

    return _from_totals(reduce(workspace, scan, count, _merged), present)


def _merged(parts: Iterable[Iterable[dict]]) -> list[dict]:
    """One total for each facet, key and reason, so that the driver gets no more of them from a longer log."""
    merged: dict[tuple, dict] = {}
    for row in (row for part in parts for row in part):
        total = merged.setdefault((row["facet"], row.get("key"), row["reason"]), row)
        for name in row.keys() - {"facet", "key", "reason"} if total is not row else ():
            values = [value for value in (total[name], row[name]) if value is not None]
            total[name] = _MERGES.get(name, sum)(values) if values else None
    return list(merged.values())


def _totals_of(batch: pa.RecordBatch, present: list[str]) -> Iterator[dict]:
    time = batch["timestamp"].cast(pa.int64()) if "timestamp" in present else pa.nulls(len(batch), pa.int64())
    day = pa.array(np.asarray(time.fill_null(0)) // DAY, mask=np.asarray(time.is_null()))
    kept = batch if batch["rejected"].null_count == len(batch) else batch.filter(batch["rejected"].is_null())
    keys = {"source": batch["source"], "day": day} | (
        {} if kept is batch else {"reason": tables.decoded(batch["rejected"])}
    )
    sums: list[tuple] = [("time", "min"), ("time", "max"), ([], "count_all")]
    fine = pa.table(keys | {"time": time}).group_by(list(keys), use_threads=False).aggregate(sums)
    for facet in ("source", "day"):
        sums = [("time_min", "min"), ("time_max", "max"), ("count_all", "sum")]
        for row in fine.group_by([facet, *{"reason"} & keys.keys()], use_threads=False).aggregate(sums).to_pylist():
            span = {"first": row["time_min_min"], "last": row["time_max_max"], "rows": row["count_all_sum"]}
            yield from [{"facet": facet, "key": row[facet], "reason": row.get("reason"), **span}] * (
                row[facet] is not None
            )

    values = {role: suspects_among(kept[role]) for role in IDS} | {
        name: kept[name] for name in {"event"} & set(present)
    }
    if "rating" in present:
        values["rating"] = pa.array(
            np.round(np.clip(np.asarray(kept["rating"].drop_null()), -_LARGEST_RATING, _LARGEST_RATING), 2)
        )
    for facet, column in values.items():
        for entry in pc.value_counts(tables.decoded(column).drop_null()).to_pylist():
            yield {"facet": facet, "key": entry["values"], "reason": None, "rows": entry["counts"]}
    signs = {"quantity": pc.less, "refunded": pc.greater}
    returns = sum(pc.sum(compare(kept[name], 0)).as_py() or 0 for name, compare in signs.items() if name in present)
    yield {"facet": "whole", "reason": None, "returns": returns} | {
        name: len(kept) - kept[name].null_count for name in present
    }


def _is_return(present: list[str]) -> Column:
    negative = F.col("quantity") < 0 if "quantity" in present else F.lit(False)
    return negative | (F.col("refunded") > 0) if "refunded" in present else negative


def _from_totals(totals: list[dict], present: list[str]) -> Profile:
    """Each of `totals` has some of the rows of one facet's key and one reason."""
    tallies: dict[str, dict[int, list[Tally]]] = {"source": {}, "day": {}}
    counts: dict[str, Counter] = {name: Counter() for name in ("rating", "event", *IDS)}
    for row in (row for row in totals if row["facet"] != "whole"):
        facet, reason, rows = row["facet"], row["reason"], row["rows"]
        if facet in tallies:
            outcome = {"rejected": {reason: rows}} if reason else {"kept": rows, "newest": row["last"]}
            tallies[facet].setdefault(int(row["key"]), []).append(
                Tally(first=row["first"], last=row["last"], **outcome)
            )
        elif not reason:
            counts[facet][row["key"]] += rows
    if len(counts["event"]) > MOST_EVENT_TYPES:
        raise InputError(
            f"The column of event types has {len(counts['event']):,} different values, and the limit is "
            f"{MOST_EVENT_TYPES:,}. Name the right column in input.event, or use none:{setting_line('input.event', '')}"
        )
    kept = [row for row in totals if row["facet"] == "whole" and not row["reason"]]
    sources, days = ({key: Tally.total(parts) for key, parts in sorted(by.items())} for by in tallies.values())
    return Profile(
        sources=sources,
        days=days,
        ratings={float(rating): rows for rating, rows in counts["rating"].items()},
        events=counts["event"],
        filled=[name for name in present if any(row[name] for row in kept)],
        returns=sum(row["returns"] for row in kept),
        suspects={role: counts[role] for role in IDS},
    )
