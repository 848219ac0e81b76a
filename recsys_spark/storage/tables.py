"""Reading and writing tables with Arrow. A table is an immutable folder of Parquet files."""

import io
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from recsys_spark.errors import RecsysError
from recsys_spark.storage.files import file_system, is_local, open_file, upload
from recsys_spark.storage.scratch import scratch_path

BATCH_ROWS = 1 << 18
_LARGEST_DICTIONARY = 1 << 28
_INCOMPRESSIBLE = (
    "candidate",
    "weight",
    "score",
    "timestamp",
    "times.list.element",
    "items.list.element",
    "recent.list.element",
)
_GROUPS_PER_REQUEST = 8
_ANY_ITEM = 0, 2**31 - 1
# The CRC of each file that was written for this process, taken by its writer.
written: dict[str, int] = {}


@dataclass(frozen=True)
class RowGroup:
    """The least that a task reads. `size` is in bytes, and `items` bounds the column `item` of a table of weights."""

    file: str
    number: int
    rows: int
    size: int
    items: tuple[int, int] = _ANY_ITEM


class ChecksummedFile(io.RawIOBase):
    """Takes the CRC of what passes through it, which spares reading a new file again."""

    def __init__(self, stream: Any) -> None:
        self._stream, self.crc = stream, 0

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        self.crc = zlib.crc32(content, self.crc)
        self._stream.write(content)
        return len(content)


def write_arrow(table: pa.Table, path: str, name: str = "part-00000") -> None:
    draft, target = scratch_path(".parquet"), f"{path}/{name}.parquet"
    with draft.open("wb") as stream:
        pq.write_table(table, sink := ChecksummedFile(stream), use_dictionary=False, row_group_size=BATCH_ROWS)
    upload(draft, target)
    written[target] = sink.crc


def part_writer(sink: ChecksummedFile, schema: pa.Schema) -> pq.ParquetWriter:
    """For large tables. Text that comes dictionary-encoded is stored so, without being expanded."""
    leaves = {field.name: field.type for field in schema if not pa.types.is_list(field.type)}
    leaves |= {f"{field.name}.list.element": field.type.value_type for field in schema if field.name not in leaves}
    # Item indices in runs, small counts and ranks shrink cheaply; weights, candidates and times do not.
    compression = {name: "none" if name in _INCOMPRESSIBLE else "snappy" for name in leaves}
    return pq.ParquetWriter(
        sink,
        schema,
        use_dictionary=[name for name, kind in leaves.items() if pa.types.is_dictionary(kind)],
        dictionary_pagesize_limit=_LARGEST_DICTIONARY,
        compression=compression,
        write_statistics=["item"] if "candidate" in leaves else False,
        write_batch_size=1 << 14,
        store_schema=False,
    )


def part_files(path: str) -> list[str]:
    parts = [f"{path}/{name}" for name in file_system(path).names(path) if not name.startswith(("_", "."))]
    if not parts:
        raise RecsysError(f"The table {path} is missing.")
    return parts


def read_footer(file: str) -> pq.FileMetaData:
    with open_file(file) as stream:
        return pq.read_metadata(stream)


def read_schema(path: str) -> pa.Schema:
    return read_footer(part_files(path)[0]).schema.to_arrow_schema().remove_metadata()


def row_groups(*paths: str) -> list[RowGroup]:
    """Those of these tables that have rows, in order."""
    return row_groups_of([file for path in paths for file in part_files(path)])


def row_groups_of(files: Sequence[str]) -> list[RowGroup]:
    with ThreadPoolExecutor(16) as pool:
        footers = list((map if all(map(is_local, files)) else pool.map)(read_footer, files))
    groups = []
    for file, footer in zip(files, footers, strict=True):
        names = footer.schema.names
        for number, group in enumerate(map(footer.row_group, range(footer.num_row_groups))):
            known = group.column(names.index("item")).statistics if {"item", "candidate"} <= set(names) else None
            items = (known.min, known.max) if known and known.has_min_max else _ANY_ITEM
            if group.num_rows:
                groups.append(RowGroup(file, number, group.num_rows, group.total_byte_size, items))
    return groups


def files_of(groups: Iterable[RowGroup]) -> list[str]:
    return list(dict.fromkeys(group.file for group in groups))


def count_rows(path: str) -> int:
    return sum(group.rows for group in row_groups(path))


def disjoint_runs(groups: Iterable[RowGroup]) -> list[list[RowGroup]]:
    """The row groups of a table of weights, in as many runs as keep all of each item's rows in one run."""
    runs: list[list[RowGroup]] = []
    reached = -1
    for group in sorted(groups, key=attrgetter("items")):
        if group.items[0] > reached:
            runs.append([])
        runs[-1].append(group)
        reached = max(reached, group.items[1])
    return runs


def scan(path: str, columns: Sequence[str] | None = None, encoded: bool = False) -> Iterator[pa.RecordBatch]:
    """Stream a whole table through this process."""
    return scan_groups(row_groups(path), columns, encoded)


def scan_groups(
    groups: Iterable[RowGroup], columns: Sequence[str] | None = None, encoded: bool = False, rows: int = BATCH_ROWS
) -> Iterator[pa.RecordBatch]:
    """With `encoded`, text that is stored as a dictionary arrives as one."""
    for file, own in groupby(groups, attrgetter("file")):
        with _parquet_file(file, encoded) as parquet:
            numbers = [group.number for group in own]
            # A request to a remote store is worth filling, but each row group has dictionaries of its own.
            step = 1 if encoded or is_local(file) else _GROUPS_PER_REQUEST
            for first in range(0, len(numbers), step):
                yield from parquet.iter_batches(rows, numbers[first : first + step], columns and list(columns))


def decoded(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if isinstance(values, pa.DictionaryArray) else values


def read_arrow(path: str, columns: Sequence[str] | None = None) -> pa.Table:
    """A whole table. Only for those with about a row per item."""
    parts = []
    for file in part_files(path):
        with _parquet_file(file) as parquet:
            parts.append(parquet.read(columns and list(columns)))
    return pa.concat_tables(parts, promote_options="default").combine_chunks()


@contextmanager
def _parquet_file(file: str, encoded: bool = False) -> Iterator[pq.ParquetFile]:
    with open_file(file, whole=True) as stream:
        footer = pq.read_metadata(stream)
        chunks = map(footer.row_group(0).column, range(footer.num_columns)) if encoded and footer.num_row_groups else []
        yield pq.ParquetFile(
            stream,
            metadata=footer,
            read_dictionary=[chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page],
            pre_buffer=not is_local(file),
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",
        )
