"""Popular items, for users with no known history. They are a model of the usual shape, whose keys are segments.

An item's background is below 1 and orders it by recent users, then by all users. A segment adds its own number of
recent users for its most popular items.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.engine.shape import WEIGHTS, Background, Scores, indices_of, list_starts
from recsys_spark.storage import tables

_ITEMS_PER_SEGMENT = 1000


def write_fallback(histories: str, ids: pa.Array, users: np.ndarray, min_users: int, folder: str) -> Scores:
    """Write the tables `popularity`, `segments` and `segment_weights`. `users` counts all of each item's users."""
    recent = np.zeros(len(ids), np.int64)
    by_segment = [
        pa.table({"segment": pa.array([], pa.string()), "item": np.zeros(0, np.int32), "users": np.zeros(0, np.int64)})
    ]
    for batch in tables.scan(histories, ["recent", "segment"], encoded=True):
        items = indices_of(batch["recent"].flatten(), ids)
        recent += np.bincount(items[items >= 0], minlength=len(ids))
        if batch["segment"].null_count < len(batch):
            owners = np.repeat(np.arange(len(batch)), np.diff(list_starts(batch["recent"])))
            held = pa.table(
                {
                    "segment": tables.decoded(batch["segment"]).take(owners),
                    "item": items,
                    "users": np.ones(len(items), np.int64),
                }
            )
            by_segment = [_summed([*by_segment, held.filter(items >= 0).drop_null()])]

    standing = (recent + users / (users.max(initial=0) + 1)) / (recent.max(initial=0) + 1)
    tables.write_arrow(
        pa.table({"recent_users": recent, "standing": standing.astype(np.float32)}), f"{folder}/popularity"
    )

    shared = by_segment[0].filter(pc.field("users") >= min_users)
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


def _summed(parts: list[pa.Table]) -> pa.Table:
    totals = pa.concat_tables(parts).group_by(["segment", "item"]).aggregate([("users", "sum")])
    return totals.select(["segment", "item", "users_sum"]).rename_columns(["segment", "item", "users"])
