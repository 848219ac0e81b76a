"""Reading and writing tables: immutable folders of Parquet files, through Spark or through Arrow."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recsys_spark.errors import RecsysError
from recsys_spark.spark.session import sql_properties
from recsys_spark.storage.files import file_system, is_local, spark_path, spark_pattern
from recsys_spark.storage.scratch import scratch_path

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame, SparkSession

BATCH_ROWS = 1 << 20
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
_LABELS = ("event", "segment", "rejected", "source")
_ROW_GROUP_BYTES = 32 << 20
_downloads: dict[str, Path] = {}
# The CRC of each file that was written for this process, taken by its writer.
_written: dict[str, int] = {}


def read_frame(spark: SparkSession, *paths: str) -> DataFrame:
    """Tables of one schema."""
    from pyspark.sql.pandas.types import from_arrow_schema

    # Spark would run a job to learn the schema.
    return spark.read.schema(from_arrow_schema(read_schema(paths[0]), prefer_timestamp_ntz=True)).parquet(
        *map(spark_pattern, paths)
    )


def write_frame(
    frame: DataFrame,
    path: str,
    metrics: Mapping[str, Column] | None = None,
    unindexed: Sequence[str] = (),
    without: Sequence[str] = (),
) -> dict[str, Any]:
    """Write a new table, and return the aggregates in `metrics`, taken on the way.

    The columns in `unindexed` get no Parquet statistics, which are slow to keep for text. Those in `without` are only
    for the metrics.
    """
    from pyspark.sql import Observation

    observation = Observation()
    if metrics:
        frame = frame.observe(observation, *[metric.alias(name) for name, metric in metrics.items()])
    options = {f"parquet.column.statistics.enabled#{name}": "false" for name in unindexed}
    # With many distinct ids, building dictionaries triples the time of a write.
    options["parquet.enable.dictionary"] = "false"
    options |= {f"parquet.enable.dictionary#{name}": "true" for name in _LABELS}
    # A row group is the least that a task can read.
    options["parquet.block.size"] = str(_ROW_GROUP_BYTES)
    with sql_properties(frame.sparkSession, {"spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS"}):
        frame.drop(*without).write.options(**options).parquet(spark_path(path))
    return observation.get if metrics else {}


def write_arrow(table: pa.Table, path: str, name: str = "part-00000") -> None:
    draft = scratch_path(".parquet")
    pq.write_table(table, draft, use_dictionary=False)
    target = f"{path}/{name}.parquet"
    if not is_local(path):
        note_checksum(target, crc_of(draft))
    file_system(path).upload(draft, target)


def part_writer(file: Path, schema: pa.Schema) -> pq.ParquetWriter:
    """For large tables. Text that comes dictionary-encoded is stored so, without being expanded."""
    leaves = {field.name: field.type for field in schema if not pa.types.is_list(field.type)}
    leaves |= {f"{field.name}.list.element": field.type.value_type for field in schema if field.name not in leaves}
    # Item indices in runs, small counts and ranks shrink cheaply; weights, candidates and times do not.
    compression = {name: "none" if name in _INCOMPRESSIBLE else "snappy" for name in leaves}
    return pq.ParquetWriter(
        file,
        schema,
        use_dictionary=[name for name, kind in leaves.items() if pa.types.is_dictionary(kind)],
        dictionary_pagesize_limit=_LARGEST_DICTIONARY,
        compression=compression,
        write_statistics=False,
        store_schema=False,
    )


def note_checksum(file: str, crc: int) -> None:
    _written[file] = crc


def part_files(path: str) -> list[str]:
    parts = [f"{path}/{name}" for name in file_system(path).names(path) if not name.startswith(("_", "."))]
    if not parts:
        raise RecsysError(f"The table {path} is missing.")
    return parts


def local_files(path: str) -> list[Path]:
    """The table's files on the local disk; remote ones are fetched once."""
    return [_local_file(part) for part in part_files(path)]


def _local_file(part: str) -> Path:
    if is_local(part):
        return Path(part)
    if part not in _downloads:
        target = scratch_path(".parquet")
        file_system(part).download(part, target)
        _downloads[part] = target
    return _downloads[part]


def footers(path: str) -> Iterator[pq.FileMetaData]:
    files = file_system(path)
    for part in part_files(path):
        with files.open(part) as stream:
            yield pq.read_metadata(stream)


def read_schema(path: str) -> pa.Schema:
    return next(footers(path)).schema.to_arrow_schema().remove_metadata()


def count_rows(path: str) -> int:
    return sum(footer.num_rows for footer in footers(path))


def scan(path: str, columns: Sequence[str] | None = None, encoded: bool = False) -> Iterator[pa.RecordBatch]:
    """Stream a table through this process. With `encoded`, text that is stored as a dictionary arrives as one."""
    batches = (batch for file in local_files(path) for batch in scan_file(file, columns, BATCH_ROWS, encoded))
    # The next batch is decoded while the caller works on this one.
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = reader.submit(next, batches, None)
            yield batch


def scan_file(
    file: Path, columns: Sequence[str] | None, rows: int, encoded: bool, groups: Sequence[int] = ()
) -> Iterator[pa.RecordBatch]:
    footer = pq.read_metadata(file)
    chunks = map(footer.row_group(0).column, range(footer.num_columns)) if encoded and footer.num_row_groups else []
    dictionaries = [chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page]
    options: dict[str, Any] = {"pre_buffer": False, "read_dictionary": dictionaries, "page_checksum_verification": True}
    options["coerce_int96_timestamp_unit"] = "us"
    with pq.ParquetFile(file, metadata=footer, **options) as parquet:
        for group in groups or range(parquet.num_row_groups):
            yield from parquet.iter_batches(rows, [group], columns and list(columns))


def decoded(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if isinstance(values, pa.DictionaryArray) else values


def read_arrow(path: str, columns: Sequence[str] | None = None) -> pa.Table:
    """A whole table. Only for those with about a row per item."""
    tables = [pq.ParquetFile(file).read(columns and list(columns)) for file in local_files(path)]
    return pa.concat_tables(tables, promote_options="default").combine_chunks()


def rows_with(path: str, column: str, wanted: pa.Array) -> pa.Table:
    """The rows whose `column` is among `wanted`."""

    def is_wanted(values: pa.Array) -> pa.Array:
        is_encoded = isinstance(values, pa.DictionaryArray)
        return is_wanted(values.dictionary).take(values.indices) if is_encoded else pc.is_in(values, wanted)

    schema, batches = read_schema(path), scan(path, encoded=True) if len(wanted) else []
    found = [pa.table(batch.filter(is_wanted(batch[column])).cast(schema)) for batch in batches]
    return pa.concat_tables([schema.empty_table(), *found])


def checksum_as_written(path: str) -> str:
    """Changes with any byte of the table, and with any file added or lost."""
    return _checksum(path, _written)


def checksum_as_stored(path: str) -> str:
    """The checksum of what the storage returns now, and not of a copy that was fetched earlier."""
    for part in part_files(path):
        if copy := _downloads.pop(part, None):
            copy.unlink()
    return _checksum(path, {})


def _checksum(path: str, known: Mapping[str, int]) -> str:
    with ThreadPoolExecutor(4) as pool:
        sums = list(
            pool.map(lambda part: known[part] if part in known else crc_of(_local_file(part)), part_files(path))
        )
    return f"{len(sums)}:{zlib.crc32(repr(sums).encode()):08x}"


def crc_of(file: Path) -> int:
    crc = 0
    with file.open("rb") as stream:
        while chunk := stream.read(1 << 20):
            crc = zlib.crc32(chunk, crc)
    return crc
