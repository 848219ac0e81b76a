"""What a commit record holds. Each is the whole state of the warehouse; paths in it are relative to the warehouse."""

import uuid
from datetime import datetime, timedelta
from typing import Any, Literal

from pydantic import BaseModel, Field

from recsys_spark.histories.funnel import Funnel
from recsys_spark.storage.version import FORMAT

Status = Literal["ingested", "trained", "recommended", "checked", "refused", "backfill", "published"]


class Folder(BaseModel):
    """An immutable folder of tables, with each table's checksum."""

    path: str
    checksums: dict[str, str]


class Batch(BaseModel):
    """Ingested rows, kept and rejected. The ledger has their counts."""

    path: str
    rows: int
    user_type: str
    item_type: str


class FileNote(BaseModel):
    """What became of an input file that was not simply read, and how many stored rows that moved."""

    path: str
    outcome: str
    removed: int = 0
    added: int = 0
    kept: int = 0  # Rows that left the file, and stay in the warehouse.


class Night(BaseModel):
    """The rows that arrived last, beside those of the days before."""

    number: int
    rows: int
    kept: int
    rejected: dict[str, int]
    # `rows`, or all the rows of their day if that is more, as it is for a late file.
    size: int
    usual_rows: int | None
    usual_rejected: dict[str, float] | None  # The share of the rows, by reason.


class RuleSize(BaseModel):
    """The rows of a file that a rule reads, and how many of them name something in the log."""

    listed: int
    matched: int


class ListFacts(BaseModel):
    rows: int
    users: int
    items: int
    fallback_rows: int
    non_finite: int
    # The mean share of a list that was also in the published one, by a sample of the users.
    overlap: float | None = None


class Run(BaseModel):
    """A run's manifest. Each stage fills in its part."""

    id: str
    status: Status = "ingested"
    started: datetime
    given: dict[str, Any]
    settings: dict[str, Any]
    input: str
    columns: dict[str, str]
    unused_columns: dict[str, str] = {}
    files: list[FileNote] = []
    as_of: datetime | None
    newest_event: datetime | None
    rows_read: int
    rejected: dict[str, int]
    funnel: Funnel | None = None
    tonight: Night | None = None
    users: int
    interactions: int
    notes: dict[str, list[str]] = {}
    seconds: dict[str, float] = {}

    histories: Folder
    model: Folder | None = None
    # The histories that the model was fitted on, until users are erased from them.
    trained_on: Folder | None = None
    lists: Folder | None = None
    eligible_items: int | None = None
    rule_sizes: dict[str, RuleSize] = {}
    facts: ListFacts | None = None
    warnings: list[str] = []
    forced: bool = False
    refusal: str | None = None
    can_be_forced: bool = False
    # The run that readers saw before this one was first published.
    replaced: str | None = None
    rolled_back: bool = False

    @property
    def cutoff(self) -> datetime:
        """How far its data reaches. A cut-off that was forced far past the newest event does not carry it further."""
        if not self.newest_event:
            return min(self.as_of or self.started, self.started)
        if not self.as_of:
            return min(self.newest_event, self.started)
        return min(self.as_of, self.newest_event + timedelta(days=self.settings["gate"]["max_feed_age_days"]))

    def folders(self) -> dict[str, Folder]:
        held = {name: getattr(self, name) for name in ("histories", "model", "trained_on", "lists")}
        return {name: folder for name, folder in held.items() if folder}


class State(BaseModel):
    format: int = FORMAT
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    # A mark for each of the latest commits, by which a writer knows that its own was built on.
    lineage: str = ""
    ledger: str | None = None
    batches: list[Batch] = []
    withdrawn: list[Batch] = []
    # A table of salted hashes, so that the warehouse does not name the people it has forgotten.
    erased: str | None = None
    # Where format 1 keeps those hashes. Migration empties it.
    forgotten: list[int] = []
    runs: list[Run] = []
    published: str | None = None
    # The Delta tables that have been published to, by the name of the run's table that they copy.
    delta: dict[str, str] = {}
    former_delta: list[str] = []

    def find(self, run_id: str | None) -> Run | None:
        return next((run for run in self.runs if run.id == run_id), None)

    def put(self, run: Run) -> None:
        self.runs = [*(other for other in self.runs if other.id != run.id), run]

    def run_paths(self) -> set[str]:
        return {folder.path for run in self.runs for folder in run.folders().values()}

    def paths(self) -> set[str]:
        """Every folder that counts."""
        of_rows = {batch.path for batch in (*self.batches, *self.withdrawn)}
        return self.run_paths() | of_rows | {path for path in (self.ledger, self.erased) if path}
