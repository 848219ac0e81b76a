"""What the users of a table of histories hold, mapped on each host by user and by item. A user's index is their row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys_spark.engine.block.packed_histories import index_histories
from recsys_spark.engine.shape import indices_of, list_starts
from recsys_spark.spark import passes
from recsys_spark.spark.arrays import HostArrays, SharedArrays
from recsys_spark.spark.jit import kernel
from recsys_spark.spark.sizing import even_bounds
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage import tables
from recsys_spark.storage.tables import RowGroup

# An item's worth is a whole number of these, so that the order of a sum cannot matter.
_STEP = 2.0**-38
_RANGES_OF_ITEMS = 8


class Slot(NamedTuple):
    """Where a row group's users, their items and the bytes of their ids lie among those of the table."""

    users: slice
    entries: slice
    text: slice


@dataclass(frozen=True)
class Holdings:
    """User u has `items[offsets[u]:offsets[u + 1]]`, and item i is counted for `holders[starts[i]:starts[i + 1]]`.

    `terms` has each item's id, start and `worth`, which is 0 for one with too many users.
    """

    terms: SharedArrays
    slots: Mapping[RowGroup, Slot]
    by_user: HostArrays
    by_item: HostArrays
    users: int
    entries: int

    @staticmethod
    def of(workspace: Workspace, histories: str, most_users: int, damping: float) -> Holdings:
        no_ids = pa.array([], tables.read_schema(histories).field("items").type.value_type)
        packed, ids, users, _ = index_histories(workspace, histories, no_ids)
        users = users * (users <= most_users)
        worth = np.rint(np.maximum(users, 1.0) ** -damping / _STEP) * _STEP * (users > 0)
        terms = SharedArrays.of(workspace, ids=ids, worth=worth, starts=np.append(0, np.cumsum(users)))

        groups = packed.groups
        sizes = passes.aggregate(workspace, groups, lambda run: {group: _sizes(group) for group in run}, passes.joined)
        ends = np.cumsum([(0, 0, 0), *(sizes[group] for group in groups)], axis=0).tolist()
        slots = {group: Slot(*map(slice, *span)) for group, span in zip(groups, pairwise(ends), strict=True)}
        rows, entries, text = ends[-1]
        arrays: dict[str, tuple[int, type]] = {
            "offsets": (rows + 1, np.int64),
            "items": (entries, np.uint32),
            "counted": (rows, np.int32),
        }
        arrays |= {"norms": (rows, np.float64), "ids": (rows + 1, np.int64), "text": (text, np.uint8)}
        files = tables.files_of(groups)
        by_user = HostArrays(workspace.cache_name(), arrays, groups, partial(_fill_by_user, terms, slots), files)
        ranges = list(pairwise(even_bounds(users + 1, _RANGES_OF_ITEMS))) if len(users) else []
        holders, fill = {"holders": (int(users.sum()), np.uint32)}, partial(_fill_by_item, terms, by_user)
        return Holdings(
            terms, slots, by_user, HostArrays(workspace.cache_name(), holders, ranges, fill, files), rows, entries
        )

    def ids(self) -> pa.Array:
        """The users', as 64-bit integers or as large strings."""
        arrays = self.by_user.open()
        if not len(arrays["text"]):
            return pa.array(arrays["ids"][1:])
        return pa.LargeStringArray.from_buffers(self.users, pa.py_buffer(arrays["ids"]), pa.py_buffer(arrays["text"]))


def _sizes(group: RowGroup) -> tuple[int, int, int]:
    (batch,) = tables.scan_groups([group], ["user", "items"], rows=group.rows)
    return len(batch), int(list_starts(batch["items"])[-1]), len(_ids_and_text(batch["user"])[1])


def _ids_and_text(users: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Integer ids and no bytes; or where each text id ends, and their bytes."""
    if not pa.types.is_string(users.type):
        return np.asarray(users, np.int64), np.zeros(0, np.uint8)
    starts = np.frombuffer(users.buffers()[1], np.int32)[users.offset : users.offset + len(users) + 1].astype(np.int64)
    return starts[1:] - starts[0], np.frombuffer(users.buffers()[2], np.uint8)[starts[0] : starts[-1]]


def _fill_by_user(terms: SharedArrays, slots: Mapping[RowGroup, Slot], group: RowGroup, **arrays: np.ndarray) -> None:
    (batch,) = tables.scan_groups([group], ["user", "items", "counted"], rows=group.rows)
    slot, of_items, starts, counted = (
        slots[group],
        terms.open(),
        list_starts(batch["items"]),
        np.asarray(batch["counted"]),
    )
    items, (ids, text) = indices_of(batch["items"].flatten(), of_items["ids"]), _ids_and_text(batch["user"])
    owners = np.repeat(np.arange(len(batch)), np.diff(starts))
    worth = of_items["worth"][items] * (np.arange(len(items)) - starts[owners] < counted[owners])
    arrays["offsets"][1:][slot.users], arrays["items"][slot.entries] = slot.entries.start + starts[1:], items
    arrays["counted"][slot.users], arrays["norms"][slot.users] = (
        counted,
        np.sqrt(np.bincount(owners, worth, len(batch))),
    )
    arrays["ids"][1:][slot.users], arrays["text"][slot.text] = slot.text.start + ids, text


def _fill_by_item(terms: SharedArrays, by_user: HostArrays, items: Sequence[int], holders: np.ndarray) -> None:
    arrays, starts = by_user.open(), terms.open()["starts"][items[0] : items[1] + 1]
    _find_holders(arrays["offsets"], arrays["items"], arrays["counted"], items[0], starts, holders)


@kernel
def _find_holders(
    offsets: np.ndarray, items: np.ndarray, counted: np.ndarray, first: int, starts: np.ndarray, holders: np.ndarray
) -> None:
    cursors = starts[:-1].copy()
    for user in range(len(counted)):
        for item in items[offsets[user] : offsets[user] + counted[user]]:
            row = item - first
            if 0 <= row < len(cursors) and cursors[row] < starts[row + 1]:
                holders[cursors[row]] = user
                cursors[row] += 1
