"""Checking stored lists by scoring every item, densely, for a sample of users."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from recsys_spark.engine.shape import CandidateFilter, Scores, indices_of, list_starts
from recsys_spark.spark import passes
from recsys_spark.storage import tables
from recsys_spark.verification.counts import Difference
from recsys_spark.verification.weights import TOLERANCE

if TYPE_CHECKING:
    from recsys_spark.spark.workspace import Workspace


@dataclass(frozen=True)
class Touched:
    """The history items and the recommended items of the users that were checked."""

    rows: np.ndarray
    columns: np.ndarray


def sample_users(workspace: Workspace | None, requests: str, size: int, rng: np.random.Generator) -> pa.Table:
    total = tables.count_rows(requests)
    columns = [name for name in tables.read_schema(requests).names if name not in ("times", "days", "recent")]
    chosen = np.sort(rng.choice(total, min(size, total), replace=False))
    return passes.rows_at(workspace, requests, chosen, columns).sort_by("user").combine_chunks()


def check_lists(
    workspace: Workspace | None,
    users: pa.Table,
    lists: str,
    personal: Scores,
    fallback: Scores,
    candidate_filter: CandidateFilter,
) -> Touched:
    stored = passes.rows_with(workspace, lists, "user", users["user"].combine_chunks()).sort_by("rank")
    owners, items = (
        indices_of(stored["user"], users["user"].combine_chunks()),
        indices_of(stored["item"], candidate_filter.items),
    )
    keys = _per_user(users, "keys" if "keys" in users.column_names else "items", personal.keys)
    segments = indices_of(users["segment"], fallback.keys)
    barring = ["excluded"] if candidate_filter.repeats else ["excluded", "items", "seen"]
    barred = [_per_user(users, name, candidate_filter.items) for name in barring]
    rows = np.unique(np.concatenate([np.zeros(0, np.int32), *keys]))
    # The weights that `user-knn` is checked with are on the driver's own disk.
    personal_rows = _Rows(None if "keys" in users.column_names else workspace, personal, rows[rows >= 0])
    fallback_rows = _Rows(workspace, fallback, np.unique(segments[segments >= 0]))

    for user, (history, x) in enumerate(zip(keys, users["weights"].to_pylist(), strict=True)):
        if (history >= 0).any():
            scores, sizes = personal_rows.score(history, np.array(x) if x else np.ones(len(history)))
        else:
            scores, sizes = fallback_rows.score(segments[[user]], np.ones(1))
        allowed = candidate_filter.eligible.copy()
        for part in barred:
            allowed[part[user][part[user] >= 0]] = False
        own = stored.filter(owners == user)
        if fault := _fault(own, items[owners == user], scores, TOLERANCE * sizes + 1e-37, allowed, candidate_filter):
            raise Difference(f"the list of a sampled user {fault}")
    return Touched(rows[rows >= 0], np.unique(items))


class _Rows:
    def __init__(self, workspace: Workspace | None, scores: Scores, rows: np.ndarray) -> None:
        self._rows, self._background = rows, scores.background
        self._factor_sizes = np.abs(scores.background.candidate)
        found = passes.rows_with(workspace, scores.weights, "item", pa.array(rows, pa.int32()))
        places = np.searchsorted(rows, np.asarray(found["item"])), np.asarray(found["candidate"])
        shape = len(rows), len(scores.background.candidate)
        self._weights = sp.csr_matrix((np.asarray(found["weight"]).astype(float), places), shape)

    def score(self, history: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every item's score, and the sum of the sizes of its terms."""
        history, x, background = history[history >= 0], x[history >= 0], self._background
        weights, f = (
            self._weights[np.searchsorted(self._rows, history)],
            background.constants + x @ background.history[history],
        )
        return weights.T @ x + background.candidate.dot(f), abs(weights).T @ x + self._factor_sizes.dot(np.abs(f))


def _per_user(users: pa.Table, column: str, dictionary: pa.Array) -> list[np.ndarray]:
    lists = users[column].combine_chunks()
    return np.split(indices_of(lists.flatten(), dictionary), list_starts(lists)[1:-1])[: len(users)]


def _fault(
    stored: pa.Table,
    items: np.ndarray,
    scores: np.ndarray,
    slack: np.ndarray,
    allowed: np.ndarray,
    candidate_filter: CandidateFilter,
) -> str | None:
    found = np.asarray(stored["score"])
    if stored["rank"].to_pylist() != list(range(1, len(items) + 1)) or len(items) > candidate_filter.k:
        return "has the wrong ranks"
    if (items < 0).any() or len(set(items.tolist())) < len(items) or not allowed[items].all():
        return "holds an item that is unknown, repeated or barred"
    if not (np.abs(found - scores[items]) <= slack[items]).all():
        return "has a score that differs from the model's"
    if ((np.diff(found) > 0) | ((np.diff(found) == 0) & (np.diff(items) < 0))).any():
        return "is out of order"

    # What an item left out would have had to beat: the end of a full list, or the last of its category if that is full.
    lenient = scores[items] + slack[items]
    bar = lenient[-1] if len(items) == candidate_filter.k else -np.inf
    allowed[items] = False
    missing = np.flatnonzero(allowed & (scores - slack > bar))
    for category, count in Counter(candidate_filter.category[items].tolist()).items():
        if candidate_filter.per_category and category >= 0 and count >= candidate_filter.per_category:
            if count > candidate_filter.per_category:
                return "has too many items of one category"
            last = lenient[candidate_filter.category[items] == category][-1]
            missing = missing[
                (candidate_filter.category[missing] != category) | (scores[missing] - slack[missing] > last)
            ]
    return "leaves out a better item" if len(missing) else None
