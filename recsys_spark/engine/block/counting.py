"""Counting pairs in blocks of items. Each task meets the histories that touch its block.

Packed histories that fit the budget are shipped to each host once. Larger ones are shuffled to the blocks.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from itertools import groupby, pairwise
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as F

from recsys_spark.engine.block.count_kernels import Visits, find_visits, pack, renumber, sum_by_item
from recsys_spark.engine.block.rows import SUMS, RowJob
from recsys_spark.engine.counts import SUM_STEPS, Counter, ItemCounts, PairFormula, PairFunction, Ratio, index_order
from recsys_spark.engine.join.counting import JoinCounter
from recsys_spark.engine.shape import WEIGHTS, indices_of, list_starts
from recsys_spark.spark.arrays import MappedArrays
from recsys_spark.spark.tasks import Batches, Scan, even_bounds, run_tasks, workers_starting, write_table
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage import tables

BlockWork = Callable[[Visits, int, int], Batches]
_WORK_PER_BLOCK = 1 << 29
_WORK_PER_KEPT_PAIR = 16


def block_counter(workspace: Workspace, histories: str, extra_ids: pa.Array | None) -> Counter:
    shipped = ShippedCounter(workspace, histories, extra_ids)
    fits = 4 * (shipped.packed_size + shipped.interactions) <= workspace.budget and shipped.packed_size < 2**32
    return shipped if fits else ShuffledCounter(workspace, histories, extra_ids)


class BlockCounter(Counter):
    def write_pairs(self, counts: ItemCounts, formula: PairFormula, path: str) -> None:
        job = self._job(counts, formula)
        self._run(job.weights, self._bounds(job), WEIGHTS, path)
        self.workspace.release(job.arrays)

    def sum_pairs(self, counts: ItemCounts, value: PairFunction, terms: Mapping[str, np.ndarray]) -> np.ndarray:
        job = self._job(counts, PairFormula(value, terms, Ratio(np.ones(len(counts.ids))), None))
        path = self.workspace.temp_table()
        self._run(job.sums, self._bounds(job), SUMS, path)
        self.workspace.release(job.arrays)
        found, totals = tables.read_arrow(path), np.zeros(len(counts.ids))
        totals[np.asarray(found["candidate"])] = np.asarray(found["total"]) / SUM_STEPS
        return totals

    @abstractmethod
    def _run(self, work: BlockWork, bounds: list[int], schema: pa.Schema, path: str) -> None: ...

    def _row_work(self) -> np.ndarray:
        """The total length of each item's histories."""
        plain = self.item_counts()
        return plain.pair_votes + plain.users

    def _job(self, counts: ItemCounts, formula: PairFormula) -> RowJob:
        arrays = MappedArrays().add(**formula.terms, **formula.ratio.arrays())
        arrays.add(votes_by_length=counts.votes_by_length, item_votes=counts.votes, row_work=self._row_work())
        items = len(counts.ids) if formula.first_items is None else max(formula.first_items, 1)
        keep = min(formula.neighbours or items, items)
        return RowJob(self.workspace.ship(arrays), counts.unit, items, keep, formula.weight, formula.positive_only)

    def _bounds(self, job: RowJob) -> list[int]:
        """Blocks of equal work, so that popular items make no stragglers."""
        work = self._row_work()[: job.items]
        cost = work + np.minimum(work, 2 * len(work)) + _WORK_PER_KEPT_PAIR * np.minimum(work, job.keep)
        total = int(cost.sum())
        return even_bounds(cost, max(min(4 * self.workspace.cores, total >> 24), total // _WORK_PER_BLOCK))


class ShippedCounter(BlockCounter):
    """The driver streams the histories into one mapped file, and builds the item dictionary on the way."""

    def __init__(self, workspace: Workspace, histories: str, extra_ids: pa.Array | None) -> None:
        super().__init__(workspace, histories, extra_ids)
        self.packed_size = self.interactions + int(self.users_by_length[1:].sum())
        self._packing: tuple[pa.Array, np.ndarray, MappedArrays, MappedArrays] | None = None

    def _packed(self) -> tuple[pa.Array, np.ndarray, MappedArrays, MappedArrays]:
        if self._packing is None:
            shipment = MappedArrays()
            packed = shipment.allocate("packed", self.packed_size, np.uint32)
            ids = self._with_extra_ids(self._fill(packed))
            users = sum_by_item(packed, np.ones(len(self.users_by_length), np.int64), len(ids))[:, 0]
            order = index_order(ids, users)
            renumber(packed, np.argsort(order).astype(np.uint32))
            starts = np.concatenate([[0], np.cumsum(users[order])])
            find_visits(packed, 0, starts, shipment.allocate("positions", self.interactions, np.uint32))
            # Counting is bound by memory traffic, which narrower indices halve.
            if max(len(ids), len(self.users_by_length)) <= 2**16:
                wide = MappedArrays({"packed": shipment.files["packed"]})
                shipment.allocate("packed", self.packed_size, np.uint16)[:] = packed
                wide.delete()
            self._packing = ids.take(order), users[order], shipment, self.workspace.ship(shipment.add(starts=starts))
        return self._packing

    def _fill(self, packed: np.ndarray) -> pa.Array:
        """Pack the histories with items numbered as they are first met, and return the ids in that order."""
        ids, end = pa.array([], self.item_type), 0
        for batch in tables.scan(self.histories, ["items", "counted"], encoded=True):
            encoded = pc.dictionary_encode(batch["items"].flatten())
            numbers = indices_of(encoded.dictionary, ids).copy()
            is_new = numbers < 0
            numbers[is_new] = len(ids) + np.arange(is_new.sum())
            ids = pa.concat_arrays([ids, encoded.dictionary.filter(is_new)])
            items = numbers[np.asarray(encoded.indices)]
            end = pack(list_starts(batch["items"]), items, np.asarray(batch["counted"]), packed, end)
        return ids

    def _count_items(self, votes_by_length: np.ndarray) -> tuple[pa.Array, np.ndarray, np.ndarray, np.ndarray]:
        with nullcontext() if self._packing else workers_starting(self.workspace, _load_libraries):
            ids, users, on_driver, _ = self._packed()
        sums = sum_by_item(on_driver.open()["packed"], votes_by_length, len(ids))
        return ids, users, sums[:, 0].copy(), sums[:, 1].copy()

    def _run(self, work: BlockWork, bounds: list[int], schema: pa.Schema, path: str) -> None:
        shipment = self._packed()[3]

        def count(block: tuple[int, int]) -> Batches:
            return work(Visits(first=0, **shipment.open()), *block)

        run_tasks(self.workspace, list(pairwise(bounds)), count, schema, path)


class ShuffledCounter(BlockCounter, JoinCounter):
    """Each history is sent to every block that it touches."""

    def _run(self, work: BlockWork, bounds: list[int], schema: pa.Schema, path: str) -> None:
        bounds = self._within_budget(bounds)
        plain = self.item_counts()
        dictionary = self.workspace.ship(MappedArrays().add(ids=plain.ids, users=plain.users))

        def address(batches: Batches) -> Batches:
            ids = dictionary.open()["ids"]
            for batch in batches:
                yield from _address(batch["items"], ids, np.array(bounds))

        def count(batches: Batches) -> Batches:
            users = dictionary.open()["users"]
            for block, packed in _collect_blocks(batches):
                first, last = bounds[block], bounds[block + 1]
                starts = np.concatenate([[0], np.cumsum(users[first:last])])
                positions = np.empty(starts[-1], np.uint32)
                find_visits(packed, first, starts, positions)
                yield from work(Visits(packed, first, starts, positions), first, last)

        parcels = self._counted().select("items").mapInArrow(address, "block int, packed binary")
        by_block = parcels.repartition(2 * len(bounds), F.col("block")).sortWithinPartitions("block")
        write_table(self.workspace, Scan(by_block, iter), count, schema, path)
        self.workspace.release(dictionary)

    def _within_budget(self, bounds: list[int]) -> list[int]:
        """Cut further, until the histories sent to a block fit one task's share of the budget."""
        plain = self.item_counts()
        size = 4 * (self._row_work() + 2 * plain.users)[: bounds[-1]]
        share = min(max(self.workspace.budget // 4, 1), 1 << 32)
        return sorted({*bounds, *even_bounds(size, -(-int(size.sum()) // share))})


def _load_libraries() -> None:
    renumber(np.zeros(0, np.uint32), np.zeros(0, np.uint32))
    pa.array(np.zeros(0))


def _address(histories: pa.Array, ids: pa.Array, bounds: np.ndarray) -> Batches:
    """One packed parcel for each block that these histories touch."""
    starts, items = list_starts(histories), indices_of(histories.flatten(), ids)
    lengths = np.diff(starts)
    blocks = np.searchsorted(bounds, items, side="right") - 1
    block_of, user_of = np.divmod(
        np.unique(blocks * len(lengths) + np.repeat(np.arange(len(lengths)), lengths)), len(lengths)
    )
    present, firsts = np.unique(block_of, return_index=True)
    for block, users in zip(present[present < len(bounds) - 1], np.split(user_of, firsts[1:]), strict=False):
        packed = np.empty(lengths[users].sum() + len(users), np.uint32)
        pack(starts[users], items, lengths[users], packed, 0)
        yield pa.record_batch({"block": pa.array([block], pa.int32()), "packed": pa.array([packed.tobytes()])})


def _collect_blocks(batches: Batches) -> Iterator[tuple[int, np.ndarray]]:
    parcels = (row for batch in batches for row in zip(batch["block"].to_pylist(), batch["packed"], strict=True))
    for block, rows in groupby(parcels, key=itemgetter(0)):
        yield block, np.concatenate([np.frombuffer(packed.as_buffer(), np.uint32) for _, packed in rows])
