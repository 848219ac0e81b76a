"""Checking `user-knn`: the sampled users' neighbours are recomputed, and then scored like the items of a history."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from recsys_spark.engine.shape import Background, Scores, indices_of, list_starts
from recsys_spark.models.fitted import Fitted
from recsys_spark.storage import tables
from recsys_spark.storage.files import file_system
from recsys_spark.storage.scratch import scratch_path
from recsys_spark.verification.counts import Difference
from recsys_spark.verification.weights import TOLERANCE, is_valid_cut


@contextmanager
def checked_peers(
    fitted: Fitted, histories: str, similar_users: str, sample: pa.Table
) -> Iterator[tuple[pa.Table, Scores]]:
    """The sample with its stored neighbours as keys, and the scores that go with them."""
    model: Any = fitted.model
    everyone = tables.read_arrow(histories, ["user", "items", "counted"])
    users, held = everyone["user"].combine_chunks(), everyone["items"].combine_chunks()
    owners = np.repeat(np.arange(len(users)), np.diff(list_starts(held)))
    is_counted = np.arange(len(owners)) - list_starts(held)[owners] < np.asarray(everyone["counted"])[owners]
    items = np.asarray(pc.dictionary_encode(held.flatten()).indices)
    n = np.bincount(items[is_counted], minlength=items.max(initial=0) + 1)
    used = is_counted & (n[items] <= model.max_item_users)
    X = sp.csr_matrix(
        (n[items[used]] ** (-model.history_damping / 2), (owners[used], items[used])), (len(users), len(n))
    )
    lengths = np.sqrt(np.asarray(X.power(2).sum(axis=1)).ravel())
    lengths[lengths == 0] = 1

    asked = sample["user"].combine_chunks()
    stored = tables.rows_with(similar_users, "user", asked).sort_by("rank")
    askers, neighbours = indices_of(stored["user"], asked), indices_of(stored["similar_user"], users)
    keys, x = [], []
    for number, user in enumerate(indices_of(asked, users)):
        expected = X @ X[user].toarray()[0] / (lengths * lengths[user]) * (user >= 0)
        expected[user] = 0
        keys.append(neighbours[askers == number])
        x.append(np.asarray(stored["score"])[askers == number])
        is_kept = np.isin(np.arange(len(users)), keys[-1])
        is_cut = is_kept.sum() == len(keys[-1]) and is_valid_cut(expected, is_kept, model.most_neighbours, expected > 0)
        if not (is_cut and np.allclose(x[-1], expected[keys[-1]], TOLERANCE, 0) and (np.diff(x[-1]) <= 0).all()):
            raise Difference("the similar users of a sampled user differ from the formula")

    candidates = indices_of(held.flatten(), fitted.ids)
    needed = np.isin(owners, neighbours) & (candidates >= 0)
    holdings = {
        "item": owners[needed].astype(np.int32),
        "candidate": candidates[needed],
        "weight": np.ones(needed.sum()),
    }
    popularity, path = fitted.scores.background, str(scratch_path())
    background = Background(popularity.constants, np.zeros((len(users), popularity.rank)), popularity.candidate)
    keyed = sample.drop_columns("weights").append_column("keys", pa.array(keys, pa.list_(pa.int32())))
    tables.write_arrow(pa.table(holdings), path)
    try:
        yield (
            keyed.append_column("weights", pa.array(x, pa.list_(pa.float32()))),
            Scores(pa.array(np.arange(len(users), dtype=np.int32)), path, background),
        )
    finally:
        file_system(path).delete(path)
