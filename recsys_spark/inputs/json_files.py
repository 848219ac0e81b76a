"""JSON Lines, and files that hold one array of objects. Files that start with the same keys are one scan."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pyspark.sql import DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DoubleType, LongType, StringType, StructField, StructType

from recsys_spark.errors import InputError
from recsys_spark.inputs.columnar import by_position, fields_of
from recsys_spark.inputs.names import Wanted, plain
from recsys_spark.inputs.settings import TextFormat
from recsys_spark.inputs.sources import Source
from recsys_spark.inputs.survey import survey
from recsys_spark.inputs.table import Table, load_files, reading
from recsys_spark.inputs.text_files import codec_name, for_each, is_wide, read_head
from recsys_spark.storage.files import spark_pattern

_RAW = "__raw"


def read_json(
    spark: SparkSession, sources: Sequence[Source], positions: list[int], text_format: TextFormat, wanted: Wanted
) -> list[Table]:
    encoding = text_format.encoding
    shapes = for_each(lambda source: _peek(source.path, encoding, wanted), [sources[n] for n in positions])
    groups: dict[tuple[bool, frozenset[str]], list[int]] = defaultdict(list)
    for position, shape in zip(positions, shapes, strict=True):
        if shape:
            groups[shape].append(position)
    survey(spark, sources, dict.fromkeys(positions, ""), encoding, wanted)
    tables = [_scan(spark, sources, group, encoding, is_array) for (is_array, _), group in groups.items()]
    return [table for table in tables if table]


def _peek(path: str, encoding: str, wanted: Wanted) -> tuple[bool, frozenset[str]] | None:
    """Whether the file is one array, and its first keys. None if it is empty."""
    head = read_head(path, encoding, wanted.key("encoding"))
    text = "".join(head).strip()
    if not text:
        return None
    if is_wide(encoding):
        raise InputError(f"{path}: JSON in {encoding} cannot be read. Save it as UTF-8.")
    keys: set[str] = set()
    is_array = text.startswith("[")
    for line in [text[1:]] if is_array else head:
        with suppress(ValueError):
            record: Any = json.JSONDecoder().raw_decode(line.lstrip())[0]
            keys.update(record if isinstance(record, dict) else ())
    if not keys and not is_array:
        raise InputError(f"{path} is neither JSON Lines (one object on each line) nor one JSON array of objects.")
    return is_array, frozenset(keys)


def _scan(
    spark: SparkSession, sources: Sequence[Source], positions: list[int], encoding: str, is_array: bool
) -> Table | None:
    def reader() -> DataFrameReader:
        options = {"multiLine": str(is_array), "columnNameOfCorruptRecord": _RAW}
        if codec_name(encoding) != "utf-8":
            options |= {"encoding": codec_name(encoding), "lineSep": "\n"}
        return spark.read.format("json").options(**options)

    path = sources[positions[0]].path
    # Only a pass over all the rows can tell every key, and whether all the ids are numbers.
    with reading(path):
        found = reader().load([spark_pattern(sources[n].path) for n in positions], recursiveFileLookup=True).schema
    schema = StructType([field for field in found if field.name != _RAW])
    if not schema.fields and found.fields:
        raise InputError(f"{path} is not valid JSON.")
    if not schema.fields:
        return None
    _refuse_two_spellings(path, schema.names)
    rows = load_files(reader().schema(_as_text(schema).add(_RAW, StringType())), sources, positions)
    rows = rows.where(F.col(_RAW).isNull() | F.col(_RAW).rlike(r"[^\s\u00a0\ufeff]"))
    fields = fields_of(schema)
    numbers = frozenset(n for n, (_, kind) in enumerate(fields) if isinstance(kind, LongType | DoubleType))
    fault = F.when(F.col(_RAW).isNotNull(), "not a JSON object like the others")
    return by_position(rows, schema, path, fault=fault, numbers=numbers)


def _refuse_two_spellings(path: str, keys: list[str]) -> None:
    """The rows with the other spelling would seem to lack the value."""
    seen: dict[str, str] = {}
    for key in (key for key in keys if key[:1].isalnum()):  # `_id` and `id` are two things.
        if seen.setdefault(plain(key), key) != key:
            raise InputError(f"{path} spells one key both {seen[plain(key)]!r} and {key!r}. Use one spelling.")


def _as_text(schema: StructType) -> StructType:
    """Read fractions as written: a double cannot hold every 64-bit id."""

    def kind(data_type: DataType) -> DataType:
        if isinstance(data_type, StructType):
            return _as_text(data_type)
        return StringType() if data_type.typeName() in ("double", "decimal") else data_type

    return StructType([StructField(field.name, kind(field.dataType)) for field in schema])
