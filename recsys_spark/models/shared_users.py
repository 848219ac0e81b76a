"""Counting the distinct users behind pairs that were chosen some other way, so that `similar.min_users` can hold."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import numpy as np
import pyarrow as pa

from recsys_spark.engine.block.packed_histories import PackedHistories, index_histories
from recsys_spark.engine.counts import ItemCounts
from recsys_spark.engine.kernels.counting import Postings
from recsys_spark.engine.kernels.numbering import hashes
from recsys_spark.engine.shape import NOBODY, WEIGHTS
from recsys_spark.spark.arrays import HostArrays
from recsys_spark.spark.jit import kernel
from recsys_spark.spark.sizing import shares
from recsys_spark.spark.tasks import Batches, Scan
from recsys_spark.spark.workspace import Workspace
from recsys_spark.spark.writing import write_table
from recsys_spark.storage import tables
from recsys_spark.storage.tables import RowGroup

_WEIGHTS_PER_TASK = 2_500_000


def write_with_users(
    workspace: Workspace, weights: str, histories: str, counts: ItemCounts, path: str, owner: str = "user"
) -> None:
    """Copy `weights`, with `users` as the number of distinct values of `owner` among the histories that hold a pair."""
    with workspace.temporaries():
        packed, groups = index_histories(workspace, histories, counts.ids)[0], tables.row_groups(weights)
        *firsts, rows = accumulate((group.rows for group in packed.groups), initial=0)
        fill = partial(_fill_owners, packed, dict(zip(packed.groups, firsts, strict=True)), owner)
        sizes = {"ends": (rows, np.int64), "owners": (rows, np.uint64)}
        owners = HostArrays(workspace.cache_name(), sizes, packed.groups, fill, packed.whole.files)
        runs = shares(workspace.cores, groups, [group.rows for group in groups], _WEIGHTS_PER_TASK)
        scan = Scan.of_groups(workspace, runs, partial(_with_users, packed, owners, len(counts.ids)), owners.files)
        write_table(workspace, scan, iter, WEIGHTS, path)


def _fill_owners(
    packed: PackedHistories,
    first_rows: dict[RowGroup, int],
    owner: str,
    group: RowGroup,
    ends: np.ndarray,
    owners: np.ndarray,
) -> None:
    """For each history, where it ends among the packed ones, and a hash of its owner."""
    row, end = first_rows[group], packed.slots[group].start
    for batch in tables.scan_groups([group], ["counted", owner]):
        counted, own = np.asarray(batch["counted"], np.int64), slice(row, row + len(batch))
        ends[own], owners[own] = end + np.cumsum(counted + (counted > 0)), hashes(batch[owner])
        row, end = own.stop, ends[own.stop - 1]


def _with_users(packed: PackedHistories, owners: HostArrays, items: int, groups: Sequence[RowGroup]) -> Batches:
    if not groups:
        return
    first, last = min(group.items[0] for group in groups), max(group.items[1] for group in groups) + 1
    postings = packed.postings(packed.whole.open()["packed"], first, last)
    for unsorted in tables.scan_groups(groups, WEIGHTS.names[:3]):
        batch = unsorted.sort_by("item")
        users = _count_owners(
            np.asarray(batch["item"]), np.asarray(batch["candidate"]), postings, items, **owners.open()
        )
        yield pa.record_batch([*batch.columns, users], schema=WEIGHTS)


@kernel
def _count_owners(
    item: np.ndarray, candidate: np.ndarray, postings: Postings, items: int, ends: np.ndarray, owners: np.ndarray
) -> np.ndarray:
    packed, first, starts, positions = postings
    users = np.empty(len(item), np.int32)
    tally, last_turn = np.zeros(items, np.int32), np.zeros(items, np.int64)
    # Each owner of each item gets a turn, so a tally from before the item's first turn is stale.
    turn = first_turn = 0
    for entry in range(len(item)):
        if entry == 0 or item[entry] != item[entry - 1]:
            own = positions[starts[item[entry] - first] : starts[item[entry] - first + 1]].astype(np.int64)
            held_by = owners[np.searchsorted(ends, own, side="right")]
            first_turn, order = turn + 1, np.argsort(held_by)
            for step in range(len(order)):
                turn += step == 0 or held_by[order[step]] != held_by[order[step - 1]]
                position = own[order[step]]
                for other in packed[position + 1 : position + 1 + packed[position]]:
                    if last_turn[other] != turn:
                        tally[other] = tally[other] + 1 if last_turn[other] >= first_turn else 1
                        last_turn[other] = turn
        users[entry] = tally[candidate[entry]] if last_turn[candidate[entry]] >= first_turn else NOBODY
    return users
