"""Reading and writing tables as DataFrames."""

from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.sql import Column, DataFrame, Observation, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from recsys_spark.spark.session import sql_properties
from recsys_spark.storage import tables
from recsys_spark.storage.files import spark_path, spark_pattern

_LABELS = ("event", "segment", "rejected", "source")
_ROW_GROUP_BYTES = 32 << 20
_ROWS_PER_FILE = 2_000_000


def read_frame(spark: SparkSession, *paths: str) -> DataFrame:
    """Tables of one schema."""
    # Spark would run a job to learn the schema.
    schema = from_arrow_schema(tables.read_schema(paths[0]), prefer_timestamp_ntz=True)
    return spark.read.schema(schema).parquet(*map(spark_pattern, paths))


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
    observation = Observation()
    if metrics:
        frame = frame.observe(observation, *[metric.alias(name) for name, metric in metrics.items()])
    options = {f"parquet.column.statistics.enabled#{name}": "false" for name in unindexed}
    # With many distinct ids, building dictionaries triples the time of a write.
    options["parquet.enable.dictionary"] = "false"
    options |= {f"parquet.enable.dictionary#{name}": "true" for name in _LABELS}
    # A row group is the least that a task can read, and a file the least that the JVM can bring it.
    options |= {"parquet.block.size": str(_ROW_GROUP_BYTES), "maxRecordsPerFile": str(_ROWS_PER_FILE)}
    with sql_properties(frame.sparkSession, {"spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS"}):
        frame.drop(*without).write.options(**options).parquet(spark_path(path))
    return observation.get if metrics else {}
