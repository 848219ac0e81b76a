"""Storing Parquet and CSV whose values need no cleaning, in tasks, which is several times faster than in the JVM.

Nothing here rejects a row as malformed. A task only confirms that `parsing.rows` would take a value as it is. It
sets odd lines of CSV aside, to go that way, and in any other case the whole input goes that way instead.
"""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql.pandas.types import to_arrow_type

from recsys_spark.inputs.clean_values import INSTANT, are_ordinary, as_stored, longest
from recsys_spark.inputs.columns import IDS, Chosen
from recsys_spark.inputs.events import Events
from recsys_spark.inputs.formats.tidy_csv import PIECE_BYTES, TidyCsv
from recsys_spark.inputs.ids import LONGEST_ID
from recsys_spark.inputs.limits import value_too_long
from recsys_spark.inputs.parsing.rejections import NO_USER
from recsys_spark.inputs.parsing.rows import AS_WRITTEN, without_stray_text
from recsys_spark.inputs.parsing.times import ORDERS
from recsys_spark.inputs.settings import InputSettings
from recsys_spark.inputs.sources import Source
from recsys_spark.inputs.table import Table
from recsys_spark.inputs.text_files import can_tasks_read
from recsys_spark.spark.frames import write_frame
from recsys_spark.spark.sizing import shares
from recsys_spark.spark.tasks import Batches, Scan
from recsys_spark.spark.workspace import Workspace
from recsys_spark.spark.writing import write_table
from recsys_spark.storage import tables
from recsys_spark.storage.files import file_system, is_local
from recsys_spark.storage.stores import Store, store_of
from recsys_spark.storage.tables import RowGroup

_INTEGERS = ("tinyint", "smallint", "int", "bigint")
_NUMBERS = (*_INTEGERS, "float", "double")
# The types in which each role's values can be taken as they are.
_READY = {
    **dict.fromkeys(("user", "item", "basket", "segment"), (*_INTEGERS, "string")),
    **dict.fromkeys(("rating", "quantity"), _NUMBERS),
    "timestamp": ("timestamp", "timestamp_ntz", "int", "bigint"),
    "event": ("string",),
}
_ROWS_AT_ONCE = 1 << 20
_UNCLEAN = "unclean"
# What a row of Parquet counts as, beside pieces of CSV.
_BYTES_PER_ROW = 32
_BYTES_PER_TASK = 128 << 20


@dataclass(frozen=True)
class _File:
    """`columns` has each role's name in a Parquet file, or its position in a CSV file."""

    source: int
    columns: Mapping[str, str]
    tidy_csv: TidyCsv | None

    def read(self, path: str, part: int, aside: str) -> Iterator[pa.RecordBatch | None]:
        """A row group of Parquet, or the ordinary rows of a piece of CSV, whose other lines go to `aside`."""
        names = list(dict.fromkeys(self.columns.values()))
        if not self.tidy_csv:
            for batch in tables.scan_groups([RowGroup(path, part, 0, 0)], names, rows=_ROWS_AT_ONCE):
                # The JVM would refuse it too, but only after making many copies of the value.
                if any(longest(column) > LONGEST_ID for column in batch.columns):
                    raise value_too_long(path)
                yield batch
            return
        piece = self.tidy_csv.read(path, part, [int(name) for name in names])
        if piece is None:
            yield None
            return
        is_ordinary = ~self.tidy_csv.might_be_header(piece.cells)
        for role, name in self.columns.items():
            is_ordinary &= are_ordinary(role, piece.cells[name])
        if 2 * is_ordinary.sum() < len(piece.is_row) - 1:
            yield None
            return
        if odd_lines := piece.lines_other_than(is_ordinary):
            store, attempt = _store(aside), uuid.uuid4().hex
            with store.create(f"{aside}/{attempt}.draft") as stream:
                stream.write(odd_lines)
            store.move(f"{aside}/{attempt}.draft", f"{aside}/part-{self.source}-{part}-{attempt}.csv")
        yield piece.cells if is_ordinary.all() else piece.cells.filter(is_ordinary)


