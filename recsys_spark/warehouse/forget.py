"""Erasing users from everything that is stored."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import reduce
from typing import Any
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.inputs.ids import canonical
from recsys_spark.spark.frames import read_frame, write_frame
from recsys_spark.storage.files import copy_folder
from recsys_spark.storage.scratch import remove_abandoned
from recsys_spark.warehouse.erased import MATCH, Erased
from recsys_spark.warehouse.records import Folder, Run, State
from recsys_spark.warehouse.revision import Overtaken, Revision, revise
from recsys_spark.warehouse.store import Warehouse

_USER_COLUMNS = ("user", "similar_user")
_FREE_TEXT = ("filter", "select", "placeholder_users", "real_ids")
# A shorter id is looked for in paths only as a whole word.
_SHORTEST_ID_IN_A_WORD = 4


@dataclass(frozen=True)
class Forgotten:
    """The ids that were given, by what became of them. Those that were not found are barred from later ingests too."""

    rows: int
    erased: list[str]
    erased_before: list[str]
    not_found: list[str]


def forget(spark: SparkSession, warehouse: Warehouse, users: Sequence[str]) -> Forgotten:
    """Rewrite whatever names one of `users`, and bar them from later ingests."""

    def work(revision: Revision) -> Forgotten:
        are_integers = revision.ledger.memory.id_types.get("user", "string") != "string"
        before = revision.erased.scopes
        hashes = {user: revision.erased.hashes_of(user, are_integers) for user in users}
        scopes = dict(before)
        for one, scope in (entry for own in hashes.values() for entry in own.items()):
            scopes[one] = max(scope, scopes.get(one, scope))
        revision.erase(scopes)
        rows = erase_everywhere(revision, [text for user in users if (text := canonical(user, are_integers=False))])
        outcome = Forgotten(sum(rows.values()), [], [], [])
        counted = set()
        for user, own in hashes.items():
            if (first := next(iter(own), None)) not in counted:
                was_erased = first in before and before[first] >= own[first]
                (
                    outcome.erased if own.keys() & rows else outcome.erased_before if was_erased else outcome.not_found
                ).append(user)
                counted.add(first)
        return outcome

    return revise(spark, warehouse, work)


def erase_everywhere(
    revision: Revision, ids: Sequence[str] = (), also: Callable[[State], None] | None = None
) -> Counter[int]:
    """Commit the revision without its erased users. Returns the input rows of each hash that was found anywhere."""
    warehouse, erased, base = revision.warehouse, revision.erased, revision.base
    folders = {folder.path: folder for run in base.runs for folder in run.folders().values()}
    batches = [batch.path for batch in (*revision.batches, *revision.withdrawn)]
    found = _find(
        revision, [*batches, *(f"{path}/{name}" for path, folder in folders.items() for name in folder.checksums)]
    )
    for kind in (revision.batches, revision.withdrawn):
        revision.rewrite([batch for batch in kind if batch.path in found], erased.blank, kind)
    rewritten = {
        path: _without_users(revision, folder, names)
        for path, folder in folders.items()
        if (names := [name for name in folder.checksums if f"{path}/{name}" in found])
    }
    # The gate compares later runs with these, and must not take an erasure for a loss.
    listed = {
        new.path: read_frame(revision.spark, warehouse.table(new, "recommendations")).where("rank = 1").count()
        for new in rewritten.values()
        if "recommendations" in new.checksums
    }
    texts = unquote(base.model_dump_json() + " ".join(seen.path or "" for seen in revision.ledger.seen.values()))
    in_words = [one for one in ids if len(one) >= _SHORTEST_ID_IN_A_WORD and one in texts]
    for seen in revision.ledger.seen.values():
        seen.path = None if erased.is_named_in(seen.path or "", in_words) else seen.path

    def swap(state: State) -> None:
        if state.run_paths() != set(folders):
            raise Overtaken
        for run in state.runs:
            _redact(run, erased, in_words)
            for role, folder in run.folders().items():
                if folder.path in rewritten:
                    setattr(run, role, None if role == "trained_on" else rewritten[folder.path])
            if run.facts and run.lists:
                run.facts.users = listed.get(run.lists.path, run.facts.users)
        if also:
            also(state)

    revision.commit(swap)
    for run in warehouse.state().runs:
        if run.status in ("published", "backfill"):
            warehouse.write_manifest(run)
    warehouse.remove_earlier_records()
    # Killed runs leave copies behind. A run that is still going fails, as it would at its next commit.
    warehouse.sweep(older_than=timedelta(0))
    remove_abandoned()
    rows = Counter({one: 0 for counts in found.values() for one in counts})
    for path in batches:
        rows.update(found.get(path, {}))
    return rows


def _find(revision: Revision, paths: Sequence[str]) -> dict[str, dict[int, int]]:
    """For each of these tables that names an erased user, the rows of each hash. It takes one job."""
    frames = [read_frame(revision.spark, revision.warehouse.at(path)) for path in paths]
    by_type: dict[Any, list[DataFrame]] = {}
    for number, frame in enumerate(frames):
        for column in set(_USER_COLUMNS) & set(frame.columns):
            named = frame.select(F.lit(number).alias("table"), F.col(column).alias("user"))
            by_type.setdefault(frame.schema[column].dataType, []).append(named)
    found: dict[str, dict[int, int]] = {}
    for alike in by_type.values():
        matches = revision.erased.matched(reduce(DataFrame.union, alike), "user").where(F.col(MATCH).isNotNull())
        for number, one, rows in matches.groupBy("table", MATCH).count().collect():
            found.setdefault(paths[number], {})[one] = rows
    return found


def _without_users(revision: Revision, old: Folder, names: Sequence[str]) -> Folder:
    """A copy of the folder, with the erased users gone from the tables in `names`."""
    warehouse, path = revision.warehouse, revision.new_folder(old.path.partition("/")[0])
    for name in names:
        frame = read_frame(revision.spark, warehouse.at(old.path, name))
        for column in set(_USER_COLUMNS) & set(frame.columns):
            frame = revision.erased.without(frame, column)
        write_frame(frame, warehouse.at(path, name))
    copy_folder(warehouse.at(old.path), warehouse.at(path), skip=[*names, "manifest.json"])
    return warehouse.seal(path)


def _redact(run: Run, erased: Erased, ids: Sequence[str]) -> None:
    def redacted(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [redacted(entry) for entry in value]
        return "(erased)" if value is not None and erased.is_named_in(str(value), ids) else value

    run.input = erased.redact(run.input, ids)
    for note in run.files:
        note.path = erased.redact(note.path, ids)
    for name in _FREE_TEXT:
        for settings, key in ((run.settings["input"], name), (run.given, f"input.{name}")):
            if key in settings:
                settings[key] = redacted(settings[key])
