"""The small regressions of `sparse-ease`, solved on the executors over one mapped copy of the cut pair counts."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy import uint64

from recsys_spark.engine.counts import TIE_SPLITTER
from recsys_spark.engine.shape import WEIGHTS
from recsys_spark.spark.arrays import MappedArrays
from recsys_spark.spark.jit import kernel, prefetch
from recsys_spark.spark.tasks import Batches, even_bounds, run_tasks
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage import tables

_ITEMS_PER_BATCH = 4096
_ITEMS_PER_TASK = 100_000


@dataclass(frozen=True)
class Regressions:
    workspace: Workspace
    counts: MappedArrays
    sizes: np.ndarray

    @staticmethod
    def prepare(
        workspace: Workspace, nearest: str, among_head: str, head: int, scale: np.ndarray, neighbours: int
    ) -> "Regressions":
        """`nearest` holds each item's cut row of counts, and `among_head` every count among the first `head` items."""
        widths = np.zeros(len(scale), np.int64)
        for batch in tables.scan(nearest, ["item"]):
            widths += np.bincount(np.asarray(batch["item"]), minlength=len(scale))
        offsets = np.concatenate([[0], np.cumsum(widths)])
        shipment = MappedArrays().add(offsets=offsets, scale=scale)
        kinds = {"others": np.uint32, "counts": np.float32, "users": np.int32}
        rows, cursors = (
            [shipment.allocate(name, offsets[-1], kind) for name, kind in kinds.items()],
            offsets[:-1].copy(),
        )
        for batch in tables.scan(nearest, WEIGHTS.names):
            _place(*(np.asarray(column) for column in batch.columns), cursors, *rows)

        exact = np.zeros((head, head), np.float32)
        for batch in tables.scan(among_head):
            exact[np.asarray(batch["item"]), np.asarray(batch["candidate"])] = np.asarray(batch["weight"])
        return Regressions(workspace, workspace.ship(shipment.add(exact=exact)), np.minimum(widths, neighbours))

    def solve(self, diagonal: np.ndarray, rarity: np.ndarray, path: str) -> None:
        counts = self.counts
        terms = self.workspace.ship(MappedArrays().add(diagonal=diagonal, rarity=rarity, sizes=self.sizes))
        parts = max(4 * self.workspace.cores, len(self.sizes) // _ITEMS_PER_TASK) if self.sizes.sum() > 50_000 else 1
        blocks = list(pairwise(even_bounds(self.sizes + 1, parts)))
        run_tasks(self.workspace, blocks, lambda block: _solve_block(counts, terms, *block), WEIGHTS, path)
        self.workspace.release(counts, terms)


def _solve_block(shipped_counts: MappedArrays, shipped_terms: MappedArrays, first: int, last: int) -> Batches:
    from scipy.linalg.lapack import dposv

    stored, terms = shipped_counts.open(), shipped_terms.open()
    offsets, others, counts = stored["offsets"], stored["others"], stored["counts"]
    slots = np.zeros(len(terms["sizes"]), np.uint16)

    def regress(item: int) -> tuple[np.ndarray, np.ndarray]:
        entries = _nearest_entries(
            offsets[item], offsets[item + 1], others, counts, stored["scale"], terms["sizes"][item]
        )
        gram = _gather_gram(others[entries], offsets, others, counts, stored["exact"], terms["diagonal"], slots)
        target = counts[entries].astype(np.float64)
        _, solution, failed = dposv(gram.T, target, lower=True)
        if failed:
            # A cut G can be indefinite, or even singular.
            with suppress(np.linalg.LinAlgError):
                return entries, np.linalg.solve(gram, target)
            solution = np.linalg.lstsq(gram, target, rcond=None)[0]
        return entries, solution

    for start in range(first, last, _ITEMS_PER_BATCH):
        items = start + np.flatnonzero(terms["sizes"][start : min(start + _ITEMS_PER_BATCH, last)])
        if len(items):
            entries, solution = (np.concatenate(parts) for parts in zip(*map(regress, items.tolist()), strict=True))
            j, i = others[entries].astype(np.int32), np.repeat(items, terms["sizes"][items]).astype(np.int32)
            weight = (solution * terms["rarity"][j] / terms["rarity"][i]).astype(np.float32)
            yield pa.record_batch([j, i, weight, stored["users"][entries]], schema=WEIGHTS)


@kernel
def _place(
    item: np.ndarray,
    candidate: np.ndarray,
    count: np.ndarray,
    user_count: np.ndarray,
    cursors: np.ndarray,
    others: np.ndarray,
    counts: np.ndarray,
    users: np.ndarray,
) -> None:
    for entry in range(len(item)):
        place = cursors[item[entry]]
        others[place], counts[place], users[place] = candidate[entry], count[entry], user_count[entry]
        cursors[item[entry]] = place + 1


@kernel
def _nearest_entries(
    begin: int, end: int, others: np.ndarray, counts: np.ndarray, scale: np.ndarray, size: int
) -> np.ndarray:
    """The positions of a row's `size` nearest items, in index order, so that the solve never depends on row order."""
    entries = begin + np.argsort(others[begin:end])
    if size == len(entries):
        return entries
    nearness = counts[entries] / scale[others[entries]]
    spread = nearness * TIE_SPLITTER
    nearness = spread - (spread - nearness)
    cut = np.partition(nearness, len(entries) - size)[len(entries) - size]
    tied = nearness == cut
    return entries[(nearness > cut) | (tied & (np.cumsum(tied) <= size - np.sum(nearness > cut)))]


@kernel
def _gather_gram(
    members: np.ndarray,
    offsets: np.ndarray,
    others: np.ndarray,
    counts: np.ndarray,
    exact: np.ndarray,
    diagonal: np.ndarray,
    slots: np.ndarray,
) -> np.ndarray:
    """G among `members`, which are sorted. `slots` is zero before and after."""
    size = len(members)
    for place in range(size):
        slots[members[place]] = place + 1
    # Column 0 takes the counts of non-members, which spares the loop a branch.
    found = np.zeros((size, size + 1), np.float32)
    in_head = np.searchsorted(members, len(exact))
    for place in range(size):
        following = offsets[members[min(place + 1, size - 1)]]
        for line in range(0, 128, 16):
            prefetch(others, following + line)
            prefetch(counts, following + line)
        row = found[place]
        if in_head < size:
            for entry in range(uint64(offsets[members[place]]), uint64(offsets[members[place] + 1])):
                row[slots[others[entry]]] = counts[entry]
        if place < in_head:
            for other in range(place):
                row[other + 1] = exact[members[place], members[other]]
    gram = np.empty((size, size))
    for place in range(size):
        slots[members[place]] = 0
        gram[place, place] = diagonal[members[place]]
        for other in range(place):
            gram[place, other] = gram[other, place] = max(found[place, other + 1], found[other, place + 1])
    return gram
