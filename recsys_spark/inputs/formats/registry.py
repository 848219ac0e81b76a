"""Sources of any formats, as a few tables of raw cells."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from recsys_spark.errors import InputError
from recsys_spark.inputs.columns import plain
from recsys_spark.inputs.formats.columnar import read_orc, read_parquet, read_whole_tables
from recsys_spark.inputs.formats.delimited import read_delimited
from recsys_spark.inputs.formats.json_files import read_json
from recsys_spark.inputs.settings import TextFormat
from recsys_spark.inputs.sources import Source
from recsys_spark.inputs.table import SOURCE, Field, Reader, Table, cell
from recsys_spark.inputs.text_files import codec_name
from recsys_spark.storage.files import is_local

READERS: dict[str, Callable[[Reader, Sequence[Source]], list[Table]]] = {
    "csv": read_delimited,
    "json": read_json,
    "parquet": read_parquet,
    "orc": read_orc,
    "delta": read_whole_tables,
    "table": read_whole_tables,
}
_FORMATS_OF_SETTING = {"separator": ["csv"], "quoting": ["csv"], "columns": ["csv"], "encoding": ["csv", "json"]}
_SPARK_CHARSETS = ("utf-8", "us-ascii", "iso-8859-1", "utf-16", "utf-16le", "utf-16be", "utf-32")


def planning_properties(sources: Sequence[Source], text_format: TextFormat, time_zone: str) -> dict[str, str]:
    """SQL properties for building the frames. Spark binds the zone into each expression as it is analysed."""
    properties = {"spark.sql.session.timeZone": time_zone, **scan_properties([], text_format)}
    if all(is_local(source.path) for source in sources):
        # Past 32 paths, Spark would start a job with one task for each, only to learn their sizes.
        properties["spark.sql.sources.parallelPartitionDiscovery.threshold"] = str(len(sources) + 32)
    return properties


def scan_properties(tables: Sequence[Table], text_format: TextFormat) -> dict[str, str]:
    """SQL properties that must be in force while the tables are read."""
    is_usual = codec_name(text_format.encoding) in _SPARK_CHARSETS
    charsets = {} if is_usual else {"spark.sql.legacy.javaCharsets": "true"}
    return charsets | {key: setting for table in tables for key, setting in table.properties.items()}


def refuse_unused_format(sources: Sequence[Source], text_format: TextFormat, setting: str) -> None:
    for name, formats in _FORMATS_OF_SETTING.items():
        is_given = getattr(text_format, name) != TextFormat.model_fields[name].default
        if is_given and not any(source.format in formats for source in sources):
            raise InputError(
                f"{setting}.{name} is for {' and '.join(formats).upper()} files, and this input has none. "
                "Remove the setting."
            )


def read_tables(reader: Reader, sources: Sequence[Source]) -> list[Table]:
    """Empty files are left out."""
    groups: dict[tuple[str, tuple[str, ...]], list[Source]] = defaultdict(list)
    for source in sources:
        groups[source.format, tuple(name for name, _ in source.partitions)].append(source)
    tables = []
    for (kind, partition_names), group in groups.items():
        finder = replace(reader.finder, partitions=partition_names)
        for table in READERS[kind](replace(reader, finder=finder), group):
            for name in partition_names:
                table = _with_partition(table, name)
            tables.append(table)
    return tables


def _with_partition(table: Table, name: str) -> Table:
    """Add the column that folders such as `day=2026-01-31` stand for, unless the files have it themselves."""
    if plain(name) in map(plain, table.names):
        return table
    values = {source.number: dict(source.partitions)[name] for source in table.sources}
    first, added = min(values), len(table.fields)
    by_number = "\0".join(values.get(number) or "" for number in range(first, max(values) + 1))
    value = F.get(F.split(F.lit(by_number), "\0"), F.col(SOURCE) - first)
    return replace(
        table,
        frame=table.frame.withColumn(cell(added), F.nullif(value, F.lit(""))),
        fields=[*table.fields, Field(name, StringType(), added)],
        peek=lambda position: list(values.values()) if position == added else table.peek(position),
    )
