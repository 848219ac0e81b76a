"""Which input files the warehouse holds. Rows belong to a content: a copy adds none, a correction swaps them."""

import hashlib
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from pydantic import BaseModel

from recsys_spark.inputs.sources import Source
from recsys_spark.storage.files import file_system


class Seen(BaseModel):
    """What was at a path when it was last listed."""

    size: int
    modified_ns: int
    digest: str


class Held(BaseModel):
    """Where a content's rows are: in `batch`, with `source` = `number`. `reading` hashes the input settings."""

    batch: str
    number: int
    reading: str


@dataclass(frozen=True)
class Changes:
    unread: dict[str, Source]  # By digest.
    dropped: dict[str, Held]
    corrected: dict[str, tuple[Held, str]]  # By path: where the old rows are, and the new digest.
    copies: int


class Ledger(BaseModel):
    seen: dict[str, Seen] = {}
    held: dict[str, Held] = {}
    withdrawn: list[str] = []
    columns: dict[str, str] = {}
    date_order: str | None = None

    def update(self, sources: Sequence[Source], reading: str, version: Callable[[Source], str | None]) -> Changes:
        """Take in a new listing. Rows of files that have gone stay."""
        before = {source.path: self.seen[source.path].digest for source in sources if source.path in self.seen}
        with ThreadPoolExecutor(8) as pool:
            digests = list(pool.map(lambda source: self._digest(source, version), sources))
        listed = {source.path: digest for source, digest in zip(sources, digests, strict=True)}
        self.seen |= {s.path: Seen(size=s.size, modified_ns=s.modified_ns, digest=listed[s.path]) for s in sources}

        # A path that has gone, and whose content was also under a listed path, was a copy or has been renamed.
        in_play = {*before.values(), *digests}
        others = [path for path, seen in self.seen.items() if path not in listed and seen.digest in in_play]
        for path in others:
            if not file_system(path).exists(path):
                del self.seen[path]

        live = {seen.digest for seen in self.seen.values()} - set(self.withdrawn)
        unread = {
            digest: source
            for source, digest in zip(sources, digests, strict=True)
            if digest in live and (digest not in self.held or self.held[digest].reading != reading)
        }
        dropped = {digest: held for digest, held in self.held.items() if digest not in live or digest in unread}
        files = {source.path for source in sources if not source.is_table}
        corrected = {
            path: (dropped[old], listed[path])
            for path, old in before.items()
            if path in files and old in dropped and old != listed[path] and listed[path] in unread
        }
        self.held = {digest: held for digest, held in self.held.items() if digest not in dropped}
        return Changes(unread, dropped, corrected, len(digests) - len(set(digests)))

    def move(self, old_batch: str, new_batch: str) -> None:
        for held in self.held.values():
            if held.batch == old_batch:
                held.batch = new_batch

    def _digest(self, source: Source, version: Callable[[Source], str | None]) -> str:
        seen = self.seen.get(source.path)
        if source.is_table:
            content = f"{source.path} {version(source) or uuid.uuid4()}"
        elif seen and (seen.size, seen.modified_ns) == (source.size, source.modified_ns):
            return seen.digest
        else:
            content = f"{file_system(source.path).digest(source.path)} {source.partitions}"
        return hashlib.sha256(content.encode()).hexdigest()[:32]
