"""What a counting task does with its block of items: count a cache-sized chunk of pairs, weigh it, pass it on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recsys_spark.engine.counts import SUM_STEPS, PairFunction, Terms
from recsys_spark.engine.kernels.counting import CELL, Pairs, Postings, count_rows
from recsys_spark.engine.shape import WEIGHTS
from recsys_spark.spark.arrays import SharedArrays

SUMS = pa.schema([("candidate", pa.int32()), ("total", pa.int64())])
_CHUNK_PAIRS = 1 << 15
_CHUNKS_PER_BATCH = 8


@dataclass(frozen=True)
class RowJob:
    """`arrays` holds the model's terms, the ratio and the item counts. Only the first `items` items pair up."""

    arrays: SharedArrays
    unit: float
    items: int
    keep: int
    function: PairFunction
    positive_only: bool = False

    def weights(self, postings: Postings, first: int, last: int) -> Iterator[pa.RecordBatch]:
        arrays = self.arrays.open()
        waiting: list[list[np.ndarray]] = []
        for pairs in self._chunks(arrays, postings, first, last):
            j, i = Terms.at(arrays, pairs.item), Terms.at(arrays, pairs.candidate)
            weight = np.asarray(self.function(np, pairs.weighted * self.unit, j, i), np.float32)
            columns = [pairs.item, pairs.candidate, weight, pairs.users]
            if self.positive_only and not (positive := weight > 0).all():
                columns = [column[positive] for column in columns]
            waiting.append(columns)
            if len(waiting) == _CHUNKS_PER_BATCH:
                yield _as_batch(waiting)
                waiting = []
        if waiting:
            yield _as_batch(waiting)

    def sums(self, postings: Postings, first: int, last: int) -> Iterator[pa.RecordBatch]:
        arrays = self.arrays.open()
        totals = np.zeros(last - first, np.int64)
        for pairs in self._chunks(arrays, postings, first, last):
            # Counts are symmetric, so an item's row is also its column.
            j, i = Terms.at(arrays, pairs.candidate), Terms.at(arrays, pairs.item)
            values = self.function(np, pairs.weighted * self.unit, j, i)
            np.add.at(totals, pairs.item - first, np.rint(values * SUM_STEPS).astype(np.int64))
        yield pa.record_batch([np.arange(first, last, dtype=np.int32), totals], schema=SUMS)

    def _chunks(self, arrays: dict[str, np.ndarray], postings: Postings, row: int, last: int) -> Iterator[Pairs]:
        size = len(arrays["weighted_users"])
        cells, touched = np.zeros(size, CELL), np.empty(size, np.uint32)
        cells["scale"] = arrays["ratio_scale"]
        counts = arrays["weight_by_length"], arrays["weighted_users"], arrays["row_work"], self.unit
        ratio = arrays["ratio_shift"], arrays["ratio_offset"]
        while row < last:
            out = Pairs(
                *(np.empty(_CHUNK_PAIRS + self.keep, kind) for kind in (np.int32, np.int32, np.int64, np.int32))
            )
            row, written = count_rows(postings, row, last, *counts, *ratio, self.items, self.keep, cells, touched, out)
            yield Pairs(*(column[:written] for column in out))


def _as_batch(chunks: list[list[np.ndarray]]) -> pa.RecordBatch:
    return pa.record_batch([np.concatenate(parts) for parts in zip(*chunks, strict=True)], schema=WEIGHTS)
