"""Running Arrow functions as Spark tasks. A laptop and a cluster run the same ones."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from recsys_spark.errors import RecsysError
from recsys_spark.spark import host_cache, transport
from recsys_spark.spark.frames import read_frame
from recsys_spark.spark.progress import job_name
from recsys_spark.spark.session import sql_properties
from recsys_spark.spark.sizing import shares
from recsys_spark.storage import buckets, stores, tables
from recsys_spark.storage.tables import RowGroup

if TYPE_CHECKING:
    from recsys_spark.spark.workspace import Workspace

Batches = Iterator[pa.RecordBatch]
Result = TypeVar("Result")
_BYTES_PER_BATCH = 64 << 20
_ROWS_PER_TASK = 2_500_000
_USERS_PER_TASK = 250_000
_RESULTS_PER_MERGE = 6
_RESULT = StructType().add("result", "binary")


@dataclass(frozen=True)
class Scan:
    """Rows for tasks. `read` turns the batches that a task gets from `frame` into those of its share of the rows."""

    frame: DataFrame
    read: Callable[[Batches], Iterator[Any]]
    partitions: int = 0  # If that is known.
    part_names: Sequence[str] = ()  # Of the file that each task writes, if not its number.
    properties: Mapping[str, str] = field(default_factory=dict)  # For the session, while the tasks run.

    @staticmethod
    def of_frame(frame: DataFrame) -> Scan:
        return Scan(frame, _in_large_batches)

    @staticmethod
    def of_tasks(
        workspace: Workspace,
        tasks: Sequence[Any],
        work: Callable[[Any], Iterator[Any]],
        shared_files: Sequence[str] = (),
        files_of: Callable[[Any], Sequence[str]] = lambda _: (),
    ) -> Scan:
        """What `work` yields, with a task for each of `tasks`. Each may open `shared_files`, and its own."""
        own_files = list(map(files_of, tasks))
        frame, partitions = transport.task_frame(workspace, own_files, shared_files)

        def read(batches: Batches) -> Batches:
            """The files are received at once, and not only when the first batch is asked for."""
            return (batch for number in transport.receive(batches) for batch in work(tasks[number]))

        properties = transport.RELAY_PROPERTIES if "content" in frame.columns else {}
        return Scan(frame, read, partitions, properties=properties)

    @staticmethod
    def of_groups(
        workspace: Workspace,
        runs: Sequence[Sequence[RowGroup]],
        work: Callable[[Sequence[RowGroup]], Iterator[Any]],
        shared_files: Sequence[str] = (),
    ) -> Scan:
        """A task for each run of row groups."""
        return Scan.of_tasks(workspace, runs, work, shared_files, tables.files_of)

    @staticmethod
    def of_tables(workspace: Workspace, paths: Sequence[str], columns: Sequence[str], encoded: bool = False) -> Scan:
        """Tables of one schema. `encoded` is as in `tables.scan_groups`."""
        groups = tables.row_groups(*paths)
        if transport.is_too_large(groups):
            return Scan.of_frame(read_frame(workspace.spark, *paths).select(*columns))
        runs = shares(workspace.cores, groups, [group.rows for group in groups], _ROWS_PER_TASK)
        return Scan.of_groups(workspace, runs, partial(tables.scan_groups, columns=columns, encoded=encoded))

    @staticmethod
    def of_users(
        workspace: Workspace, path: str, columns: Sequence[str], encoded: bool = False, shared_files: Sequence[str] = ()
    ) -> Scan:
        """A table with a row per user. If it is bucketed, so is the table that the tasks write."""
        groups, read = tables.row_groups(path), partial(tables.scan_groups, columns=columns, encoded=encoded)
        files = {file: list(own) for file, own in groupby(groups, attrgetter("file"))}
        names = [buckets.part_name(*found) for found in map(buckets.bucket_in_name, files) if found]
        if files and len(names) == len(files):
            return replace(Scan.of_groups(workspace, list(files.values()), read, shared_files), part_names=names)
        runs = shares(workspace.cores, groups, [group.rows for group in groups], _USERS_PER_TASK)
        return Scan.of_groups(workspace, runs, read, shared_files)


def launch(workspace: Workspace, frame: DataFrame, function: Callable[[Batches], Batches], schema: Any) -> DataFrame:
    """The one way in which Python runs on the executors. It needs no RDD or SparkContext."""
    reachable, released = dict(stores.reachable), tuple(workspace.released)
    cache = host_cache.folder() if workspace.is_local else None

    def run(batches: Batches) -> Batches:
        stores.reachable = reachable
        host_cache.use_folder(cache)
        host_cache.evict(released)
        try:
            yield from function(batches)
        finally:
            transport.discard()

    workspace.has_workers = True
    return frame.mapInArrow(run, schema)


def collect(workspace: Workspace, scan: Scan, work: Callable[[Batches], Result]) -> list[Result]:
    """What `work` returns in each task. The results come to the driver, so each must be small."""
    with sql_properties(workspace.spark, scan.properties):
        return [_unpickled(row[0]) for row in _results(workspace, scan, work).collect()]


def reduce(
    workspace: Workspace, scan: Scan, work: Callable[[Batches], Result], merge: Callable[[list[Result]], Result]
) -> Result:
    """Merge what `work` returns. The results of many tasks are merged in a tree of tasks, and the driver gets one."""

    def merged(batches: Batches) -> list[Result]:
        found = [result for batch in batches for cell in batch["result"] for result in _unpickled(cell.as_buffer())]
        return [merge(found)] if found else []

    results, count = _results(workspace, scan, lambda batches: [work(batches)]), scan.partitions
    while count > (1 if scan.partitions > _RESULTS_PER_MERGE else _RESULTS_PER_MERGE):
        count = -(-count // _RESULTS_PER_MERGE)
        results = _results(workspace, Scan(results.repartition(count), iter), merged)
    with sql_properties(workspace.spark, scan.properties):
        return merge([result for row in results.collect() for result in _unpickled(row[0])])


def on_each_core(workspace: Workspace, work: Callable[[], object]) -> None:
    """As far as Spark spreads the tasks, which it does not promise."""
    collect(workspace, Scan.of_tasks(workspace, range(workspace.cores), lambda _: iter([work()])), list)


@contextmanager
def workers_starting(workspace: Workspace, prepare: Callable[[], object]) -> Iterator[None]:
    """A Python worker takes seconds to import numba. Let each do so, in `prepare`, while the driver is busy."""
    if workspace.has_workers or workspace.plan == "join":
        yield
        return

    def start() -> None:
        with job_name("start workers"):
            on_each_core(workspace, prepare)

    with ThreadPoolExecutor(1) as pool:
        started = pool.submit(start)
        yield
        started.result()


def task_number() -> int:
    context = TaskContext.get()
    assert context
    return context.partitionId()


def _results(workspace: Workspace, scan: Scan, work: Callable[[Batches], Any]) -> DataFrame:
    read = scan.read

    def run(batches: Batches) -> Batches:
        try:
            result = work(read(batches))
        except RecsysError as error:
            # Trying again would not help, and the driver must raise it as it is.
            result = error
            for _ in batches:
                pass
        yield pa.record_batch({"result": pa.array([pickle.dumps(result, pickle.HIGHEST_PROTOCOL)], pa.binary())})

    return launch(workspace, scan.frame, run, _RESULT)


def _unpickled(cell: Any) -> Any:
    result = pickle.loads(cell)
    if isinstance(result, RecsysError):
        raise result
    return result


def _in_large_batches(batches: Batches) -> Batches:
    """Spark's batches are too small to repay looking their ids up in a large dictionary."""
    waiting: list[pa.RecordBatch] = []
    for batch in batches:
        waiting.append(batch)
        if sum(map(len, waiting)) >= tables.BATCH_ROWS or sum(part.nbytes for part in waiting) >= _BYTES_PER_BATCH:
            yield from pa.Table.from_batches(waiting).combine_chunks().to_batches()
            waiting = []
    if waiting:
        yield from pa.Table.from_batches(waiting).combine_chunks().to_batches()
