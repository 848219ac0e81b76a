"""A shuffle of parcels, not of rows. A task deals its rows into buckets, and each bucket's share travels whole.

Tasks that share a disk or a mount leave their parcels there. Otherwise Spark moves each parcel, as one binary cell.
"""

import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from recsys_spark.spark.tasks import Batches, Scan, collect, launch, task_number
from recsys_spark.spark.workspace import Workspace

# Rows, and the bucket of each.
Dealt = Iterator[tuple[pa.RecordBatch, np.ndarray]]
# A parcel for each bucket.
Round = list[pa.RecordBatch]
_ROWS_PER_PARCEL = 1 << 13
_MOST_ROWS_PER_ROUND = 1 << 21


@contextmanager
def shuffled(workspace: Workspace, scan: Scan, deal: Callable[[Batches], Dealt], buckets: int) -> Iterator[Scan]:
    """A task for each bucket, in order, which gets all the rows that `deal` put in it."""
    read = scan.read

    def rounds(batches: Batches) -> Iterator[Round]:
        return _rounds(deal(batches), buckets)

    if not workspace.shares_disk:
        keys = partition_keys(buckets)

        def send(batches: Batches) -> Batches:
            return (_as_cells(parcels, keys) for parcels in rounds(read(batches)))

        cells = launch(workspace, scan.frame, send, "key int, parcel binary")
        yield Scan(cells.repartition(buckets, "key"), partial(_from_cells, keys), buckets, properties=scan.properties)
        return
    folder = Path(workspace.temp_table())
    folder.mkdir(parents=True)
    try:
        files = list(filter(None, collect(workspace, scan, lambda batches: _write_rounds(rounds(batches), folder))))
        yield Scan.of_tasks(workspace, range(buckets), partial(_read_bucket, files, buckets))
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def partition_keys(partitions: int) -> np.ndarray:
    """For each partition, an integer that Spark sends there. Hashing bucket numbers would put two in one task.

    This is the 32-bit Murmur3 with seed 42 of Spark's `hash`. Spark's own bucketed tables depend on it too.
    """

    def rotated(bits: np.ndarray, by: int) -> np.ndarray:
        return bits << np.uint32(by) | bits >> np.uint32(32 - by)

    keys = np.arange(64 * partitions, dtype=np.uint32)
    mixed = rotated(keys * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593)
    hashed = (rotated(mixed ^ np.uint32(42), 13) * np.uint32(5) + np.uint32(0xE6546B64)) ^ np.uint32(4)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        hashed = (hashed ^ hashed >> np.uint32(shift)) * np.uint32(factor)
    return np.unique(hashed.view(np.int32) % partitions, return_index=True)[1].astype(np.int32)


def _rounds(dealt: Dealt, buckets: int) -> Iterator[Round]:
    """With many buckets, rows wait until the parcels are worth sending."""
    waiting: list[tuple[pa.RecordBatch, np.ndarray]] = []

    def sort() -> Round:
        rows = pa.Table.from_batches([rows for rows, _ in waiting]).combine_chunks().to_batches()[0]
        bucket = np.concatenate([bucket for _, bucket in waiting]).astype(np.min_scalar_type(buckets))
        by_bucket, ends = (
            rows.take(np.argsort(bucket, kind="stable")),
            np.cumsum(np.bincount(bucket, minlength=buckets)),
        )
        waiting.clear()
        return [by_bucket[first:last] for first, last in pairwise([0, *ends.tolist()])]

    for rows, bucket in dealt:
        waiting += [(rows, bucket)] * bool(len(rows))
        if sum(len(rows) for rows, _ in waiting) >= min(_ROWS_PER_PARCEL * buckets, _MOST_ROWS_PER_ROUND):
            yield sort()
    if waiting:
        yield sort()


def _write_rounds(rounds: Iterator[Round], folder: Path) -> str | None:
    """A file whose batch n belongs to the bucket n % buckets."""
    name, writer = str(folder / f"part-{uuid.uuid4().hex}.arrow"), None
    for parcel in (parcel for parcels in rounds for parcel in parcels):
        writer = writer or pa.ipc.new_file(name, parcel.schema)
        writer.write_batch(parcel)
    if writer:
        writer.close()
    return name if writer else None


def _read_bucket(files: list[str], buckets: int, bucket: int) -> Batches:
    for file in (pa.ipc.open_file(pa.memory_map(name)) for name in files):
        yield from filter(len, map(file.get_batch, range(bucket, file.num_record_batches, buckets)))


def _as_cells(parcels: Round, keys: np.ndarray) -> pa.RecordBatch:
    sink, ends, filled = pa.BufferOutputStream(), [0], [number for number, parcel in enumerate(parcels) if len(parcel)]
    for number in filled:
        with pa.ipc.new_stream(sink, parcels[number].schema) as writer:
            writer.write_batch(parcels[number])
        ends.append(sink.tell())
    buffers = [None, pa.py_buffer(np.array(ends, np.int32)), sink.getvalue()]
    return pa.record_batch({"key": keys[filled], "parcel": pa.Array.from_buffers(pa.binary(), len(filled), buffers)})


def _from_cells(keys: np.ndarray, batches: Batches) -> Batches:
    for batch in batches:
        if (np.asarray(batch["key"]) != keys[task_number()]).any():
            raise RuntimeError("Spark sent a parcel to the task of another bucket.")
        for parcel in batch["parcel"]:
            yield from pa.ipc.open_stream(parcel.as_buffer())
