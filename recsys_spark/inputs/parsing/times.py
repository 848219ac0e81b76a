"""Instants from the ways in which logs write them. A spelling with two readings is never guessed.

Times that state no zone are taken in the session's zone at the moment that the expression is analysed.
"""

import re
from collections.abc import Iterable, Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, IntegralType, NumericType, StringType

from recsys_spark.inputs.parsing.values import let, rewrite

ORDERS = ("day-first", "month-first")
_PER_SECOND = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
# Epoch numbers from 1980 to 2100 show their unit by their size, and none of them is a date such as 202401 or 20240131.
_EPOCH_FROM, _EPOCH_TO = 315_532_800, 4_102_444_800
# Outside 1901 to 2199 lie the stand-ins for "unknown": 0001-01-01, 1900-01-01, 9999-12-31.
EARLIEST, LATEST = -2_177_452_800, 7_258_118_400
_MONTHS = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC"
_MONTH = f"({_MONTHS.replace(' ', '|')})(?:UARY|RUARY|CH|IL|E|Y|UST|T|TEMBER|OBER|EMBER)?"
_DAY = r"(\d\d?)(?:ST|ND|RD|TH)?"
_WEEKDAY = r"(?:(?i:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Za-z]*\.?,? +)?"
_WEEKDAY_NAME = r"(?i)\b(?:MON|TUES?|WED(?:NES)?|THU(?:RS?)?|FRI|SAT(?:UR)?|SUN)(?:DAY)?\b[., ]*"
_WEEKDAY_LETTERS = r"E+[., ]*(?=([^']*'[^']*')*[^']*$)"
# The same pattern serves Python and Java.
DAY_AND_MONTH = rf"^{_WEEKDAY}(\d\d?)[/.-] ?(\d\d?)[/.-] ?(\d{{4}})(?!\d)"
_PARTS = (
    r"^(\d{4})-(\w{1,3})-(\d\d?)(?:(?:T|,? +(?:AT )?|:)(\d\d?)((?::\d\d){1,2}(?:\.\d+)?) ?([AP]M)?"
    r" ?(Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?)?)?$"
)


def is_pattern(time_format: str | None) -> bool:
    return time_format is not None and time_format not in (*ORDERS, *_PER_SECOND)


def as_timestamp(column: Column, data_type: DataType, time_format: str | None, order: str | None) -> Column:
    """Null where the value is no time. Text must have been through `as_text`."""
    if not isinstance(data_type, StringType | NumericType):
        return column.cast("timestamp")
    if is_pattern(time_format):
        return from_pattern(column.cast("string"), str(time_format))
    if isinstance(data_type, IntegralType):
        return _from_number(column.cast("long"), time_format)
    if isinstance(data_type, NumericType):
        return _from_number(column.try_cast("decimal(25,6)"), time_format)
    return _from_text(column, time_format, order)


def from_pattern(text: Column, pattern: str) -> Column:
    """Spark can print a weekday's name, and cannot read one. The date says which day it was."""
    if not re.search(_WEEKDAY_LETTERS, pattern):
        return F.try_to_timestamp(text, F.lit(pattern))
    bare = F.regexp_replace(text, _WEEKDAY_NAME, "")
    return F.try_to_timestamp(bare, F.lit(re.sub(_WEEKDAY_LETTERS, "", pattern)))


def is_plausible(instant: Column) -> Column:
    return F.unix_seconds(instant).between(EARLIEST, LATEST)


def micros_per_unit(least: int, most: int) -> int | None:
    """The unit that all epoch numbers in this span show by their size, unless it is finer than is stored."""
    fitting = (n for n in _PER_SECOND.values() if _EPOCH_FROM * n <= least and most <= _EPOCH_TO * n)
    return 10**6 // next(fitting, 10**9) or None


def are_dates_with_hours(texts: Sequence[str]) -> bool:
    """As epoch seconds, 2026031420 would pass for a time in 2034."""
    shape = r"20\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])([01]\d|2[0-3])"
    return bool(texts) and all(re.fullmatch(shape, text) for text in texts)


def orders_shown(texts: Iterable[str]) -> set[str] | None:
    """The orders that some of the dates prove; None if no date starts with a day and a month in figures."""
    pairs = [(int(found[1]), int(found[2])) for text in texts if (found := re.match(DAY_AND_MONTH, text.strip()))]
    return _proved(pairs) if pairs else None


def orders_in(frame: DataFrame, text: Column) -> tuple[set[str], str | None]:
    """As `orders_shown`, for a whole column, and one date whose two readings differ. Runs a Spark job."""
    start = F.regexp_extract(text, DAY_AND_MONTH, 0).alias("date")
    starts = frame.select(start).where(F.col("date") != "")
    first, second = (F.regexp_extract("date", DAY_AND_MONTH, group).cast("int") for group in (1, 2))
    rows = starts.groupBy(first, second).agg(F.min("date")).collect()  # At most 100 × 100.
    doubtful = sorted(date for one, other, date in rows if one != other and max(one, other) <= 12)
    return _proved([(one, other) for one, other, _ in rows]), doubtful[0] if doubtful else None


def _proved(pairs: list[tuple[int, int]]) -> set[str]:
    return {
        "day-first" if first > 12 else "month-first"
        for first, second in pairs
        if 1 <= min(first, second) <= 12 < max(first, second) <= 31
    }


