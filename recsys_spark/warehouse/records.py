"""What a commit record holds. Each is the whole state of the warehouse; paths in it are relative to the warehouse."""

import uuid
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from recsys_spark.storage.version import FORMAT

Status = Literal["ingested", "trained", "recommended", "checked", "refused", "backfill", "published"]


class Folder(BaseModel):
    """An immutable folder of tables, with each table's checksum."""

    path: str
    checksums: dict[str, str]


class Batch(BaseModel):
    """Ingested rows, kept and rejected. `filled` names the optional columns that hold something."""

    path: str
    rows: int
    rejected: dict[str, int]
    filled: list[str]
    newest: datetime | None
    user_type: str
    item_type: str


class ListFacts(BaseModel):
    rows: int
    users: int
    items: int
    fallback_rows: int
    non_finite: int


class Run(BaseModel):
    """A run's manifest. Each stage fills in its part."""

    id: str
    status: Status = "ingested"
    started: datetime
    given: dict[str, Any]
    settings: dict[str, Any]
    input: str
    columns: dict[str, str]
    as_of: datetime | None
    newest_event: datetime | None
    rows_read: int
    rejected: dict[str, int]
    users: int
    interactions: int
    notes: dict[str, list[str]] = {}
    seconds: dict[str, float] = {}

    histories: Folder
    model: Folder | None = None
    # The histories that the model was fitted on, until users are erased from them.
    trained_on: Folder | None = None
    lists: Folder | None = None
    facts: ListFacts | None = None
    forced: bool = False
    refusal: str | None = None
    # The run that readers saw before this one was first published.
    replaced: str | None = None

    @property
    def cutoff(self) -> datetime:
        """How far its data reaches."""
        return self.as_of or min(self.newest_event or self.started, self.started)

    def folders(self) -> dict[str, Folder]:
        held = {name: getattr(self, name) for name in ("histories", "model", "trained_on", "lists")}
        return {name: folder for name, folder in held.items() if folder}


class State(BaseModel):
    format: int = FORMAT
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    ledger: str | None = None
    batches: list[Batch] = []
    # Salted hashes, so that the record does not name the people it has forgotten.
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

    def paths(self) -> set[str]:
        """Every folder that counts."""
        of_runs = {folder.path for run in self.runs for folder in run.folders().values()}
        return of_runs | {batch.path for batch in self.batches} | ({self.ledger} if self.ledger else set())
