"""Exports that overlap, such as a file of the last seven days under a new name each night.

A repeated event changes no history, with one exception: a purchase that is held twice outweighs its return.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from recsys_spark.engine.kernels.numbering import hashes
from recsys_spark.inputs.profile import Tally
from recsys_spark.spark import passes
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage import tables
from recsys_spark.storage.buckets import bucket_of

_SAMPLE_ROWS = 200_000
_KEY = ("user", "item", "timestamp", "quantity", "event")
_LEAST_SHARED = 3


def files_overlap(rows: DataFrame, sources: Mapping[int, Tally], sample: Callable[..., pa.Table] | None = None) -> bool:
    """Whether one source holds most of another's events in the time that both cover, by a sample of the users.

    The parts of one export can share a row by chance, as when an invoice has the same line twice. `sample` is
    a faster way to the same rows: `sample_in_tasks`, with its first arguments.
    """
    spans = sorted((tally.first or 0, tally.last or 0) for tally in sources.values() if tally.kept)
    if not any(later[0] <= earlier[1] for earlier, later in pairwise(spans)):
        return False
    one_in = max(sum(tally.kept for tally in sources.values()) // _SAMPLE_ROWS, 1)
    key, is_timed = [name for name in _KEY if name in rows.columns], "timestamp" in rows.columns
    if sample:
        found = sample(["source", *key], one_in)
    else:
        found = rows.where(F.pmod(F.xxhash64("user"), F.lit(one_in)) == 0).select("source", *key).toArrow()
    events = found.select(["source"]).to_pandas()
    events["key"] = pd.util.hash_pandas_object(found.select(key).to_pandas(), index=False)
    events["time"] = found["timestamp"].cast(pa.int64()).to_pandas() if is_timed else 0
    events = events.drop_duplicates()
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


def sample_in_tasks(workspace: Workspace, batches: Sequence[str], columns: Sequence[str], one_in: int) -> pa.Table:
    """The kept rows of one in so many users, from stored batches of one schema."""
    schema = pa.schema([tables.read_schema(batches[0]).field(name).with_nullable(True) for name in columns])

    def sample(groups: Sequence[tables.RowGroup]) -> pa.Table:
        found = []
        for batch in tables.scan_groups(groups, [*columns, "rejected"], encoded=True):
            users = tables.decoded(batch["user"])
            hashed = hashes(users if pa.types.is_string(users.type) else users.fill_null(0))
            is_sampled = np.asarray(batch["rejected"].is_null()) & (bucket_of(hashed, one_in) == 0)
            found.append(batch.select(columns).take(np.flatnonzero(is_sampled)).cast(schema))
        return pa.Table.from_batches(found, schema)

    return passes.aggregate(workspace, tables.row_groups(*batches), sample, pa.concat_tables)


def once_each(rows: DataFrame) -> DataFrame:
    """Each event as often as it occurs in any one source."""
    key = [name for name in _KEY if name in rows.columns]
    others = [name for name in rows.columns if name not in key]
    numbered = rows.withColumn("copy", F.row_number().over(Window.partitionBy(*key, "source").orderBy(*others)))
    newest_first = Window.partitionBy(*key, "copy").orderBy(F.desc("source"))
    return numbered.withColumn("holder", F.row_number().over(newest_first)).where("holder = 1").drop("copy", "holder")
