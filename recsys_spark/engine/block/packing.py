"""Laying a model out for the scoring kernel, in shards of candidates that each fit the budget."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from recsys_spark.engine.block.sparse_rows import SparseRows
from recsys_spark.engine.shape import Background, CandidateFilter, Scores
from recsys_spark.spark import passes
from recsys_spark.spark.arrays import HostArrays, SharedArrays
from recsys_spark.storage import tables
from recsys_spark.storage.tables import RowGroup

if TYPE_CHECKING:
    from recsys_spark.spark.workspace import Workspace

_BYTES_PER_WEIGHT = 8
_MOST_SHARDS = 256


@dataclass(frozen=True)
class PackedScores:
    """`common` has the keys and the background, and each of `shards` its own candidates in background order."""

    common: SharedArrays
    rows: SparseRows
    shards: list[SharedArrays]

    @property
    def weights(self) -> HostArrays:
        return self.rows.entries

    def open_common(self) -> dict[str, Any]:
        return self.common.open()

    def open_rows(self, shard: int) -> dict[str, np.ndarray]:
        return self.rows.open(shard)


def pack_scores(
    workspace: Workspace | None, scores: Scores, candidate_filter: CandidateFilter, budget: int
) -> PackedScores:
    """Weights of items that no list may hold are left out."""
    shard_of, background = (
        _assign_shards(workspace, scores.weights, candidate_filter.eligible, budget),
        scores.background,
    )
    factors = {"constants": background.constants, "history": background.history, "candidate": background.candidate}
    return PackedScores(
        SharedArrays.of(workspace, keys=scores.keys, **factors),
        SparseRows.of(workspace, scores.weights, len(scores.keys), shard_of),
        [
            SharedArrays.of(workspace, **_background_order(background, shard_of == number))
            for number in range(max(shard_of.max(initial=0), 0) + 1)
        ],
    )


def _assign_shards(workspace: Workspace | None, weights: str, eligible: np.ndarray, budget: int) -> np.ndarray:
    """Each item's shard, or -1 if it is not eligible."""
    groups, items = tables.row_groups(weights), len(eligible)
    shard_of, total = np.zeros(items, np.int16), sum(group.rows for group in groups) * _BYTES_PER_WEIGHT

    def column_sizes(run: Sequence[RowGroup]) -> np.ndarray:
        sizes = np.zeros(items, np.int64)
        for batch in tables.scan_groups(run, ["candidate"]):
            np.add.at(sizes, np.asarray(batch["candidate"]), 1)
        return sizes

    if total > budget:
        sizes = passes.aggregate(workspace, groups, column_sizes, passes.summed)
        shard_of[:] = (np.cumsum(sizes) - sizes) * _BYTES_PER_WEIGHT // max(budget, total // _MOST_SHARDS)
    shard_of[~eligible] = -1
    return shard_of


def _background_order(background: Background, members: np.ndarray) -> dict[str, np.ndarray]:
    order = background.likely_order(members)
    backwards = background.candidate[order[::-1]]
    return {
        "order": order.astype(np.uint32),
        "lowest": np.minimum.accumulate(backwards)[::-1],
        "highest": np.maximum.accumulate(backwards)[::-1],
        "least_index": np.minimum.accumulate(order[::-1])[::-1].astype(np.int32),
    }
