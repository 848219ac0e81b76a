"""The cost of parsing and checking a log, against a plain Spark copy of it to Parquet.

    python benchmarks/csv_ingest.py PARQUET_LOG --rows 20000000

The log's first rows are saved in each of these forms, which is then copied and ingested in turn:

    csv          ISO times
    flawed-csv   epoch seconds, and a blank item in every thousandth row
    slashed-csv  times such as 2026/01/31 10:00:00, which only the JVM parses
    parquet
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet
from pyarrow import csv
from pyspark.sql import SparkSession

from recsys_spark.inputs.sources import list_input
from recsys_spark.settings.sections import Settings
from recsys_spark.spark.session import current_session, request_properties
from recsys_spark.spark.workspace import Workspace
from recsys_spark.warehouse import ingest as ingesting
from recsys_spark.warehouse.store import Warehouse

PARQUET_FILES = 4
KINDS = ["csv", "flawed-csv", "slashed-csv", "parquet"]


def save(log: pa.Table, kind: str, folder: Path, quoting: str) -> str:
    folder.mkdir()
    if kind == "flawed-csv":
        is_blank = pa.array(np.arange(len(log)) % 1000 == 999)
        log = log.set_column(1, "item", pc.if_else(is_blank, None, log["item"].combine_chunks()))
    if kind != "parquet":
        times = log["timestamp"].cast(pa.timestamp("s"), safe=False)
        times = times.cast(pa.int64() if kind == "flawed-csv" else pa.string())
        log = log.set_column(2, "timestamp", pc.replace_substring(times, "-", "/") if kind == "slashed-csv" else times)
        csv.write_csv(log, folder / "log.csv", csv.WriteOptions(quoting_style=quoting))
    else:
        size = -(-len(log) // PARQUET_FILES)
        for part in range(PARQUET_FILES):
            pyarrow.parquet.write_table(log.slice(part * size, size), folder / f"part-{part}.parquet")
    return str(folder)


def copy(spark: SparkSession, kind: str, path: str, target: str) -> None:
    spark.read.load(path, kind.rpartition("-")[2], header=True).write.parquet(target, mode="overwrite")


def ingest(spark: SparkSession, path: str, target: str) -> None:
    settings, warehouse = Settings(), Warehouse(tempfile.mkdtemp(dir=Path(target).parent))
    ingesting.ingest(
        Workspace(spark, settings.engine, warehouse.at("temp")), warehouse, list_input(path, settings.input), settings
    )


def seconds(work: Callable[[], None]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log", help="Parquet with the columns user, item and timestamp")
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--formats", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--quoting", choices=["none", "all_valid"], default="none")
    options = parser.parse_args()
    log = pyarrow.dataset.dataset(options.log).head(options.rows, columns=["user", "item", "timestamp"])
    request_properties({"spark.master": "local[2]"})
    spark = current_session()
    spark.sparkContext.setLogLevel("ERROR")
    with tempfile.TemporaryDirectory() as scratch:
        target = f"{scratch}/out"
        for kind in options.formats:
            # The first, small round warms the JVM for both.
            for rows in (log.slice(0, len(log) // 20), log):
                path = save(rows, kind, Path(scratch, f"{kind}-{len(rows)}"), options.quoting)
                plain = seconds(partial(copy, spark, kind, path, target))
                ours = seconds(partial(ingest, spark, path, target))
            print(f"{kind}: {len(log):,} rows, copy {plain:.1f} s, ingest {ours:.1f} s, ratio {ours / plain:.2f}")


if __name__ == "__main__":
    main()
