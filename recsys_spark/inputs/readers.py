"""Sources of any formats, as a few tables of raw cells."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from recsys_spark.inputs.columnar import read_orc, read_parquet, read_table
from recsys_spark.inputs.delimited import read_delimited
from recsys_spark.inputs.json_files import read_json
from recsys_spark.inputs.names import Wanted, plain
from recsys_spark.inputs.settings import TextFormat
from recsys_spark.inputs.sources import Source
from recsys_spark.inputs.table import SOURCE, Table, cell
from recsys_spark.inputs.text_files import codec_name
from recsys_spark.storage.files import is_local

_SPARK_CHARSETS = ("utf-8", "us-ascii", "iso-8859-1", "utf-16", "utf-16le", "utf-16be", "utf-32")


def charset_properties(text_format: TextFormat) -> dict[str, str]:
    return {} if codec_name(text_format.encoding) in _SPARK_CHARSETS else {"spark.sql.legacy.javaCharsets": "true"}


def planning_properties(sources: Sequence[Source], text_format: TextFormat, time_zone: str) -> dict[str, str]:
    """SQL properties for building the frames. Spark binds the zone into each expression as it is analysed."""
    properties = {"spark.sql.session.timeZone": time_zone, **charset_properties(text_format)}
    if all(is_local(source.path) for source in sources):
        # Past 32 paths, Spark would start a job with one task for each, only to learn their sizes.
        properties["spark.sql.sources.parallelPartitionDiscovery.threshold"] = str(len(sources) + 32)
    return properties


def read_tables(spark: SparkSession, sources: Sequence[Source], text_format: TextFormat, wanted: Wanted) -> list[Table]:
    """Empty files are left out."""
    tables = []
    groups: dict[tuple[str, tuple[str, ...]], list[int]] = defaultdict(list)
    for position, source in enumerate(sources):
        if source.is_table:
            tables.append(read_table(spark, source, position))
        else:
            groups[source.format, tuple(name for name, _ in source.partitions)].append(position)
    for (kind, partition_names), positions in groups.items():
        if kind in ("csv", "json"):
            found = (read_delimited if kind == "csv" else read_json)(spark, sources, positions, text_format, wanted)
        else:
            found = (read_parquet if kind == "parquet" else read_orc)(spark, sources, positions)
        for table in found:
            for name in partition_names:
                table = _with_partition(table, name, sources)
            tables.append(table)
    return tables


def _with_partition(table: Table, name: str, sources: Sequence[Source]) -> Table:
    """Add the column that folders such as `day=2026-01-31` stand for, unless the files have it themselves."""
    if plain(name) in map(plain, table.names):
        return table
    values = [dict(source.partitions).get(name) or "" for source in sources]
    added = len(table.names)
    value = F.get(F.split(F.lit("\0".join(values)), "\0"), F.col(SOURCE))

    def sample(position: int) -> list[str]:
        return values if position == added else table.sample(position)

    frame = table.frame.withColumn(cell(added), F.nullif(value, F.lit("")))
    return replace(table, frame=frame, names=[*table.names, name], sample=sample)
