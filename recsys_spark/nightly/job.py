"""What the stages of one process share."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from recsys_spark.errors import RecsysError
from recsys_spark.settings.sections import Given, Settings, resolve
from recsys_spark.spark.progress import step_named
from recsys_spark.spark.session import current_session
from recsys_spark.warehouse.records import Run, State
from recsys_spark.warehouse.store import Warehouse, new_name

if TYPE_CHECKING:
    from recsys_spark.histories.log import Log
    from recsys_spark.rules.catalogue import Catalogue
    from recsys_spark.spark.workspace import Workspace
    from recsys_spark.warehouse.batches import Rows

logger = logging.getLogger("recsys_spark")


class Job:
    """Spark starts only when a stage first needs it."""

    def __init__(self, warehouse: Warehouse, given: Given) -> None:
        self.warehouse = warehouse
        self.settings: Settings = resolve(given)
        self.given = {key: value for key, value in given.items() if not key.startswith("spark.")}
        self._catalogues: dict[str, Catalogue | None] = {}

    @cached_property
    def workspace(self) -> Workspace:
        from recsys_spark.spark.workspace import Workspace
        from recsys_spark.warehouse.migration import migrate

        migrate(current_session(), self.warehouse)
        return Workspace(current_session(), self.settings.engine, self.warehouse.at(new_name("temp")))

    @property
    def has_workspace(self) -> bool:
        return "workspace" in self.__dict__

    def close(self) -> None:
        if self.has_workspace:
            self.workspace.close()

    def catalogue(self, histories: str) -> Catalogue | None:
        from recsys_spark.rules.catalogue import Catalogue

        if histories not in self._catalogues:
            self._catalogues[histories] = Catalogue.if_set(self.workspace, self.settings.items, histories)
        return self._catalogues[histories]

    def rows(self, state: State) -> Rows:
        from recsys_spark.warehouse.batches import Rows
        from recsys_spark.warehouse.ledger import Ledger

        ledger = Ledger.read(self.warehouse, state)
        return Rows(
            self.workspace.spark, self.warehouse.root, state.batches, ledger.profile(state.batches), ledger.memory
        )

    def log(self, state: State, run: Run) -> Log:
        """The stored events, up to the run's cut-off."""
        return self.rows(state).log(self.settings.input, self.workspace).until(run.as_of)

    def resume(self, run_id: str, *sections: str) -> Run:
        """The run, with this job's settings for the `sections` that the coming stage decides."""
        run = self.warehouse.run(run_id)
        run.given, run.settings = (
            self.given,
            run.settings | self.settings.model_dump(mode="json", include=set(sections)),
        )
        return run

    def save(self, run: Run, began: State) -> None:
        """Commit a stage's work, unless what it was built on has changed since `began`."""

        def change(state: State) -> None:
            if state.erased != began.erased:
                raise RecsysError("Users were erased while this stage ran. Run it again.")
            if state.find(run.id) != began.find(run.id):
                raise RecsysError(f"Another process changed run {run.id} while this stage ran. Run it again.")
            if {folder.path for folder in run.folders().values()} & (began.paths() - state.paths()):
                raise RecsysError("A table that this stage used was cleaned up meanwhile. Run it again.")
            state.put(run)

        self.warehouse.commit(change)


@contextmanager
def timed(seconds: dict[str, float], step: str) -> Iterator[None]:
    logger.info("%s ...", step)
    start = time.perf_counter()
    with step_named(step):
        yield
    seconds[step] = round(time.perf_counter() - start, 3)
