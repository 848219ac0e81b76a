"""Taking one file's rows out of the log, and putting them back. They wait in `withdrawn/`, within reach of erasure."""

from pyspark.sql import SparkSession

from recsys_spark.errors import InputError
from recsys_spark.inputs.sources import source_path
from recsys_spark.warehouse.changes import Departure, settle
from recsys_spark.warehouse.ledger import path_key
from recsys_spark.warehouse.migration import migrate
from recsys_spark.warehouse.records import Batch
from recsys_spark.warehouse.revision import Revision, is_from, revise
from recsys_spark.warehouse.store import Warehouse


def withdraw(spark: SparkSession, warehouse: Warehouse, path: str, with_earlier: bool = False) -> int | None:
    """Remove a file's rows, and return their number. That content is not read again; a corrected file is.

    `with_earlier` also removes the rows that were kept from the file's earlier versions. Returns None for a file
    under `input.select`, whose rows only the next run can tell from the others'.
    """

    def work(revision: Revision) -> int | None:
        ledger, key = revision.ledger, _known_key(revision, path)
        digest = ledger.seen[key].digest
        earlier = [
            one for one, content in ledger.contents.items() if content.status == "left" and content.origin == key
        ]
        whole = [
            one
            for one, content in ledger.contents.items()
            if digest in content.files.values() and {digest, *ledger.withdrawn} >= set(content.files.values())
        ]
        taken = {one: ledger.contents.pop(one) for one in [*whole, *earlier * with_earlier]}
        is_in_query = any(digest in content.files.values() for content in ledger.contents.values())
        ledger.withdrawn = {digest: None} | ledger.withdrawn | taken
        rows = _move(revision, [content.number for content in taken.values()], revision.batches, revision.withdrawn)
        revision.commit()
        return None if is_in_query else rows

    migrate(spark, warehouse)
    return revise(spark, warehouse, work)


def restore(spark: SparkSession, warehouse: Warehouse, path: str) -> int:
    """Undo `withdraw`, and return the rows that came back. A file whose rows were not kept is read by the next run."""

    def work(revision: Revision) -> int:
        ledger, key, before = revision.ledger, _known_key(revision, path), revision.rows().profile.whole.rows
        digest = ledger.seen[key].digest
        own = [
            one
            for one, content in ledger.withdrawn.items()
            if one == digest or (content and key in (content.origin, *content.files))
        ]
        if not own:
            raise InputError(f"{path} has not been withdrawn.")
        restored = {one: content for one in own if (content := ledger.withdrawn.pop(one))}
        ledger.contents |= restored
        _move(revision, [content.number for content in restored.values()], revision.withdrawn, revision.batches)
        # The file may have changed since, and now hold some of the same events.
        current = ledger.contents[digest].number if digest in ledger.contents else None
        older = [
            Departure(one, content, path, True, current, "keep")
            for one, content in restored.items()
            if digest not in content.files.values()
        ]
        settle(revision, older, [])
        revision.commit()
        return revision.rows().profile.whole.rows - before

    migrate(spark, warehouse)
    return revise(spark, warehouse, work)


def _known_key(revision: Revision, path: str) -> str:
    key = path_key(source_path(path), revision.base)
    if key not in revision.ledger.seen:
        raise InputError(f"{path} has not been ingested into {revision.warehouse.root}. Give the path that was read.")
    return key


def _move(revision: Revision, numbers: list[int], source: list[Batch], target: list[Batch]) -> int:
    holding = revision.rows(revision.holding(numbers, source))
    rows = sum(tally.rows for number, tally in holding.profile.sources.items() if number in numbers)
    for frame in holding.frames():
        revision.store(frame.where(is_from(numbers)), target, rows)
    revision.drop(numbers, source)
    return rows
