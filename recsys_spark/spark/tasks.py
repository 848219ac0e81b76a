"""Running Arrow functions as Spark tasks, and storing what they yield. A laptop and a cluster run the same ones.

There is one fork: who moves the bytes. Tasks read and write the files of a disk or a mount themselves,
which spares the JVM turning columns into rows and back. For Hadoop's file systems the JVM relays them.

A task writes under a new name, and returns it. Only returned files become part of a table, so a task may be tried
again, or twice at once.
"""

import pickle
import shutil
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage import tables
from recsys_spark.storage.files import is_local

Batches = Iterator[pa.RecordBatch]
Result = TypeVar("Result")
_ROWS_PER_BATCH = 1 << 18
_BYTES_PER_BATCH = 64 << 20
_ROWS_PER_TASK = 2_500_000
_USERS_PER_TASK = 250_000
_LEAST_ROWS_PER_TASK = 5_000


@dataclass(frozen=True)
class Scan:
    """Rows for tasks. `read` turns the batches that a task gets from `frame` into those of its share of the rows."""

    frame: DataFrame
    read: Callable[[Batches], Batches]

    @staticmethod
    def of_frame(frame: DataFrame) -> "Scan":
        return Scan(frame, _in_large_batches)

    @staticmethod
    def of_tasks(workspace: Workspace, tasks: Sequence[Any], work: Callable[[Any], Iterator[Any]]) -> "Scan":
        """What `work` yields, with a task for each of `tasks`."""

        def read(batches: Batches) -> Batches:
            for number in (number for batch in batches for number in batch["id"].to_pylist()):
                yield from work(tasks[number])

        return Scan(workspace.spark.range(len(tasks), numPartitions=max(len(tasks), 1)), read)

    @staticmethod
    def of_tables(
        workspace: Workspace,
        paths: Sequence[str],
        columns: Sequence[str],
        encoded: bool = False,
        rows_per_task: int = _ROWS_PER_TASK,
    ) -> "Scan":
        """Tables of one schema. `encoded` is as in `tables.scan`."""
        if not all(map(is_local, paths)):
            return Scan.of_frame(tables.read_frame(workspace.spark, *paths).select(*columns))
        files = [file for path in paths for file in tables.local_files(path)]

        def read(share: list[tuple[Path, int]]) -> Batches:
            for file, group in share:
                yield from tables.scan_file(file, columns, _ROWS_PER_BATCH, encoded, [group])

        return Scan.of_tasks(workspace, row_group_shares(workspace, files, rows_per_task), read)


def row_group_shares(
    workspace: Workspace, files: Sequence[Path], rows_per_task: int = _ROWS_PER_TASK
) -> list[list[tuple[Path, int]]]:
    """For each task, its row groups of these Parquet files. There is always a task."""
    footers = {file: pq.read_metadata(file) for file in files}
    sizes = {
        (file, n): footer.row_group(n).num_rows
        for file, footer in footers.items()
        for n in range(footer.num_row_groups)
    }
    groups, rows = [group for group, size in sizes.items() if size], np.array([size for size in sizes.values() if size])
    bounds = even_bounds(rows, task_count(workspace, int(rows.sum()), rows_per_task)) if groups else [0, 0]
    return [groups[first:last] for first, last in pairwise(bounds)]


