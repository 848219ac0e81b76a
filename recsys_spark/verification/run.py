"""Verifying a run in a warehouse."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from recsys_spark.errors import RecsysError
from recsys_spark.models.fitted import Fitted
from recsys_spark.rules.candidates import read_candidates
from recsys_spark.rules.fallback import read_fallback
from recsys_spark.settings.sections import resolve
from recsys_spark.spark import passes
from recsys_spark.spark.session import current_session, is_submitted
from recsys_spark.spark.settings import EngineSettings
from recsys_spark.storage import tables
from recsys_spark.storage.files import is_local
from recsys_spark.verification.counts import Difference
from recsys_spark.verification.lists import Touched, check_lists, sample_users
from recsys_spark.verification.models import check_model
from recsys_spark.verification.peers import checked_peers
from recsys_spark.warehouse.records import Run
from recsys_spark.warehouse.store import Warehouse, new_name

if TYPE_CHECKING:
    from recsys_spark.spark.workspace import Workspace


# Starting Spark takes as long as checking this much without it.
_MOST_BYTES_WITHOUT_SPARK = 4 << 30


@dataclass(frozen=True)
class Verified:
    users: int
    # 0 when users have been erased from the histories that the model was fitted on.
    items: int


def _is_worth_tasks(warehouse: Warehouse, run: Run) -> bool:
    """Whether a process that has no need of Spark otherwise should use it to check this run."""
    if not is_local(warehouse.root) or is_submitted():
        return True
    paths = [warehouse.at(folder.path) for folder in run.folders().values()]
    sizes = (info.size for path in set(paths) if warehouse.files.exists(path) for info in warehouse.files.walk(path))
    return sum(sizes) > _MOST_BYTES_WITHOUT_SPARK


@contextmanager
def workspace_for_checking(warehouse: Warehouse, run: Run) -> Iterator[Workspace | None]:
    if not _is_worth_tasks(warehouse, run):
        yield None
        return
    from recsys_spark.spark.workspace import Workspace

    settings = EngineSettings(**run.settings["engine"])
    with closing(Workspace(current_session(), settings, warehouse.at(new_name("temp")))) as workspace:
        yield workspace


def check_intact(workspace: Workspace | None, warehouse: Warehouse, run: Run) -> None:
    """A sample could miss one altered row. The checksums cannot."""
    expected = {
        warehouse.at(one.path, name): crc for one in run.folders().values() for name, crc in one.checksums.items()
    }
    try:
        found = passes.checksums(workspace, list(expected), known={})
    except RecsysError as error:
        raise Difference(str(error).rstrip(".")) from None
    for table in expected:
        if found[table] != expected[table]:
            raise Difference(f"the table {table} has changed since it was written")


def recompute(
    workspace: Workspace | None, warehouse: Warehouse, run: Run, users: int, seed: int, most_items: int | None = None
) -> Verified:
    """Rescore a sample of users, then recompute the weights of up to `most_items` of their items."""
    lists = warehouse.table(run.lists, "recommendations")
    assert run.model and run.lists
    settings, fitted, folder = (
        resolve(run.settings),
        Fitted.load(warehouse.at(run.model.path)),
        warehouse.at(run.lists.path),
    )
    rng = np.random.default_rng(seed)
    sample: pa.Table = sample_users(workspace, requests_of(warehouse, run), users, rng)
    candidate_filter = read_candidates(folder, settings.rules, settings.recommend.k)
    if fitted.model.by_similar_users:
        histories = warehouse.table(run.histories, "histories")
        if tables.count_rows(histories) < run.users:
            # Erased users were neighbours, so the others' lists can no longer be recomputed.
            return Verified(0, 0)
        with checked_peers(workspace, fitted, histories, warehouse.table(run.lists, "similar_users"), sample) as (
            keyed,
            scores,
        ):
            check_lists(workspace, keyed, lists, scores, read_fallback(folder), candidate_filter)
        touched = Touched(np.zeros(0, np.int32), np.zeros(0, np.int32))
    else:
        touched = check_lists(workspace, sample, lists, fitted.scores, read_fallback(folder), candidate_filter)
    if not run.trained_on:
        return Verified(len(sample), 0)
    rows, columns = (np.sort(rng.permutation(items)[:most_items]) for items in (touched.rows, touched.columns))
    check_model(workspace, fitted, warehouse.table(run.trained_on, "histories"), rows, columns)
    return Verified(len(sample), len(rows))


def requests_of(warehouse: Warehouse, run: Run) -> str:
    """The histories as they were scored."""
    if run.lists and "requests" in run.lists.checksums:
        return warehouse.table(run.lists, "requests")
    return warehouse.table(run.histories, "histories")
