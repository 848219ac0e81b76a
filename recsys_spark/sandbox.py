"""Working outside a warehouse, in a folder that is thrown away afterwards."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from recsys_spark.engine.workspace import Workspace, runs_locally
from recsys_spark.errors import InputError
from recsys_spark.histories.build import undeclared_roles, write_histories
from recsys_spark.histories.log import Log
from recsys_spark.inputs.sources import Source, find_sources
from recsys_spark.settings import Given, Settings, flatten
from recsys_spark.storage.files import file_system, locate
from recsys_spark.storage.scratch import scratch_path
from recsys_spark.warehouse.batches import ingest_sources, read_log


@dataclass(frozen=True)
class Prepared:
    """Events, checked and stored, and their histories."""

    log: Log
    histories: str


class Sandbox:
    """Where one caller's tables go, and the views that let a DataFrame stand in for a path in the settings."""

    def __init__(self, spark: SparkSession, work_dir: str | Path | None) -> None:
        if work_dir is None and not runs_locally(spark):
            raise InputError("On a cluster, give work_dir: a folder that the driver and the executors can all reach.")
        self.spark = spark
        self.folder = f"{locate(work_dir)}/recsys-spark-{uuid.uuid4().hex}" if work_dir else str(scratch_path())
        self._views: list[str] = []

    def new_path(self) -> str:
        return f"{self.folder}/{uuid.uuid4().hex}"

    def with_views(self, settings: Mapping[str, Any]) -> Given:
        return {
            key: self._view(value) if isinstance(value, DataFrame) else value
            for key, value in flatten(settings).items()
        }

    @contextmanager
    def workspace(self, settings: Settings) -> Iterator[Workspace]:
        workspace = Workspace(self.spark, settings.engine, self.new_path())
        try:
            yield workspace
        finally:
            workspace.close()

    def read(self, events: DataFrame | str | Path, settings: Settings, as_of: datetime | None) -> Log:
        """Check and store events as a nightly run would."""
        is_frame = isinstance(events, DataFrame)
        sources = (
            [Source(self._view(events), "table")]
            if isinstance(events, DataFrame)
            else find_sources(str(events), settings.input)
        )
        batch, _ = ingest_sources(self.spark, sources, settings.input, self.folder, uuid.uuid4().hex)
        if batch.rows == sum(batch.rejected.values()):
            raise InputError(f"{'The events have' if is_frame else f'{events} has'} no usable rows.")
        cutoff = as_of.replace(tzinfo=as_of.tzinfo or timezone.utc) if as_of else None
        return read_log(self.spark, self.folder, [batch], settings.input).until(cutoff)

    def prepare(self, workspace: Workspace, log: Log, settings: Settings) -> Prepared:
        histories = self.new_path()
        write_histories(
            workspace, log, settings.feedback, settings.history, histories, undeclared_roles(settings.input)
        )
        return Prepared(log, histories)

    def close(self) -> None:
        for view in self._views:
            self.spark.catalog.dropTempView(view)
        file_system(self.folder).delete(self.folder)

    def _view(self, frame: DataFrame) -> str:
        self._views.append(f"recsys_spark_{uuid.uuid4().hex}")
        frame.createTempView(self._views[-1])
        return f"table:{self._views[-1]}"
