"""Event logs as one typed frame, in which every input row is either kept or rejected with a reason."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import AtomicType, IntegralType, StringType

from recsys_spark.errors import InputError, setting_line
from recsys_spark.inputs import id_checks
from recsys_spark.inputs.columns import IDS, ROLES, Chosen, ColumnFinder, listed
from recsys_spark.inputs.formats.registry import planning_properties, read_tables, scan_properties
from recsys_spark.inputs.hints import unused_columns
from recsys_spark.inputs.memory import Memory, settle_columns
from recsys_spark.inputs.nesting import fill_order_lines, unnest_chosen
from recsys_spark.inputs.parsing import rejections, times
from recsys_spark.inputs.parsing.rows import AS_WRITTEN, EVENT_SCHEMA, Parsing, to_events
from recsys_spark.inputs.parsing.values import as_text
from recsys_spark.inputs.profile import Profile
from recsys_spark.inputs.select import apply_select
from recsys_spark.inputs.settings import InputSettings
from recsys_spark.inputs.sources import Source
from recsys_spark.inputs.table import Reader, Table, reading
from recsys_spark.spark.session import sql_properties
from recsys_spark.spark.workspace import Workspace

_ONLY_WHEN_NAMED = ("basket", "segment")
# The JVM never compiles a method of over 8,000 bytes. Were Spark to fuse all the checks into one, they would run
# several times slower, so let it fall back to small methods.
_SMALL_METHODS = {"spark.sql.codegen.hugeMethodLimit": "8000"}


@dataclass(frozen=True)
class Events:
    frame: DataFrame  # Lazy, with the columns of EVENT_SCHEMA and AS_WRITTEN.
    memory: Memory  # With what these sources have shown.
    properties: dict[str, str]  # SQL properties that must be in force while `frame` is computed.
    tables: list[tuple[Table, Chosen]]
    notes: list[str]
    parsing: Parsing

    def of_lines(self, files: Sequence[Source]) -> DataFrame:
        """As `frame`, for files that each hold some lines of the CSV source whose number they have."""
        frames = []
        for table, chosen in self.tables:
            numbers = {source.number for source in table.sources}
            if table.rescan and (own := [file for file in files if file.number in numbers]):
                frames.append(to_events(replace(table, frame=table.rescan(own)), chosen, self.parsing))
        return _union(self.frame.sparkSession, frames)


def read_events(
    spark: SparkSession,
    new_path: Callable[[], str],
    sources: Sequence[Source],
    settings: InputSettings,
    memory: Memory,
    accepted: Collection[int] = (),
    workspace: Workspace | None = None,
) -> Events:
    """Plan the reading of `sources`. Those numbered in `accepted` were ingested before, with other settings."""
    given = {role: settings.names(role) for role in ROLES}
    roles = {role: names for role, names in given.items() if names or (names is None and role not in _ONLY_WHEN_NAMED)}
    finder = ColumnFinder(roles, "input", remembered=memory.columns)
    reader = Reader(spark, new_path, settings, ColumnFinder({}, "input") if settings.select else finder, workspace)
    with sql_properties(spark, planning_properties(sources, settings, settings.time_zone)):
        _check_pattern(spark, settings.timestamp_format)
        tables = read_tables(reader, sources)
        properties = scan_properties(tables, settings)
        with sql_properties(spark, properties):
            if settings.select and tables:
                tables = [apply_select(reader, tables, settings)]
            found = [(table, finder.choose(table.header, table.path)) for table in tables if _has_rows(table)]
            memory = settle_columns(found, settings, memory, accepted)
            logs = [(_one_row_per_event(table, chosen, settings), chosen) for table, chosen in found]
            memory.date_order = _settle_order(logs, settings, memory.date_order)
            switched_off = [role for role, names in given.items() if names == ()]
            if logs:
                memory.unused = {k: v for log in logs for k, v in unused_columns(*log, switched_off).items()}
        kept_types = {
            role: kind for role, kind in memory.id_types.items() if getattr(settings, f"{role}_type") == "auto"
        }
        parsing = Parsing(settings, memory.date_order, kept_types)
        frames = [
            to_events(table, chosen, parsing, from_list=any(nested.fields[n].lists for n in chosen["item"]))
            for (nested, _), (table, chosen) in zip(found, logs, strict=True)
        ]
        frame = _union(spark, frames)
    notes = list(dict.fromkeys(note for table, _ in logs for note in table.notes))
    return Events(frame, memory, properties | _SMALL_METHODS, logs, notes, parsing)


def check_events(
    events: Events, stored: DataFrame, profile: Profile, paths: dict[int, str], settings: InputSettings, is_first: bool
) -> None:
    """Stop on what only all the rows can show, the first cause first. With `is_first`, no column is remembered."""
    whole = profile.whole
    by_source = {
        number: (tally.rows, sum(tally.rejected.get(reason, 0) for reason in rejections.MALFORMED_REASONS))
        for number, tally in profile.sources.items()
    }
    others = [name for name, role in events.memory.unused.items() if role == "item"]
    if others and (lacking := whole.rejected.get(rejections.NO_ITEM, 0)) > settings.max_malformed_share * whole.rows:
        items = events.memory.columns["item"]
        raise InputError(
            f"{lacking:,} of {whole.rows:,} rows have no {listed(items)}, and the input also has {listed(others)}. "
            f"To read both:{setting_line('input.item', [*items, *others])}"
        )
    rejections.check_malformed(events.frame, whole.rejected, by_source, paths, settings)
    if is_first and settings.user is None and 2 * whole.rejected.get(rejections.NO_USER, 0) > whole.kept:
        for table, chosen in events.tables:
            id_checks.check_fuller_user_column(table, chosen)
    where = next(iter(paths.values())) if len(paths) == 1 else "The input"
    for role in IDS:
        if suspects := profile.suspects.get(role):
            kept, name = stored.where(F.col("rejected").isNull()), events.memory.columns[role][0]
            id_checks.check_suspects(kept, suspects, role, whole.kept, name, where, settings)


def _has_rows(table: Table) -> bool:
    """A header alone says nothing of how the log is to be read."""
    return table.sources[0].format != "csv" or table.peek(0) != [] or not table.frame.isEmpty()


def _one_row_per_event(table: Table, chosen: Chosen, settings: InputSettings) -> Table:
    for role, positions in chosen.items():
        unfit = ("binary", "boolean") if role in ("user", "item", "timestamp") else ("binary",)
        for field in (table.fields[position] for position in positions):
            if not isinstance(field.kind, AtomicType) or field.kind.typeName() in unfit:
                inner = [name for name in table.names if name.startswith(f"{field.name}.")]
                raise InputError(
                    f"{table.path}: the column {field.name!r} holds values of type {field.kind.typeName()}, which "
                    f"cannot be the {role}. Choose another with input.{role}"
                    + (f", such as one of {listed(inner)}." if inner else ".")
                )
    table = fill_order_lines(unnest_chosen(table, chosen), chosen, settings.filter)
    id_checks.check_first_ids(table, chosen, settings)
    return table


def _check_pattern(spark: SparkSession, time_format: str | None) -> None:
    if not times.is_pattern(time_format):
        return
    problem = InputError(
        f"input.timestamp_format = {time_format!r} must be day-first, month-first, seconds, milliseconds, "
        "microseconds, nanoseconds, or a Spark pattern with a year, a month and a day, such as dd/MM/yyyy HH:mm."
    )
    # A round trip exposes a pattern that has mm (minutes) for MM, or hh with no AM or PM.
    instant = F.lit("2023-11-24 17:00:00").cast("timestamp")
    back = times.from_pattern(F.date_format(instant, str(time_format)), str(time_format))
    try:
        with reading("the pattern"):
            survives = spark.sql("SELECT 1").select(back.isin(instant, F.date_trunc("day", instant))).collect()[0][0]
    except InputError:
        raise problem from None
    if not survives:
        raise problem


def _settle_order(logs: list[tuple[Table, Chosen]], settings: InputSettings, earlier: str | None) -> str | None:
    """Whether 03/04/2026 starts with the day: by the setting, by the files' first rows, or else by all their rows."""
    if settings.timestamp_format:
        return settings.timestamp_format if settings.timestamp_format in times.ORDERS else None
    shown = {earlier: "earlier files"} if earlier else {}
    unsettled = []
    for table, chosen in logs:
        fields = {position: table.fields[position] for position in chosen.get("timestamp", [])}
        texts = [n for n, field in fields.items() if isinstance(field.kind, StringType) and not field.is_json_number]
        for position, values in table.samples(texts).items():
            sample = [value for value in values if value]
            if times.are_dates_with_hours(sample):
                raise InputError(
                    f"{table.path}: {sample[0]} could be epoch seconds, or a date and an hour. "
                    "Set input.timestamp_format to seconds or yyyyMMddHH."
                )
            orders = times.orders_shown(sample)
            shown |= dict.fromkeys(orders or (), table.path)
            if orders == set():
                unsettled.append((table, position))
    unproven = None
    for table, position in [] if shown else unsettled:
        with reading(table.path):
            orders, example = times.orders_in(table.frame, as_text(table.column(position), StringType()))
        shown |= dict.fromkeys(orders, table.path)
        if example and not unproven:
            unproven = f"{table.path}: nothing shows whether {example} starts with the day or the month"
    if len(shown) > 1:
        raise InputError(
            f"Dates start with the day in {shown['day-first']} and with the month in {shown['month-first']}. Write "
            "them one way, or set input.timestamp_format to day-first or month-first to reject the others."
        )
    if unproven and not shown:
        raise InputError(f"{unproven}. Set input.timestamp_format to day-first or month-first.")
    return next(iter(shown), None)


def _union(spark: SparkSession, frames: list[DataFrame]) -> DataFrame:
    if not frames:
        schema = EVENT_SCHEMA | {AS_WRITTEN: "string"}
        return spark.range(0).select(*(F.lit(None).cast(kind).alias(name) for name, kind in schema.items()))
    # Spark would make numbers of the text ids when one file has text and another has integers.
    as_strings = {
        role: F.col(role).cast("string")
        for role in IDS
        if len({isinstance(frame.schema[role].dataType, IntegralType) for frame in frames}) > 1
    }
    alike = [frame.withColumns(as_strings) if as_strings else frame for frame in frames]
    return reduce(lambda above, below: above.union(below), alike)
