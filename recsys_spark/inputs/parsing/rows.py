"""From one table's raw cells to typed events, each with the first reason, if any, to reject it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add, or_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, FractionalType, NumericType, StringType

from recsys_spark.inputs.columns import IDS, Chosen, made_unique
from recsys_spark.inputs.ids import LONGEST_ID, spellings
from recsys_spark.inputs.parsing import rejections, times
from recsys_spark.inputs.parsing.conditions import with_condition
from recsys_spark.inputs.parsing.values import as_id, as_integer_id, as_number, as_text, is_blank
from recsys_spark.inputs.settings import InputSettings
from recsys_spark.inputs.table import FAULT, SOURCE, Table
from recsys_spark.inputs.text_files import codec_name

# Ids are integers instead where the input has them so.
EVENT_SCHEMA = {
    "source": "int",
    "user": "string",
    "item": "string",
    "timestamp": "timestamp",
    "rating": "double",
    "quantity": "double",
    "refunded": "double",
    "event": "string",
    "basket": "string",
    "segment": "string",
    "rejected": "string",
    "detail": "string",
}
# The user id before it was read as an integer. It is for erasure, and is never stored.
AS_WRITTEN = "user_as_written"
_PASSES = "__passes"
_LONGEST_DETAIL = 80
# The reasons for which `detail` holds the offending value.
_SHOWS_VALUE = {
    "user": [rejections.OTHER_TYPE["user"]],
    "item": [rejections.BAD_ID["item"], rejections.OTHER_TYPE["item"]],
    **{role: [reason] for role, reason in rejections.BAD_VALUE.items()},
}


@dataclass(frozen=True)
class Parsing:
    """How values are read. `id_types` has the Spark type that each kind of id must keep, where one is remembered."""

    settings: InputSettings
    date_order: str | None
    id_types: Mapping[str, str]


@dataclass(frozen=True)
class _Raw:
    """A role's value before it is typed: a number, a time, or trimmed text."""

    value: Column
    kind: DataType
    is_json_number: bool = False


def to_events(table: Table, chosen: Chosen, parsing: Parsing, from_list: bool = False) -> DataFrame:
    """The columns of EVENT_SCHEMA, and AS_WRITTEN. `from_list` says that the items were the elements of a list.

    Each step is a projection of its own, so that Spark computes a value once however often the next one uses it.
    """
    raws = {role: _raw(role, table, positions) for role, positions in chosen.items()}
    texts = [n for positions in chosen.values() for n in positions if isinstance(table.fields[n].kind, StringType)]
    too_long = reduce(or_, (F.octet_length(table.column(n)) > LONGEST_ID for n in texts), F.lit(False))
    cleaned = _with_filter(table, chosen, parsing).select(
        SOURCE,
        FAULT,
        _PASSES,
        too_long.alias("too_long"),
        *(raw.value.alias(f"raw_{role}") for role, raw in raws.items()),
    )
    typed = cleaned.withColumns({role: _typed(role, raw, parsing) for role, raw in raws.items()})
    if table.is_continental and "quantity" in chosen:
        has_two_readings = F.col("raw_quantity").rlike(r"^-?[1-9]\d{0,2}\.\d{3}$")
        typed = typed.withColumn("quantity", F.when(~has_two_readings, F.col("quantity")))
    checked = typed.withColumn("rejected", _reason(raws, parsing, from_list))

    detail = F.when(F.col("rejected").isNull(), None).when(F.col(FAULT).isNotNull(), F.col(FAULT))
    for role in chosen:
        if role in _SHOWS_VALUE:
            value = F.substring(F.col(f"raw_{role}").cast("string"), 1, _LONGEST_DETAIL)
            detail = detail.when(F.col("rejected").isin(_SHOWS_VALUE[role]), value)
    # The cells of a broken row may have shifted, and could hold values of columns that must not be stored.
    values = {role: F.when(F.col(FAULT).isNull(), F.col(role)) for role in chosen}
    if "timestamp" in chosen:
        # Parquet writers refuse very old times.
        values["timestamp"] = F.when(times.is_plausible(F.col("timestamp")), values["timestamp"])
    columns = {"source": F.col(SOURCE), **values, "rejected": F.col("rejected"), "detail": detail}
    return checked.select(
        *(columns.get(name, F.lit(None).cast(kind)).alias(name) for name, kind in EVENT_SCHEMA.items()),
        F.col("raw_user").cast("string").alias(AS_WRITTEN),
    )