def _from_number(number: Column, time_format: str | None) -> Column:
    def instant(per_second: int) -> Column:
        if per_second > 10**6:
            return F.timestamp_micros(F.call_function("div", number, F.lit(1000)))
        return F.timestamp_micros((number * (10**6 // per_second)).cast("long"))

    if time_format in _PER_SECOND:
        per_second = _PER_SECOND[time_format]
        return F.when(number.between(0, min(LATEST * per_second, 2**63 - 1)), instant(per_second))
    is_compact = number.between(19_000_101, 21_991_231) | number.between(19 * 10**12, 22 * 10**12)
    compact = F.try_to_timestamp(F.rpad(number.cast("long").cast("string"), 14, "0"), F.lit("yyyyMMddHHmmss"))
    result = F.when(is_compact, compact)
    for per_second in _PER_SECOND.values():
        result = result.when(number.between(_EPOCH_FROM * per_second, _EPOCH_TO * per_second), instant(per_second))
    return result


def _from_text(text: Column, time_format: str | None, order: str | None) -> Column:
    # Spark's own cast is fast, but takes "now", "12:30" and "202401" for times, and BST for Bangladesh.
    ends_plainly = ~text.endswith("T")
    is_iso = (F.instr(text, "-") == 5) & (F.octet_length(text) >= 10) & ends_plainly
    usual = F.when(is_iso, text.try_cast("timestamp"))
    is_slashed = (F.instr(text, "/") == 5) & (F.octet_length(text) >= 10) & ends_plainly
    usual = usual.when(is_slashed, F.replace(text, F.lit("/"), F.lit("-")).try_cast("timestamp"))
    usual = usual.when(text.rlike(r"^\d{1,18}$"), let(text.cast("long"), lambda n: _from_number(n, time_format)))
    if order:
        reordered = F.regexp_replace(text, DAY_AND_MONTH, _year_first(order))
        usual = usual.when(ends_plainly & text.rlike(DAY_AND_MONTH), reordered.try_cast("timestamp"))
    is_number = text.rlike(r"^\d+([.,]\d+)?(E\d\d?)?$")
    number = F.translate(text, ",", ".").try_cast("decimal(25,6)")
    other = F.when(is_number, let(number, lambda n: _from_number(n, time_format)))
    return F.coalesce(usual, other.otherwise(let(_respelt(text, time_format, order), _from_parts)))


def _year_first(order: str | None) -> str:
    return "$3-$1-$2" if order == "month-first" else "$3-$2-$1"


def _respelt(text: Column, time_format: str | None, order: str | None) -> Column:
    """With the date as year-month-day, where the month may still be a name."""
    rules = [
        (r"[\h]+", " "),
        (f"^{_WEEKDAY}", ""),
        (r" \([A-Z ]+\)$", ""),  # JavaScript adds the zone's name to its offset.
        (rf"^{_MONTH} {_DAY} ([\d:.]+)((?: [A-Z]*[+-]?[\d:]*)?) (\d{{4}})$", "$5-$1-$2 $3$4"),  # As `date` prints it.
        (r"^(\d{4})[/.](\d\d?)[/.](\d\d?)", "$1-$2-$3"),
        (r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)", "$1-$2-$3 $4:$5:$6"),
        (rf"^{_MONTH}\.? {_DAY},? (\d{{4}})", "$3-$1-$2"),
        (rf"^{_DAY}[ ./-]+{_MONTH}[ .,/-]+(\d{{4}})", "$3-$2-$1"),
        (r"(:\d\d),(\d+)", "$1.$2"),
    ]
    if time_format in ORDERS:
        # 03/04/26 might start with its year, so only the user's word settles it.
        rules += [
            (r"^(\d\d?[/.-]\d\d?[/.-])([0-6]\d)(?!\d)", "$120$2"),
            (r"^(\d\d?[/.-]\d\d?[/.-])(\d\d)(?!\d)", "$119$2"),
        ]
    # With no known order, a date such as 04/04/2026 still has one reading.
    rules.append((DAY_AND_MONTH if order else r"^(\d\d?)[/.-](\1)[/.-](\d{4})(?!\d)", _year_first(order)))
    return rewrite(F.upper(text), rules)


def _from_parts(text: Column) -> Column:
    def assemble(parts: Column) -> Column:
        year, month, day, hour, rest, half, zone = (F.get(parts, position) for position in range(7))
        named = F.find_in_set(month, F.lit(_MONTHS.replace(" ", ",")))
        hours = F.when(hour == "", 0).otherwise(hour.try_cast("int"))
        on_clock = F.when(half == "", hours).when(hours <= 12, hours % 12 + F.when(half == "PM", 12).otherwise(0))
        date = F.concat_ws("-", year, F.when(named > 0, named.cast("string")).otherwise(month), day)
        time = F.concat(on_clock.cast("string"), F.rpad(rest, F.greatest(F.length(rest), F.lit(6)), F.lit(":00")))
        return F.concat(date, F.lit(" "), time, zone).try_cast("timestamp")

    return F.when(
        text.rlike(_PARTS), let(F.split(F.regexp_replace(text, _PARTS, "$1;$2;$3;$4;$5;$6;$7"), ";"), assemble)
    )
