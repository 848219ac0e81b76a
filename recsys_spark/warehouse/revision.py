"""Changing the stored rows. A revision is made on one state of the warehouse, and committed whole or made again."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from functools import cached_property, reduce
from typing import TypeVar

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.inputs.columns import IDS
from recsys_spark.inputs.profile import Profile
from recsys_spark.storage.version import FORMAT
from recsys_spark.warehouse.batches import Rows, store_batch
from recsys_spark.warehouse.erased import Erased
from recsys_spark.warehouse.ledger import Ledger
from recsys_spark.warehouse.records import Batch, State
from recsys_spark.warehouse.store import Warehouse

Result = TypeVar("Result")
_MOST_BATCHES = 6
_ROWS_PER_FILE = 5_000_000


class Overtaken(Exception):
    """Another process changed the stored rows first."""


class Revision:
    def __init__(self, spark: SparkSession, warehouse: Warehouse, folders: ExitStack) -> None:
        self.spark, self.warehouse, self._folders = spark, warehouse, folders
        self.base = warehouse.state()
        self.batches, self.withdrawn, self.erased_path = (
            list(self.base.batches),
            list(self.base.withdrawn),
            self.base.erased,
        )
        self.ledger = Ledger.read(warehouse, self.base) if self.base.format == FORMAT else Ledger()
        self._ledger_before = self.ledger.model_dump_json()

    @cached_property
    def erased(self) -> Erased:
        return Erased.of(self.spark, self.warehouse, self.base)

    def erase(self, scopes: dict[int, int]) -> None:
        self.erased_path = self.new_folder("erased")
        self.erased = self.erased.write(scopes, self.warehouse.at(self.erased_path, "users"))

    def new_folder(self, kind: str) -> str:
        return self._folders.enter_context(self.warehouse.new_folder(kind))

    def new_temp(self) -> str:
        return self.warehouse.at(self.new_folder("temp"))

    def rows(self, batches: Sequence[Batch] | None = None) -> Rows:
        """By default, all that count."""
        batches = self.batches if batches is None else batches
        return Rows(self.spark, self.warehouse.root, batches, self.ledger.profile(batches), self.ledger.memory)

    def holding(self, numbers: Collection[int], batches: Sequence[Batch] | None = None) -> list[Batch]:
        batches = self.batches if batches is None else batches
        return [batch for batch in batches if not self.ledger.profiles[batch.path].sources.keys().isdisjoint(numbers)]

    def rows_of(self, numbers: Collection[int], batches: Sequence[Batch] | None = None) -> DataFrame:
        """The rows of these sources, of which there must be some. Ids that are stored in several types become text."""
        frames = [frame.where(is_from(numbers)) for frame in self.rows(self.holding(numbers, batches)).frames()]
        mixed = [role for role in IDS if len({frame.schema[role].dataType for frame in frames}) > 1]
        return reduce(
            DataFrame.unionByName,
            (frame.withColumns({role: F.col(role).cast("string") for role in mixed}) for frame in frames),
        )

    def add(self, batch: Batch, profile: Profile, batches: list[Batch]) -> None:
        if batch.rows:
            self.ledger.profiles[batch.path] = profile
            batches.append(batch)

    def store(self, rows: DataFrame, batches: list[Batch], about: int) -> None:
        """Add a batch of `about` that many rows to `batches`, which is `self.batches` or `self.withdrawn`."""
        folder = self.new_folder("withdrawn" if batches is self.withdrawn else "batches")
        self.add(
            *store_batch(rows.coalesce(-(-max(about, 1) // _ROWS_PER_FILE) * 2), self.warehouse.root, folder), batches
        )

    def rewrite(self, old: Sequence[Batch], change: Callable[[DataFrame], DataFrame], batches: list[Batch]) -> None:
        """Replace `old` by their changed rows, as one batch for each pair of id types."""
        for frame in self.rows(old).frames():
            self.store(change(frame), batches, sum(batch.rows for batch in old))
        batches[:] = [batch for batch in batches if batch not in old]

    def drop(self, numbers: Collection[int], batches: list[Batch]) -> None:
        affected = self.holding(numbers, batches)
        shared = [batch for batch in affected if self.ledger.profiles[batch.path].sources.keys() - set(numbers)]
        self.rewrite(shared, lambda rows: rows.where(~is_from(numbers)), batches)
        batches[:] = [batch for batch in batches if batch not in affected]

    def compact(self) -> None:
        """Merge the small batches. A row is merged only into a batch half as large again, so it is seldom rewritten."""
        alike = defaultdict(list)
        for batch in sorted(self.batches, key=lambda batch: batch.rows):
            alike[batch.user_type, batch.item_type].append(batch)
        for smallest_first in alike.values():
            if len(smallest_first) <= _MOST_BATCHES:
                continue
            merged = smallest_first[: len(smallest_first) - _MOST_BATCHES + 1]
            for batch in smallest_first[len(merged) :]:
                if batch.rows <= 2 * sum(other.rows for other in merged):
                    merged.append(batch)
            self.rewrite(merged, lambda rows: rows, self.batches)

    def commit(self, also: Callable[[State], None] | None = None) -> None:
        paths = {batch.path for batch in (*self.batches, *self.withdrawn)}
        self.ledger.profiles = {path: profile for path, profile in self.ledger.profiles.items() if path in paths}
        if (text := self.ledger.model_dump_json()) == self._ledger_before and not also:
            return
        ledger = self.new_folder("ledgers")
        self.warehouse.files.write(self.warehouse.at(ledger, "ledger.json"), text.encode())

        def change(state: State) -> None:
            if state.ledger != self.base.ledger:
                raise Overtaken
            # A warehouse gets its id with its first commit, and the ledger's keys are salted with it.
            state.id, state.ledger, state.erased = self.base.id, ledger, self.erased_path
            state.batches, state.withdrawn = self.batches, self.withdrawn
            if also:
                also(state)

        self.warehouse.commit(change)


def revise(spark: SparkSession, warehouse: Warehouse, work: Callable[[Revision], Result]) -> Result:
    """Run `work`, which commits its revision, again and again until no other process gets in first."""
    while True:
        with ExitStack() as folders:
            try:
                return work(Revision(spark, warehouse, folders))
            except Overtaken:
                continue


def is_from(numbers: Collection[int]) -> Column:
    # As text, since a list takes a call to the JVM for each number.
    return F.expr(f"source IN ({', '.join(map(str, numbers))})") if numbers else F.lit(False)