def without_stray_text(events: DataFrame) -> DataFrame:
    """Events as they are stored. Any cell of a malformed row could be a user's id, out of the reach of erasure.

    So such a row keeps only its user and its time, and `detail` only the shape of the bad value: `99/99/99`.
    """
    reason = F.col("rejected")
    is_sound = reason.isNull() | ~reason.isin(*rejections.MALFORMED_REASONS)
    others = ("item", "rating", "quantity", "refunded", "event", "basket", "segment")
    shape = F.regexp_replace(F.regexp_replace("detail", r"\p{L}", "x"), r"\p{N}", "9")
    detail = F.when(reason.isNull() | (reason == rejections.BROKEN_ROW), F.col("detail")).otherwise(shape)
    blanked = events.withColumns({name: F.when(is_sound, F.col(name)) for name in others} | {"detail": detail})
    return blanked.select(*EVENT_SCHEMA)


def _with_filter(table: Table, chosen: Chosen, parsing: Parsing) -> DataFrame:
    settings = parsing.settings
    if not settings.filter:
        return table.frame.withColumn(_PASSES, F.lit(True))
    names = dict(enumerate(made_unique(table.names)))
    visible = [n for n, field in enumerate(table.fields) if not (field.steps and field.lists)]
    named = table.frame.select("*", *(table.column(n).alias(names[n]) for n in visible))
    # As text, 02/01/2026 would sort before 31/12/2025.
    parsed = {
        names[n]: times.as_timestamp(
            as_text(table.column(n), StringType()), StringType(), settings.timestamp_format, parsing.date_order
        )
        for n in chosen.get("timestamp", [])
    }
    return with_condition(named, settings.filter, _PASSES, f"{table.path}: input.filter", parsed)


def _raw(role: str, table: Table, positions: Sequence[int]) -> _Raw:
    raws = [_cleaned(role, table, position) for position in positions]
    if len(raws) == 1:
        return raws[0]
    if role == "refunded":
        amounts = [
            F.when(_is_missing(raw.value, raw.kind), 0.0).otherwise(F.abs(as_number(raw.value, raw.kind)))
            for raw in raws
        ]
        return _Raw(
            F.coalesce(reduce(add, amounts).cast("string"), F.concat_ws(" ", *(raw.value for raw in raws))),
            StringType(),
        )
    is_number = all(raw.is_json_number for raw in raws)
    if len({raw.kind for raw in raws}) == 1:
        return _Raw(F.coalesce(*(raw.value for raw in raws)), raws[0].kind, is_number)
    return _Raw(F.coalesce(*(_label(raw.value, raw.kind) for raw in raws)), StringType(), is_number)


def _cleaned(role: str, table: Table, position: int) -> _Raw:
    """Numbers and times keep their types, and all else becomes trimmed text. NaN is how pandas writes a gap."""
    field, column = table.fields[position], table.column(position)
    if isinstance(field.kind, FractionalType):
        return _Raw(F.when(~F.isnan(column), column), field.kind)
    is_time = role == "timestamp" and field.kind.typeName().startswith(("timestamp", "date"))
    if is_time or isinstance(field.kind, NumericType):
        return _Raw(column, field.kind, field.is_json_number)
    if isinstance(field.kind, StringType):
        column = F.when(F.octet_length(column) <= LONGEST_ID, column)
    return _Raw(as_text(column, field.kind), StringType(), field.is_json_number)


