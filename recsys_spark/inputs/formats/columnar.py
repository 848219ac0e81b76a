"""Inputs that carry their own types: Parquet, ORC, Delta and catalog tables."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from delta.tables import DeltaTable
from pyarrow import orc
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import (
    DataType,
    DecimalType,
    IntegerType,
    LongType,
    ShortType,
    StructField,
    StructType,
    TimestampType,
)

from recsys_spark.errors import InputError
from recsys_spark.inputs import limits
from recsys_spark.inputs.ids import LONGEST_ID
from recsys_spark.inputs.sources import Source
from recsys_spark.inputs.table import SAMPLE_ROWS, SOURCE, Reader, Table, as_table, column_named, load_files, reading
from recsys_spark.inputs.text_files import for_each, open_bytes
from recsys_spark.storage.files import spark_path

_UNSIGNED = {"uint8": ShortType(), "uint16": IntegerType(), "uint32": LongType(), "uint64": DecimalType(20, 0)}
_BYTES_PER_GROUP, _BYTES_PER_ROW = 256 << 20, 64 << 10
_NANOS_AS_LONG = {"spark.sql.legacy.parquet.nanosAsLong": "true"}


def read_parquet(reader: Reader, sources: Sequence[Source]) -> list[Table]:
    """The footers give the schemas, so that no Spark job has to."""
    return [_scan_parquet(reader.spark, group, schema) for schema, group in _group(sources, "Parquet", _parquet_schema)]


def read_orc(reader: Reader, sources: Sequence[Source]) -> list[Table]:
    tables = []
    for _, group in _group(sources, "ORC", lambda stream, _path: orc.ORCFile(stream).schema):
        with reading(group[0].path):
            rows = load_files(reader.spark.read.format("orc"), group)
        tables.append(as_table(rows, rows.drop(SOURCE).schema, group))
    return tables


def read_whole_tables(reader: Reader, sources: Sequence[Source]) -> list[Table]:
    frames = {source: load_table(reader.spark, source) for source in sources}
    return [as_table(rows.withColumn(SOURCE, F.lit(one.number)), rows.schema, [one]) for one, rows in frames.items()]


def table_version(spark: SparkSession, source: Source) -> str | None:
    """A Delta table's id and version. None means that a change could not be noticed."""
    load_table(spark, source)  # Turns a missing table into a message.
    if not has_delta(spark):
        return None
    if source.format == "delta":
        table = DeltaTable.forPath(spark, spark_path(source.path))
    else:
        try:
            table = DeltaTable.forName(spark, source.path.removeprefix("table:"))
        except AnalysisException:
            return None
    return f"{table.detail().collect()[0]['id']}@{table.history(1).collect()[0]['version']}"


def has_delta(spark: SparkSession) -> bool:
    return "Delta" in str(spark.conf.get("spark.sql.extensions", ""))


def load_table(spark: SparkSession, source: Source) -> DataFrame:
    try:
        with reading(source.path):
            if source.format == "table":
                return spark.table(source.path.removeprefix("table:"))
            return spark.read.format("delta").load(spark_path(source.path))
    except InputError:
        if source.format == "table" or has_delta(spark):
            raise
        raise InputError(
            f'{source.path} is a Delta table, but Spark was started without Delta. Set format = "delta"; '
            "under spark-submit, add Delta's package, extension and catalog."
        ) from None


def _group(
    sources: Sequence[Source], kind: str, read_schema: Callable[[Any, str], pa.Schema]
) -> list[tuple[pa.Schema, list[Source]]]:
    def peek(source: Source) -> pa.Schema:
        with open_bytes(source.path) as stream:
            try:
                schema = read_schema(stream, source.path).remove_metadata()
            except (pa.ArrowException, OSError) as error:
                if re.search("deep|depth|recursion", str(error), re.IGNORECASE):
                    raise limits.nested_too_deep(source.path) from None
                raise InputError(f"{source.path} is not a whole {kind} file. Is it still being written?") from None
        kinds = schema.types
        for _ in range(limits.DEEPEST_NESTING + 1):
            kinds = [outer.field(n).type for outer in kinds for n in range(outer.num_fields)]
        if kinds:
            raise limits.nested_too_deep(source.path)
        return schema

    groups: dict[pa.Schema, list[Source]] = defaultdict(list)
    for source, schema in zip(sources, for_each(peek, sources), strict=True):
        groups[schema].append(source)
    return list(groups.items())


def _parquet_schema(stream: Any, path: str) -> pa.Schema:
    file = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        # Spark would hold the value several times over before it could measure it.
        if group.total_byte_size > max(group.num_rows * _BYTES_PER_ROW, _BYTES_PER_GROUP):
            raise limits.past_limit(
                path,
                f"a group of rows takes over {_BYTES_PER_GROUP >> 20} MiB, and over {_BYTES_PER_ROW >> 10} KiB a row",
            )
    # Arrow shows INT96 times as having no zone, but they are instants.
    instants = {column.path for column in file.schema if column.physical_type == "INT96"}
    return pa.schema(
        (field.name, pa.timestamp("us", "UTC") if field.name in instants else field.type) for field in file.schema_arrow
    )


def _scan_parquet(spark: SparkSession, sources: Sequence[Source], arrow: pa.Schema) -> Table:
    path = sources[0].path
    nanos = [field for field in arrow if pa.types.is_timestamp(field.type) and field.type.unit == "ns"]
    schema = StructType()
    for field in arrow:
        # A type that Spark lacks, such as a time of day, should not keep the other columns from being read.
        with suppress(TypeError):
            schema.add(StructField(field.name, LongType() if field in nanos else _spark_type(field.type)))
    with reading(path):
        rows = load_files(spark.read.format("parquet").schema(schema), sources)
    for field in nanos:
        instant = F.timestamp_micros(F.call_function("div", column_named(field.name), F.lit(1000)))
        # With no zone, the number is a wall-clock time, which is meant in the zone that the reading runs in.
        local = F.to_utc_timestamp(instant, str(spark.conf.get("spark.sql.session.timeZone")))
        rows = rows.withColumn(field.name, instant if field.type.tz else local)
    table = as_table(rows, rows.drop(SOURCE).schema, sources)
    names = dict(zip(sorted({one.top for one in table.fields}), schema.names, strict=True))

    @cache
    def peek(position: int) -> list[str | None] | None:
        if position not in names:
            return None
        with open_bytes(path) as stream:
            batch = next(pq.ParquetFile(stream).iter_batches(SAMPLE_ROWS, columns=[names[position]]), None)
        if batch is None:
            return []
        values = batch.column(0)
        if pa.types.is_string(values.type):
            values = pc.utf8_slice_codeunits(values, 0, LONGEST_ID + 1)
        is_time = pa.types.is_temporal(values.type)
        return [
            value if value is None else str(value)
            for value in (values.cast(pa.string()) if is_time else values).to_pylist()
        ]

    return replace(table, peek=peek, properties=dict(_NANOS_AS_LONG) if nanos else {})


def _spark_type(arrow: pa.DataType) -> DataType:
    if pa.types.is_time(arrow):
        raise TypeError(arrow)
    if pa.types.is_null(arrow):
        return IntegerType()  # As Parquet stores a column that holds nothing.
    if pa.types.is_timestamp(arrow) and arrow.tz:
        return TimestampType()
    return _UNSIGNED.get(str(arrow)) or from_arrow_type(arrow, prefer_timestamp_ntz=True)
