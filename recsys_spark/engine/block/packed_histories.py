"""The counted part of the histories, with items as indices, in the form that the counting kernels read."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_spark.engine.counts import index_order, with_extra_ids
from recsys_spark.engine.kernels.counting import Postings, find_postings, pack
from recsys_spark.engine.kernels.numbering import encode
from recsys_spark.engine.shape import indices_of, list_starts
from recsys_spark.spark import passes
from recsys_spark.spark.arrays import HostArrays, SharedArrays
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage import tables
from recsys_spark.storage.tables import RowGroup

_COLUMNS = ("items", "counted")


@dataclass(frozen=True)
class Census:
    """Of some histories: the `users` of each `id`, the histories by length, and each row group's packed size."""

    items: pa.Table
    lengths: Counter[int]
    sizes: dict[RowGroup, int]

    @staticmethod
    def take(groups: Sequence[RowGroup], item_type: pa.DataType) -> "Census":
        found = [Census(pa.table({"id": pa.array([], item_type), "users": np.zeros(0, np.int64)}), Counter(), {})]
        for group in groups:
            for batch in tables.scan_groups([group], _COLUMNS, encoded=True):
                starts, counted = list_starts(batch["items"]), np.asarray(batch["counted"])
                encoded = encode(batch["items"].flatten())
                numbers, size = np.asarray(encoded.indices), len(encoded.dictionary)
                is_held = users = np.bincount(numbers, minlength=size)
                if counted.sum() < len(numbers):
                    is_counted = np.arange(len(numbers)) < np.repeat(starts[:-1] + counted, np.diff(starts))
                    users = np.bincount(numbers[is_counted], minlength=size)
                items = pa.table({"id": encoded.dictionary, "users": users}).filter(is_held > 0)
                lengths = Counter(
                    dict(zip(*(part.tolist() for part in np.unique(counted, return_counts=True)), strict=True))
                )
                found.append(Census(items, lengths, {group: int(counted.sum() + np.count_nonzero(counted))}))
        return Census.merge(found)

    @staticmethod
    def merge(parts: list["Census"]) -> "Census":
        items = pa.concat_tables(part.items for part in parts)
        encoded, sizes = encode(items["id"]), Counter[RowGroup]()
        users = np.bincount(np.asarray(encoded.indices), np.asarray(items["users"]), len(encoded.dictionary))
        for part in parts:
            sizes.update(part.sizes)
        totals = pa.table({"id": encoded.dictionary, "users": users.astype(np.int64)})
        return Census(totals, sum((part.lengths for part in parts), Counter()), dict(sizes))


@dataclass(frozen=True)
class PackedHistories:
    """For tasks. `dictionary` has the `ids` and their `users`, and `slots` each row group's place in the whole."""

    dictionary: SharedArrays
    slots: Mapping[RowGroup, slice]
    index_type: Any
    name: str

    @property
    def groups(self) -> list[RowGroup]:
        return list(self.slots)

    @property
    def size(self) -> int:
        return max((slot.stop for slot in self.slots.values()), default=0)

    @property
    def whole(self) -> HostArrays:
        sizes = {"packed": (self.size, self.index_type)}
        return HostArrays(self.name, sizes, self.groups, self._fill, tables.files_of(self.slots))

    def read(self, groups: Sequence[RowGroup]) -> Iterator[np.ndarray]:
        """Some of the histories, straight from the table."""
        ids = self.dictionary.open()["ids"]
        for batch in tables.scan_groups(groups, _COLUMNS, encoded=True):
            counted = np.asarray(batch["counted"])
            packed = np.empty(counted.sum() + np.count_nonzero(counted), self.index_type)
            pack(list_starts(batch["items"]), indices_of(batch["items"].flatten(), ids), counted, packed)
            packed.flags.writeable = False
            yield packed

    def read_mapped(self, groups: Sequence[RowGroup]) -> Iterator[np.ndarray]:
        """As `read`, from the host's copy of them all."""
        packed = self.whole.open()["packed"]
        return (packed[self.slots[group]] for group in groups)

    def postings(self, packed: np.ndarray, first: int, last: int) -> Postings:
        """`packed` must hold every history that has one of the items from `first` to before `last`."""
        starts = np.concatenate([[0], np.cumsum(self.dictionary.open()["users"][first:last])])
        positions = np.empty(starts[-1], np.uint32)
        find_postings(packed, first, starts, positions)
        return Postings(packed, first, starts, positions)

    def _fill(self, group: RowGroup, packed: np.ndarray) -> None:
        end = self.slots[group].start
        for part in self.read([group]):
            packed[end : end + len(part)] = part
            end += len(part)


def index_histories(
    workspace: Workspace, histories: str, extra_ids: pa.Array
) -> tuple[PackedHistories, pa.Array, np.ndarray, np.ndarray]:
    """Also the ids in index order, the users of each, and the users by the length of their counted history."""
    groups = tables.row_groups(histories)
    census = passes.aggregate(workspace, groups, partial(Census.take, item_type=extra_ids.type), Census.merge)
    ids = with_extra_ids(census.items["id"].combine_chunks(), extra_ids)
    users = np.pad(np.asarray(census.items["users"]), (0, len(ids) - len(census.items)))
    order = index_order(ids, users)
    ids, users = ids.take(order), users[order]
    by_length = np.zeros(max([1, *census.lengths]) + 1, np.int64)
    by_length[list(census.lengths)] = list(census.lengths.values())

    ends = accumulate(census.sizes[group] for group in groups)
    slots = {group: slice(end - census.sizes[group], end) for group, end in zip(groups, ends, strict=True)}
    # Counting is bound by memory traffic, which narrower indices halve.
    index_type = np.uint16 if max(len(ids), len(by_length)) <= 2**16 else np.uint32
    dictionary = SharedArrays.of(workspace, ids=ids, users=users)
    return PackedHistories(dictionary, slots, index_type, workspace.cache_name()), ids, users, by_length
