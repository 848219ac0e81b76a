"""JSON objects, on lines or in arrays. Files that start with the same keys are one scan."""

import json
import uuid
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, DoubleType, LongType, StringType, StructField, StructType

from recsys_spark.errors import InputError
from recsys_spark.inputs.columns import plain
from recsys_spark.inputs.formats.json_lines import JsonLines
from recsys_spark.inputs.sources import Source
from recsys_spark.inputs.table import Reader, Table, as_table, load_files, reading
from recsys_spark.inputs.text_files import codec_name, read_as_utf8, read_head, scan_each
from recsys_spark.storage.files import spark_pattern, upload
from recsys_spark.storage.scratch import scratch_path

_RAW = "__raw"
_LINES_FOR_KEYS = 60


def read_json(reader: Reader, sources: Sequence[Source]) -> list[Table]:
    groups: dict[frozenset[str], list[Source]] = defaultdict(list)
    prepare = partial(_prepare, (reader.text_format.encoding, reader.finder.key("encoding")), reader.new_path())
    for source, keys in scan_each(reader.workspace, prepare, sources):
        if keys is not None:
            groups[keys].append(source)
    return [table for group in groups.values() if (table := _scan(reader, group))]


def _prepare(encoding: tuple[str, str], copies: str, source: Source) -> tuple[Source, frozenset[str] | None]:
    """The source, with a copy if Spark needs one, and its first keys: None if it is empty."""
    head = read_head(source.path, *encoding)[:_LINES_FOR_KEYS]
    # An array, or an indented object, starts with a line that is no whole object. So does a broken one.
    by_line = (
        bool(head)
        and not head[0].lstrip().startswith("[")
        and _keys([line for line in head if line[0] == "{"]) != set()
    )
    by_line = by_line or bool(_keys(head[:1]))

    def lines() -> JsonLines:
        return JsonLines(source.path, read_as_utf8(source.path, *encoding), by_line)

    checked, start = lines(), b""
    for piece in checked:
        start = start if start.strip() else piece[: 1 << 20].tobytes()
    if not start.strip():
        return source, None
    keys = _keys(start.decode(errors="replace").split("\n")[:_LINES_FOR_KEYS])
    if not keys and b"{" not in start:
        raise InputError(f"{source.path} holds no JSON objects.")
    if checked.differs or codec_name(encoding[0]) != "utf-8":
        draft, copy = scratch_path(), f"{copies}/{uuid.uuid4().hex}/part-{uuid.uuid4().hex}.json"
        with draft.open("wb") as stream:
            stream.writelines(piece.data for piece in lines())
        upload(draft, copy)
        source = replace(source, copy=copy)
    return source, keys


def _keys(lines: list[str]) -> frozenset[str]:
    keys: set[str] = set()
    for line in lines:
        with suppress(ValueError, RecursionError):
            record = json.JSONDecoder().raw_decode(line.lstrip())[0]
            keys.update(record if isinstance(record, dict) else ())
    return frozenset(keys)


def _scan(reader: Reader, sources: Sequence[Source]) -> Table | None:
    path, options = sources[0].path, {"columnNameOfCorruptRecord": _RAW, "recursiveFileLookup": "true"}
    # Only a pass over all the rows can tell every key, and whether all the ids are numbers.
    with reading(path):
        found = reader.spark.read.options(**options).json([spark_pattern(one.location) for one in sources]).schema
    schema = StructType([field for field in found if field.name != _RAW])
    if not schema.fields and found.fields:
        raise InputError(f"{path} is not valid JSON.")
    if not schema.fields:
        return None
    _refuse_two_spellings(path, schema.names)
    as_read = StructType([*(_as_text(field) for field in schema), StructField(_RAW, StringType())])
    rows = load_files(reader.spark.read.format("json").options(**options).schema(as_read), sources)
    rows = rows.where(F.col(_RAW).isNull() | F.col(_RAW).rlike(r"[^\s\u00a0\ufeff]"))
    table = as_table(rows, schema, sources, F.when(F.col(_RAW).isNotNull(), "not a JSON object like the others"))
    fields = [
        replace(one, kind=_kind_as_text(one.kind), is_json_number=isinstance(one.kind, LongType | DoubleType))
        for one in table.fields
    ]
    return replace(table, fields=fields)


def _refuse_two_spellings(path: str, keys: list[str]) -> None:
    """The rows with the other spelling would seem to lack the value."""
    seen: dict[str, str] = {}
    for key in (key for key in keys if key[:1].isalnum()):  # `_id` and `id` are two things.
        if seen.setdefault(plain(key), key) != key:
            raise InputError(f"{path} spells one key both {seen[plain(key)]!r} and {key!r}. Use one spelling.")


def _as_text(field: StructField) -> StructField:
    return StructField(field.name, _kind_as_text(field.dataType))


def _kind_as_text(kind: DataType) -> DataType:
    """Read fractions as written: a double cannot hold every 64-bit id."""
    if isinstance(kind, StructType):
        return StructType([_as_text(field) for field in kind])
    if isinstance(kind, ArrayType):
        return ArrayType(_kind_as_text(kind.elementType))
    return StringType() if kind.typeName() in ("double", "decimal") else kind
