"""From one table's raw cells to typed events, each with the first reason, if any, to reject it."""

from collections.abc import Mapping

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DatetimeType, FractionalType, IntegralType, NumericType, StringType

from recsys_spark.inputs import rejections, times
from recsys_spark.inputs.conditions import with_condition
from recsys_spark.inputs.names import made_unique
from recsys_spark.inputs.settings import InputSettings
from recsys_spark.inputs.table import FAULT, SOURCE, Table, cell
from recsys_spark.inputs.text_files import codec_name
from recsys_spark.inputs.values import as_id, as_integer_id, as_number, as_text, is_blank

# Ids are integers instead where the input has them so.
EVENT_SCHEMA = {
    "source": "int",
    "user": "string",
    "item": "string",
    "timestamp": "timestamp",
    "rating": "double",
    "quantity": "double",
    "event": "string",
    "basket": "string",
    "segment": "string",
    "rejected": "string",
    "detail": "string",
}
ROLES = tuple(EVENT_SCHEMA)[1:-2]
_PASSES = "__passes"
_LONGEST_DETAIL = 80
# The reasons for which `detail` holds the offending value. A user id is personal, and stays in `user` alone.
_SHOWS_VALUE = {
    "item": rejections.BAD_ITEM,
    "timestamp": rejections.BAD_TIMESTAMP,
    "rating": rejections.BAD_RATING,
    "quantity": rejections.BAD_QUANTITY,
}


def to_events(table: Table, chosen: Mapping[str, int], settings: InputSettings, order: str | None) -> DataFrame:
    """Each step is a projection of its own, so that Spark computes a value once however often the next one uses it."""
    schema = table.frame.schema
    kinds = {role: schema[cell(position)].dataType for role, position in chosen.items()}
    frame = _with_filter(table, chosen, settings, order)
    cleaned = {role: _cleaned(role, F.col(cell(position)), kinds[role]) for role, position in chosen.items()}
    raw = frame.select(SOURCE, FAULT, _PASSES, *(column.alias(f"raw_{role}") for role, column in cleaned.items()))
    typed = raw.withColumns(
        {role: _typed(role, kinds[role], chosen[role] in table.numbers, settings, order) for role in chosen}
    )
    if table.is_continental and "quantity" in chosen:
        has_two_readings = F.col("raw_quantity").rlike(r"^-?[1-9]\d{0,2}\.\d{3}$")
        typed = typed.withColumn("quantity", F.when(~has_two_readings, F.col("quantity")))
    judged = typed.withColumn("rejected", _reason(kinds, settings))

    detail = F.when(F.col("rejected").isNull(), None).when(F.col(FAULT).isNotNull(), F.col(FAULT))
    for role, reason in _SHOWS_VALUE.items():
        if role in chosen:
            value = F.substring(F.col(f"raw_{role}").cast("string"), 1, _LONGEST_DETAIL)
            detail = detail.when(F.col("rejected") == reason, value)
    # The cells of a broken row may have shifted, and could hold values of columns that must not be stored.
    values = {role: F.when(F.col(FAULT).isNull(), F.col(role)) for role in chosen}
    if "timestamp" in chosen:
        # Parquet writers refuse very old times.
        values["timestamp"] = F.when(times.is_plausible(F.col("timestamp")), values["timestamp"])
    columns = {"source": F.col(SOURCE), **values, "rejected": F.col("rejected"), "detail": detail}
    return judged.select(
        *(
            (columns[name] if name in columns else F.lit(None).cast(kind)).alias(name)
            for name, kind in EVENT_SCHEMA.items()
        )
    )


