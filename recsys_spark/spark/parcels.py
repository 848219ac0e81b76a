"""A shuffle of parcels, not of rows. A task deals its rows into buckets, and Spark moves each bucket's as one cell."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from recsys_spark.spark.tasks import Batches, Scan

# Rows, and the bucket of each.
Dealt = Iterator[tuple[pa.RecordBatch, np.ndarray]]
_ROWS_PER_PARCEL = 1 << 14
_MOST_ROWS_WAITING = 1 << 22


def shuffle(scan: Scan, deal: Callable[[Batches], Dealt], buckets: int) -> Scan:
    """A task for each bucket, which gets all the rows that `deal` put in it."""
    read, keys = scan.read, partition_keys(buckets)

    def send(batches: Batches) -> Batches:
        waiting: list[list[pa.RecordBatch]] = [[] for _ in range(buckets)]
        held = 0
        for rows, bucket in deal(read(batches)):
            by_bucket = rows.take(np.argsort(bucket.astype(np.min_scalar_type(buckets)), kind="stable"))
            for number, (first, last) in enumerate(pairwise([0, *np.cumsum(np.bincount(bucket)).tolist()])):
                waiting[number] += [by_bucket[first:last]] * (last > first)
            held += len(rows)
            if held >= min(_ROWS_PER_PARCEL * buckets, _MOST_ROWS_WAITING):
                yield _parcels(waiting, keys)
                waiting, held = [[] for _ in range(buckets)], 0
        if held:
            yield _parcels(waiting, keys)

    return Scan(scan.frame.mapInArrow(send, "key int, parcel binary").repartition(buckets, "key"), _unpack)


def partition_keys(partitions: int) -> np.ndarray:
    """For each partition, an integer that Spark sends there. Hashing bucket numbers would put two in one task.

    This is the 32-bit Murmur3 with seed 42 of Spark's `hash`. Were that to change, tasks would be uneven, and right.
    """

    def rotated(bits: np.ndarray, by: int) -> np.ndarray:
        return bits << np.uint32(by) | bits >> np.uint32(32 - by)

    keys = np.arange(64 * partitions, dtype=np.uint32)
    mixed = rotated(keys * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593)
    hashed = (rotated(mixed ^ np.uint32(42), 13) * np.uint32(5) + np.uint32(0xE6546B64)) ^ np.uint32(4)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        hashed = (hashed ^ hashed >> np.uint32(shift)) * np.uint32(factor)
    return np.unique(hashed.view(np.int32) % partitions, return_index=True)[1].astype(np.int32)


def _parcels(waiting: list[list[pa.RecordBatch]], keys: np.ndarray) -> pa.RecordBatch:
    sink, ends, filled = pa.BufferOutputStream(), [0], [number for number, parts in enumerate(waiting) if parts]
    for parts in (waiting[number] for number in filled):
        with pa.ipc.new_stream(sink, parts[0].schema) as writer:
            for part in parts:
                writer.write_batch(part)
        ends.append(sink.tell())
    buffers = [None, pa.py_buffer(np.array(ends, np.int32)), sink.getvalue()]
    return pa.record_batch({"key": keys[filled], "parcel": pa.Array.from_buffers(pa.binary(), len(filled), buffers)})


def _unpack(batches: Batches) -> Batches:
    for batch in batches:
        for parcel in batch["parcel"]:
            yield from pa.ipc.open_stream(parcel.as_buffer())
