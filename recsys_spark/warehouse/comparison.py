"""What a content lost when it changed, and what that means: a correction, a rolling window, or something unclear.

correction        ──x────x───────        a few rows anywhere are changed or gone
rolling window    xxxxx──────────+++     the oldest rows are gone, and newer ones have come
unclear           ─────xxxxxxxxxx        anything else, such as a file that was cut short
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from recsys_spark.inputs.parsing.values import canonical_text
from recsys_spark.spark.frames import read_frame, write_frame

HOUR = 3_600_000_000
_HANDFUL = 5
# A basket or a segment that changes does not make another event.
_KEY = ("timestamp", "rating", "quantity", "event")


@dataclass(frozen=True)
class Verdict:
    """Missing rows stay if they have no time and `keeps_untimed`, or are at or before `keep_until`."""

    keep_until: int | None = None
    keeps_untimed: bool = False
    unclear: str | None = None

    def keeps(self) -> Column:
        by_time = F.lit(False) if self.keep_until is None else F.unix_micros("timestamp") <= self.keep_until
        return F.coalesce(by_time, F.lit(self.keeps_untimed))


KEEP_ALL, KEEP_NONE = Verdict(2**62, keeps_untimed=True), Verdict()


@dataclass(frozen=True)
class Comparison:
    """`rows` has both sides, with `is_new`, and `differs` for a row that the other side lacks.

    `hours` counts them by `source` and `hour`. Of the rows that differ, the `changed` ones have a counterpart with the
    same user and time. Counts of `kept` rows leave out the rejected ones.
    """

    rows: DataFrame
    hours: pd.DataFrame

    @staticmethod
    def of(old: DataFrame, new: DataFrame, columns: Collection[str], first: Column, path: str) -> "Comparison":
        """Compare the optional `columns`. Of two equal old rows, the one for which `first` holds is matched first."""
        mixed = {
            role: F.col(role).cast("string")
            for role in ("user", "item")
            if old.schema[role].dataType != new.schema[role].dataType
        }
        both = (
            old.withColumn("is_new", F.lit(False))
            .withColumns(mixed)
            .unionByName(new.withColumn("is_new", F.lit(True)).withColumns(mixed))
        )
        moment = [canonical_text(F.col("user")), *(F.col("timestamp") for _ in {"timestamp"} & set(columns))]
        event = F.xxhash64(
            F.to_json(F.struct(canonical_text(F.col("item")), *(name for name in _KEY if name in columns)))
        )
        keyed = both.withColumns({"moment": F.xxhash64(*moment), "event_key": event}).repartition("moment")

        def is_surplus(among: Column, *keys: str) -> Column:
            """Whether a row is one of those that its side has more of."""
            group = Window.partitionBy(*keys)
            place = F.row_number().over(Window.partitionBy(*keys, "is_new", among).orderBy(~first, "source"))
            new_rows, old_rows = (F.count_if(among & (F.col("is_new") == side)).over(group) for side in (True, False))
            return among & (place > F.when(F.col("is_new"), old_rows).otherwise(new_rows))

        marked = keyed.withColumn("differs", is_surplus(F.col("is_new").isNotNull(), "moment", "event_key"))
        marked = marked.withColumn("changed", F.col("differs") & ~is_surplus(F.col("differs"), "moment"))
        write_frame(marked.drop("moment", "event_key"), path)

        rows = read_frame(old.sparkSession, path)
        time = F.unix_micros("timestamp") if "timestamp" in columns else F.lit(None).cast("long")
        differs, changed, is_kept = F.col("differs"), F.col("changed"), F.col("rejected").isNull()
        hours = rows.groupBy("source", F.floor(time / HOUR).alias("hour")).agg(
            F.count("*").alias("rows"),
            F.count_if(differs).alias("differ"),
            F.count_if(changed).alias("changed"),
            F.count_if(is_kept).alias("kept"),
            F.count_if(is_kept & differs).alias("kept_differ"),
            F.count_if(is_kept & changed).alias("kept_changed"),
            F.max(F.when(differs, time)).alias("last_differing"),
            F.min(F.when(~differs, time)).alias("first_same"),
        )
        return Comparison(rows, hours.toArrow().to_pandas().sort_values("hour"))

    def of_sources(self, numbers: Collection[int]) -> pd.DataFrame:
        return self.hours[self.hours["source"].isin(numbers)]

    def is_repeated(self, number: int, successors: Collection[int]) -> bool:
        """Whether the new rows are another export of this content, and do not merely share some rows by chance."""
        old, new = self.of_sources([number]), self.of_sources(successors)
        shared = (old["kept"] - old["kept_differ"]).sum()
        if old["hour"].isna().all():
            return bool(shared and shared >= 0.9 * old["kept"].sum())
        return bool(shared and 2 * shared >= old["kept"][old["hour"].isin(new["hour"])].sum())

    def verdict(self, number: int, successors: Collection[int], has_rolled: bool) -> Verdict:
        """What to do with the rows that a content lost. `has_rolled` says that its path is known to be a window."""
        old, new = self.of_sources([number]), self.of_sources(successors)
        held, missing = old["kept"].sum(), old["kept_differ"].sum()
        if missing and not new["rows"].sum():
            return Verdict(unclear="it has no rows any more")
        timed = old.dropna(subset="hour")
        until = _expired_until(timed, new, has_rolled) if len(timed) else None
        rest = old if until is None else old[~(old["last_differing"] <= until)]
        changed = rest["kept_changed"].sum()
        lost, added = rest["kept_differ"].sum() - changed, (new["kept_differ"] - new["kept_changed"]).sum()
        few = max(min(0.1 * held, max(100, 0.01 * held)), min(_HANDFUL, held / 2))
        if len(timed):
            last_same = timed["hour"][timed["differ"] < timed["rows"]].max()
            is_cut_short = (
                lost > 4 * _HANDFUL and rest["kept_differ"][rest["hour"] < last_same].sum() == 0 and not added
            )
            # Any number may change in place, if every event is still there and some are as they were.
            is_too_changed = changed > max(0.25 * held, few) and (lost or missing == held)
            if lost > few or is_too_changed or is_cut_short:
                return Verdict(unclear="they are not simply its oldest rows, and are more than a correction removes")
        elif lost + changed > few or (lost > _HANDFUL and added):
            return Verdict(unclear="without times, nothing shows whether they were wrong or have only grown old")
        return Verdict(until, keeps_untimed=until is not None)


def _expired_until(old: pd.DataFrame, new: pd.DataFrame, has_rolled: bool) -> int | None:
    """The time up to which the rows have left a rolling window, if they have.

    The cut is where it best parts the rows that went from those that stayed, so a few late events do not move it.
    """
    went, stayed = (old["differ"] - old["changed"]).to_numpy(), (old["rows"] - old["differ"]).to_numpy()
    gain, hours = np.cumsum(went - stayed), old["hour"].to_numpy()
    cut = int(np.argmax(gain)) + 1 if gain.max() > 0 else 0
    if cut < len(old) and went[cut]:
        # The window's edge can lie within an hour, or among events with one time.
        last, first_same = old["last_differing"].iloc[cut], old["first_same"].iloc[cut]
        is_adjacent = cut > 0 and hours[cut] - hours[cut - 1] <= 1
        cut += bool(
            is_adjacent or last < first_same or (last == first_same and (cut or has_rolled or went[0] > _HANDFUL))
        )
    added = new["differ"] - new["changed"]
    # A window gains no rows where it lost them. A file in which they were written otherwise does.
    if not went[:cut].sum() or 2 * added[new["hour"] <= hours[cut - 1]].sum() > went[:cut].sum() + 2 * _HANDFUL:
        return None

    end = hours[np.searchsorted(np.cumsum(old["rows"]), 0.95 * old["rows"].sum())]
    if not stayed.sum():
        # Nothing in common: the next period's rows, or the same period's written otherwise.
        is_window = added[new["hour"] > end].sum() > 0.8 * new["rows"].sum() or (
            has_rolled and added[new["hour"] >= end].sum() > 0
        )
    else:
        has_advanced = added[new["hour"] >= end].sum() > 0
        whole_days_went = cut < len(old) and hours[cut - 1] // 24 < hours[cut] // 24 and went[:cut].sum() > _HANDFUL
        is_window = has_advanced or has_rolled or whole_days_went
    return int(old["last_differing"].iloc[:cut].max()) if is_window else None
