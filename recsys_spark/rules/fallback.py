"""Popular items, for users with no known history. They are a model of the usual shape, whose keys are segments.

An item's background is below 1 and orders it by recent users, then by all users. A segment adds its own number of
recent users for its most popular items.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.engine.shape import WEIGHTS, Background, Scores, indices_of, list_starts
from recsys_spark.spark import passes
from recsys_spark.storage import tables
from recsys_spark.storage.files import spark_pattern
from recsys_spark.storage.tables import RowGroup

if TYPE_CHECKING:
    from recsys_spark.spark.workspace import Workspace

# The recent users of each item, and a table of them by `segment` and `item`.
RecentUsers = tuple[np.ndarray, pa.Table]
_ITEMS_PER_SEGMENT = 1000


def write_fallback(
    workspace: Workspace, histories: str, ids: pa.Array, users: np.ndarray, min_users: int, folder: str
) -> Scores:
    """Write the tables `popularity`, `segments` and `segment_weights`. `users` counts all of each item's users."""
    if workspace.plan == "join":
        recent, by_segment = _count_in_jvm(workspace, histories, ids)
    else:
        recent, by_segment = passes.aggregate(workspace, tables.row_groups(histories), _count, _merge, ids=ids)
    standing = (recent + users / (users.max(initial=0) + 1)) / (recent.max(initial=0) + 1)
    tables.write_arrow(
        pa.table({"recent_users": recent, "standing": standing.astype(np.float32)}), f"{folder}/popularity"
    )

    shared = by_segment.filter(pc.field("users") >= min_users)
    shared = shared.sort_by([("segment", "ascending"), ("users", "descending"), ("item", "ascending")])
    segments = pc.unique(shared["segment"])
    rows = indices_of(shared["segment"], segments)
    weights = pa.table([rows, shared["item"], shared["users"], shared["users"]], names=WEIGHTS.names)
    leading = np.arange(len(rows)) - np.searchsorted(rows, rows) < _ITEMS_PER_SEGMENT
    tables.write_arrow(weights.filter(leading).cast(WEIGHTS, safe=False), f"{folder}/segment_weights")
    tables.write_arrow(pa.table({"segment": segments}), f"{folder}/segments")
    return read_fallback(folder)


def read_fallback(folder: str) -> Scores:
    segments = tables.read_arrow(f"{folder}/segments")["segment"].combine_chunks()
    standing = np.asarray(tables.read_arrow(f"{folder}/popularity")["standing"])
    return Scores(segments, f"{folder}/segment_weights", Background.per_candidate(standing, len(segments)))


def newcomer_histories(fallback: Scores, item_type: pa.DataType) -> pa.Table:
    """An empty history for no segment, and one for each segment. Its `user` is its row number."""
    segments = pa.concat_arrays([pa.nulls(1, pa.string()), fallback.keys.cast(pa.string())])
    kinds = {"items": item_type, "weights": pa.float32(), "seen": item_type, "excluded": item_type}
    lists = {name: pa.array([[]] * len(segments), pa.list_(kind)) for name, kind in kinds.items()}
    return pa.table({"user": np.arange(len(segments)), **lists, "segment": segments})


def _count(groups: Sequence[RowGroup], ids: pa.Array) -> RecentUsers:
    recent = np.zeros(len(ids) + 1, np.int64)  # The last is for unknown items.
    by_segment = pa.schema({"segment": pa.string(), "item": pa.int32(), "users": pa.int64()}).empty_table()
    for batch in tables.scan_groups(groups, ["recent", "segment"], encoded=True):
        items = indices_of(batch["recent"].flatten(), ids)
        np.add.at(recent, items, 1)
        if batch["segment"].null_count < len(batch):
            owners = np.repeat(np.arange(len(batch)), np.diff(list_starts(batch["recent"])))
            held = [tables.decoded(batch["segment"]).take(owners), items, np.ones(len(items), np.int64)]
            by_segment = _summed([by_segment, pa.table(held, by_segment.column_names).filter(items >= 0).drop_null()])
    return recent[:-1], by_segment


def _count_in_jvm(workspace: Workspace, histories: str, ids: pa.Array) -> RecentUsers:
    held = workspace.spark.read.parquet(spark_pattern(histories)).selectExpr("segment", "explode(recent) AS id")
    found = held.groupBy("segment", "id").count().toArrow()
    items = indices_of(found["id"], ids)
    known = pa.table({"segment": found["segment"], "item": items, "users": found["count"]}).filter(items >= 0)
    return np.bincount(known["item"], known["users"], len(ids)).astype(np.int64), known.drop_null()


def _merge(parts: list[RecentUsers]) -> RecentUsers:
    return passes.summed([recent for recent, _ in parts]), _summed([by_segment for _, by_segment in parts])


def _summed(parts: list[pa.Table]) -> pa.Table:
    totals = pa.concat_tables(parts).group_by(["segment", "item"], use_threads=False).aggregate([("users", "sum")])
    return totals.select(["segment", "item", "users_sum"]).rename_columns(["segment", "item", "users"])
