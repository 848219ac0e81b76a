"""Running Arrow functions as Spark tasks, and storing what they yield.

When tasks share the driver's disk, they read and write the Parquet files themselves, which spares the JVM turning
columns into rows and back. Anywhere else the same functions run in `mapInArrow`, and Spark does the writing.
"""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema

from recsys_spark.engine.workspace import Workspace
from recsys_spark.storage import tables
from recsys_spark.storage.files import is_local

Batches = Iterator[pa.RecordBatch]
Result = TypeVar("Result")
_USERS_PER_BATCH = 1 << 18
_LARGEST_DICTIONARY = 1 << 28


@contextmanager
def workers_starting(workspace: Workspace, prepare: Callable[[], None]) -> Iterator[None]:
    """A Python worker takes seconds to import numba. Let each do so, in `prepare`, while the driver is busy."""
    if not workspace.is_local:
        yield
        return
    with ThreadPoolExecutor(1) as pool:
        started = pool.submit(call_each, workspace, range(workspace.cores), lambda _: prepare())
        yield
        started.result()


def call_each(workspace: Workspace, tasks: Sequence[Any], work: Callable[[Any], Result]) -> list[Result]:
    return workspace.spark.sparkContext.parallelize(list(tasks), len(tasks)).map(work).collect()


def run_tasks(
    workspace: Workspace, tasks: Sequence[Any], work: Callable[[Any], Batches], schema: pa.Schema, path: str
) -> None:
    """Write a table of all that `work` yields for each of `tasks`."""
    if workspace.is_local and is_local(path):
        Path(path).mkdir(parents=True)
        call_each(
            workspace, list(enumerate(tasks)), lambda task: write_part(work(task[1]), schema, Path(path), task[0])
        )
        return

    def run(batches: Batches) -> Batches:
        for batch in batches:
            for number in batch["id"].to_pylist():
                yield from work(tasks[number])

    map_frame(workspace.spark.range(len(tasks), numPartitions=len(tasks)), run, schema, path)


def map_table(
    workspace: Workspace,
    source: str,
    columns: Sequence[str],
    work: Callable[[Batches], Batches],
    schema: pa.Schema,
    path: str,
    encoded: bool = False,
) -> None:
    """Stream the table `source` through `work`, in large batches. `encoded` is as in `tables.scan`."""
    if workspace.is_local and is_local(path) and is_local(source):
        read = partial(tables.scan_file, columns=columns, rows=_USERS_PER_BATCH, encoded=encoded)
        run_tasks(workspace, tables.local_files(source), lambda file: work(read(file)), schema, path)
    else:
        frame = tables.read_frame(workspace.spark, source).select(*columns)
        map_frame(frame, lambda batches: work(_merge(batches)), schema, path)


def map_frame(frame: DataFrame, work: Callable[[Batches], Batches], schema: pa.Schema, path: str) -> None:
    def typed(batches: Iterable[pa.RecordBatch]) -> Batches:
        return (batch.cast(schema) for batch in work(iter(batches)))

    tables.write_frame(frame.mapInArrow(typed, from_arrow_schema(schema)), path)


def _merge(batches: Batches) -> Batches:
    """Spark's batches are too small to repay looking their ids up in a large dictionary."""
    waiting: list[pa.RecordBatch] = []
    for batch in batches:
        waiting.append(batch)
        if sum(map(len, waiting)) >= _USERS_PER_BATCH or sum(part.nbytes for part in waiting) >= 64 << 20:
            yield from pa.Table.from_batches(waiting).combine_chunks().to_batches()
            waiting = []
    if waiting:
        yield from pa.Table.from_batches(waiting).combine_chunks().to_batches()


def pick(values: pa.Array, indices: np.ndarray) -> pa.Array:
    """`values[indices]`, without writing each repeated text out."""
    if not pa.types.is_string(values.type):
        return values.take(indices)
    is_used = np.zeros(len(values), bool)
    is_used[indices] = True
    places = np.cumsum(is_used, dtype=np.int32) - 1
    return pa.DictionaryArray.from_arrays(places.take(indices), values.filter(is_used), safe=False)


def write_part(batches: Batches, schema: pa.Schema, folder: Path, number: int) -> None:
    """Write one file of a local table. A task that is tried again replaces it."""
    draft, writer = folder / f".{uuid.uuid4().hex}.draft", None
    for batch in batches:
        writer = writer or _writer(draft, batch.schema)
        writer.write_batch(batch, max(len(batch), 1))
    (writer or _writer(draft, schema)).close()
    os.replace(draft, folder / f"part-{number:05d}.parquet")


def _writer(file: Path, schema: pa.Schema) -> pq.ParquetWriter:
    """Text that comes dictionary-encoded is stored so, without being expanded."""
    leaves = {field.name: field.type for field in schema}
    leaves |= {f"{name}.list.element": kind.value_type for name, kind in leaves.items() if pa.types.is_list(kind)}
    # Item indices in runs, small counts and ranks shrink cheaply; weights and candidates do not.
    compression = {name: "none" if name in ("candidate", "weight", "score") else "snappy" for name in schema.names}
    return pq.ParquetWriter(
        file,
        schema,
        use_dictionary=[name for name, kind in leaves.items() if pa.types.is_dictionary(kind)],
        dictionary_pagesize_limit=_LARGEST_DICTIONARY,
        compression=compression,
        write_statistics=False,
        store_schema=False,
    )
