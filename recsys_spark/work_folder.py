"""Working outside a warehouse, in a folder that is thrown away afterwards."""

import logging
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from recsys_spark.errors import InputError
from recsys_spark.histories.build import HistoryFacts, undeclared_roles, write_histories
from recsys_spark.histories.log import Log
from recsys_spark.inputs.contents import AN_EXPORT, digests_of, is_export
from recsys_spark.inputs.events import Events, read_events
from recsys_spark.inputs.formats.registry import refuse_unused_format
from recsys_spark.inputs.memory import Memory
from recsys_spark.inputs.sources import MARKER, Listing, list_input
from recsys_spark.inputs.text_files import for_each
from recsys_spark.settings.sections import VIEW_PREFIX, Given, Settings, flatten
from recsys_spark.spark.frames import read_frame
from recsys_spark.spark.session import current_session, runs_locally
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage import tables
from recsys_spark.storage.files import file_system, locate
from recsys_spark.storage.scratch import scratch_path
from recsys_spark.warehouse.batches import Rows, settle_feedback, settle_id_types, store_events

# What the Python API takes wherever it takes rows.
Frame: TypeAlias = DataFrame | pd.DataFrame | pa.Table
_ID_OF_LIST = {"recommend.users": "user", "rules.allow": "item", "rules.block": "item"}
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    """Events, checked and stored, and their histories."""

    log: Log
    histories: str
    facts: HistoryFacts


@dataclass(frozen=True)
class Read:
    """An input, stored as a nightly run would store it."""

    listing: Listing
    events: Events
    rows: Rows


class WorkFolder:
    """Where one caller's tables go, and the views that let a DataFrame stand in for a path in the settings."""

    def __init__(self, spark: SparkSession, work_dir: str | Path | None) -> None:
        if work_dir is None and not runs_locally(spark):
            raise InputError("On a cluster, give work_dir: a folder that the driver and the executors can all reach.")
        self.spark = spark
        self.folder = f"{locate(work_dir)}/recsys-spark-{uuid.uuid4().hex}" if work_dir else str(scratch_path())
        self._views: list[str] = []

    @staticmethod
    def beside(events: Frame, work_dir: str | Path | None) -> "WorkFolder":
        """On the events' session or, for those of pandas and Arrow, on the running one or a new one."""
        if not isinstance(events, Frame):
            raise InputError(
                f"The events must be a DataFrame of Spark or pandas, or an Arrow table, not a {type(events).__name__}."
            )
        return WorkFolder(events.sparkSession if isinstance(events, DataFrame) else current_session(), work_dir)

    def new_path(self) -> str:
        return f"{self.folder}/{uuid.uuid4().hex}"

    def with_views(self, settings: Mapping[str, Any]) -> Given:
        """Dotted settings, in which a path stands for each frame and each list of ids."""
        given = flatten(settings)
        for key, value in given.items():
            if key in _ID_OF_LIST and isinstance(value, Collection) and not isinstance(value, str | Frame):
                value = pa.table({_ID_OF_LIST[key]: pa.array(map(str, value), pa.string())})
            if isinstance(value, Frame):
                given[key] = self._view(value)
        return given

    def with_catalogue(self, settings: Mapping[str, Any] | None, items: Frame | None) -> Given:
        given = self.with_views(settings or {})
        if items is not None and "items.path" in given:
            raise InputError("The catalogue was given twice, as items and in items.path.")
        return given | self.with_views({"items.path": items})

    @contextmanager
    def workspace(self, settings: Settings) -> Iterator[Workspace]:
        workspace = Workspace(self.spark, settings.engine, self.new_path())
        try:
            yield workspace
        finally:
            workspace.close()

    def store(self, events: Frame | str | Path, settings: Settings) -> Read:
        listing = list_input(self._view(events) if isinstance(events, Frame) else str(events), settings.input)
        with self.workspace(settings) as workspace:
            _pass_over_exports_and_copies(workspace, listing)
            refuse_unused_format(listing.sources, settings.input, "input")
            found = read_events(self.spark, self.new_path, listing.sources, settings.input, Memory(), (), workspace)
            paths = {one.number: "The events" if isinstance(events, Frame) else one.path for one in listing.sources}
            batch, profile = store_events(workspace, found, paths, settings.input, self.folder, uuid.uuid4().hex)
        memory = found.memory.model_copy(update={"id_types": settle_id_types([batch], settings.input, {})})
        return Read(listing, found, Rows(self.spark, self.folder, [batch], profile, memory))

    def read(self, events: Frame | str | Path, settings: Settings, is_whole: bool = True) -> Log:
        """Check and store events as a nightly run would. A part of a log cannot show whether the settings fit it."""
        read = self.store(events, settings)
        for path, why in read.listing.passed_over.items():
            if why != MARKER:
                logger.warning("Passed over %s, as %s", path, why)
        whole = read.rows.log(settings.input)
        if is_whole:
            settle_feedback(read.rows.profile, read.rows.profile, settings, read.rows.memory)
        return whole

    def prepare(self, workspace: Workspace, log: Log, settings: Settings) -> Prepared:
        histories, undeclared = self.new_path(), undeclared_roles(settings.input)
        facts = write_histories(workspace, log, settings.feedback, settings.history, histories, undeclared)
        return Prepared(log, histories, facts)

    def close(self) -> None:
        for view in self._views:
            self.spark.catalog.dropTempView(view)
        file_system(self.folder).delete(self.folder)

    def _view(self, frame: Frame) -> str:
        if not isinstance(frame, DataFrame):
            frame = read_frame(self.spark, self._as_parquet(frame))
        self._views.append(f"{VIEW_PREFIX}{uuid.uuid4().hex}")
        frame.createTempView(self._views[-1])
        return f"table:{self._views[-1]}"

    def _as_parquet(self, frame: pd.DataFrame | pa.Table) -> str:
        """Far faster than handing Spark the rows. Times with no zone stay so, for `input.time_zone` to place."""
        try:
            if isinstance(frame, pd.DataFrame):
                frame = pa.Table.from_pandas(frame, preserve_index=any(frame.index.names))
        except (pa.ArrowException, ValueError) as error:
            raise InputError(f"The DataFrame has a column of mixed types: {error}") from None

        def readable(kind: pa.DataType) -> pa.DataType:
            if pa.types.is_dictionary(kind):
                return readable(kind.value_type)
            if pa.types.is_timestamp(kind):
                return pa.timestamp("us", kind.tz and "UTC")
            return pa.int64() if pa.types.is_unsigned_integer(kind) else pa.string() if pa.types.is_null(kind) else kind

        columns = [
            column.cast(readable(column.type), safe=not pa.types.is_timestamp(column.type)) for column in frame.columns
        ]
        path = self.new_path()
        tables.write_arrow(pa.table(columns, frame.column_names), path)
        return path


def _pass_over_exports_and_copies(workspace: Workspace, listing: Listing) -> None:
    sources = [source for source in listing.sources if not source.is_table]
    digests, seen = digests_of(workspace, sources if len(sources) > 1 else []), set()
    for source, was_exported in zip(sources, for_each(is_export, sources), strict=True):
        if was_exported or digests.get(source) in seen:
            listing.passed_over[source.path] = AN_EXPORT if was_exported else "a copy of another"
        seen.add(digests.get(source))
    listing.sources = [source for source in listing.sources if source.path not in listing.passed_over]
    listing.require_data()
