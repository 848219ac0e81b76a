"""Each item's most similar items. A task meets all the weights of its items."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from recsys_spark.engine.kernels.ranking import Lists, empty_entries
from recsys_spark.engine.kernels.scoring import best_neighbours
from recsys_spark.engine.shape import WEIGHTS, CandidateFilter, Scores, similar_schema
from recsys_spark.spark import passes
from recsys_spark.spark.arrays import SharedArrays
from recsys_spark.spark.parcels import Dealt, shuffled
from recsys_spark.spark.sizing import shares, task_count
from recsys_spark.spark.tasks import Batches, Scan
from recsys_spark.spark.workspace import Workspace
from recsys_spark.spark.writing import write_table
from recsys_spark.storage import tables

_WEIGHTS_PER_TASK = 32_000_000


def write_similar(
    workspace: Workspace, scores: Scores, candidate_filter: CandidateFilter, min_users: int, path: str
) -> None:
    background, groups = scores.background, tables.row_groups(scores.weights)
    varies, schema = background.history.any(axis=0), similar_schema(candidate_filter.items.type)
    arrays = {"history": background.history[:, varies], "candidate": background.candidate[:, varies]}
    arrays |= {
        "ids": candidate_filter.items,
        "eligible": candidate_filter.eligible,
        "category": candidate_filter.category,
    }
    k, is_small = min(candidate_filter.k, len(candidate_filter.items)), passes.is_for_driver(workspace, groups)
    with workspace.temporaries():
        ranking = _Ranking(
            SharedArrays.of(None if is_small else workspace, **arrays), k, candidate_filter.per_category, min_users
        )
        if is_small:
            tables.write_arrow(
                pa.Table.from_batches(ranking.similar(tables.scan_groups(groups, WEIGHTS.names)), schema), path
            )
            return
        with _by_item(workspace, scores.weights, len(candidate_filter.items)) as scan:
            write_table(workspace, scan, ranking.similar, schema, path)


def _by_item(workspace: Workspace, weights: str, items: int) -> AbstractContextManager[Scan]:
    """Count models store their weights in the order of the items. Others' are shuffled."""
    runs = tables.disjoint_runs(tables.row_groups(weights))
    amounts = [sum(group.rows for group in run) for run in runs]
    tasks = task_count(workspace.cores, sum(amounts), _WEIGHTS_PER_TASK)
    if max(amounts, default=0) <= sum(amounts) / tasks:
        own = [
            [group for run in share for group in run]
            for share in shares(workspace.cores, runs, amounts, _WEIGHTS_PER_TASK)
        ]
        return nullcontext(Scan.of_groups(workspace, own, partial(tables.scan_groups, columns=WEIGHTS.names)))

    def deal(batches: Batches) -> Dealt:
        return ((batch, np.asarray(batch["item"], np.int64) * tasks // items) for batch in batches)

    return shuffled(workspace, Scan.of_tables(workspace, [weights], WEIGHTS.names), deal, tasks)


@dataclass(frozen=True)
class _Ranking:
    arrays: SharedArrays
    k: int
    per_category: int
    min_users: int

    def similar(self, batches: Batches) -> Batches:
        arrays = self.arrays.open()
        leading = [self._best(arrays, batch)[0] for batch in batches if len(batch)]
        if sum(map(len, leading)):
            kept, ranks, scores = self._best(arrays, pa.concat_batches(leading))
            item, similar = (arrays["ids"].take(kept[side]) for side in ("item", "candidate"))
            yield pa.record_batch([item, ranks, similar, scores, kept["users"]], schema=similar_schema(item.type))

    def _best(self, arrays: dict, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, np.ndarray, np.ndarray]:
        """The weights that make each item's list among those of this batch, with their ranks and scores."""
        item, *others = (np.asarray(column) for column in batch.columns)
        is_new = np.append(True, item[1:] != item[:-1])
        distinct, numbers = np.unique(item[is_new], return_inverse=True)
        entries = empty_entries(len(distinct), self.k)
        origins, rows = (
            np.zeros(entries.shape, np.int32),
            np.repeat(numbers, np.diff(np.flatnonzero(is_new), append=len(item))),
        )
        rules = arrays["eligible"], arrays["category"], self.per_category, self.min_users
        best_neighbours(rows, item, *others, arrays["history"], arrays["candidate"], *rules, entries, origins)
        lists = Lists.unpack(entries)
        held = np.nonzero(np.arange(self.k) < lists.sizes[:, None])
        return batch.take(origins[held]), (held[1] + 1).astype(np.int32), lists.scores[held]
