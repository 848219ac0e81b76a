"""Tables beside the log: the catalogue, and lists of items, users and exclusions. Here a malformed row is an error."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import AtomicType, DataType, IntegralType, NumericType, StringType

from recsys_spark.errors import InputError, setting_line
from recsys_spark.inputs.columns import ColumnFinder, made_unique, plain, position_of
from recsys_spark.inputs.formats.registry import planning_properties, read_tables, refuse_unused_format, scan_properties
from recsys_spark.inputs.ids import LONGEST_ID
from recsys_spark.inputs.nesting import unnest_chosen
from recsys_spark.inputs.parsing.values import as_id, as_text, canonical_text
from recsys_spark.inputs.settings import TextFormat
from recsys_spark.inputs.sources import MARKER, Source, list_input
from recsys_spark.inputs.table import FAULT, SOURCE, Reader, Table, column_named, reading
from recsys_spark.spark.session import sql_properties

logger = logging.getLogger(__name__)


def read_side_table(
    spark: SparkSession,
    new_path: Callable[[], str],
    path: str,
    text_format: TextFormat,
    roles: Mapping[str, str | None],
    setting: str,
) -> DataFrame:
    """The table at `path`, with the columns of `roles` first, as `item` and `user`, and the others by their names."""
    listing = list_input(path, text_format)
    for skipped, why in listing.passed_over.items():
        if why != MARKER:
            logger.warning("%s: passed over %s, as %s", setting, skipped, why)
    sources = listing.sources
    finder = ColumnFinder({role: (name,) if name else None for role, name in roles.items()}, setting, is_log=False)
    if roles:
        refuse_unused_format(sources, text_format, setting)
    with sql_properties(spark, planning_properties(sources, text_format, "UTC")):
        tables = read_tables(Reader(spark, new_path, text_format, finder), sources)
        if not tables:
            return spark.range(0).select(*(F.lit(None).cast("string").alias(role) for role in roles))
        frame, properties = by_name(tables, finder), scan_properties(tables, text_format)
        with sql_properties(spark, properties), reading(path):
            _refuse_malformed(frame, sources, setting, "item" in roles)
            frame = frame.drop(SOURCE, FAULT)
            # The caller's session may lack the properties that an old charset or a nanosecond column needs.
            return frame.localCheckpoint() if any(".legacy." in key for key in properties) else frame


def by_name(tables: Sequence[Table], finder: ColumnFinder) -> DataFrame:
    """All the tables as one frame of SOURCE, FAULT, the ids that `finder` asks for, and the other columns by name."""
    spellings: dict[str, str] = {}
    frames = [_named(table, finder, spellings) for table in tables]
    # A column that is text in one file is text in all.
    text = {field.name for frame in frames for field in frame.schema if isinstance(field.dataType, StringType)}
    alike = [
        frame.withColumns({name: column_named(name).cast("string") for name in text.intersection(frame.columns)})
        for frame in frames
    ]
    with reading(tables[0].path):
        return reduce(lambda above, below: above.unionByName(below, allowMissingColumns=True), alike)


def match_ids(given: DataFrame, column: str, known: DataFrame) -> DataFrame:
    """`given` with the ids in `column` as the first column of `known` writes them, and null where none could be."""
    kind, wanted = given.schema[column].dataType, known.schema[0].dataType
    if kind != wanted:
        given = given.withColumn(column, _as_type(column, kind, wanted))
    if wanted != StringType():
        return given
    spelt = known.select(F.col(known.columns[0]).alias("_known"))
    if all(side.where(F.col(name).contains(".0")).isEmpty() for side, name in ((given, column), (spelt, "_known"))):
        return given
    forms = spelt.groupBy(canonical_text(F.col("_known")).alias("_form"))
    sole = forms.agg(F.min("_known").alias("_known"), F.max("_known").alias("_other")).where("_known = _other")
    matched = given.join(sole, canonical_text(F.col(column)) == F.col("_form"), "left")
    return matched.withColumn(column, F.coalesce("_known", column)).drop("_known", "_other", "_form")


def find_column(frame: DataFrame, name: str, setting: str) -> str:
    """The column that the user means by `name`, whatever its case, padding and punctuation."""
    return frame.columns[position_of(name, frame.columns, setting)]


def _as_type(column: str, kind: DataType, wanted: DataType) -> Column:
    return as_id(F.col(column), kind, "integer" if isinstance(wanted, IntegralType) else "text").try_cast(wanted)


def _named(table: Table, finder: ColumnFinder, spellings: dict[str, str]) -> DataFrame:
    """`spellings` gathers the names of earlier files, so that `Title` and `title` become one column."""
    chosen = finder.choose(table.header, table.path)
    table = unnest_chosen(table, chosen) if chosen else table
    columns, fault = [], F.col(FAULT)
    for role, (position,) in chosen.items():
        field, raw = table.fields[position], table.column(position)
        if not isinstance(field.kind, AtomicType):
            raise InputError(f"{table.path}: {field.name!r} holds no ids. Check {finder.key(role)}.")
        cleaned = raw if isinstance(field.kind, NumericType) else as_text(raw, field.kind)
        ids = as_id(cleaned, field.kind, "integer" if field.is_json_number else "auto")
        too_long = F.when(
            F.octet_length(raw.cast("string")) > LONGEST_ID, f"an id of over {LONGEST_ID:,} bytes, the limit"
        )
        fault = F.coalesce(
            fault, too_long, F.when(ids.isNull(), f"no {role} id, or a number that is not an exact integer")
        )
        columns.append(ids.alias(role))
    others = [
        n for n, field in enumerate(table.fields) if field.name and not field.steps and [n] not in chosen.values()
    ]
    names = made_unique([table.names[position] for position in others], taken=list(chosen))
    earlier, alike = dict(spellings), Counter(map(plain, names))
    for position, name in zip(others, names, strict=True):
        field, column = table.fields[position], table.column(position)
        if isinstance(field.kind, StringType) and not field.lists:
            column = column.cast("double") if field.is_json_number else as_text(column, StringType())
        spellings.setdefault(plain(name), name)
        columns.append(column.alias(earlier.get(plain(name), name) if alike[plain(name)] == 1 else name))
    return table.frame.select(SOURCE, fault.alias(FAULT), *columns)


def _refuse_malformed(frame: DataFrame, sources: Sequence[Source], setting: str, has_items: bool) -> None:
    item = F.substring(F.col("item").cast("string"), 1, 80) if has_items else F.lit(None)
    for source, fault, example in frame.where(F.col(FAULT).isNotNull()).select(SOURCE, FAULT, item).take(1):
        near = f" It is the row of {example!r}." if example is not None else ""
        quoting = ""
        if setting == "items" and "cells" in fault:
            quoting = f' If a quote inside a cell is written \\":{setting_line("items.quoting", "backslash")}'
        raise InputError(f"{sources[source].path} ({setting}) has a malformed row: {fault}.{near}{quoting}")
