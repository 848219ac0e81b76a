"""The small regressions of `sparse-ease`, solved on the executors over one mapped copy of the cut pair counts."""

from contextlib import suppress
from functools import partial
from itertools import pairwise
from math import isqrt

import numpy as np
import pyarrow as pa
from numpy import uint64

from recsys_spark.engine.block.sparse_rows import SparseRows
from recsys_spark.engine.counts import TIE_SPLITTER
from recsys_spark.engine.shape import WEIGHTS
from recsys_spark.spark.arrays import HostArrays, SharedArrays
from recsys_spark.spark.jit import kernel, prefetch
from recsys_spark.spark.sizing import even_bounds
from recsys_spark.spark.tasks import Batches
from recsys_spark.spark.workspace import Workspace
from recsys_spark.spark.writing import run_tasks
from recsys_spark.storage import tables
from recsys_spark.storage.tables import RowGroup

_ITEMS_PER_BATCH = 4096
_ITEMS_PER_TASK = 100_000


def write_weights(
    workspace: Workspace,
    nearest: str,
    among_head: str,
    head: int,
    neighbours: int,
    path: str,
    **terms: np.ndarray,
) -> None:
    """`nearest` holds each item's cut row of counts, and `among_head` every count among the first `head` items.

    `terms` has each item's `scale` for nearness, its `diagonal` and its `rarity`.
    """
    items = len(terms["scale"])
    counts = SparseRows.of(workspace, nearest, items, np.zeros(items, np.int16), ("weight", "users"))
    sizes = np.minimum(np.diff(counts.index.open()["offsets"][0]), neighbours)
    groups = tables.row_groups(among_head)
    exact = HostArrays(
        workspace.cache_name(),
        {"exact": (head**2, np.float32)},
        groups,
        partial(_fill_exact, head),
        tables.files_of(groups),
    )
    tasks = max(4 * workspace.cores, items // _ITEMS_PER_TASK) if sizes.sum() > 50_000 else 1
    work = partial(_solve_block, counts, exact, SharedArrays.of(workspace, sizes=sizes, **terms))
    blocks = list(pairwise(even_bounds(sizes + 1, tasks)))
    run_tasks(workspace, blocks, work, WEIGHTS, path, [*counts.entries.files, *exact.files])


def _fill_exact(head: int, group: RowGroup, exact: np.ndarray) -> None:
    for batch in tables.scan_groups([group], WEIGHTS.names[:3]):
        j, i, count = map(np.asarray, batch.columns)
        exact.reshape(head, head)[j, i] = count


def _solve_block(rows: SparseRows, among_head: HostArrays, shared: SharedArrays, block: tuple[int, int]) -> Batches:
    from scipy.linalg.lapack import dposv

    stored, terms, exact, (first, last) = rows.open(), shared.open(), among_head.open()["exact"], block
    offsets, others, counts = stored["offsets"], stored["candidate"], stored["weight"]
    slots, exact = np.zeros(len(terms["sizes"]), np.uint16), exact.reshape(isqrt(len(exact)), isqrt(len(exact)))

    def regress(item: int) -> tuple[np.ndarray, np.ndarray]:
        entries = _nearest_entries(
            offsets[item], offsets[item + 1], others, counts, terms["scale"], terms["sizes"][item]
        )
        gram = _gather_gram(others[entries], offsets, others, counts, exact, terms["diagonal"], slots)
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
