"""A year of nightly files, stored one by one or all at once.

    python benchmarks/nights.py FILES FOLDER WAREHOUSE

stores each file of FILES by itself, moving it to FOLDER. It is a night's ingest, without the histories.
"""

import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

NIGHTS, TIMED_NIGHTS = 365, 4


def split_by_time(log: Path, folder: Path) -> list[Path]:
    events = pq.read_table(log).sort_by("timestamp")
    folder.mkdir(parents=True)
    files = [folder / f"night-{night:03d}.parquet" for night in range(NIGHTS + TIMED_NIGHTS)]
    for file, rows in zip(files, np.array_split(np.arange(len(events)), len(files)), strict=True):
        pq.write_table(events.slice(rows[0], len(rows)), file)
    return files


def store_one_by_one(files: Path, folder: Path, root: str) -> None:
    from recsys_spark.inputs.sources import list_input
    from recsys_spark.nightly.job import Job
    from recsys_spark.warehouse.ingest import ingest
    from recsys_spark.warehouse.store import Warehouse

    with closing(Job(Warehouse(root), {})) as job:
        for file in sorted(files.iterdir())[:NIGHTS]:
            file.rename(folder / file.name)
            ingest(job.workspace, job.warehouse, list_input(str(folder), job.settings.input), job.settings)


if __name__ == "__main__":
    store_one_by_one(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
