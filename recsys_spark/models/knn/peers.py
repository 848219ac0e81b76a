"""Similar users, for `user-knn`, and the lists that they give. Every table here is temporary.

The users are sorted so that a user's row is their index, and the smaller index wins a tie. Each host maps what all of
them hold, by user and by item. Scoring then takes a user's similar users as the j of the formula, and their
similarity as x.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from recsys_spark.engine.block.packing import PackedScores
from recsys_spark.engine.block.scorer import PackedModel
from recsys_spark.engine.block.scoring import write_packed
from recsys_spark.engine.kernels.ranking import items_and_scores, push, ranked
from recsys_spark.engine.shape import CandidateFilter, Scores, indices_of, list_starts
from recsys_spark.errors import InputError
from recsys_spark.models.base import neighbours_among
from recsys_spark.models.knn.holdings import Holdings
from recsys_spark.spark.arrays import HostArrays, SharedArrays
from recsys_spark.spark.frames import read_frame, write_frame
from recsys_spark.spark.jit import kernel
from recsys_spark.spark.sizing import task_count
from recsys_spark.spark.tasks import Batches, Scan
from recsys_spark.spark.workspace import Workspace
from recsys_spark.spark.writing import pick, write_table
from recsys_spark.storage import tables
from recsys_spark.storage.tables import RowGroup

if TYPE_CHECKING:
    from recsys_spark.models.knn.user_knn import UserKnn

_KEYS_PER_BATCH = 1 << 21
_ITEMS_PER_TASK = 500_000
_REQUEST_COLUMNS = ("user", "items", "seen", "excluded", "segment")


@dataclass(frozen=True)
class Peers:
    """`requests` has each user's similar users as `keys`, best first, and their similarities as `weights`."""

    workspace: Workspace
    requests: str
    holdings: Holdings

    @staticmethod
    def find(workspace: Workspace, model: UserKnn, requests: str, others: str | None) -> Peers:
        """Neighbours come from `requests`, and from those histories of `others` whose users are not in it."""
        everyone = _write_everyone(workspace, requests, others)
        holdings = Holdings.of(workspace, everyone, model.max_item_users, model.history_damping)
        keep, keyed, given = (
            neighbours_among(model, holdings.users, "users"),
            workspace.temp_table(),
            tables.read_schema(requests),
        )
        added = [("keys", pa.list_(pa.int32())), ("weights", pa.list_(pa.float32()))]
        schema = pa.schema([*((name, given.field(name).type) for name in _REQUEST_COLUMNS), *added])
        scan = Scan.of_tasks(
            workspace, _stretches(workspace, holdings), partial(_search, holdings, keep), holdings.by_user.files
        )
        write_table(workspace, scan, iter, schema, keyed)
        return Peers(workspace, keyed, holdings)

    def write_lists(self, of_items: Scores, fallback: Scores, candidate_filter: CandidateFilter, path: str) -> None:
        """`of_items` has no weights, and gives the popularity term."""
        workspace, holdings = self.workspace, self.holdings
        with workspace.temporaries():
            model = PackedModel.pack(workspace, of_items, fallback, candidate_filter, workspace.budget)
            places = indices_of(holdings.terms.open()["ids"], candidate_filter.items)
            places = np.where(candidate_filter.eligible[places], places, -1)
            sizes: dict[str, tuple[int, type]] = {
                "candidate": (holdings.entries, np.uint32),
                "weight": (holdings.entries, np.float32),
            }
            sizes["history"] = holdings.users * of_items.background.rank, np.float64
            fill = partial(_fill_candidates, holdings, SharedArrays.of(workspace, places=places))
            entries = HostArrays(workspace.cache_name(), sizes, holdings.by_user.parts, fill, holdings.by_user.files)
            personal = _PackedHoldings(**vars(model.personal), holdings=holdings, entries=entries)
            write_packed(workspace, self.requests, replace(model, personal=personal), candidate_filter.items.type, path)

    def write_similar_users(self, path: str) -> None:
        kind = tables.read_schema(self.requests).field("user").type
        schema = pa.schema([("user", kind), ("rank", pa.int32()), ("similar_user", kind), ("score", pa.float32())])
        columns, files = ["user", "keys", "weights"], self.holdings.by_user.files
        scan = Scan.of_users(self.workspace, self.requests, columns, shared_files=files)
        write_table(self.workspace, scan, partial(_similar_users, self.holdings), schema, path)


@dataclass(frozen=True)
class _PackedHoldings(PackedScores):
    """A user's row has a weight of 1 for each eligible item that they hold."""

    holdings: Holdings
    entries: HostArrays

    @property
    def weights(self) -> HostArrays:
        return self.entries

    def open_common(self) -> dict[str, Any]:
        common = super().open_common()
        return common | {
            "history": self.entries.open()["history"].reshape(self.holdings.users, len(common["constants"]))
        }

    def open_rows(self, shard: int) -> dict[str, np.ndarray]:
        return self.entries.open() | {"offsets": self.holdings.by_user.open()["offsets"]}


