"""Checking `user-knn`: the sampled users' neighbours are recomputed, and then scored like the items of a history."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from recsys_spark.engine.shape import Background, Scores, indices_of, list_starts
from recsys_spark.models.fitted import Fitted
from recsys_spark.spark import passes
from recsys_spark.storage import tables
from recsys_spark.storage.files import file_system
from recsys_spark.storage.scratch import scratch_path
from recsys_spark.storage.tables import RowGroup
from recsys_spark.verification.counts import Difference
from recsys_spark.verification.weights import TOLERANCE, is_valid_cut

if TYPE_CHECKING:
    from recsys_spark.spark.workspace import Workspace

_COLUMNS = ("user", "items", "counted")


@contextmanager
def checked_peers(
    workspace: Workspace | None, fitted: Fitted, histories: str, similar_users: str, sample: pa.Table
) -> Iterator[tuple[pa.Table, Scores]]:
    """The sample with its stored neighbours as keys, and the scores that go with them."""
    model: Any = fitted.model
    asked = sample["user"].combine_chunks()
    stored = passes.rows_with(workspace, similar_users, "user", asked).sort_by("rank")
    named = passes.rows_with(
        workspace, histories, "user", pc.unique(pa.chunked_array([asked, *stored["similar_user"].chunks])), _COLUMNS
    )
    users = named["user"].combine_chunks()

    groups, item_type = tables.row_groups(histories), named["items"].type.value_type
    counts = passes.aggregate(workspace, groups, partial(_users_by_item, item_type), _summed_by_item)
    ids, n = counts["item"].combine_chunks(), np.asarray(counts["users"])
    worth = np.where(n <= model.max_item_users, n ** (-model.history_damping / 2), 0)
    X = _unit_rows(named, ids, worth)
    askers, neighbours, own = (
        indices_of(stored["user"], asked),
        indices_of(stored["similar_user"], users),
        indices_of(asked, users),
    )
    vectors = sp.diags(1.0 * (own >= 0)) @ X[own] if len(users) else sp.csr_matrix((len(asked), len(ids)))
    # Of the users that are not named, one more than a list holds is enough to show a wrong cut.
    keep = (model.most_neighbours or 0) + 1
    work, merge = partial(_nearest_others, vectors, users, keep), partial(_largest, keep)
    others = passes.aggregate(workspace, groups, work, merge, ids=ids, worth=worth)

    keys, x = [], []
    for number, user in enumerate(own):
        expected = np.append(X @ vectors[number].toarray()[0] * (np.arange(len(users)) != user), others[number])
        keys.append(neighbours[askers == number])
        x.append(np.asarray(stored["score"])[askers == number])
        is_kept = np.isin(np.arange(len(expected)), keys[-1])
        is_cut = is_kept.sum() == len(keys[-1]) and is_valid_cut(expected, is_kept, model.most_neighbours, expected > 0)
        if not (is_cut and np.allclose(x[-1], expected[keys[-1]], TOLERANCE, 0) and (np.diff(x[-1]) <= 0).all()):
            raise Difference("the similar users of a sampled user differ from the formula")

    held = named["items"].combine_chunks()
    owners, candidates = (
        np.repeat(np.arange(len(users), dtype=np.int32), np.diff(list_starts(held))),
        indices_of(held.flatten(), fitted.ids),
    )
    holdings = pa.table({"item": owners, "candidate": candidates, "weight": np.ones(len(owners))})
    popularity, path = fitted.scores.background, str(scratch_path())
    background = Background(popularity.constants, np.zeros((len(users), popularity.rank)), popularity.candidate)
    keyed = sample.drop_columns("weights").append_column("keys", pa.array(keys, pa.list_(pa.int32())))
    tables.write_arrow(holdings.filter(candidates >= 0), path)
    try:
        yield (
            keyed.append_column("weights", pa.array(x, pa.list_(pa.float32()))),
            Scores(pa.array(np.arange(len(users), dtype=np.int32)), path, background),
        )
    finally:
        file_system(path).delete(path)


def _counted(histories: pa.Table | pa.RecordBatch) -> tuple[np.ndarray, pa.Array]:
    """The row and the id of each counted item."""
    starts = list_starts(histories["items"])
    rows = np.repeat(np.arange(len(histories)), np.diff(starts))
    is_counted = np.arange(len(rows)) - starts[rows] < np.asarray(histories["counted"])[rows]
    return rows[is_counted], pc.list_flatten(histories["items"]).filter(is_counted)


def _users_by_item(item_type: pa.DataType, groups: Sequence[RowGroup]) -> pa.Table:
    parts = [pa.array([], item_type), *(_counted(batch)[1] for batch in tables.scan_groups(groups, _COLUMNS[1:]))]
    return _summed_by_item([pa.table(pc.value_counts(part).flatten(), ["item", "users"]) for part in parts])


def _summed_by_item(parts: list[pa.Table]) -> pa.Table:
    totals = pa.concat_tables(parts).group_by("item", use_threads=False).aggregate([("users", "sum")])
    return pa.table({"item": totals["item"], "users": totals["users_sum"]})


def _unit_rows(histories: pa.Table | pa.RecordBatch, ids: pa.Array, worth: np.ndarray) -> sp.csr_matrix:
    rows, items = _counted(histories)
    columns = indices_of(items, ids)
    lengths = np.sqrt(np.bincount(rows, worth[columns] ** 2, len(histories)))
    return sp.csr_matrix(
        (worth[columns] / np.where(lengths > 0, lengths, 1)[rows], (rows, columns)), (len(histories), len(ids))
    )


def _nearest_others(
    vectors: sp.csr_matrix, named: pa.Array, keep: int, groups: Sequence[RowGroup], ids: pa.Array, worth: np.ndarray
) -> np.ndarray:
    best = np.zeros((vectors.shape[0], keep))
    for batch in tables.scan_groups(groups, _COLUMNS):
        cosines = (vectors @ _unit_rows(batch.filter(indices_of(batch["user"], named) < 0), ids, worth).T).tocsr()
        for row in range(len(best)):
            best[row] = np.sort(np.append(best[row], cosines[row].data))[-keep:]
    return best


def _largest(keep: int, parts: list[np.ndarray]) -> np.ndarray:
    return np.sort(np.hstack(parts))[:, -keep:]
