"""Tables beside the log: the catalogue, and lists of items, users and exclusions. Here a malformed row is an error."""

from collections.abc import Mapping, Sequence
from functools import reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import AtomicType, DataType, IntegralType, NumericType, StringType

from recsys_spark.errors import InputError
from recsys_spark.inputs.columnar import column_named
from recsys_spark.inputs.conditions import with_condition
from recsys_spark.inputs.names import Wanted, made_unique, plain, position_of
from recsys_spark.inputs.readers import charset_properties, planning_properties, read_tables
from recsys_spark.inputs.settings import TextFormat
from recsys_spark.inputs.sources import Source, find_sources
from recsys_spark.inputs.table import FAULT, SOURCE, Table, cell, reading
from recsys_spark.inputs.values import as_id, as_text
from recsys_spark.session import sql_properties

__all__ = ["find_column", "match_id_type", "read_side_table", "with_condition"]


def read_side_table(
    spark: SparkSession, path: str, text_format: TextFormat, roles: Mapping[str, str | None], setting: str
) -> DataFrame:
    """The table at `path`, with the columns of `roles` first, as `item` and `user`, and the others by their names."""
    sources = find_sources(path, text_format)
    wanted = Wanted({role: name or None for role, name in roles.items()}, setting, is_log=False)
    with sql_properties(spark, planning_properties(sources, text_format, "UTC")):
        tables = read_tables(spark, sources, text_format, wanted)
        if not tables:
            return spark.range(0).select(*(F.lit(None).cast("string").alias(role) for role in roles))
        spellings: dict[str, str] = {}
        frame = _union([_named(table, wanted, spellings) for table in tables])
        properties = charset_properties(text_format) | {k: v for table in tables for k, v in table.properties.items()}
        with sql_properties(spark, properties), reading(path):
            _refuse_malformed(frame, sources, setting)
            frame = frame.drop(SOURCE, FAULT)
            # The caller's session may lack the properties that an old charset or a nanosecond column needs.
            return frame.localCheckpoint() if any(".legacy." in key for key in properties) else frame


def match_id_type(frame: DataFrame, column: str, data_type: DataType) -> DataFrame:
    """`frame` with the ids in `column` as `data_type`, and null where an id cannot be of that type."""
    kind = frame.schema[column].dataType
    if kind == data_type:
        return frame
    ids = as_id(column_named(column), kind, "integer" if isinstance(data_type, IntegralType) else "text")
    return frame.withColumn(column, ids.try_cast(data_type))


def find_column(frame: DataFrame, name: str, setting: str) -> str:
    """The column that the user means by `name`, whatever its case, padding and punctuation."""
    return frame.columns[position_of(name, frame.columns, setting)]


def _named(table: Table, wanted: Wanted, spellings: dict[str, str]) -> DataFrame:
    """`spellings` gathers the names of earlier files, so that `Title` and `title` become one column."""
    chosen = wanted.choose(table.names, table.path)
    kinds = [field.dataType for field in table.frame.schema if field.name not in (SOURCE, FAULT)]
    columns, fault = [], F.col(FAULT)
    for role, position in chosen.items():
        kind, raw = kinds[position], F.col(cell(position))
        if not isinstance(kind, AtomicType):
            raise InputError(f"{table.path}: {table.names[position]!r} holds no ids. Check {wanted.key(role)}.")
        cleaned = raw if isinstance(kind, NumericType) else as_text(raw, kind)
        ids = as_id(cleaned, kind, "integer" if position in table.numbers else "auto")
        fault = F.coalesce(fault, F.when(ids.isNull(), f"no {role} id, or a number that is not an exact integer"))
        columns.append(ids.alias(role))
    others = [n for n, name in enumerate(table.names) if name and n not in {*chosen.values(), *table.nested}]
    names = made_unique([table.names[position] for position in others], taken=list(chosen))
    earlier = dict(spellings)
    for position, name in zip(others, names, strict=True):
        column = F.col(cell(position))
        if isinstance(kinds[position], StringType):
            column = column.cast("double") if position in table.numbers else as_text(column, StringType())
        is_alone = sum(plain(other) == plain(name) for other in names) == 1
        spellings.setdefault(plain(name), name)
        columns.append(column.alias(earlier.get(plain(name), name) if is_alone else name))
    return table.frame.select(SOURCE, fault.alias(FAULT), *columns)


def _union(frames: list[DataFrame]) -> DataFrame:
    """A column that is text in one file is text in all."""
    text = {field.name for frame in frames for field in frame.schema if isinstance(field.dataType, StringType)}
    alike = [
        frame.withColumns({name: column_named(name).cast("string") for name in text.intersection(frame.columns)})
        for frame in frames
    ]
    return reduce(lambda above, below: above.unionByName(below, allowMissingColumns=True), alike)


def _refuse_malformed(frame: DataFrame, sources: Sequence[Source], setting: str) -> None:
    ids = [role for role in ("user", "item") if role in frame.columns[2:4]]
    faults = frame.where(F.col(FAULT).isNotNull()).select(SOURCE, FAULT, *ids[-1:]).take(1)
    if faults:
        source, fault, example = faults[0]
        near = f" It is the row of {example!r}." if example is not None and ids[-1] == "item" else ""
        raise InputError(f"{sources[source].path} ({setting}) has a malformed row: {fault}.{near}")
