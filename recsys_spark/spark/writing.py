"""Storing what tasks yield as a table.

A task writes under a new name, and returns it. Only returned files become part of a table, so a task may be tried
again, or twice at once.
"""

from __future__ import annotations

import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from recsys_spark.spark.frames import write_frame
from recsys_spark.spark.session import sql_properties
from recsys_spark.spark.tasks import Batches, Scan, collect, launch, task_number
from recsys_spark.storage import stores, tables
from recsys_spark.storage.files import file_system

if TYPE_CHECKING:
    from recsys_spark.spark.workspace import Workspace


def write_table(
    workspace: Workspace,
    scan: Scan,
    work: Callable[[Batches], Batches],
    schema: pa.Schema,
    path: str,
    totals: Sequence[str] = (),
) -> dict[str, int]:
    """Store what `work` yields. Its batches also have the integer columns `totals`, which are summed and not stored."""
    store = stores.store_of(path)
    if not store or stores.root_of(path) != stores.root_of(workspace.temp_folder):
        read, whole = scan.read, pa.schema([*schema, *(pa.field(name, pa.int64()) for name in totals)])
        rows = launch(
            workspace,
            scan.frame,
            lambda batches: (one.cast(whole) for one in work(read(batches))),
            from_arrow_schema(whole),
        )
        with sql_properties(workspace.spark, scan.properties):
            found = write_frame(rows, path, {name: F.sum(name) for name in totals}, without=totals)
        return {name: found[name] or 0 for name in totals}

    drafts, sums = workspace.temp_table(), Counter(dict.fromkeys(totals, 0))
    for folder in (drafts, path):
        store.make_folder(folder)
    parts = collect(workspace, scan, partial(_write_part, work, schema, store, drafts, totals))
    has_names = len(scan.part_names) == len(parts)

    def adopt(part: _Part) -> None:
        target = f"{path}/{scan.part_names[part.number] if has_names else f'part-{part.number:05d}'}.parquet"
        store.move(part.draft, target)
        tables.written[target] = part.checksum

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(adopt, [part for part in parts if part.rows] or parts[:1]))
    file_system(drafts).delete(drafts)
    for part in parts:
        sums.update(part.totals)
    return dict(sums)


def run_tasks(
    workspace: Workspace,
    tasks: Sequence[Any],
    work: Callable[[Any], Batches],
    schema: pa.Schema,
    path: str,
    shared_files: Sequence[str] = (),
) -> None:
    """Write a table of all that `work` yields for each of `tasks`."""
    write_table(workspace, Scan.of_tasks(workspace, tasks, work, shared_files), iter, schema, path)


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
    draft: str
    rows: int
    checksum: int
    totals: dict[str, int]


def _write_part(
    work: Callable[[Batches], Batches],
    schema: pa.Schema,
    store: stores.Store,
    drafts: str,
    totals: Sequence[str],
    batches: Batches,
) -> _Part:
    draft, writer, rows, sums = f"{drafts}/part-{uuid.uuid4().hex}.parquet", None, 0, Counter[str]()
    with store.create(draft) as stream:
        sink = tables.ChecksummedFile(stream)
        for batch in filter(len, work(batches)):
            sums.update({name: pc.sum(batch[name]).as_py() for name in totals})
            stored = batch.select(schema.names)
            writer = writer or tables.part_writer(sink, stored.schema)
            stored = stored if stored.schema == writer.schema else stored.cast(writer.schema)
            writer.write_batch(stored, len(stored))
            rows += len(stored)
        (writer or tables.part_writer(sink, schema)).close()
    return _Part(task_number(), draft, rows, sink.crc, sums)
