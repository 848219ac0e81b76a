"""Storing Parquet and CSV whose values need no cleaning, in tasks, which is several times faster than in the JVM.

Nothing here rejects a row as malformed. A task only confirms that `parsing.rows` would take a value as it is. It
sets odd lines of CSV aside, to go that way, and at any other doubt the whole input goes that way instead.
"""

import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql.pandas.types import to_arrow_type

from recsys_spark.inputs.columns import IDS, Chosen
from recsys_spark.inputs.events import Events
from recsys_spark.inputs.formats.tidy_csv import PIECE_BYTES, TidyCsv
from recsys_spark.inputs.ids import LONGEST_ID
from recsys_spark.inputs.limits import value_too_long
from recsys_spark.inputs.parsing.rejections import NO_USER
from recsys_spark.inputs.parsing.rows import AS_WRITTEN, without_stray_text
from recsys_spark.inputs.parsing.times import EARLIEST, LATEST, ORDERS, micros_per_unit
from recsys_spark.inputs.settings import InputSettings
from recsys_spark.inputs.table import Table
from recsys_spark.spark.frames import write_frame
from recsys_spark.spark.sizing import shares as share_out
from recsys_spark.spark.sizing import task_count
from recsys_spark.spark.tasks import Batches, Scan, write_table
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage import tables
from recsys_spark.storage.files import file_system, is_local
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
_INSTANT = pa.timestamp("us", "UTC")
_DOUBTFUL, _OVERSIZED = "doubtful", "oversized"
_BYTES_PER_TASK = 128 << 20
_REQUIRED = ("item", "timestamp")
# The lengths of dates and epoch numbers, and the least of a time to the second.
_SHORT_TIMES, _FULL_TIME = (9, 10, 13, 16), len("2026-01-31 23:59:59")


@dataclass(frozen=True)
class _File:
    """`columns` has each role's name in a Parquet file, or its position in a CSV file."""

    source: int
    columns: Mapping[str, str]
    tidy_csv: TidyCsv | None

    def read(self, path: Path, part: int, aside: Path) -> Iterator[pa.RecordBatch | None]:
        """A row group of Parquet, or the ordinary rows of a piece of CSV, whose other lines go to `aside`."""
        names = list(dict.fromkeys(self.columns.values()))
        if not self.tidy_csv:
            for batch in tables.scan_groups([RowGroup(str(path), part, 0, 0)], names, rows=_ROWS_AT_ONCE):
                # The JVM would refuse it too, but only after making many copies of the value.
                if any(_longest(column) > LONGEST_ID for column in batch.columns):
                    (aside / f"{self.source}.{_OVERSIZED}").touch()
                    yield None
                yield batch
            return
        piece = self.tidy_csv.read(path, part, [int(name) for name in names])
        if piece is None:
            yield None
            return
        is_ordinary = ~self.tidy_csv.might_be_header(piece.cells)
        for role, name in self.columns.items():
            is_ordinary &= _are_ordinary(role, piece.cells[name])
        if 2 * is_ordinary.sum() < len(piece.is_row) - 1:
            yield None
            return
        if odd_lines := piece.lines_other_than(is_ordinary):
            draft = aside / uuid.uuid4().hex
            draft.write_bytes(odd_lines)
            draft.rename(aside / f"{self.source}-{part}.csv")  # A task that runs twice leaves one file.
        yield piece.cells if is_ordinary.all() else piece.cells.filter(is_ordinary)


def copy_if_clean(workspace: Workspace, events: Events, settings: InputSettings, path: str) -> bool:
    """Store the rows of `events.frame` at `path`, or return False and store nothing."""
    has_rules = settings.select or settings.filter or settings.placeholder_users or settings.placeholder_items
    if has_rules or not events.tables or not all(_is_ready(*log, events, settings) for log in events.tables):
        return False
    kinds = {field.name: field.dataType for field in events.frame.drop(AS_WRITTEN).schema}
    schema = pa.schema({name: _INSTANT if name == "timestamp" else to_arrow_type(kind) for name, kind in kinds.items()})
    files = {
        Path(source.path): _File(
            source.number,
            {role: str(n) if table.tidy_csv else table.names[n] for role, (n,) in chosen.items()},
            table.tidy_csv,
        )
        for table, chosen in events.tables
        for source in table.sources
    }
    aside = Path(workspace.temp_table())
    aside.mkdir(parents=True)
    scan = Scan.of_tasks(workspace, _shares(workspace, files), partial(_copy, files, schema, aside))
    is_stored = not write_table(workspace, scan, iter, schema, path, [_DOUBTFUL])[_DOUBTFUL]
    if is_stored:
        _store_odd_lines(events, aside, path)
    else:
        file_system(path).delete(path)
    oversized = [str(name) for name, file in files.items() if (aside / f"{file.source}.{_OVERSIZED}").exists()]
    shutil.rmtree(aside)
    if oversized:
        raise value_too_long(oversized[0])
    return is_stored


def _store_odd_lines(events: Events, aside: Path, path: str) -> None:
    sources = {source.number: source for table, _ in events.tables for source in table.sources}
    files = [replace(sources[int(file.name.split("-")[0])], path=str(file)) for file in sorted(aside.glob("*.csv"))]
    if files:
        write_frame(without_stray_text(events.of_lines(files)), f"{aside}/rows", unindexed=IDS)
        for number, part in enumerate(tables.part_files(f"{aside}/rows")):
            shutil.move(part, f"{path}/rest-{number:05d}.parquet")


def _is_ready(table: Table, chosen: Chosen, events: Events, settings: InputSettings) -> bool:
    if not all(is_local(source.path) and not source.partitions for source in table.sources):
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


