"""Bringing the stored rows in line with the input files, reading only what is new or changed."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack
from typing import TypeVar

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.errors import InputError
from recsys_spark.inputs.settings import InputSettings
from recsys_spark.inputs.sources import Source, table_version
from recsys_spark.storage import tables
from recsys_spark.storage.files import locate
from recsys_spark.warehouse.batches import blank_forgotten, ingest_sources, store_batch
from recsys_spark.warehouse.ledger import Changes, Held, Ledger
from recsys_spark.warehouse.records import Batch, State
from recsys_spark.warehouse.store import Warehouse

Result = TypeVar("Result")


class Overtaken(Exception):
    """Another process changed the stored rows first."""


class Revision:
    """A change to the batches and the ledger, made on `base` and committed as one."""

    def __init__(self, spark: SparkSession, warehouse: Warehouse, folders: ExitStack) -> None:
        self.spark, self.warehouse, self._folders = spark, warehouse, folders
        self.base = warehouse.state()
        self.batches = list(self.base.batches)
        self.ledger = read_ledger(warehouse, self.base)
        self._ledger_before = self.ledger.model_copy(deep=True)

    def new_folder(self, kind: str) -> str:
        return self._folders.enter_context(self.warehouse.new_folder(kind))

    def rows(self, batch: str) -> DataFrame:
        return tables.read_frame(self.spark, self.warehouse.at(batch))

    def rewrite(self, old: Batch, rows: DataFrame) -> None:
        new = store_batch(rows, self.warehouse.root, self.new_folder("batches"))
        self.batches[self.batches.index(old)] = new
        self.ledger.move(old.path, new.path)

    def drop(self, dropped: Collection[Held]) -> None:
        """Remove rows that the ledger no longer holds."""
        for batch in list(self.batches):
            numbers = [held.number for held in dropped if held.batch == batch.path]
            if numbers and any(held.batch == batch.path for held in self.ledger.held.values()):
                self.rewrite(batch, self.rows(batch.path).where(~F.col("source").isin(numbers)))
            elif numbers:
                self.batches.remove(batch)

    def is_overtaken(self, state: State) -> bool:
        return (state.ledger, state.forgotten) != (self.base.ledger, self.base.forgotten)

    def commit(self, also: Callable[[State], None] | None = None) -> None:
        if self.ledger == self._ledger_before and not also:
            return
        ledger = self.new_folder("ledgers")
        self.warehouse.files.write(self.warehouse.at(ledger, "ledger.json"), self.ledger.model_dump_json().encode())

        def change(state: State) -> None:
            if self.is_overtaken(state):
                raise Overtaken
            state.ledger, state.batches = ledger, self.batches
            if also:
                also(state)

        self.warehouse.commit(change)


def revise(spark: SparkSession, warehouse: Warehouse, work: Callable[[Revision], Result]) -> Result:
    """Run `work`, which commits its revision, again and again until no other process gets in first."""
    while True:
        with ExitStack() as folders:
            revision = Revision(spark, warehouse, folders)
            try:
                return work(revision)
            except Overtaken:
                continue


def read_ledger(warehouse: Warehouse, state: State) -> Ledger:
    if not state.ledger:
        return Ledger()
    return Ledger.model_validate_json(warehouse.files.read(warehouse.at(state.ledger, "ledger.json")))


def ingest_files(
    spark: SparkSession, warehouse: Warehouse, sources: Sequence[Source], settings: InputSettings
) -> list[str]:
    """Returns notes on what was done."""
    reading = hashlib.sha256(
        settings.model_dump_json(exclude={"max_malformed_share"}, exclude_defaults=True).encode()
    ).hexdigest()[:12]

    def work(revision: Revision) -> list[str]:
        ledger = revision.ledger
        changes = ledger.update(sources, reading, lambda source: table_version(spark, source))
        rows = 0
        if changes.unread:
            unread, path = list(changes.unread.values()), revision.new_folder("batches")
            order = ledger.date_order if ledger.held else None
            batch, events = ingest_sources(
                spark,
                unread,
                settings,
                warehouse.root,
                path,
                order,
                lambda frame: blank_forgotten(frame, revision.base),
            )
            rows = batch.rows
            if not rows and len(unread) + changes.copies == len(sources):
                raise InputError(
                    f"{sources[0].path} has no rows." if len(sources) == 1 else "The input files have no rows."
                )
            ledger.held |= {
                digest: Held(batch=path, number=n, reading=reading) for n, digest in enumerate(changes.unread)
            }
            ledger.columns, ledger.date_order = events.columns or ledger.columns, events.date_order
            _refuse_overwritten(revision, changes)
            revision.batches.append(batch)
        revision.drop(changes.dropped.values())
        revision.commit()
        return _notes(ledger, changes, sources, rows, reading)

    return revise(spark, warehouse, work)


def withdraw(spark: SparkSession, warehouse: Warehouse, path: str) -> int:
    """Remove one file's rows, and return their number. That content is never read again; a corrected file is."""

    def work(revision: Revision) -> int:
        ledger = revision.ledger
        seen = ledger.seen.get(path if path.startswith("table:") else locate(path))
        if seen is None:
            raise InputError(f"{path} has not been ingested into {warehouse.root}. Give the path that was read.")
        if seen.digest in ledger.held:
            ledger.withdrawn.append(seen.digest)
            revision.drop([ledger.held.pop(seen.digest)])
            revision.commit()
        return sum(batch.rows for batch in revision.base.batches) - sum(batch.rows for batch in revision.batches)

    return revise(spark, warehouse, work)