def _with_filter(table: Table, chosen: Mapping[str, int], settings: InputSettings, order: str | None) -> DataFrame:
    if not settings.filter:
        return table.frame.withColumn(_PASSES, F.lit(True))
    names = made_unique(table.names)
    named = table.frame.select("*", *(F.col(cell(position)).alias(name) for position, name in enumerate(names)))
    parsed = {}
    if "timestamp" in chosen:
        # As text, 02/01/2026 would sort before 31/12/2025.
        text = as_text(F.col(cell(chosen["timestamp"])), StringType())
        parsed[names[chosen["timestamp"]]] = times.as_timestamp(text, StringType(), settings.timestamp_format, order)
    return with_condition(named, settings.filter, _PASSES, f"{table.path}: input.filter", parsed)


def _cleaned(role: str, column: Column, kind: DataType) -> Column:
    """Numbers and times keep their types, and all else becomes trimmed text. NaN is how pandas writes a gap."""
    if isinstance(kind, FractionalType):
        return F.when(~F.isnan(column), column)
    keeps_type = isinstance(kind, NumericType) or (role == "timestamp" and isinstance(kind, DatetimeType))
    return column if keeps_type else as_text(column, kind)


def _typed(role: str, kind: DataType, is_json_number: bool, settings: InputSettings, order: str | None) -> Column:
    raw = F.col(f"raw_{role}")
    if role == "timestamp":
        return times.as_timestamp(raw, kind, settings.timestamp_format, order)
    kind = kind if isinstance(kind, NumericType) else StringType()
    if role in ("rating", "quantity"):
        return as_number(raw, kind)
    if role in ("user", "item"):
        id_type = getattr(settings, f"{role}_type")
        return as_id(raw, kind, "integer" if is_json_number and id_type == "auto" else id_type)
    label = F.coalesce(as_id(raw, kind, "text"), raw.cast("string")) if isinstance(kind, NumericType) else raw
    return F.lower(label) if role == "event" else label


def _reason(kinds: Mapping[str, DataType], settings: InputSettings) -> Column:
    def is_missing(role: str) -> Column:
        raw = F.col(f"raw_{role}")
        return is_blank(raw) if isinstance(kinds[role], StringType) else raw.isNull()

    checks = [(F.col(FAULT).isNotNull(), rejections.BROKEN_ROW)]
    if codec_name(settings.encoding) != "utf-8":
        # The survey of a large file can vouch only for UTF-8.
        ids = [F.col(f"raw_{role}") for role in ("user", "item") if isinstance(kinds[role], StringType)]
        checks += [(text.contains("\ufffd"), rejections.UNDECODABLE) for text in ids]
    checks += [(~F.col(_PASSES), rejections.FILTERED_OUT), (F.col("raw_user").isNull(), rejections.NO_USER)]
    if settings.placeholder_users:
        checks.append((_is_placeholder(kinds["user"], settings.placeholder_users), rejections.PLACEHOLDER_USER))
    checks += [
        (F.col("user").isNull(), rejections.BAD_USER),
        (F.col("raw_item").isNull(), rejections.NO_ITEM),
        (F.col("item").isNull(), rejections.BAD_ITEM),
    ]
    if "timestamp" in kinds:
        is_bad = F.col("timestamp").isNull() | ~times.is_plausible(F.col("timestamp"))
        checks.append((F.col("timestamp").isNull() & is_missing("timestamp"), rejections.NO_TIMESTAMP))
        checks.append((is_bad, rejections.BAD_TIMESTAMP))
    for role in ("rating", "quantity"):
        if role in kinds:
            checks.append((F.col(role).isNull() & ~is_missing(role), _SHOWS_VALUE[role]))
    reason = F.when(*checks[0])
    for condition, name in checks[1:]:
        reason = reason.when(condition, name)
    return reason


def _is_placeholder(kind: DataType, placeholders: tuple[str, ...]) -> Column:
    user = F.col("raw_user")
    if isinstance(kind, IntegralType | FractionalType):
        return user.isin(*(as_integer_id(F.lit(text)) for text in placeholders))
    spellings = [text.strip().lower() for text in placeholders]
    # pandas writes 0 as 0.0 in a column that has gaps.
    return F.lower(user).isin(*spellings, *(f"{text}.0" for text in spellings if text.lstrip("-").isdigit()))
