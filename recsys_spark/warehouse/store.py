"""Reading and changing a warehouse.

Folders are written under new names and never changed. One counts once a commit record names it. A record is created
only if its number is free, so of two concurrent changes one wins and the other is applied again on top: no locks.
"""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recsys_spark.errors import InputError
from recsys_spark.spark import passes
from recsys_spark.storage import tables
from recsys_spark.storage.files import file_system, locate
from recsys_spark.storage.version import refuse_newer
from recsys_spark.warehouse.records import Folder, Run, State

if TYPE_CHECKING:
    from recsys_spark.spark.workspace import Workspace


KINDS = ("batches", "withdrawn", "erased", "ledgers", "histories", "models", "runs", "temp")
_RECORDS_KEPT = 100
_MARKS_KEPT = 256
_RECORD = re.compile(r"\d{10}\.json")
_STAMP = "%Y%m%dT%H%M%SZ"
_FOLDER = re.compile(r"(\d{8}T\d{6}Z)-[0-9a-f]{12}")
_OWN_FILE = re.compile(
    r"\.?(part-.*\.(parquet|json|csv|npy|arrow)|_SUCCESS|(manifest|model|ledger)\.json|[0-9a-f]{32}\.draft)(\.crc)?"
)


class Warehouse:
    def __init__(self, path: str | Path) -> None:
        self.root = locate(path)
        self.files = file_system(self.root)

    def at(self, *parts: str) -> str:
        return "/".join([self.root, *parts])

    def state(self) -> State:
        return self._latest()[1]

    def run(self, run_id: str | None = None) -> Run:
        """A retained run, or by default the published one."""
        state = self.state()
        if not state.runs:
            raise InputError(f"There are no runs in {self.root}.")
        if run := state.find(run_id or state.published):
            return run
        missing = f"There is no run {run_id}" if run_id else "Nothing has been published"
        raise InputError(f"{missing} in {self.root}. `recsys-spark runs` lists the runs that are there.")

    def table(self, folder: Folder | None, name: str) -> str:
        if folder is None or name not in folder.checksums:
            raise InputError(
                f"This run has no table `{name}`." + (f" It has {', '.join(folder.checksums)}." if folder else "")
            )
        return self.at(folder.path, name)

    def commit(self, change: Callable[[State], None]) -> State:
        """Apply `change`, which may be called again, to the latest state. Then remove the folders it let go of."""
        while True:
            number, state = self._latest()
            before, mark = state.paths(), uuid.uuid4().hex[:8]
            change(state)
            state.lineage = " ".join([*state.lineage.split()[-_MARKS_KEPT:], mark])
            if not self.files.create(self._record_path(number + 1), state.model_dump_json(indent=1).encode()):
                continue
            # Old records are deleted, so a writer that stalled can find its number free long after it was taken.
            if mark in self.state().lineage.split():
                break
            self.files.delete(self._record_path(number + 1))
        self.files.delete(self._record_path(max(number - _RECORDS_KEPT, 0)))
        self.remove(before - state.paths())
        return state

    def record(self) -> dict[str, Any]:
        """The latest record, as it is written."""
        return self._latest_record()[1]

    def remove_earlier_records(self) -> None:
        """With the drafts of killed commits. They can name users who have since been erased."""
        latest = self._record_path(self._latest_record()[0]).rpartition("/")[2]
        for name in self.files.names(self.at("_commits")):
            if (_RECORD.fullmatch(name) and name < latest) or _OWN_FILE.fullmatch(name):
                self.files.delete(self.at("_commits", name))

    def write_manifest(self, run: Run) -> None:
        assert run.lists
        self.files.write(self.at(run.lists.path, "manifest.json"), run.model_dump_json(indent=2).encode())

    @contextmanager
    def new_folder(self, kind: str) -> Iterator[str]:
        """A name to write under. The folder is removed on the way out, unless a commit has named it."""
        path = new_name(kind)
        try:
            yield path
        finally:
            if self.files.exists(self.at(path)) and path not in self.state().paths():
                self.remove([path])

    def seal(self, path: str, workspace: Workspace | None = None) -> Folder:
        """The workspace's tasks read the files whose writers did not take a checksum."""
        names = {self.at(path, name): name for name in self.files.names(self.at(path)) if "." not in name}
        found = passes.checksums(workspace, list(names), tables.written)
        return Folder(path=path, checksums={name: found[table] for table, name in names.items()})

    def sweep(self, older_than: timedelta) -> None:
        """Remove what killed runs left behind. Younger folders may belong to a run that is still going."""
        found = [(kind, _FOLDER.fullmatch(name)) for kind in KINDS for name in self.files.names(self.at(kind))]
        limit = (datetime.now(timezone.utc) - older_than).strftime(_STAMP)
        self.remove(
            {f"{kind}/{match[0]}" for kind, match in found if match and match[1] <= limit} - self.state().paths()
        )

    def remove(self, paths: Iterable[str]) -> None:
        """Delete our files in these folders, and the folders too unless somebody has put something else there."""
        for folder in map(self.at, paths):
            # Another run may be cleaning up the same folder.
            with suppress(FileNotFoundError):
                found = [info.path for info in self.files.walk(folder)] if self.files.exists(folder) else []
                ours = [path for path in found if _OWN_FILE.fullmatch(path.rpartition("/")[2])]
                for path in [folder] if len(ours) == len(found) else ours:
                    self.files.delete(path)

    def _record_path(self, number: int) -> str:
        return self.at("_commits", f"{number:010d}.json")

    def _latest(self) -> tuple[int, State]:
        number, record = self._latest_record()
        return number, State.model_validate(record)

    def _latest_record(self) -> tuple[int, dict[str, Any]]:
        while records := [name for name in self.files.names(self.at("_commits")) if _RECORD.fullmatch(name)]:
            # A newer commit may have deleted it since the listing.
            with suppress(FileNotFoundError):
                record = json.loads(self.files.read(self.at("_commits", records[-1])))
                refuse_newer(record["format"], self.root)
                return int(records[-1][:-5]), record
        return 0, {}


def new_name(kind: str) -> str:
    return f"{kind}/{datetime.now(timezone.utc).strftime(_STAMP)}-{uuid.uuid4().hex[:12]}"
