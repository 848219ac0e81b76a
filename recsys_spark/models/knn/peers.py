"""Similar users, for `user-knn`: the item-to-item count with users and items swapped.

The result has the usual shape. A user's keys are the similar users, x is their similarity, and the weights table has a
row for each item that a key holds. Every table here but the one from `write_similar_users` is temporary.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from recsys_spark.engine import plans
from recsys_spark.engine.block.sparse_rows import SparseRows
from recsys_spark.engine.kernels.ranking import items_and_scores, ranked_rows
from recsys_spark.engine.shape import WEIGHTS, Background, Scores, indices_of, list_starts
from recsys_spark.errors import InputError
from recsys_spark.models.base import neighbours_among
from recsys_spark.models.knn.heuristic import Cosine
from recsys_spark.spark.arrays import SharedArrays
from recsys_spark.spark.frames import read_frame, write_frame
from recsys_spark.spark.tasks import Batches, Scan, write_table
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage import tables

if TYPE_CHECKING:
    from recsys_spark.models.knn.user_knn import UserKnn

_KEYS_PER_BATCH = 1 << 21
_REQUEST_COLUMNS = ("user", "items", "seen", "excluded", "segment")


@dataclass(frozen=True)
class Peers:
    """`requests` has the `keys` of `scores`, which are indices into the shipped `users`, best first."""

    workspace: Workspace
    requests: str
    scores: Scores
    dictionaries: SharedArrays

    @staticmethod
    def find(workspace: Workspace, model: UserKnn, of_items: Scores, requests: str, others: str | None) -> Peers:
        """Neighbours come from `requests`, and from those histories of `others` whose users are not in it."""
        everyone = _everyone(workspace, requests, others)
        users, similarities = _similarities(workspace, model, everyone)
        keep = neighbours_among(model, len(users), "users")
        by_user = SparseRows.of(workspace, similarities, len(users), np.zeros(len(users), np.int16))
        dictionaries = SharedArrays.of(workspace, users=users, items=of_items.keys)

        keyed, holdings, given = workspace.temp_table(), workspace.temp_table(), tables.read_schema(requests)
        added = [("keys", pa.list_(pa.int32())), ("weights", pa.list_(pa.float32()))]
        schema = pa.schema([*((name, given.field(name).type) for name in _REQUEST_COLUMNS), *added])
        scan = Scan.of_users(workspace, requests, _REQUEST_COLUMNS, shared_files=by_user.entries.files)
        write_table(workspace, scan, partial(_keyed, dictionaries, by_user, keep), schema, keyed)
        scan = Scan.of_tables(workspace, [everyone], ["user", "items"])
        write_table(workspace, scan, partial(_holdings, dictionaries), WEIGHTS, holdings)

        popularity = of_items.background
        background = Background(popularity.constants, np.zeros((len(users), popularity.rank)), popularity.candidate)
        keys = pa.array(np.arange(len(users), dtype=np.int32))
        return Peers(workspace, keyed, Scores(keys, holdings, background), dictionaries)

    def write_similar_users(self, path: str) -> None:
        kind = tables.read_schema(self.requests).field("user").type
        schema = pa.schema([("user", kind), ("rank", pa.int32()), ("similar_user", kind), ("score", pa.float32())])
        work = partial(_similar_users, self.dictionaries, schema)
        write_table(
            self.workspace,
            Scan.of_users(self.workspace, self.requests, ["user", "keys", "weights"]),
            work,
            schema,
            path,
        )


def _everyone(workspace: Workspace, requests: str, others: str | None) -> str:
    if others is None or others == requests:
        return requests
    asking, rest = (read_frame(workspace.spark, path).select("user", "items", "counted") for path in (requests, others))
    if asking.dtypes != rest.dtypes:
        raise InputError("user-knn needs ids of the types it was fitted on. Set input.user_type and input.item_type.")
    path = workspace.temp_table()
    write_frame(asking.unionByName(rest.join(asking, "user", "left_anti")), path)
    return path


def _similarities(workspace: Workspace, model: UserKnn, histories: str) -> tuple[pa.Array, str]:
    """The users in index order, and a weights table between them."""
    held = read_frame(workspace.spark, histories).select(
        F.explode(F.slice("items", 1, F.col("counted"))).alias("user"), F.col("user").alias("holder")
    )
    by_item = held.groupBy("user").agg(F.collect_list("holder").alias("items")).withColumn("counted", F.size("items"))
    swapped, path = workspace.temp_table(), workspace.temp_table()
    write_frame(by_item.where(F.col("counted") <= model.max_item_users), swapped)
    if not tables.count_rows(swapped):
        tables.write_arrow(WEIGHTS.empty_table(), path)
        return pa.array([], tables.read_schema(histories).field("user").type), path
    counter = plans.counter(workspace, swapped)
    counts = counter.item_counts(model.history_damping)
    cosine = Cosine(neighbours=neighbours_among(model, len(counts.ids), "users"))
    counter.write_pairs(counts, cosine.formula(counts), path)
    return counts.ids, path


def _keyed(dictionaries: SharedArrays, by_user: SparseRows, keep: int, batches: Batches) -> Batches:
    users, arrays, step = dictionaries.open()["users"], by_user.open(), max(_KEYS_PER_BATCH // keep, 1)
    offsets = arrays["offsets"]
    for batch in batches:
        indices = indices_of(batch["user"], users)
        for first in range(0, len(batch), step):
            rows = indices[first : first + step]
            starts = np.concatenate([[0], np.cumsum(np.where(rows >= 0, offsets[rows + 1] - offsets[rows], 0))])
            ranked = items_and_scores(ranked_rows(rows[rows >= 0], offsets, arrays["candidate"], arrays["weight"]))
            lists = [pa.ListArray.from_arrays(starts, values) for values in ranked]
            yield pa.record_batch([*batch.slice(first, step).columns, *lists], [*_REQUEST_COLUMNS, "keys", "weights"])


def _holdings(dictionaries: SharedArrays, batches: Batches) -> Batches:
    ids = dictionaries.open()
    for batch in batches:
        users = np.repeat(indices_of(batch["user"], ids["users"]), np.diff(list_starts(batch["items"])))
        items = indices_of(batch["items"].flatten(), ids["items"])
        known = (users >= 0) & (items >= 0)
        ones = np.ones(np.count_nonzero(known), np.int32)
        yield pa.record_batch([users[known], items[known], ones.astype(np.float32), ones], schema=WEIGHTS)


def _similar_users(dictionaries: SharedArrays, schema: pa.Schema, batches: Batches) -> Batches:
    users = dictionaries.open()["users"]
    for batch in batches:
        starts = list_starts(batch["keys"])
        owners = np.repeat(np.arange(len(batch)), np.diff(starts))
        ranks = (np.arange(len(owners)) - starts[owners] + 1).astype(np.int32)
        similar = users.take(batch["keys"].flatten())
        yield pa.record_batch([batch["user"].take(owners), ranks, similar, batch["weights"].flatten()], schema=schema)
