"""Passes over a table that come to a small result, such as sums by item or the rows of a few users.

Tasks make them. This process does so itself where a job would take longer to start, where there is no Spark, and on
the `join` plan, whose executors have no Python. Importing this does not import Spark.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.errors import RecsysError
from recsys_spark.spark import transport
from recsys_spark.spark.arrays import SharedArrays
from recsys_spark.spark.sizing import shares
from recsys_spark.storage import buckets, tables
from recsys_spark.storage.files import file_system, open_file
from recsys_spark.storage.tables import RowGroup

if TYPE_CHECKING:
    from recsys_spark.spark.workspace import Workspace

Result = TypeVar("Result")
# Up to this size, a job takes longer to plan and start than the driver does to finish.
MOST_BYTES_ON_DRIVER = 128 << 20
_BYTES_PER_TASK = 512 << 20


def aggregate(
    workspace: Workspace | None,
    groups: Sequence[RowGroup],
    work: Callable[..., Result],
    merge: Callable[[list[Result]], Result],
    **arrays: np.ndarray | pa.Array,
) -> Result:
    """Merge what `work` makes of each run of `groups` and of `arrays`, by name. `merge` may get its own results."""
    if workspace is None or is_for_driver(workspace, groups):
        return merge([work(groups, **SharedArrays.of(None, **arrays).open())])
    from recsys_spark.spark.tasks import Scan, reduce

    with workspace.temporaries() if arrays else nullcontext():
        shared = SharedArrays.of(workspace, **arrays)
        runs = shares(workspace.cores, groups, [group.size for group in groups], _BYTES_PER_TASK)
        scan = Scan.of_groups(workspace, runs, lambda run: iter([work(run, **shared.open())]))
        return reduce(workspace, scan, lambda results: merge(list(results)), merge)


def is_for_driver(workspace: Workspace, groups: Sequence[RowGroup], leeway: int = 1) -> bool:
    is_small = sum(group.size for group in groups) <= leeway * MOST_BYTES_ON_DRIVER
    return is_small or workspace.plan == "join" or transport.is_too_large(groups)


def summed(results: list[Any]) -> Any:
    """Of arrays, or of tuples of them."""
    if isinstance(results[0], tuple):
        return tuple(summed(list(parts)) for parts in zip(*results, strict=True))
    return sum(results[1:], results[0])


def joined(results: list[dict[Any, Any]]) -> dict[Any, Any]:
    return {key: value for result in results for key, value in result.items()}


def rows_with(
    workspace: Workspace | None, path: str, column: str, wanted: pa.Array, columns: Sequence[str] | None = None
) -> pa.Table:
    """The rows whose `column` is among `wanted`. Users are found by their bucket, and weights by their `item`."""
    stored, files = tables.read_schema(path), tables.part_files(path) if len(wanted) else []
    schema = pa.schema([stored.field(name).with_nullable(True) for name in columns or stored.names])
    if column == "user":
        hashed = buckets.hashes(wanted)
        named = zip(files, map(buckets.bucket_in_name, files), strict=True)
        files = [file for file, found in named if not found or found[0] in buckets.bucket_of(hashed, found[1])]
    groups = tables.row_groups_of(files)
    if column == "item" and "candidate" in stored.names:
        items = np.sort(np.asarray(wanted))
        groups = [one for one in groups if items.searchsorted(one.items[0]) < items.searchsorted(one.items[1], "right")]

    def is_wanted(values: pa.Array) -> pa.Array:
        is_encoded = isinstance(values, pa.DictionaryArray)
        return is_wanted(values.dictionary).take(values.indices) if is_encoded else pc.is_in(values, wanted)

    def places(group: RowGroup) -> np.ndarray:
        batches = tables.scan_groups([group], [column], encoded=True, rows=group.rows)
        return np.flatnonzero(np.concatenate([np.asarray(is_wanted(batch[0]).fill_null(False)) for batch in batches]))

    return aggregate(workspace, groups, partial(_taken, schema, places), pa.concat_tables).combine_chunks()


def rows_at(workspace: Workspace | None, path: str, numbers: np.ndarray, columns: Sequence[str]) -> pa.Table:
    """The rows with these sorted numbers, in no particular order."""
    groups, stored = tables.row_groups(path), tables.read_schema(path)
    starts = np.cumsum([0, *(group.rows for group in groups)])
    parts = np.split(numbers, numbers.searchsorted(starts[1:-1]))
    places = {group: own - start for group, own, start in zip(groups, parts, starts, strict=False) if len(own)}
    work = partial(_taken, pa.schema([stored.field(name).with_nullable(True) for name in columns]), places.__getitem__)
    return aggregate(workspace, list(places), work, pa.concat_tables).combine_chunks()


def checksums(workspace: Workspace | None, paths: Sequence[str], known: Mapping[str, int]) -> dict[str, str]:
    """For each table, one that changes with any byte, and with any file added or lost. `known` has CRCs of files."""
    parts = {path: tables.part_files(path) for path in paths}
    unread = []
    for path, own in parts.items():
        if not known.keys() >= set(own):
            sizes = {info.path.rpartition("/")[2]: info.size for info in file_system(path).walk(path)}
            if not all(file.rpartition("/")[2] in sizes for file in own):
                raise RecsysError(f"The table {path} holds a folder.")
            unread += [RowGroup(file, 0, 0, sizes[file.rpartition("/")[2]]) for file in own if file not in known]
    found = aggregate(workspace, unread, lambda run: {one.file: _crc_of(one.file) for one in run}, joined)
    sums = {path: [found[file] if file in found else known[file] for file in own] for path, own in parts.items()}
    return {path: f"{len(own)}:{zlib.crc32(repr(own).encode()):08x}" for path, own in sums.items()}


def _crc_of(file: str) -> int:
    crc = 0
    with open_file(file, whole=True) as stream:
        while chunk := stream.read(8 << 20):
            crc = zlib.crc32(chunk, crc)
    return crc


def _taken(schema: pa.Schema, places: Callable[[RowGroup], np.ndarray], groups: Sequence[RowGroup]) -> pa.Table:
    def taken(group: RowGroup) -> Iterator[pa.RecordBatch]:
        left = places(group)
        for batch in tables.scan_groups([group], schema.names, encoded=True) if len(left) else []:
            yield batch.take(left[left < len(batch)]).cast(schema)
            if not len(left := left[left >= len(batch)] - len(batch)):
                break

    return pa.Table.from_batches([batch for group in groups for batch in taken(group)], schema)
