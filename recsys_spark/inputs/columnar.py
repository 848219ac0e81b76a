"""Inputs that carry their own types: Parquet, ORC, Delta and catalog tables."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import Column, DataFrame, SparkSession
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
from recsys_spark.inputs.sources import Source
from recsys_spark.inputs.table import FAULT, SOURCE, Table, cell, load_files, reading
from recsys_spark.inputs.text_files import for_each, open_bytes
from recsys_spark.storage.files import spark_path

_SAMPLE_ROWS = 100
_UNSIGNED = {"uint8": ShortType(), "uint16": IntegerType(), "uint32": LongType(), "uint64": DecimalType(20, 0)}
_NANOS_AS_LONG = {"spark.sql.legacy.parquet.nanosAsLong": "true"}


def read_parquet(spark: SparkSession, sources: Sequence[Source], positions: list[int]) -> list[Table]:
    """The footers give the schemas, so that no Spark job has to."""
    schemas = _group(sources, positions, "Parquet", _parquet_schema)
    return [_scan_parquet(spark, sources, group, schema) for schema, group in schemas]


def read_orc(spark: SparkSession, sources: Sequence[Source], positions: list[int]) -> list[Table]:
    from pyarrow import orc

    tables = []
    for _, group in _group(sources, positions, "ORC", lambda stream: orc.ORCFile(stream).schema):
        path = sources[group[0]].path
        with reading(path):
            rows = load_files(spark.read.format("orc"), sources, group)
        tables.append(by_position(rows, rows.drop(SOURCE).schema, path))
    return tables


def read_table(spark: SparkSession, source: Source, position: int) -> Table:
    rows = load_table(spark, source)
    return by_position(rows.withColumn(SOURCE, F.lit(position)), rows.schema, source.path)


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


def fields_of(schema: StructType, above: tuple[str, ...] = ()) -> list[tuple[tuple[str, ...], DataType]]:
    """The path and type of every column, and of every field nested in one."""
    fields = []
    for field in schema:
        fields.append(((*above, field.name), field.dataType))
        if isinstance(field.dataType, StructType):
            fields += fields_of(field.dataType, (*above, field.name))
    return fields


def by_position(
    rows: DataFrame, schema: StructType, path: str, fault: Column | None = None, numbers: frozenset[int] = frozenset()
) -> Table:
    paths = [steps for steps, _ in fields_of(schema)]
    cells = [column_named(*steps).alias(cell(position)) for position, steps in enumerate(paths)]
    frame = rows.select(SOURCE, (F.lit(None).cast("string") if fault is None else fault).alias(FAULT), *cells)

    def sample(position: int) -> list[str]:
        return [row[0] for row in frame.select(cell(position)).dropna().take(_SAMPLE_ROWS)]

    nested = frozenset(position for position, steps in enumerate(paths) if len(steps) > 1)
    return Table(frame, [".".join(steps).strip() for steps in paths], path, sample, numbers=numbers, nested=nested)


def column_named(name: str, *fields: str) -> Column:
    """A column whose name may hold dots or backticks, or a field inside it."""
    column = F.col("`{}`".format(name.replace("`", "``")))
    for field in fields:
        column = column.getField(field)
    return column


def _group(
    sources: Sequence[Source], positions: list[int], kind: str, read_schema: Callable[[Any], pa.Schema]
) -> list[tuple[pa.Schema, list[int]]]:
    def peek(source: Source) -> pa.Schema:
        with open_bytes(source.path) as stream:
            try:
                return read_schema(stream).remove_metadata()
            except (pa.ArrowException, OSError):
                raise InputError(f"{source.path} is not a whole {kind} file. Is it still being written?") from None

    groups: dict[pa.Schema, list[int]] = defaultdict(list)
    for position, schema in zip(positions, for_each(peek, [sources[n] for n in positions]), strict=True):
        groups[schema].append(position)
    return list(groups.items())


def _parquet_schema(stream: Any) -> pa.Schema:
    file = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
    # Arrow shows INT96 times as having no zone, but they are instants.
    instants = {column.path for column in file.schema if column.physical_type == "INT96"}
    return pa.schema(
        (field.name, pa.timestamp("us", "UTC") if field.name in instants else field.type) for field in file.schema_arrow
    )


def _scan_parquet(spark: SparkSession, sources: Sequence[Source], positions: list[int], arrow: pa.Schema) -> Table:
    path = sources[positions[0]].path
    nanos = [field for field in arrow if pa.types.is_timestamp(field.type) and field.type.unit == "ns"]
    schema = StructType()
    for field in arrow:
        # A type that Spark lacks, such as a time of day, should not keep the other columns from being read.
        with suppress(TypeError):
            schema.add(StructField(field.name, LongType() if field in nanos else _spark_type(field.type)))
    with reading(path):
        rows = load_files(spark.read.format("parquet").schema(schema), sources, positions)
    for field in nanos:
        instant = F.timestamp_micros(F.call_function("div", column_named(field.name), F.lit(1000)))
        # With no zone, the number is a wall-clock time, which is meant in the zone that the reading runs in.
        local = F.to_utc_timestamp(instant, str(spark.conf.get("spark.sql.session.timeZone")))
        rows = rows.withColumn(field.name, instant if field.type.tz else local)
    table = by_position(rows, schema, path)

    def sample(position: int) -> list[str]:
        if position in table.nested:
            return table.sample(position)
        name = fields_of(schema)[position][0][0]
        with open_bytes(path) as stream:
            batch = next(pq.ParquetFile(stream).iter_batches(_SAMPLE_ROWS, columns=[name]), None)
            return [] if batch is None else batch.column(0).drop_null().to_pylist()

    return replace(table, sample=sample, properties=dict(_NANOS_AS_LONG) if nanos else {})


def _spark_type(arrow: pa.DataType) -> DataType:
    if pa.types.is_time(arrow):
        raise TypeError(arrow)
    if pa.types.is_null(arrow):
        return IntegerType()  # As Parquet stores a column that holds nothing.
    if pa.types.is_timestamp(arrow) and arrow.tz:
        return TimestampType()
    return _UNSIGNED.get(str(arrow)) or from_arrow_type(arrow, prefer_timestamp_ntz=True)