def _shares(workspace: Workspace, files: Mapping[Path, _File]) -> list[list[tuple[Path, int]]]:
    """For each task, its parts of files."""
    sizes = {path: path.stat().st_size for path, file in files.items() if file.tidy_csv}
    pieces = [(path, piece) for path, size in sizes.items() for piece in range(-(-size // PIECE_BYTES))]
    tasks = min(task_count(workspace.cores, sum(sizes.values()), _BYTES_PER_TASK), len(pieces))
    shares = [pieces[len(pieces) * task // tasks : len(pieces) * (task + 1) // tasks] for task in range(tasks)]
    parquet = [path for path in files if path not in sizes]
    groups = tables.row_groups_of(list(map(str, parquet)))
    runs = share_out(workspace.cores, groups, [group.rows for group in groups], 2_500_000) if parquet else []
    return shares + [[(Path(group.file), group.number) for group in run] for run in runs]


def _copy(files: Mapping[Path, _File], schema: pa.Schema, aside: Path, share: list[tuple[Path, int]]) -> Batches:
    stop = aside / _DOUBTFUL  # The first task in doubt spares the others their work.
    for path, part in share:
        file = files[path]
        for batch in file.read(path, part, aside):
            values: dict[str, Any] = {
                role: None if batch is None else _as_stored(role, batch, name, schema.field(role).type, file)
                for role, name in file.columns.items()
            }
            if batch is None or any(column is None for column in values.values()) or stop.exists():
                stop.touch()
                yield pa.record_batch({field.name: pa.nulls(1, field.type) for field in schema} | {_DOUBTFUL: [1]})
                return
            values["source"] = np.full(len(batch), file.source, np.int32)
            is_guest = np.asarray(values["user"].is_null())
            values["rejected"] = pa.DictionaryArray.from_arrays(np.zeros(len(batch), np.int32), [NO_USER], ~is_guest)
            columns = {field.name: values.get(field.name, pa.nulls(len(batch), field.type)) for field in schema}
            yield pa.record_batch(columns | {_DOUBTFUL: np.zeros(len(batch), np.int8)})


def _as_stored(role: str, batch: pa.RecordBatch, name: str, kind: pa.DataType, file: _File) -> pa.Array | None:
    """None if any value might need to be cleaned or rejected."""
    if name not in batch.schema.names or (batch[name].null_count and role in _REQUIRED):
        return None
    values = tables.decoded(batch[name])
    if not len(values):
        return pa.array([], kind)
    if file.tidy_csv and not pa.types.is_string(kind) and (values := _parsed(values, kind)) is None:
        return None
    if role == "timestamp" and pa.types.is_integer(values.type):
        unit = micros_per_unit(*pc.min_max(values).as_py().values())
        return unit and pc.multiply(values.cast(pa.int64()), unit).view(kind)
    if role == "timestamp":
        values = values.cast(pa.timestamp("us", values.type.tz), safe=False).view(kind)
        span = pc.min_max(values.view(pa.int64())).as_py()
        return values if span["min"] >= EARLIEST * 10**6 and span["max"] <= LATEST * 10**6 else None
    if pa.types.is_floating(kind):
        values = values.cast(kind, safe=False)
        return values if pc.all(pc.is_finite(values), min_count=0).as_py() else None
    values = values.cast(kind)
    if role in ("event", "segment"):
        labels = pc.dictionary_encode(values)
        if not (
            _are_bare(labels.dictionary).all()
            and (role != "event" or pc.all(pc.string_is_ascii(labels.dictionary), min_count=0).as_py())
        ):
            return None
        return (
            pa.DictionaryArray.from_arrays(labels.indices, pc.ascii_lower(labels.dictionary))
            if role == "event"
            else labels
        )
    return values if not pa.types.is_string(kind) or _are_bare(values.drop_null()).all() else None


def _parsed(texts: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Plain numbers, or ISO times that all state a zone or all do not."""
    if kind == _INSTANT and pc.all(pc.ascii_is_decimal(texts)).as_py():
        kind = pa.int64()
    for candidate in (pa.timestamp("us"), kind) if kind == _INSTANT else (kind,):
        with suppress(pa.ArrowInvalid):
            texts[:1].cast(candidate)  # A cast that fails is slow to say so.
            return texts.cast(candidate)
    return None


def _longest(values: pa.Array) -> int:
    is_text = pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
    return (pc.max(pc.binary_length(values)).as_py() or 0) if is_text else 0


def _are_ordinary(role: str, cells: pa.Array) -> np.ndarray:
    are_bare = _are_bare(cells)
    if role == "timestamp":
        lengths = np.asarray(pc.binary_length(cells).fill_null(0))
        return are_bare & (np.isin(lengths, _SHORT_TIMES) | (lengths >= _FULL_TIME))
    return are_bare if role in _REQUIRED or not cells.null_count else are_bare | np.asarray(cells.is_null())


def _are_bare(texts: pa.Array) -> np.ndarray:
    """Whether each text is within the limit, and starts and ends with a visible ASCII character."""
    _, offsets, characters = texts.buffers()
    if not (len(texts) and characters and characters.size):
        return np.zeros(len(texts), bool)
    starts = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    lengths, is_visible = np.diff(starts), np.zeros(256, bool)
    is_visible[ord("!") : ord("~") + 1] = True
    first, last = (np.frombuffer(characters, np.uint8).take(at, mode="clip") for at in (starts[:-1], starts[1:] - 1))
    return (lengths > 0) & (lengths <= LONGEST_ID) & is_visible.take(first) & is_visible.take(last)
