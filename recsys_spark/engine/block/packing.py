"""Laying a weights table out for the scoring kernel, in shards of candidates that each fit the budget."""

from dataclasses import dataclass

import numpy as np

from recsys_spark.engine.block.score_kernels import count_entries, place_entries
from recsys_spark.engine.shape import Background, Scores, Selection, require_finite
from recsys_spark.spark.arrays import MappedArrays
from recsys_spark.storage import tables

_BYTES_PER_WEIGHT = 8
_MOST_SHARDS = 256


@dataclass(frozen=True)
class PackedScores:
    common: MappedArrays
    shards: list[MappedArrays]


def pack_scores(scores: Scores, selection: Selection, budget: int) -> PackedScores:
    """Streams the table; weights of items that no list may hold are left out."""
    shard_of = _assign_shards(scores.weights, selection.eligible, budget)
    counts = np.zeros((max(shard_of.max(initial=0), 0) + 1, max(len(scores.keys), 1)), np.int64)
    for batch in tables.scan(scores.weights, ["item", "candidate"]):
        count_entries(np.asarray(batch["item"]), np.asarray(batch["candidate"]), shard_of, counts)

    shards, targets = [], []
    for number, row_sizes in enumerate(counts):
        offsets = np.concatenate([[0], np.cumsum(row_sizes)])
        shard = MappedArrays().add(offsets=offsets, **_background_order(scores.background, shard_of == number))
        candidates = shard.allocate("candidates", offsets[-1], np.uint32)
        targets.append((offsets, candidates, shard.allocate("weights", offsets[-1], np.float32)))
        shards.append(shard)
    for batch in tables.scan(scores.weights, ["item", "candidate", "weight"]):
        columns = [np.asarray(column) for column in batch.columns]
        require_finite(columns[2])
        for number, target in enumerate(targets):
            place_entries(*columns, shard_of, number, *target)

    background = scores.background
    common = MappedArrays().add(
        keys=scores.keys, constants=background.constants, history=background.history, candidate=background.candidate
    )
    return PackedScores(common, shards)


def _assign_shards(weights: str, eligible: np.ndarray, budget: int) -> np.ndarray:
    """Each item's shard, or -1 if it is not eligible."""
    shard_of = np.zeros(len(eligible), np.int16)
    total = tables.count_rows(weights) * _BYTES_PER_WEIGHT
    if total > budget:
        sizes = np.zeros(len(eligible), np.int64)
        for batch in tables.scan(weights, ["candidate"]):
            sizes += np.bincount(np.asarray(batch["candidate"]), minlength=len(eligible))
        before = np.cumsum(sizes) - sizes
        shard_of[:] = before * _BYTES_PER_WEIGHT // max(budget, total // _MOST_SHARDS)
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
