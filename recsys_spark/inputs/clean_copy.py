"""Storing Parquet whose values need no parsing, in tasks. That takes a third of the time of passing it through the JVM.

Nothing here decides that a row is malformed. A task only confirms that `parsing.rows` would take every value as it is,
and at the first doubt the whole input goes that way instead.
"""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql.pandas.types import to_arrow_type

from recsys_spark.inputs.columns import IDS, Chosen
from recsys_spark.inputs.events import Events
from recsys_spark.inputs.ids import LONGEST_ID
from recsys_spark.inputs.parsing.rejections import NO_USER
from recsys_spark.inputs.parsing.rows import AS_WRITTEN
from recsys_spark.inputs.parsing.times import EARLIEST, LATEST
from recsys_spark.inputs.settings import InputSettings
from recsys_spark.inputs.table import Table
from recsys_spark.spark.tasks import Batches, Scan, row_group_shares, write_table
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage import tables
from recsys_spark.storage.files import file_system, is_local

_INTEGERS = ("tinyint", "smallint", "int", "bigint")
_NUMBERS = (*_INTEGERS, "float", "double")
# The types in which each role's values can be taken as they are.
_READY = {
    **dict.fromkeys(("user", "item", "basket", "segment"), (*_INTEGERS, "string")),
    **dict.fromkeys(("rating", "quantity"), _NUMBERS),
    "timestamp": ("timestamp", "timestamp_ntz"),
    "event": ("string",),
}
_ROWS_AT_ONCE = 1 << 20
_INSTANT = pa.timestamp("us", "UTC")
_DOUBTFUL = "doubtful"


def copy_if_clean(workspace: Workspace, events: Events, settings: InputSettings, path: str) -> bool:
    """Store the rows of `events.frame` at `path`, or return False and store nothing."""
    has_rules = settings.select or settings.filter or settings.placeholder_users or settings.placeholder_items
    if has_rules or not events.tables or not all(_is_ready(*log, events, settings) for log in events.tables):
        return False
    kinds = {field.name: field.dataType for field in events.frame.drop(AS_WRITTEN).schema}
    schema = pa.schema({name: _INSTANT if name == "timestamp" else to_arrow_type(kind) for name, kind in kinds.items()})
    files = {
        Path(source.path): (source.number, {role: table.names[position] for role, (position,) in chosen.items()})
        for table, chosen in events.tables
        for source in table.sources
    }
    scan = Scan.of_tasks(workspace, row_group_shares(workspace, list(files)), partial(_copy, files, schema))
    if write_table(workspace, scan, iter, schema, path, [_DOUBTFUL])[_DOUBTFUL]:
        file_system(path).delete(path)
        return False
    return True


def _is_ready(table: Table, chosen: Chosen, events: Events, settings: InputSettings) -> bool:
    if not all(
        source.format == "parquet" and is_local(source.path) and not source.partitions for source in table.sources
    ):
        return False
    stored = dict(events.frame.dtypes)
    for role, positions in chosen.items():
        field = table.fields[positions[0]]
        kind = field.kind.simpleString()
        if len(positions) > 1 or field.steps or table.peek(positions[0]) is None or kind not in _READY.get(role, ()):
            return False
        if (role in IDS and kind != stored[role]) or (role == "timestamp" and settings.time_zone != "UTC"):
            return False
    return True


def _copy(
    files: Mapping[Path, tuple[int, Mapping[str, str]]], schema: pa.Schema, share: list[tuple[Path, int]]
) -> Batches:
    for file, group in share:
        source, names = files[file]
        for batch in tables.scan_file(file, sorted(set(names.values())), _ROWS_AT_ONCE, False, [group]):
            values: dict[str, Any] = {
                role: _as_stored(role, batch, name, schema.field(role).type) for role, name in names.items()
            }
            if any(column is None for column in values.values()):
                yield pa.record_batch({field.name: pa.nulls(1, field.type) for field in schema} | {_DOUBTFUL: [1]})
                return
            values["source"] = np.full(len(batch), source, np.int32)
            is_guest = np.asarray(values["user"].is_null())
            values["rejected"] = pa.DictionaryArray.from_arrays(np.zeros(len(batch), np.int32), [NO_USER], ~is_guest)
            columns = {field.name: values.get(field.name, pa.nulls(len(batch), field.type)) for field in schema}
            yield pa.record_batch(columns | {_DOUBTFUL: np.zeros(len(batch), np.int8)})


def _as_stored(role: str, batch: pa.RecordBatch, name: str, kind: pa.DataType) -> pa.Array | None:
    """None if any value might need to be cleaned or rejected."""
    if name not in batch.schema.names or (batch[name].null_count and role in ("item", "timestamp")):
        return None
    values = tables.decoded(batch[name])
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
            _is_bare(labels.dictionary)
            and (role != "event" or pc.all(pc.string_is_ascii(labels.dictionary), min_count=0).as_py())
        ):
            return None
        return (
            pa.DictionaryArray.from_arrays(labels.indices, pc.ascii_lower(labels.dictionary))
            if role == "event"
            else labels
        )
    return values if not pa.types.is_string(kind) or _is_bare(values.drop_null()) else None


def _is_bare(texts: pa.Array) -> bool:
    """Whether every text is within the limit, and starts and ends with a visible ASCII character."""
    if not len(texts):
        return True
    _, offsets, characters = texts.buffers()
    starts = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    lengths = np.diff(starts)
    if lengths.min() < 1 or lengths.max() > LONGEST_ID:
        return False
    ends = np.frombuffer(characters, np.uint8)[np.concatenate([starts[:-1], starts[1:] - 1])]
    return bool(ends.min() > ord(" ") and ends.max() <= ord("~"))
