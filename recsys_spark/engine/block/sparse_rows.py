"""A table of weights as compressed sparse rows, which the tasks of each host lay out together and then map."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from recsys_spark.engine.shape import WEIGHTS, require_finite
from recsys_spark.spark import passes
from recsys_spark.spark.arrays import HostArrays, SharedArrays
from recsys_spark.spark.jit import inlined, kernel
from recsys_spark.spark.sizing import shares
from recsys_spark.storage import tables
from recsys_spark.storage.tables import RowGroup

if TYPE_CHECKING:
    from recsys_spark.spark.workspace import Workspace

_WEIGHTS_PER_PART = 2_000_000


@dataclass(frozen=True)
class SparseRows:
    """Of the candidates in shard s, row j has the entries from `offsets[s, j]` to before `offsets[s, j + 1]`."""

    index: SharedArrays
    entries: HostArrays

    @staticmethod
    def of(
        workspace: Workspace | None, weights: str, rows: int, shard_of: np.ndarray, columns: Sequence[str] = ("weight",)
    ) -> SparseRows:
        """The entries have `candidate` and `columns`. A candidate whose shard is -1 is left out."""
        groups, shape = tables.row_groups(weights), (max(shard_of.max(initial=0), 0) + 1, max(rows, 1))
        sizes = passes.aggregate(workspace, groups, partial(_row_sizes, shape), passes.summed, shard_of=shard_of)
        ends = np.cumsum(sizes, dtype=np.int64).reshape(shape)
        index = SharedArrays.of(workspace, offsets=np.hstack([ends[:, :1] - sizes[:, :1], ends]), shard_of=shard_of)
        runs = tables.disjoint_runs(groups)
        amounts = [sum(group.rows for group in run) for run in runs]
        parts = [[group for run in share for group in run] for share in shares(1, runs, amounts, _WEIGHTS_PER_PART)]
        kinds = {"candidate": np.uint32} | {name: WEIGHTS.field(name).type.to_pandas_dtype() for name in columns}
        arrays = {name: (int(ends[-1, -1]), kind) for name, kind in kinds.items()}
        return SparseRows(
            index,
            HostArrays(HostArrays.new_name(workspace), arrays, parts, partial(_fill, index), tables.files_of(groups)),
        )

    def open(self, shard: int = 0) -> dict[str, np.ndarray]:
        return {"offsets": self.index.open()["offsets"][shard], **self.entries.open()}


def _row_sizes(shape: tuple[int, int], groups: Sequence[RowGroup], shard_of: np.ndarray) -> np.ndarray:
    sizes, takes_all = np.zeros(shape, np.int32), not shard_of.any()
    for batch in tables.scan_groups(groups, ["item", "weight"] + ["candidate"] * (not takes_all)):
        require_finite(batch["weight"].to_numpy(zero_copy_only=False))
        # With one shard for all, any index can stand for the candidate.
        candidates = np.broadcast_to(np.int32(0), len(batch)) if takes_all else np.asarray(batch["candidate"])
        _count(np.asarray(batch["item"]), candidates, shard_of, sizes)
    return sizes


def _fill(index: SharedArrays, groups: Sequence[RowGroup], **arrays: np.ndarray) -> None:
    opened = index.open()
    first = min((group.items[0] for group in groups), default=0)
    cursors = opened["offsets"][:, first : max((group.items[1] + 1 for group in groups), default=0)].copy()
    # Every column has four bytes, so one kernel moves them all.
    targets = tuple(array.view(np.uint32) for array in arrays.values())
    for batch in tables.scan_groups(groups, ["item", *arrays]):
        sources = tuple(np.asarray(batch[name]).view(np.uint32) for name in arrays)
        _place(np.asarray(batch["item"]), first, opened["shard_of"], cursors, sources, targets)


@kernel
def _count(item: np.ndarray, candidate: np.ndarray, shard_of: np.ndarray, sizes: np.ndarray) -> None:
    entry = 0
    while entry < len(item):
        end = _end_of_run(item, candidate, shard_of, entry)
        if shard_of[candidate[entry]] >= 0:
            sizes[shard_of[candidate[entry]], item[entry]] += end - entry
        entry = end


@kernel
def _place(
    item: np.ndarray,
    first: int,
    shard_of: np.ndarray,
    cursors: np.ndarray,
    sources: tuple[np.ndarray, ...],
    targets: tuple[np.ndarray, ...],
) -> None:
    """The first of `sources` is the candidate."""
    entry, candidate = 0, sources[0]
    while entry < len(item):
        end, shard = _end_of_run(item, candidate, shard_of, entry), shard_of[candidate[entry]]
        if shard >= 0:
            place = cursors[shard, item[entry] - first]
            for column in range(len(sources)):
                source, target = sources[column], targets[column]
                for step in range(np.uint64(end - entry)):
                    target[np.uint64(place) + step] = source[np.uint64(entry) + step]
            cursors[shard, item[entry] - first] = place + end - entry
        entry = end


@inlined
def _end_of_run(item: np.ndarray, candidate: np.ndarray, shard_of: np.ndarray, entry: int) -> int:
    """Entries of one row and shard mostly come together."""
    end, row, shard = entry + 1, item[entry], shard_of[candidate[entry]]
    while end < len(item) and item[end] == row and shard_of[candidate[end]] == shard:
        end += 1
    return end
