"""Each item's most similar items, by streaming the weights through the driver."""

import numpy as np
import pyarrow as pa

from recsys_spark.engine.block.ranking import Lists, empty_entries
from recsys_spark.engine.block.score_kernels import Factors, best_neighbours
from recsys_spark.engine.shape import WEIGHTS, Scores, Selection, similar_schema
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage import tables

_ITEMS_PER_FILE = 1 << 20


def write_similar(workspace: Workspace, scores: Scores, selection: Selection, min_users: int, path: str) -> None:
    background, ids = scores.background, selection.items
    varies = background.history.any(axis=0)
    factors = Factors(
        background.constants,
        *(np.ascontiguousarray(side[:, varies]) for side in (background.history, background.candidate)),
    )
    rules = selection.eligible, selection.category, selection.per_category
    entries = empty_entries(len(ids), min(selection.k, len(ids)))
    users = np.zeros(entries.shape, np.int32)
    for batch in tables.scan(scores.weights, WEIGHTS.names):
        best_neighbours(*(np.asarray(column) for column in batch.columns), min_users, factors, *rules, entries, users)

    lists = Lists.unpack(entries)
    for first in range(0, len(ids), _ITEMS_PER_FILE):
        rows, places = np.nonzero(np.arange(lists.items.shape[1]) < lists.sizes[first : first + _ITEMS_PER_FILE, None])
        held = rows + first, places
        columns = [ids.take(held[0]), places + 1, ids.take(lists.items[held]), lists.scores[held], users[held]]
        tables.write_arrow(
            pa.table(columns, schema=similar_schema(ids.type)), path, f"part-{first // _ITEMS_PER_FILE:05d}"
        )
