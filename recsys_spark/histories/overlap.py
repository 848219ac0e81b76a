"""Exports that overlap, such as a file of the last seven days under a new name each night.

A repeated event changes no history, with one exception: a purchase that is held twice outweighs its return.
"""

from collections.abc import Mapping
from itertools import pairwise

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from recsys_spark.inputs.profile import Tally

_SAMPLE_ROWS = 200_000
_KEY = ("user", "item", "timestamp", "quantity", "event")
_LEAST_SHARED = 3


def files_overlap(rows: DataFrame, sources: Mapping[int, Tally]) -> bool:
    """Whether one source holds most of another's events in the time that both cover, by a sample of the users.

    The parts of one export can share a row by chance, as when an invoice has the same line twice.
    """
    spans = sorted((tally.first or 0, tally.last or 0) for tally in sources.values() if tally.kept)
    if not any(later[0] <= earlier[1] for earlier, later in pairwise(spans)):
        return False
    one_in = max(sum(tally.kept for tally in sources.values()) // _SAMPLE_ROWS, 1)
    key = F.xxhash64(*(name for name in _KEY if name in rows.columns)).alias("key")
    is_timed = "timestamp" in rows.columns
    time = (F.unix_micros("timestamp") if is_timed else F.lit(0)).alias("time")
    sample = rows.where(F.pmod(F.xxhash64("user"), F.lit(one_in)) == 0).select("source", key, time).distinct()
    events = sample.toArrow().to_pandas()
    # Each holder of an event is paired with the next, which keeps the pairs as few as the rows.
    held = events[events.duplicated("key", keep=False)].sort_values(["key", "source"])
    held = held.assign(other=held.groupby("key")["source"].shift(-1)).dropna(subset="other")
    times = events.groupby("source")["time"]
    for (one, other), shared in held.groupby(["source", "other"]).size().nlargest(100).items():
        common = [
            times.get_group(own).between(sources[theirs].first or 0, sources[theirs].last or 0).sum()
            for own, theirs in ((one, int(other)), (int(other), one))
        ]
        if shared >= max(_LEAST_SHARED, (0.5 if is_timed else 0.9) * min(common)):
            return True
    return False


def once_each(rows: DataFrame) -> DataFrame:
    """Each event as often as it occurs in any one source."""
    key = [name for name in _KEY if name in rows.columns]
    others = [name for name in rows.columns if name not in key]
    numbered = rows.withColumn("copy", F.row_number().over(Window.partitionBy(*key, "source").orderBy(*others)))
    newest_first = Window.partitionBy(*key, "copy").orderBy(F.desc("source"))
    return numbered.withColumn("holder", F.row_number().over(newest_first)).where("holder = 1").drop("copy", "holder")