def copy_if_clean(workspace: Workspace, events: Events, settings: InputSettings, path: str) -> bool:
    """Store the rows of `events.frame` at `path`, or return False and store nothing."""
    has_rules = settings.select or settings.filter or settings.placeholder_users or settings.placeholder_items
    if has_rules or not events.tables or not all(_is_ready(*log, events, settings) for log in events.tables):
        return False
    sources = [source for table, _ in events.tables for source in table.sources]
    if not can_tasks_read(workspace, sources):
        return False
    kinds = {field.name: field.dataType for field in events.frame.drop(AS_WRITTEN).schema}
    schema = pa.schema({name: INSTANT if name == "timestamp" else to_arrow_type(kind) for name, kind in kinds.items()})
    files = {
        source.path: _File(
            source.number,
            {role: str(n) if table.tidy_csv else table.names[n] for role, (n,) in chosen.items()},
            table.tidy_csv,
        )
        for table, chosen in events.tables
        for source in table.sources
    }
    with workspace.temporaries():
        aside = workspace.temp_table()
        _store(aside).make_folder(aside)
        scan = Scan.of_tasks(workspace, _shares(workspace, sources, files), partial(_copy, files, schema, aside))
        is_stored = not write_table(workspace, scan, iter, schema, path, [_UNCLEAN])[_UNCLEAN]
        if is_stored:
            _store_odd_lines(events, sources, aside, path)
        else:
            file_system(path).delete(path)
    return is_stored


def _store(path: str) -> Store:
    store = store_of(path)
    assert store
    return store


def _store_odd_lines(events: Events, sources: Sequence[Source], aside: str, path: str) -> None:
    by_number = {source.number: source for source in sources}
    # A task that ran twice has left its lines twice.
    names = {name.rpartition("-")[0]: name for name in file_system(aside).names(aside) if name.endswith(".csv")}
    files = [replace(by_number[int(name.split("-")[1])], path=f"{aside}/{name}") for name in names.values()]
    if files:
        write_frame(without_stray_text(events.of_lines(files)), f"{aside}/rows", unindexed=IDS)
        for number, part in enumerate(tables.part_files(f"{aside}/rows")):
            _store(path).move(part, f"{path}/part-rest-{number:05d}.parquet")


def _is_ready(table: Table, chosen: Chosen, events: Events, settings: InputSettings) -> bool:
    if any(source.partitions for source in table.sources):
        return False
    if not table.tidy_csv and any(source.format != "parquet" for source in table.sources):
        return False
    if settings.timestamp_format not in (None, *ORDERS) or (table.is_continental and "quantity" in chosen):
        return False
    stored = dict(events.frame.dtypes)
    for role, positions in chosen.items():
        field = table.fields[positions[0]]
        kind = field.kind.simpleString()
        if len(positions) > 1 or field.steps or table.peek(positions[0]) is None or role not in _READY:
            return False
        if not (table.tidy_csv or kind in _READY[role]):
            return False
        if (role in IDS and kind != stored[role]) or (role == "timestamp" and settings.time_zone != "UTC"):
            return False
    return True


def _shares(
    workspace: Workspace, sources: Sequence[Source], files: Mapping[str, _File]
) -> list[Sequence[tuple[str, int]]]:
    """For each task, its parts of files."""
    texts = [source for source in sources if files[source.path].tidy_csv]
    sizes = {
        (source.path, start // PIECE_BYTES): min(PIECE_BYTES, source.size - start)
        for source in texts
        for start in range(0, source.size, PIECE_BYTES)
    }
    groups = tables.row_groups_of([path for path, file in files.items() if not file.tidy_csv])
    sizes |= {(group.file, group.number): group.rows * _BYTES_PER_ROW for group in groups}
    return shares(workspace.cores, list(sizes), list(sizes.values()), _BYTES_PER_TASK)


def _copy(files: Mapping[str, _File], schema: pa.Schema, aside: str, share: Sequence[tuple[str, int]]) -> Batches:
    # On a shared disk, the first task that gives up spares the others their work.
    stop = Path(aside, "part-stop.json") if is_local(aside) else None
    for path, part in share:
        file = files[path]
        for batch in file.read(path, part, aside):
            values: dict[str, Any] = {
                role: None
                if batch is None
                else as_stored(role, batch, name, schema.field(role).type, bool(file.tidy_csv))
                for role, name in file.columns.items()
            }
            if batch is None or any(column is None for column in values.values()) or (stop and stop.exists()):
                if stop:
                    stop.touch()
                yield pa.record_batch({field.name: pa.nulls(1, field.type) for field in schema} | {_UNCLEAN: [1]})
                return
            values["source"] = np.full(len(batch), file.source, np.int32)
            is_guest = np.asarray(values["user"].is_null())
            values["rejected"] = pa.DictionaryArray.from_arrays(np.zeros(len(batch), np.int32), [NO_USER], ~is_guest)
            columns = {field.name: values.get(field.name, pa.nulls(len(batch), field.type)) for field in schema}
            yield pa.record_batch(columns | {_UNCLEAN: np.zeros(len(batch), np.int8)})