def _typed(role: str, raw: _Raw, parsing: Parsing) -> Column:
    value = F.col(f"raw_{role}")
    if role == "timestamp":
        return times.as_timestamp(value, raw.kind, parsing.settings.timestamp_format, parsing.date_order)
    if role in ("rating", "quantity"):
        return as_number(value, raw.kind)
    if role == "refunded":
        return F.abs(as_number(value, raw.kind))
    if role not in IDS:
        return F.lower(_label(value, raw.kind)) if role == "event" else _label(value, raw.kind)
    kept_type = parsing.id_types.get(role)
    if kept_type is None:
        declared = getattr(parsing.settings, f"{role}_type")
        return as_id(value, raw.kind, "integer" if raw.is_json_number and declared == "auto" else declared)
    if kept_type == "string":
        return as_integer_id(value).cast("string") if raw.is_json_number else as_id(value, raw.kind, "text")
    number = as_id(value, raw.kind, "integer").try_cast(kept_type)
    # Nobody has said that 007 and 7 are one id.
    return F.when(~value.rlike(r"^(\+|-?0[0-9])"), number) if isinstance(raw.kind, StringType) else number


def _label(value: Column, kind: DataType) -> Column:
    whole = as_id(value, kind, "text") if isinstance(kind, NumericType) else None
    return value.cast("string") if whole is None else F.coalesce(whole, value.cast("string"))


def _is_missing(value: Column, kind: DataType) -> Column:
    return is_blank(value) if isinstance(kind, StringType) else value.isNull()


def _reason(raws: Mapping[str, _Raw], parsing: Parsing, from_list: bool) -> Column:
    settings = parsing.settings
    checks = [(F.col(FAULT).isNotNull(), rejections.BROKEN_ROW), (F.col("too_long"), rejections.TOO_LONG)]
    if codec_name(settings.encoding) != "utf-8":
        # Java may not know a character that Python does.
        texts = [F.col(f"raw_{role}") for role in IDS if isinstance(raws[role].kind, StringType)]
        checks += [(text.contains("\ufffd"), rejections.UNDECODABLE) for text in texts]
    checks.append((~F.col(_PASSES), rejections.FILTERED_OUT))
    missing = {"user": rejections.NO_USER, "item": rejections.EMPTY_LIST if from_list else rejections.NO_ITEM}
    for role in IDS:
        value, raw = F.col(f"raw_{role}"), raws[role]
        checks.append((value.isNull(), missing[role]))
        if placeholders := getattr(settings, f"placeholder_{role}s"):
            checks.append((is_one_of(value, raw.kind, placeholders), rejections.PLACEHOLDER[role]))
        could_be_an_id = not (isinstance(raw.kind, FractionalType) or raw.is_json_number)
        is_kept_as_integer = parsing.id_types.get(role, "string") != "string"
        reasons = rejections.OTHER_TYPE if could_be_an_id and is_kept_as_integer else rejections.BAD_ID
        checks.append((F.col(role).isNull(), reasons[role]))
    if "timestamp" in raws:
        time, is_missing = F.col("timestamp"), _is_missing(F.col("raw_timestamp"), raws["timestamp"].kind)
        checks.append((time.isNull() & is_missing, rejections.NO_TIMESTAMP))
        checks.append((time.isNull() | ~times.is_plausible(time), rejections.BAD_VALUE["timestamp"]))
    for role in ("rating", "quantity", "refunded"):
        if role in raws:
            is_bad = F.col(role).isNull() & ~_is_missing(F.col(f"raw_{role}"), raws[role].kind)
            checks.append((is_bad, rejections.BAD_VALUE[role]))
    return reduce(lambda reason, check: reason.when(*check), checks[1:], F.when(*checks[0]))


def is_one_of(value: Column, kind: DataType, ids: Sequence[str]) -> Column:
    """Whether an id is one of those in a setting, in any letter case."""
    if isinstance(kind, NumericType):
        return value.isin([int(text) for one in ids for text in spellings(one, are_integers=True)])
    return F.lower(value).isin([text.lower() for one in ids for text in spellings(one, are_integers=False)])