def _write_everyone(workspace: Workspace, requests: str, others: str | None) -> str:
    everyone = read_frame(workspace.spark, requests).select(*_REQUEST_COLUMNS, "counted", F.lit(True).alias("is_asked"))
    if others not in (None, requests):
        rest = read_frame(workspace.spark, str(others)).select(
            *_REQUEST_COLUMNS, "counted", F.lit(False).alias("is_asked")
        )
        if everyone.dtypes != rest.dtypes:
            raise InputError(
                "user-knn needs ids of the types it was fitted on. Set input.user_type and input.item_type."
            )
        everyone = everyone.unionByName(rest.join(everyone.select("user"), "user", "left_anti"))
    path = workspace.temp_table()
    write_frame(everyone.orderBy(F.desc("counted"), "user"), path)
    return path


def _stretches(workspace: Workspace, holdings: Holdings) -> list[tuple[RowGroup, int, int]]:
    """For each task, a row group and its rows from the first to before the last. Long histories take more work."""
    per_task = -(-max(holdings.entries, 1) // task_count(2 * workspace.cores, holdings.entries, _ITEMS_PER_TASK))
    stretches = []
    for group, slot in holdings.slots.items():
        tasks = max(round((slot.entries.stop - slot.entries.start) / per_task), 1)
        # Within a group too, the longest come first.
        bounds = np.unique((np.linspace(0, 1, tasks + 1) ** 2 * group.rows).astype(int)).tolist()
        stretches += [(group, first, last) for first, last in pairwise(bounds)]
    return stretches


def _search(holdings: Holdings, keep: int, stretch: tuple[RowGroup, int, int]) -> Batches:
    (group, first, last), step = stretch, max(_KEYS_PER_BATCH // keep, 1)
    (whole,) = tables.scan_groups([group], [*_REQUEST_COLUMNS, "is_asked"], rows=group.rows)
    by_user, by_item, terms = holdings.by_user.open(), holdings.by_item.open(), holdings.terms.open()
    arrays = *(by_user[name] for name in ("offsets", "items", "counted", "norms")), terms["starts"], by_item["holders"]
    sums, touched = np.zeros(holdings.users), np.empty(holdings.users + 1, np.uint32)
    for start in range(first, last, step):
        batch = whole[start : min(start + step, last)]
        asked, rows = np.asarray(batch["is_asked"]), holdings.slots[group].users.start + start + np.arange(len(batch))
        heaps = np.zeros((np.count_nonzero(asked), keep), np.int64)
        _nearest_users(rows[asked], *arrays, terms["worth"], sums, touched, heaps)
        best = np.sort(heaps)[:, ::-1]
        starts = np.append(0, np.cumsum(np.count_nonzero(best, axis=1)))
        lists = [pa.ListArray.from_arrays(starts, values) for values in items_and_scores(best[best > 0])]
        yield pa.record_batch([*batch.filter(asked).columns[:-1], *lists], [*_REQUEST_COLUMNS, "keys", "weights"])


@kernel
def _nearest_users(
    rows: np.ndarray,
    offsets: np.ndarray,
    items: np.ndarray,
    counted: np.ndarray,
    norms: np.ndarray,
    starts: np.ndarray,
    holders: np.ndarray,
    worth: np.ndarray,
    sums: np.ndarray,
    touched: np.ndarray,
    heaps: np.ndarray,
) -> None:
    """`sums` is zero before and after."""
    for number, user in enumerate(rows):
        found, heap = np.uint64(0), heaps[number]
        for item in items[offsets[user] : offsets[user] + counted[user]]:
            for place in range(np.uint64(starts[item]), np.uint64(starts[item + 1])):
                other = holders[place]
                touched[found] = other
                found += np.uint64(sums[other] == 0)
                sums[other] += worth[item]
        for other in touched[:found]:
            if other != user:
                push(heap, ranked(sums[other] / (norms[user] * norms[other]), other, 0))
            sums[other] = 0


def _fill_candidates(
    holdings: Holdings,
    shared: SharedArrays,
    group: RowGroup,
    candidate: np.ndarray,
    weight: np.ndarray,
    history: np.ndarray,
) -> None:
    """An item that no list may hold adds nothing to the first one."""
    own = holdings.slots[group].entries
    places = shared.open()["places"][holdings.by_user.open()["items"][own]]
    candidate[own], weight[own] = np.maximum(places, 0), places >= 0


def _similar_users(holdings: Holdings, batches: Batches) -> Batches:
    users = holdings.ids()
    for batch in batches:
        starts = list_starts(batch["keys"])
        owners = np.repeat(np.arange(len(batch), dtype=np.int32), np.diff(starts))
        ranks = (np.arange(len(owners)) - starts[owners] + 1).astype(np.int32)
        similar = users.take(batch["keys"].flatten()).cast(batch["user"].type)
        columns = [pick(batch["user"], owners), ranks, similar, batch["weights"].flatten()]
        yield pa.record_batch(columns, ["user", "rank", "similar_user", "score"])
