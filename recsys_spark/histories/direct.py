"""Grouping a stored log by user in Arrow, which is several times faster than collecting lists in the JVM.

It serves tasks that share the driver's disk, and logs in which every event is plain interest. Tasks first deal the
events into buckets of users, on disk. Then each bucket becomes one file of histories.
"""

import shutil
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import scipy.sparse as sp

from recsys_spark.engine.block.counting import even_bounds
from recsys_spark.engine.block.tasks import call_each, pick, write_part
from recsys_spark.engine.workspace import Workspace
from recsys_spark.histories.settings import HistorySettings
from recsys_spark.jit import kernel
from recsys_spark.storage import tables
from recsys_spark.storage.scratch import scratch_path

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FNV_PRIME = np.uint64(0x100000001B3)
_ROWS_DEALT_AT_ONCE = 1 << 18
_COLUMNS = ["user", "item", "timestamp", "rejected"]
RowGroup = tuple[Path, int]


@dataclass(frozen=True)
class Grouping:
    """Histories longer than `settings.max_items` go to the table `overlong`, and the others to `path`."""

    folders: Sequence[str]
    before: datetime | None
    recent_since: datetime | None
    settings: HistorySettings
    schema: pa.Schema
    buckets: int
    path: str
    overlong: str

    def run(self, workspace: Workspace) -> list[dict[str, int]]:
        """Returns each bucket's `users`, `interactions` and `capped`, and whether a `user` or `item` holds ".0"."""
        groups, rows = _row_groups(self.folders)
        shares = [groups[first:last] for first, last in pairwise(even_bounds(np.array(rows), self.buckets))]
        spill = scratch_path()
        for folder in (spill, Path(self.path), Path(self.overlong)):
            folder.mkdir(parents=True)
        try:
            dealt = call_each(workspace, shares, partial(self._deal, spill))
            return call_each(workspace, range(self.buckets), partial(self._group, dealt))
        finally:
            shutil.rmtree(spill)

    def _deal(self, spill: Path, groups: Sequence[RowGroup]) -> str:
        """Write a file whose batch n belongs to bucket n % buckets."""
        name = str(spill / uuid.uuid4().hex)
        user_type, item_type = self.schema.field("user").type, self.schema.field("items").type.value_type
        schema = pa.schema({"user": user_type, "item": item_type, "recent": pa.int8()})
        with pa.ipc.new_file(name, schema) as writer:
            for file, group in groups:
                with pq.ParquetFile(file, pre_buffer=False) as parquet:
                    for batch in parquet.iter_batches(_ROWS_DEALT_AT_ONCE, [group], _COLUMNS, use_threads=False):
                        events = self._events(batch).cast(schema)
                        order, starts = _by_bucket(_hashes(events["user"]), self.buckets)
                        events = events.take(order)
                        for first, last in pairwise(starts):
                            writer.write_batch(events[first:last])
        return name

    def _events(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if batch["rejected"].null_count < len(batch):
            batch = batch.filter(batch["rejected"].is_null())
        if self.before:
            batch = batch.filter(pc.less(batch["timestamp"], self.before).fill_null(True))
        recent = np.zeros(len(batch), bool)
        if self.recent_since:
            recent = pc.greater_equal(batch["timestamp"], self.recent_since).fill_null(True)
        return pa.record_batch({"user": batch["user"], "item": batch["item"], "recent": recent})

    def _group(self, dealt: Sequence[str], bucket: int) -> dict[str, int]:
        files = [pa.ipc.open_file(pa.memory_map(name)) for name in dealt]
        own = [file.get_batch(n) for file in files for n in range(bucket, file.num_record_batches, self.buckets)]
        events = pa.Table.from_batches(own, files[0].schema)
        users, items = _encode(events["user"]), _encode(events["item"])
        # Repeats of a pair merge into one entry, which is true if any of them is recent.
        held = sp.csr_matrix(
            (np.asarray(events["recent"]).view(bool), (np.asarray(users.indices), np.asarray(items.indices))),
            (len(users.dictionary), len(items.dictionary)),
        )
        sizes = np.diff(held.indptr)
        is_overlong = sizes > self.settings.max_items
        for rows, path in ((np.flatnonzero(~is_overlong), self.path), (np.flatnonzero(is_overlong), self.overlong)):
            histories = (
                [self._histories(users.dictionary.take(rows), items.dictionary, held[rows])] if len(rows) else []
            )
            write_part(iter(histories), self.schema, Path(path), bucket)
        found = {"users": len(sizes), "interactions": held.nnz, "capped": int(is_overlong.sum())}
        return found | {"user": _has_decimals(users.dictionary), "item": _has_decimals(items.dictionary)}

    def _histories(self, users: pa.Array, ids: pa.Array, held: sp.csr_matrix) -> pa.RecordBatch:
        sizes, recent = np.diff(held.indptr).astype(np.int32), held.copy()
        recent.eliminate_zeros()
        columns = {
            name: pa.ListArray.from_arrays(np.zeros(len(users) + 1, np.int32), pa.array([], kind.value_type))
            for name in ("weights", "seen", "excluded")
            for kind in [self.schema.field(name).type]
        }
        for name, matrix in (("items", held), ("recent", recent)):
            columns[name] = pa.ListArray.from_arrays(matrix.indptr.astype(np.int32), pick(ids, matrix.indices))
        columns["counted"] = sizes * (sizes >= self.settings.min_user_items)
        columns |= {"user": users, "segment": pa.nulls(len(users), pa.string())}
        return pa.record_batch({name: columns[name] for name in self.schema.names})


def _row_groups(folders: Sequence[str]) -> tuple[list[RowGroup], list[int]]:
    footers = [(file, pq.read_metadata(file)) for folder in folders for file in tables.local_files(folder)]
    found = {(file, n): footer.row_group(n).num_rows for file, footer in footers for n in range(footer.num_row_groups)}
    return list(found), list(found.values())


def _encode(ids: pa.ChunkedArray) -> pa.DictionaryArray:
    """Long texts are numbered sooner by their hashes. Should two share a hash, the texts decide."""
    if pa.types.is_string(ids.type) and len(ids):
        numbers = np.asarray(pc.dictionary_encode(np.concatenate([_hashes(part) for part in ids.chunks])).indices)
        # Numbers are given out in rising order, so each rise marks a text's first row.
        texts = ids.filter(np.diff(np.maximum.accumulate(numbers), prepend=-1) > 0).combine_chunks()
        parts = np.split(numbers, np.cumsum([len(part) for part in ids.chunks])[:-1])
        if all(part.equals(texts.take(own)) for part, own in zip(ids.chunks, parts, strict=True)):
            return pa.DictionaryArray.from_arrays(numbers, texts, safe=False)
    return pc.dictionary_encode(ids).combine_chunks()


def _has_decimals(ids: pa.Array) -> bool:
    return pa.types.is_string(ids.type) and bool(pc.any(pc.match_substring(ids, ".0")).as_py())


def _hashes(ids: pa.Array) -> np.ndarray:
    if not pa.types.is_string(ids.type):
        return np.asarray(ids).astype(np.uint64)
    _, offsets, text = ids.buffers()
    starts = np.frombuffer(offsets, np.int32)[ids.offset : ids.offset + len(ids) + 1]
    return _hash_texts(starts, np.frombuffer(text, np.uint8))


@kernel
def _hash_texts(starts: np.ndarray, text: np.ndarray) -> np.ndarray:
    hashes = np.zeros(len(starts) - 1, np.uint64)
    for row in range(len(hashes)):
        total = np.uint64(0)
        for place in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total = (total ^ text[place]) * _FNV_PRIME
        hashes[row] = total
    return hashes


def _by_bucket(hashes: np.ndarray, buckets: int) -> tuple[np.ndarray, list[int]]:
    """The order that sorts rows by bucket, and where each bucket starts in it."""
    bucket = ((hashes * _GOLDEN >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32)).astype(np.uint16)
    return np.argsort(bucket, kind="stable"), [0, *np.cumsum(np.bincount(bucket, minlength=buckets)).tolist()]
