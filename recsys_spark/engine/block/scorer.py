"""Turning histories into lists, with no Spark. Batch tasks and live scoring both use this."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from recsys_spark.engine.block.packing import PackedScores, pack_scores
from recsys_spark.engine.kernels.ranking import Lists, empty_entries
from recsys_spark.engine.kernels.scoring import Barred, Factors, Histories, Scratch, Shard, sort_histories, top_k
from recsys_spark.engine.shape import CandidateFilter, Scores
from recsys_spark.spark.arrays import HostArrays, SharedArrays

if TYPE_CHECKING:
    from recsys_spark.spark.workspace import Workspace

NO_WEIGHTS = np.zeros(0, np.float32)


@dataclass(frozen=True)
class PackedModel:
    """All that a `Scorer` needs."""

    personal: PackedScores
    fallback: PackedScores
    candidate_filter: SharedArrays
    per_category: int
    repeats: bool
    k: int

    @staticmethod
    def pack(
        workspace: Workspace | None, personal: Scores, fallback: Scores, candidate_filter: CandidateFilter, budget: int
    ) -> PackedModel:
        """With no workspace, it is for this process."""
        return PackedModel(
            pack_scores(workspace, personal, candidate_filter, budget),
            pack_scores(workspace, fallback, candidate_filter, budget),
            SharedArrays.of(
                workspace,
                items=candidate_filter.items,
                eligible=candidate_filter.eligible,
                category=candidate_filter.category,
            ),
            candidate_filter.per_category,
            candidate_filter.repeats,
            candidate_filter.k,
        )

    @property
    def weights(self) -> list[HostArrays]:
        return [self.personal.weights, self.fallback.weights]


class Scorer:
    """Holds scratch arrays, so one thread at a time."""

    def __init__(self, model: PackedModel) -> None:
        self.model = model
        candidate_filter = model.candidate_filter.open()
        self.items, self._category = candidate_filter["items"], candidate_filter["category"]
        self._personal, self._fallback = _OpenScores(model.personal), _OpenScores(model.fallback)
        self.segments = self._fallback.keys
        self._stamp = 0
        self._longest = _longest_list(candidate_filter["eligible"], self._category, model.per_category)

    def lists(self, histories: Histories, barred: Barred, segments: np.ndarray, k: int) -> Lists:
        """`segments` holds each user's index among the fallback's keys, or -1. Sorts `histories` in place."""
        users = len(segments)
        # A list that could never fill would have every user walk the whole catalogue.
        entries = empty_entries(users, max(min(k, self._longest), 1))
        sort_histories(histories)
        known_before = np.concatenate([[0], np.cumsum(histories.keys >= 0)])[histories.starts]
        is_known = known_before[1:] > known_before[:-1]
        self._merge(self._personal, np.flatnonzero(is_known), histories, barred, entries)
        if not is_known.all():
            by_segment = Histories(np.arange(users + 1), segments.copy(), NO_WEIGHTS)
            self._merge(self._fallback, np.flatnonzero(~is_known), by_segment, barred, entries)
        lists = Lists.unpack(entries)
        lists.personal[~is_known] = 0
        return lists

    def _merge(
        self, scores: _OpenScores, users: np.ndarray, histories: Histories, barred: Barred, entries: np.ndarray
    ) -> None:
        rules = self._category, self.model.per_category
        for number in range(len(scores.shards)):
            shard = scores.shard(number)
            top_k(users, histories, barred, shard, scores.factors, *rules, scores.scratch, self._stamp, entries)
            self._stamp += len(users)


class _OpenScores:
    def __init__(self, packed: PackedScores) -> None:
        common = packed.open_common()
        self.keys = common.pop("keys")
        self.factors = Factors(**common)
        self.scratch = Scratch.make(*self.factors.candidate.shape)
        self.shards, self._open_rows = packed.shards, packed.open_rows
        self._mapped: dict[int, Shard] = {}
        self.shard(0)

    def shard(self, number: int) -> Shard:
        """Only one shard is mapped at a time."""
        if number not in self._mapped:
            rows = self._open_rows(number)
            self._mapped = {
                number: Shard(rows["offsets"], rows["candidate"], rows["weight"], **self.shards[number].open())
            }
        return self._mapped[number]


def _longest_list(eligible: np.ndarray, category: np.ndarray, per_category: int) -> int:
    if not per_category:
        return int(np.count_nonzero(eligible))
    sizes = np.bincount(category[eligible] + 1, minlength=1)
    return int(sizes[0] + np.minimum(sizes[1:], per_category).sum())
