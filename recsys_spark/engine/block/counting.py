"""Counting pairs in blocks of items. Each task meets the histories that touch its block.

If the packed histories fit the budget, each host maps them all. Otherwise they are shuffled to the blocks.
"""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from recsys_spark.engine.block.packed_histories import PackedHistories, index_histories
from recsys_spark.engine.block.rows import SUMS, RowJob
from recsys_spark.engine.counts import SUM_STEPS, Counter, ItemCounts, PairFormula, PairFunction, Ratio
from recsys_spark.engine.kernels.counting import Postings, deal_histories, sum_by_item
from recsys_spark.engine.shape import WEIGHTS
from recsys_spark.spark import host_cache, passes
from recsys_spark.spark.arrays import SharedArrays
from recsys_spark.spark.parcels import Dealt, shuffled
from recsys_spark.spark.sizing import even_bounds, shares
from recsys_spark.spark.tasks import Batches, Scan, task_number
from recsys_spark.spark.workspace import Workspace
from recsys_spark.spark.writing import run_tasks, write_table
from recsys_spark.storage import tables
from recsys_spark.storage.tables import RowGroup

BlockWork = Callable[[Postings, int, int], Batches]
_WORK_PER_BLOCK = 1 << 29
_WORK_PER_KEPT_PAIR = 16
# A task scans the histories for its block's items, which must stay a small part of its work.
_WORK_PER_SCANNED_ITEM = 4
_ITEMS_DEALT_PER_TASK = 2_500_000
_ITEMS_DEALT_AT_ONCE = 1 << 16


class BlockCounter(Counter):
    def __init__(self, workspace: Workspace, histories: str, extra_ids: pa.Array | None) -> None:
        super().__init__(workspace, histories, extra_ids)
        self.packed, self._ids, self._users, self.users_by_length = index_histories(
            workspace, histories, self.extra_ids
        )
        self.fits_budget = 4 * self.packed.size <= workspace.budget and self.packed.size < 2**32

    def write_pairs(self, counts: ItemCounts, formula: PairFormula, path: str) -> None:
        with self.workspace.temporaries():
            job = self._job(counts, formula)
            self._run(job.weights, self._bounds(job), WEIGHTS, path)

    def sum_pairs(self, counts: ItemCounts, value: PairFunction, terms: Mapping[str, np.ndarray]) -> np.ndarray:
        with self.workspace.temporaries():
            job = self._job(counts, PairFormula(value, terms, Ratio(np.ones(len(counts.ids))), None))
            self._run(job.sums, self._bounds(job), SUMS, path := self.workspace.temp_table())
            found, totals = tables.read_arrow(path), np.zeros(len(counts.ids))
        totals[np.asarray(found["candidate"])] = np.asarray(found["total"]) / SUM_STEPS
        return totals

    def _count_items(self, weight_by_length: np.ndarray) -> tuple[pa.Array, np.ndarray, np.ndarray, np.ndarray]:
        read = self.packed.read_mapped if self.fits_budget and not self.workspace.is_relayed else self.packed.read
        work = partial(_item_sums, read, weight_by_length, len(self._ids))
        sums = passes.aggregate(self.workspace, self.packed.groups, work, passes.summed)
        return self._ids, self._users, sums[:, 0].copy(), sums[:, 1].copy()

    def _row_work(self) -> np.ndarray:
        """The total length of each item's histories."""
        plain = self.item_counts()
        return plain.weighted_pairs + plain.users

    def _job(self, counts: ItemCounts, formula: PairFormula) -> RowJob:
        arrays = SharedArrays.of(
            self.workspace,
            **formula.terms,
            **formula.ratio.arrays(),
            weight_by_length=counts.weight_by_length,
            weighted_users=counts.weighted_users,
            row_work=self._row_work(),
        )
        items = len(counts.ids) if formula.first_items is None else max(formula.first_items, 1)
        keep = min(formula.neighbours or items, items)
        return RowJob(arrays, counts.unit, items, keep, formula.weight, formula.positive_only)

    def _bounds(self, job: RowJob) -> list[int]:
        """Blocks of equal work, so that popular items make no stragglers."""
        work = self._row_work()[: job.items]
        cost = work + np.minimum(work, 2 * len(work)) + _WORK_PER_KEPT_PAIR * np.minimum(work, job.keep)
        total, per_block = (
            int(cost.sum()),
            max(_WORK_PER_BLOCK, _WORK_PER_SCANNED_ITEM * self.packed.size * self.fits_budget),
        )
        return even_bounds(cost, max(min(4 * self.workspace.cores, total >> 24), total // per_block))

    def _run(self, work: BlockWork, bounds: list[int], schema: pa.Schema, path: str) -> None:
        workspace, histories = self.workspace, self.packed
        if self.fits_budget:

            def count(block: tuple[int, int]) -> Batches:
                return work(histories.postings(histories.whole.open()["packed"], *block), *block)

            run_tasks(workspace, list(pairwise(bounds)), count, schema, path, histories.whole.files)
            return
        bounds, sizes = self._within_budget(bounds), [slot.stop - slot.start for slot in histories.slots.values()]
        runs = shares(workspace.cores, histories.groups, sizes, _ITEMS_DEALT_PER_TASK)
        scan = Scan.of_groups(workspace, runs, histories.read)
        with shuffled(workspace, scan, partial(_deal, bounds), len(bounds) - 1) as blocks:
            write_table(workspace, blocks, partial(_count_block, histories, bounds, work), schema, path)

    def _within_budget(self, bounds: list[int]) -> list[int]:
        """Cut further, until the histories sent to a block fit one task's share of the budget."""
        size = 4 * (self._row_work() + 2 * self._users)[: bounds[-1]]
        share = min(max(self.workspace.budget // 4, 1), 1 << 32)
        return sorted({*bounds, *even_bounds(size, -(-int(size.sum()) // share))})


def _item_sums(
    read: Callable[..., Iterator[np.ndarray]], weight_by_length: np.ndarray, items: int, groups: Sequence[RowGroup]
) -> np.ndarray:
    sums = np.zeros((items, 2), np.int64)
    for packed in read(groups):
        sum_by_item(packed, weight_by_length, sums)
    return sums


def _deal(bounds: list[int], parts: Iterator[np.ndarray]) -> Dealt:
    """A block's histories travel as one row, so that nothing can come between them."""
    block_of = np.repeat(np.arange(len(bounds) - 1, dtype=np.int32), np.diff(bounds))
    for packed in parts:
        position = 0
        while position < len(packed):
            position, ends, copies = deal_histories(packed, position, _ITEMS_DEALT_AT_ONCE, block_of, len(bounds) - 1)
            blocks = np.flatnonzero(np.diff(ends))
            rows = pa.LargeListArray.from_arrays(np.append(ends[blocks], ends[-1]), copies)
            yield pa.record_batch({"packed": rows}), blocks


def _count_block(histories: PackedHistories, bounds: list[int], work: BlockWork, batches: Batches) -> Batches:
    """The histories are mapped from the disk, because those of one very popular item can pass any budget."""
    first, last = bounds[task_number() : task_number() + 2]
    with tempfile.TemporaryFile(dir=host_cache.entry("")) as file:
        # Never reached, and an empty file cannot be mapped.
        file.write(bytes(4))
        for batch in batches:
            file.write(np.asarray(batch["packed"].flatten()).data)
        file.flush()
        packed = np.asarray(np.memmap(file, histories.index_type, "r"))[4 // np.dtype(histories.index_type).itemsize :]
    return work(histories.postings(packed, first, last), first, last)
