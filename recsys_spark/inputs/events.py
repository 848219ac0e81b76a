"""Event logs as one typed frame, in which every input row is either kept or rejected with a reason."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import AtomicType, IntegralType, StringType

from recsys_spark.errors import InputError
from recsys_spark.inputs import times
from recsys_spark.inputs.names import Wanted
from recsys_spark.inputs.readers import charset_properties, planning_properties, read_tables
from recsys_spark.inputs.rejections import MALFORMED_REASONS, REASONS, check_malformed
from recsys_spark.inputs.rows import EVENT_SCHEMA, ROLES, to_events
from recsys_spark.inputs.settings import InputSettings
from recsys_spark.inputs.sources import Source
from recsys_spark.inputs.table import Table, cell, reading
from recsys_spark.inputs.values import as_integer_id, as_text
from recsys_spark.session import sql_properties

__all__ = ["MALFORMED_REASONS", "REASONS", "Events", "as_integer_id", "check_malformed", "read_events"]

_ONLY_WHEN_NAMED = ("basket", "segment")
# The JVM never compiles a method of over 8,000 bytes. Were Spark to fuse all the checks into one, they would run
# several times slower, so let it fall back to small methods.
_SMALL_METHODS = {"spark.sql.codegen.hugeMethodLimit": "8000"}
Log = tuple[Table, dict[str, int]]  # With the position of each role's column.


@dataclass(frozen=True)
class Events:
    frame: DataFrame  # Lazy, with the columns of EVENT_SCHEMA.
    columns: dict[str, str]  # The header chosen for each role, as the first file that has it spells it.
    date_order: str | None  # What is known of dates such as 03/04/2026, to be passed to the next call.
    properties: dict[str, str]  # SQL properties that must be in force while `frame` is computed.


def read_events(
    spark: SparkSession, sources: Sequence[Source], settings: InputSettings, date_order: str | None = None
) -> Events:
    """Plan the reading of `sources`. `date_order` is what earlier files of the same log have shown."""
    given = {role: getattr(settings, role) for role in ROLES}
    roles = {role: name for role, name in given.items() if name or (name is None and role not in _ONLY_WHEN_NAMED)}
    wanted = Wanted(roles, "input")
    with sql_properties(spark, planning_properties(sources, settings, settings.time_zone)):
        _check_pattern(spark, settings.timestamp_format)
        tables = read_tables(spark, sources, settings, wanted)
        logs = [(table, wanted.choose(table.names, table.path)) for table in tables]
        _check_columns(logs)
        properties = charset_properties(settings) | {k: v for table in tables for k, v in table.properties.items()}
        with sql_properties(spark, properties):
            order = _settle_order(logs, settings, date_order)
        frame = _union(spark, [to_events(table, chosen, settings, order) for table, chosen in logs])
    columns = {role: table.names[chosen[role]] for role in ROLES for table, chosen in logs[::-1] if role in chosen}
    return Events(frame, columns, order, properties | _SMALL_METHODS)


def _check_pattern(spark: SparkSession, time_format: str | None) -> None:
    if not times.is_pattern(time_format):
        return
    problem = InputError(
        f"input.timestamp_format = {time_format!r} must be day-first, month-first, seconds, milliseconds, "
        "microseconds, nanoseconds, or a Spark pattern with a year, a month and a day, such as dd/MM/yyyy HH:mm."
    )
    # A round trip exposes a pattern that has mm (minutes) for MM, or hh with no AM or PM.
    instant = F.lit("2023-11-24 17:00:00").cast("timestamp")
    back = F.try_to_timestamp(F.date_format(instant, str(time_format)), F.lit(time_format))
    try:
        with reading("the pattern"):
            survives = spark.sql("SELECT 1").select(back.isin(instant, F.date_trunc("day", instant))).collect()[0][0]
    except InputError:
        raise problem from None
    if not survives:
        raise problem


def _check_columns(logs: list[Log]) -> None:
    timed = [table.path for table, chosen in logs if "timestamp" in chosen]
    for table, chosen in logs:
        if timed and "timestamp" not in chosen:
            raise InputError(
                f"{table.path} has no column of times, but {timed[0]} has. "
                'Give them the same header, or set input.timestamp = "" to ignore times.'
            )
        schema = table.frame.schema
        for role, position in chosen.items():
            kind = schema[cell(position)].dataType
            unfit = ("binary", "boolean") if role in ("user", "item", "timestamp") else ("binary",)
            if not isinstance(kind, AtomicType) or kind.typeName() in unfit:
                raise InputError(
                    f"{table.path}: the column {table.names[position]!r} holds values of type {kind.typeName()}, "
                    f"which cannot be the {role}. Choose another with input.{role}."
                )


def _settle_order(logs: list[Log], settings: InputSettings, earlier: str | None) -> str | None:
    """Whether 03/04/2026 starts with the day: by the setting, by the files' first rows, or else by all their rows."""
    if settings.timestamp_format:
        return settings.timestamp_format if settings.timestamp_format in times.ORDERS else None
    shown = {earlier: "earlier files"} if earlier else {}
    unsettled = []
    for table, chosen in logs:
        position = chosen.get("timestamp")
        if position is None or position in table.numbers:
            continue
        if isinstance(table.frame.schema[cell(position)].dataType, StringType):
            sample = table.sample(position)
            if times.are_dates_with_hours(sample):
                raise InputError(
                    f"{table.path}: {sample[0]} could be epoch seconds, or a date and an hour. "
                    "Set input.timestamp_format to seconds or yyyyMMddHH."
                )
            orders = times.orders_shown(sample)
            shown |= dict.fromkeys(orders or (), table.path)
            if orders == set():
                unsettled.append((table, position))
    doubt = None
    for table, position in [] if shown else unsettled:
        with reading(table.path):
            orders, example = times.orders_in(table.frame, as_text(F.col(cell(position)), StringType()))
        shown |= dict.fromkeys(orders, table.path)
        doubt = doubt or (example and f"{table.path}: nothing shows whether {example} starts with the day or the month")
    if len(shown) > 1:
        raise InputError(
            f"Dates start with the day in {shown['day-first']} and with the month in {shown['month-first']}. Write "
            "them one way, or set input.timestamp_format to day-first or month-first to reject the others."
        )
    if doubt and not shown:
        raise InputError(f"{doubt}. Set input.timestamp_format to day-first or month-first.")
    return next(iter(shown), None)


def _union(spark: SparkSession, frames: list[DataFrame]) -> DataFrame:
    if not frames:
        return spark.range(0).select(*(F.lit(None).cast(kind).alias(name) for name, kind in EVENT_SCHEMA.items()))
    # Spark would make numbers of the text ids when one file has text and another has integers.
    as_strings: dict[str, Column] = {
        role: F.col(role).cast("string")
        for role in ("user", "item")
        if len({isinstance(frame.schema[role].dataType, IntegralType) for frame in frames}) > 1
    }
    alike = [frame.withColumns(as_strings) if as_strings else frame for frame in frames]
    return reduce(lambda above, below: above.union(below), alike)
