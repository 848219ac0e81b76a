"""Ids, numbers and labels from raw cells. Each expression gives null, never an error, for a value that is not one."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, FloatType, FractionalType, IntegralType, NumericType, StringType

from recsys_spark.inputs.ids import INTEGER, PADDING, WHOLE_NUMBER

_NO_VALUE = ("na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n", "-")
_LARGEST_DOUBLE = 1.7976931348623157e308


def let(value: Column, use: Callable[[Column], Column]) -> Column:
    """`use(value)`, with `value` computed once. Spark interprets it, so it suits rare cases."""
    return F.transform(F.array(value), lambda bound: use(bound))[0]


def rewrite(text: Column, rules: Sequence[tuple[str, str]]) -> Column:
    for pattern, replacement in rules:
        text = F.regexp_replace(text, pattern, replacement)
    return text


def is_bare(text: Column) -> Column:
    """True only of text with no padding. Looking at its two ends is many times faster than trimming it."""
    is_padded = reduce(or_, (text.endswith(mark) for mark in PADDING))
    return (text >= "!") & (text < "\x7f") & ~is_padded


def as_text(column: Column, data_type: DataType) -> Column:
    """Without padding, and null if nothing is left."""
    if isinstance(data_type, FractionalType):
        return F.when(~F.isnan(column), column.cast("string"))
    if not isinstance(data_type, StringType):
        return column.cast("string")
    trimmed = F.btrim(column, F.lit(PADDING))
    return F.when(is_bare(column), column).when(trimmed != "", trimmed)


def is_blank(text: Column) -> Column:
    """Whether a number or a time is left out. Never for ids, where `NA` is as good as any other."""
    return text.isNull() | F.lower(text).isin(*_NO_VALUE)


def as_integer_id(column: Column) -> Column:
    """A long from an integer, or from text such as `17850` or `17850.0`; null for anything else.

    It never passes through a double, so it is exact for all 64 bits.
    """
    text = F.trim(column.cast("string"))
    digits = F.regexp_extract(text, INTEGER, 1)
    # Java prints large doubles as 1.2345678E7. A spreadsheet's 1.23457E+11 has lost digits, and stays null.
    is_printed_double = text.rlike(r"^-?[0-9]\.[0-9]+E([7-9]|1[0-5])$")
    number = text.try_cast("decimal(38,18)")
    from_double = F.when((number % 1 == 0) & (F.abs(number) < 2**53), number.try_cast("long"))
    return F.when(digits != "", digits.try_cast("long")).when(is_printed_double, from_double)


def canonical_text(column: Column) -> Column:
    """As `ids.canonical`, where ids are text."""
    text = column.cast("string")
    return F.when(text.contains(".0"), F.regexp_replace(text, WHOLE_NUMBER, "$1")).otherwise(text)


def as_id(column: Column, data_type: DataType, id_type: str) -> Column:
    """An integer or a string, from a column that is numeric or has been through `as_text`."""
    if isinstance(data_type, IntegralType):
        return column.cast("string") if id_type == "text" else column
    if isinstance(data_type, FractionalType):
        is_whole = column % 1 == 0
        if data_type.typeName() != "decimal":
            # Past this size, neighbouring ids have already been rounded to one value.
            is_whole &= F.abs(column) < (2**24 if isinstance(data_type, FloatType) else 2**53)
        if id_type != "text":
            return F.when(is_whole, column.try_cast("long"))
        whole = column.try_cast("decimal(38,0)").cast("string")
        return F.when(is_whole, whole).when(column % 1 != 0, as_text(column, data_type))
    return as_integer_id(column) if id_type == "integer" else column


def as_number(column: Column, data_type: DataType) -> Column:
    """A finite double. `1,234` is null, since it has two readings."""
    if isinstance(data_type, IntegralType):
        return column.cast("double")
    if isinstance(data_type, NumericType) or data_type.typeName() == "boolean":
        number = column.cast("double")
        return F.when(F.abs(number) <= _LARGEST_DOUBLE, number)
    # The shape comes first because Java also takes 1d, 0x1p3 and Infinity for numbers.
    shape = r"^[+-]?([0-9]{1,30}\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?$"
    rules = [
        (r"^\u2212|^\u2013", "-"),
        (r"^\((.+)\)$|^(.+)-$", "-$1$2"),  # As accountants write a return.
        (r"(?<=[0-9])[\h'’](?=[0-9]{3}(?![0-9]))", ""),
        (r"^(-?[0-9]{1,3}),([0-9]{3})(?:,([0-9]{3})|(?=\.))", "$1$2$3"),
        (r"^(-?[0-9]{1,3})\.([0-9]{3})(?:\.([0-9]{3})|(?=,))", "$1$2$3"),
        (r"^(?!-?[1-9][0-9]{0,2},[0-9]{3}$)([+-]?[0-9]+),([0-9]+)$", "$1.$2"),
    ]
    respelt = let(rewrite(column, rules), lambda text: F.when(text.rlike(shape), text.try_cast("double")))
    return F.when(column.rlike(shape), column.try_cast("double")).when(column.isNotNull(), respelt)
