"""Erasing users from everything that is stored."""

from collections.abc import Sequence
from datetime import timedelta

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.ids import spellings
from recsys_spark.storage import tables
from recsys_spark.storage.files import copy_folder
from recsys_spark.warehouse.batches import FORGOTTEN, blank_forgotten, is_forgotten, user_hash
from recsys_spark.warehouse.ingest import Overtaken, Revision, revise
from recsys_spark.warehouse.records import Folder, State
from recsys_spark.warehouse.store import Warehouse

_USER_COLUMNS = ("user", "similar_user")


def forget(spark: SparkSession, warehouse: Warehouse, users: Sequence[str]) -> int:
    """Rewrite each folder that names one of `users`, and bar them from later ingests. Returns the rows erased."""

    def work(revision: Revision) -> int:
        base = revision.base
        ids = spark.range(1).select(F.explode(F.lit(spellings(users))).alias("user"))
        hashes = {row[0] for row in ids.select(user_hash(F.col("user"), base)).collect()}
        wanted = base.model_copy(update={"forgotten": sorted(hashes | set(base.forgotten))})
        for batch in base.batches:
            if _names_any(revision.rows(batch.path), wanted):
                revision.rewrite(batch, blank_forgotten(revision.rows(batch.path), wanted))
        folders = {folder.path: folder for run in base.runs for folder in run.folders().values()}
        rewritten = {path: new for path, old in folders.items() if (new := _without_users(revision, old, wanted))}

        def swap(state: State) -> None:
            if state.paths() - {state.ledger, *(batch.path for batch in state.batches)} != set(folders):
                raise Overtaken
            state.forgotten = wanted.forgotten
            for run in state.runs:
                for role, folder in run.folders().items():
                    if folder.path in rewritten:
                        setattr(run, role, None if role == "trained_on" else rewritten[folder.path])

        revision.commit(swap)
        return sum(b.rejected.get(FORGOTTEN, 0) for b in revision.batches) - sum(
            b.rejected.get(FORGOTTEN, 0) for b in base.batches
        )

    erased = revise(spark, warehouse, work)
    # Killed runs leave copies behind. A run that is still going fails, as it would at its next commit.
    warehouse.sweep(older_than=timedelta(0))
    return erased


def _names_any(table: DataFrame, state: State) -> bool:
    return any(
        not table.where(is_forgotten(F.col(name), state)).isEmpty() for name in _USER_COLUMNS if name in table.columns
    )


def _without_users(revision: Revision, old: Folder, state: State) -> Folder | None:
    """A copy of the folder without the forgotten users, or None if it has none."""
    warehouse = revision.warehouse
    frames = {name: revision.rows(f"{old.path}/{name}") for name in old.checksums}
    affected = {name: frame for name, frame in frames.items() if _names_any(frame, state)}
    if not affected:
        return None
    path = revision.new_folder(old.path.partition("/")[0])
    for name, frame in affected.items():
        for column in set(_USER_COLUMNS) & set(frame.columns):
            frame = frame.where(~is_forgotten(F.col(column), state))
        tables.write_frame(frame, warehouse.at(path, name))
    copy_folder(warehouse.at(old.path), warehouse.at(path), skip=[*affected, "manifest.json"])
    return warehouse.seal(path)
