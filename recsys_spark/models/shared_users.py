"""Counting the distinct users behind pairs that were chosen some other way, so that `similar.min_users` can hold."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.engine.counts import ItemCounts
from recsys_spark.engine.shape import NOBODY, WEIGHTS, indices_of, list_starts
from recsys_spark.spark.arrays import MappedArrays
from recsys_spark.spark.jit import kernel
from recsys_spark.spark.tasks import Batches, map_table
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage import tables


def write_with_users(
    workspace: Workspace, weights: str, histories: str, counts: ItemCounts, path: str, owner: str = "user"
) -> None:
    """Copy `weights`, with `users` as the number of distinct values of `owner` among the histories that hold a pair."""
    rows = tables.read_arrow(histories, [owner, "counted"])
    starts = np.concatenate([[0], np.cumsum(np.asarray(rows["counted"]), dtype=np.int64)])
    holder_starts = np.concatenate([[0], np.cumsum(counts.users)])
    owners = np.asarray(pc.dictionary_encode(rows[owner].combine_chunks()).indices)
    shipment = MappedArrays().add(starts=starts, holder_starts=holder_starts, owners=owners)
    items, holders = (shipment.allocate(name, starts[-1], np.int32) for name in ("items", "holders"))
    first, cursors = 0, holder_starts[:-1].copy()
    for batch in tables.scan(histories, ["items"]):
        given = list_starts(batch["items"]), indices_of(batch["items"].flatten(), counts.ids)
        _index_histories(*given, first, starts, items, cursors, holders)
        first += len(batch)
    shipped = workspace.ship(shipment)
    map_table(workspace, weights, WEIGHTS.names[:3], partial(_with_users, shipped), WEIGHTS, path)
    workspace.release(shipped)


def _with_users(shipment: MappedArrays, batches: Batches) -> Batches:
    arrays = shipment.open()
    for unsorted in batches:
        batch = unsorted.sort_by("item")
        users = _count_owners(np.asarray(batch["item"]), np.asarray(batch["candidate"]), **arrays)
        yield pa.record_batch([*batch.columns, users], schema=WEIGHTS)


@kernel
def _index_histories(
    given_starts: np.ndarray,
    given: np.ndarray,
    first: int,
    starts: np.ndarray,
    items: np.ndarray,
    cursors: np.ndarray,
    holders: np.ndarray,
) -> None:
    """Store the counted items of the histories from `first` on, and each history under each of its items."""
    for row in range(len(given_starts) - 1):
        history = first + row
        for step in range(starts[history + 1] - starts[history]):
            item = given[given_starts[row] + step]
            items[starts[history] + step], holders[cursors[item]] = item, history
            cursors[item] += 1


@kernel
def _count_owners(
    item: np.ndarray,
    candidate: np.ndarray,
    starts: np.ndarray,
    items: np.ndarray,
    holder_starts: np.ndarray,
    holders: np.ndarray,
    owners: np.ndarray,
) -> np.ndarray:
    users = np.empty(len(item), np.int32)
    tally, last_turn = np.zeros(len(holder_starts), np.int32), np.zeros(len(holder_starts), np.int64)
    # Each owner of each item gets a turn, so a tally from before the item's first turn is stale.
    turn = first_turn = 0
    for entry in range(len(item)):
        if entry == 0 or item[entry] != item[entry - 1]:
            own = holders[holder_starts[item[entry]] : holder_starts[item[entry] + 1]]
            first_turn, owner = turn + 1, -1
            for history in own[np.argsort(owners[own])]:
                turn += owners[history] != owner
                owner = owners[history]
                for other in items[starts[history] : starts[history + 1]]:
                    if last_turn[other] != turn:
                        tally[other] = tally[other] + 1 if last_turn[other] >= first_turn else 1
                        last_turn[other] = turn
        users[entry] = tally[candidate[entry]] if last_turn[candidate[entry]] >= first_turn else NOBODY
    return users