def task_count(workspace: Workspace, rows: int, rows_per_task: int) -> int:
    """Sized from the data, since a cluster may still be growing. Small jobs are spread over the cores there are."""
    count = max(-(-rows // rows_per_task), min(workspace.cores, rows // _LEAST_ROWS_PER_TASK), 1)
    return count if count <= workspace.cores else -(-count // workspace.cores) * workspace.cores


def even_bounds(cost: np.ndarray, parts: int) -> list[int]:
    """Edges that cut a sequence into at most `parts` runs of about equal cost."""
    running = np.cumsum(cost)
    parts = min(max(parts, 1), len(cost))
    cuts = np.searchsorted(running - cost / 2, np.arange(1, parts) * (running[-1] / parts))
    return sorted({0, *cuts.tolist(), len(cost)})


def collect(workspace: Workspace, scan: Scan, work: Callable[[Batches], Result]) -> list[Result]:
    """What `work` returns in each task. The results come to the driver, so each must be small."""
    read = scan.read

    def run(batches: Batches) -> Batches:
        yield pa.record_batch({"result": pa.array([pickle.dumps(work(read(batches)))], pa.binary())})

    workspace.has_workers = True
    return [pickle.loads(row[0]) for row in scan.frame.mapInArrow(run, "result binary").collect()]


def write_table(
    workspace: Workspace,
    scan: Scan,
    work: Callable[[Batches], Batches],
    schema: pa.Schema,
    path: str,
    totals: Sequence[str] = (),
) -> dict[str, int]:
    """Store what `work` yields. Its batches also have the integer columns `totals`, which are summed and not stored."""
    if not (is_local(path) and workspace.shares_disk):
        read, whole = scan.read, pa.schema([*schema, *(pa.field(name, pa.int64()) for name in totals)])
        frame = scan.frame.mapInArrow(
            lambda batches: (one.cast(whole) for one in work(read(batches))), from_arrow_schema(whole)
        )
        found = tables.write_frame(frame, path, {name: F.sum(name) for name in totals}, without=totals)
        return {name: found[name] or 0 for name in totals}

    drafts, sums = Path(workspace.temp_table()), Counter(dict.fromkeys(totals, 0))
    for folder in (drafts, Path(path)):
        folder.mkdir(parents=True)
    parts = collect(workspace, scan, partial(_write_part, work, schema, drafts, totals))
    for part in [part for part in parts if part.rows] or parts[:1]:
        target = f"{path}/part-{part.number:05d}.parquet"
        shutil.move(part.draft, target)
        tables.note_checksum(target, part.checksum)
        sums.update(part.totals)
    shutil.rmtree(drafts, ignore_errors=True)
    return dict(sums)


def run_tasks(
    workspace: Workspace, tasks: Sequence[Any], work: Callable[[Any], Batches], schema: pa.Schema, path: str
) -> None:
    """Write a table of all that `work` yields for each of `tasks`."""
    write_table(workspace, Scan.of_tasks(workspace, tasks, work), iter, schema, path)


def map_table(
    workspace: Workspace,
    source: str,
    columns: Sequence[str],
    work: Callable[[Batches], Batches],
    schema: pa.Schema,
    path: str,
    encoded: bool = False,
) -> None:
    """Stream the table `source` through `work`, in large batches."""
    write_table(workspace, Scan.of_tables(workspace, [source], columns, encoded, _USERS_PER_TASK), work, schema, path)


@contextmanager
def workers_starting(workspace: Workspace, prepare: Callable[[], object]) -> Iterator[None]:
    """A Python worker takes seconds to import numba. Let each do so, in `prepare`, while the driver is busy."""
    if workspace.has_workers or workspace.plan == "join":
        yield
        return
    with ThreadPoolExecutor(1) as pool:
        each_core = Scan.of_tasks(workspace, range(workspace.cores), lambda _: iter([prepare()]))
        started = pool.submit(collect, workspace, each_core, list)
        yield
        started.result()


def pick(values: pa.Array, indices: np.ndarray) -> pa.Array:
    """`values[indices]`, without writing each repeated text out."""
    if not pa.types.is_string(values.type):
        return values.take(indices)
    is_used = np.zeros(len(values), bool)
    is_used[indices] = True
    places = np.cumsum(is_used, dtype=np.int32) - 1
    return pa.DictionaryArray.from_arrays(places.take(indices), values.filter(is_used), safe=False)


@dataclass(frozen=True)
class _Part:
    number: int
    draft: Path
    rows: int
    checksum: int
    totals: dict[str, int]


def _write_part(
    work: Callable[[Batches], Batches], schema: pa.Schema, drafts: Path, totals: Sequence[str], batches: Batches
) -> _Part:
    draft, writer, rows, sums = drafts / f"part-{uuid.uuid4().hex}.parquet", None, 0, Counter[str]()
    for batch in filter(len, work(batches)):
        sums.update({name: pc.sum(batch[name]).as_py() for name in totals})
        stored = batch.select(schema.names)
        writer = writer or tables.part_writer(draft, stored.schema)
        stored = stored if stored.schema == writer.schema else stored.cast(writer.schema)
        writer.write_batch(stored, len(stored))
        rows += len(stored)
    (writer or tables.part_writer(draft, schema)).close()
    context = TaskContext.get()
    assert context
    return _Part(context.partitionId(), draft, rows, tables.crc_of(draft), sums)


def _in_large_batches(batches: Batches) -> Batches:
    """Spark's batches are too small to repay looking their ids up in a large dictionary."""
    waiting: list[pa.RecordBatch] = []
    for batch in batches:
        waiting.append(batch)
        if sum(map(len, waiting)) >= _ROWS_PER_BATCH or sum(part.nbytes for part in waiting) >= _BYTES_PER_BATCH:
            yield from pa.Table.from_batches(waiting).combine_chunks().to_batches()
            waiting = []
    if waiting:
        yield from pa.Table.from_batches(waiting).combine_chunks().to_batches()
