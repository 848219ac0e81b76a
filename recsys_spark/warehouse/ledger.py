"""Which input the warehouse holds. Rows belong to a content: a copy adds none, and a rename loses none."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel

from recsys_spark.inputs.contents import digest_of
from recsys_spark.inputs.memory import Memory
from recsys_spark.inputs.profile import Profile
from recsys_spark.warehouse.records import Batch, State
from recsys_spark.warehouse.store import Warehouse


class Seen(BaseModel):
    """What was at a path when it was last listed. A path that names an erased user is not kept."""

    path: str | None
    size: int
    modified_ns: int
    digest: str
    is_gone: bool = False


class Content(BaseModel):
    """The stored rows whose `source` is `number`: those of one file, or of all the files that a query was run over."""

    number: int
    origin: str  # The key of the path that they were first read from.
    reading: str  # A hash of the input settings.
    files: dict[str, str]  # The digest of each of those files, by the key of its path.
    # `gone` once no path holds it. `left` is for rows that are kept although their file no longer has them.
    status: Literal["current", "gone", "left"] = "current"


class Arrival(BaseModel):
    """The rows that one ingest added."""

    number: int
    sources: list[int]
    rows: int
    kept: int
    rejected: dict[str, int]
    day: int | None  # Of the newest of them.


class Ledger(BaseModel):
    seen: dict[str, Seen] = {}  # By the key of the path.
    contents: dict[str, Content] = {}  # By digest.
    withdrawn: dict[str, Content | None] = {}  # By digest, with the rows that undoing it brings back.
    # Format 1 knew a compressed file by its compressed bytes.
    has_packed_digests: bool = False
    next_number: int = 0
    profiles: dict[str, Profile] = {}  # By the path of the batch.
    memory: Memory = Memory()
    arrivals: list[Arrival] = []

    @staticmethod
    def read(warehouse: Warehouse, state: State) -> "Ledger":
        if not state.ledger:
            return Ledger()
        return Ledger.model_validate_json(warehouse.files.read(warehouse.at(state.ledger, "ledger.json")))

    def new_number(self) -> int:
        self.next_number += 1
        return self.next_number - 1

    def profile(self, batches: Iterable[Batch]) -> Profile:
        return sum((self.profiles[batch.path] for batch in batches), Profile())

    def leave(self, content: Content) -> None:
        """Keep what is stored under the content's number, as rows that have left their file."""
        self.contents[f"left-{content.number}"] = content.model_copy(update={"status": "left", "files": {}})


def path_key(path: str, state: State) -> str:
    """A path can hold a user's id, as in `user=alice/`, so paths are looked up by a salted hash."""
    return digest_of(f"{state.id} {path}")
