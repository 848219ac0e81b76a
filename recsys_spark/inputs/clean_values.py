"""Confirming, with Arrow, that `parsing.rows` would take values as they are. Nothing here rejects a row."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.inputs.ids import LONGEST_ID
from recsys_spark.inputs.parsing.times import EARLIEST, LATEST, micros_per_unit
from recsys_spark.storage import tables

INSTANT = pa.timestamp("us", "UTC")
_REQUIRED = ("item", "timestamp")
# The lengths of dates and epoch numbers, and the least of a time to the second.
_SHORT_TIMES, _FULL_TIME = (9, 10, 13, 16), len("2026-01-31 23:59:59")


def as_stored(role: str, batch: pa.RecordBatch, name: str, kind: pa.DataType, is_text: bool) -> pa.Array | None:
    """None if any value might need to be cleaned or rejected."""
    if name not in batch.schema.names or (batch[name].null_count and role in _REQUIRED):
        return None
    values = tables.decoded(batch[name])
    if not len(values):
        return pa.array([], kind)
    if is_text and not pa.types.is_string(kind) and (values := _parsed(values, kind)) is None:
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
    if kind == INSTANT and pc.all(pc.ascii_is_decimal(texts)).as_py():
        kind = pa.int64()
    for candidate in (pa.timestamp("us"), kind) if kind == INSTANT else (kind,):
        with suppress(pa.ArrowInvalid):
            texts[:1].cast(candidate)  # A cast that fails is slow to say so.
            return texts.cast(candidate)
    return None


def longest(values: pa.Array) -> int:
    is_text = pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
    return (pc.max(pc.binary_length(values)).as_py() or 0) if is_text else 0


def are_ordinary(role: str, cells: pa.Array) -> np.ndarray:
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