def _refuse_overwritten(revision: Revision, changes: Changes) -> None:
    """A file that is rewritten with each new day's rows looks like a correction, and would lose the earlier days."""
    pairs = {path: (old, revision.ledger.held[digest]) for path, (old, digest) in changes.corrected.items()}
    spans = _time_spans(revision, [held for pair in pairs.values() for held in pair])
    for path, (old, new) in pairs.items():
        before, after = spans.get((old.batch, old.number)), spans.get((new.batch, new.number))
        is_later = before and after and before[1] is not None and after[0] is not None and after[0] > before[1]
        if before and (after is None or (is_later and before[2] > 1)):
            change = (
                "has no rows any more" if after is None else "now holds only events that are later than all it held"
            )
            raise InputError(
                f"{path} {change}, so taking it as a correction would lose {before[2]:,} stored rows. Give new rows "
                "a new file name or, if the old rows were wrong, remove them with `recsys-spark withdraw`."
            )


def _time_spans(
    revision: Revision, places: Iterable[Held]
) -> dict[tuple[str, int], tuple[int | None, int | None, int]]:
    time = F.unix_micros("timestamp")
    spans: dict[tuple[str, int], tuple[int | None, int | None, int]] = {}
    for batch in {held.batch for held in places}:
        by_source = revision.rows(batch).groupBy("source").agg(F.min(time), F.max(time), F.count("*"))
        spans |= {(batch, number): (first, last, rows) for number, first, last, rows in by_source.collect()}
    return spans


def _notes(ledger: Ledger, changes: Changes, sources: Sequence[Source], rows: int, reading: str) -> list[str]:
    withdrawn = sum(ledger.seen[source.path].digest in ledger.withdrawn for source in sources)
    counted = {
        "corrected, and their old rows replaced": len(changes.corrected),
        "skipped as copies of another": changes.copies,
        "skipped as withdrawn": withdrawn,
        "read with earlier input settings, and kept as they are": sum(
            held.reading != reading for held in ledger.held.values()
        ),
    }
    read = f"{len(changes.unread):,} of {len(sources):,} files were new or changed, with {rows:,} rows"
    return [read, *(f"files {what}: {count:,}" for what, count in counted.items() if count)]
