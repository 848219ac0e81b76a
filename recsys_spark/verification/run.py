"""Verifying a run in a warehouse."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recsys_spark.errors import RecsysError
from recsys_spark.models.fitted import Fitted
from recsys_spark.rules.candidates import read_selection
from recsys_spark.rules.fallback import read_fallback
from recsys_spark.settings import resolve
from recsys_spark.storage import tables
from recsys_spark.verification.counts import Difference
from recsys_spark.verification.lists import Touched, check_lists, sample_users
from recsys_spark.verification.peers import checked_peers
from recsys_spark.verification.weights import check_model
from recsys_spark.warehouse.records import Run
from recsys_spark.warehouse.store import Warehouse


@dataclass(frozen=True)
class Verified:
    users: int
    # 0 when users have been erased from the histories that the model was fitted on.
    items: int


def check_intact(warehouse: Warehouse, run: Run) -> None:
    """A sample could miss one altered row. The checksums cannot."""
    for folder in {folder.path: folder for folder in run.folders().values()}.values():
        for name, expected in folder.checksums.items():
            try:
                found = tables.checksum_as_stored(warehouse.at(folder.path, name))
            except RecsysError as error:
                raise Difference(str(error).rstrip(".")) from None
            if found != expected:
                raise Difference(f"the table {warehouse.at(folder.path, name)} has changed since it was written")


def recompute(warehouse: Warehouse, run: Run, users: int, seed: int, most_items: int | None = None) -> Verified:
    """Rescore a sample of users, then recompute the weights of up to `most_items` of their items."""
    lists = warehouse.table(run.lists, "recommendations")
    assert run.model and run.lists
    settings, fitted, folder = (
        resolve(run.settings),
        Fitted.load(warehouse.at(run.model.path)),
        warehouse.at(run.lists.path),
    )
    rng = np.random.default_rng(seed)
    sample: pa.Table = sample_users(requests_of(warehouse, run), users, rng)
    selection = read_selection(folder, settings.rules, settings.recommend.k)
    if fitted.model.by_similar_users:
        histories = warehouse.table(run.histories, "histories")
        if tables.count_rows(histories) < run.users:
            # Erased users were neighbours, so the others' lists can no longer be recomputed.
            return Verified(0, 0)
        with checked_peers(fitted, histories, warehouse.table(run.lists, "similar_users"), sample) as (keyed, scores):
            check_lists(keyed, lists, scores, read_fallback(folder), selection)
        touched = Touched(np.zeros(0, np.int32), np.zeros(0, np.int32))
    else:
        touched = check_lists(sample, lists, fitted.scores, read_fallback(folder), selection)
    if not run.trained_on:
        return Verified(len(sample), 0)
    rows, columns = (np.sort(rng.permutation(items)[:most_items]) for items in (touched.rows, touched.columns))
    check_model(fitted, warehouse.table(run.trained_on, "histories"), rows, columns)
    return Verified(len(sample), len(rows))


def requests_of(warehouse: Warehouse, run: Run) -> str:
    """The histories as they were scored."""
    if run.lists and "requests" in run.lists.checksums:
        return warehouse.table(run.lists, "requests")
    return warehouse.table(run.histories, "histories")
