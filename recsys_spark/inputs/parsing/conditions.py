"""A user's SQL condition on columns that may all be text."""

import re
from collections.abc import Mapping
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StringType, StructType

from recsys_spark.errors import InputError
from recsys_spark.inputs.parsing.values import as_number, as_text
from recsys_spark.inputs.table import column_named, quoted
from recsys_spark.spark.session import sql_properties

_ANSI = "spark.sql.ansi.enabled"


def with_condition(
    frame: DataFrame, condition: str, name: str, setting: str, parsed: Mapping[str, Column] | None = None
) -> DataFrame:
    """`frame` with the boolean column `name`, false where the condition is false or unknown.

    Left to itself, Spark fails on `price > 0` for the text 2.55, or with ANSI off reads 0.5 as 0. So text that the
    condition uses as a number becomes a decimal. `parsed` stands in for other text columns, such as dates.
    """
    spark = frame.sparkSession
    try:
        with sql_properties(spark, {_ANSI: "true"}):
            probe: Any = frame.select(F.expr(condition))
            analysed = probe._jdf.queryExecution().analyzed().expressions().head().sql().lower().replace("`", "")
        if probe.schema[0].dataType.typeName() not in ("boolean", "string"):
            raise InputError(f"{setting} must be true or false for each row, and {condition!r} is not.")
        originals = [column_named(column) for column in frame.columns]
        typed = [
            _typed(column_named(field.name), (field.name,), field.dataType, analysed, parsed or {}).alias(field.name)
            for field in frame.schema
        ]
        kept = [f"__kept{position}" for position in range(len(originals))]
        visible = frame.select(*typed, *(column.alias(alias) for column, alias in zip(originals, kept, strict=True)))
        # One odd cell should fail the condition, not the job.
        with sql_properties(spark, {_ANSI: "false"}):
            holds = F.coalesce(F.expr(condition).cast("boolean"), F.lit(False))
            visible.where(holds)  # Refuses aggregates and windows.
            return visible.select(*kept, holds).toDF(*frame.columns, name)
    except AnalysisException as error:
        raise InputError(f"{setting} is not a valid condition: {sql_fault(error, frame)}") from None


def sql_fault(error: Exception, frame: DataFrame) -> str:
    """What Spark found wrong with a user's SQL over `frame`."""
    cause = str(error).split(" SQLSTATE")[0].strip().splitlines()[0].split(" Did you mean")[0]
    return f"{cause} The columns are {', '.join(quoted(name) for name in frame.columns if name[:2] != '__')}."


def _typed(
    column: Column, path: tuple[str, ...], kind: DataType, analysed: str, parsed: Mapping[str, Column]
) -> Column:
    if isinstance(kind, StructType):
        typed = column
        for field in (field for field in kind if field.name.lower() in analysed):
            inner = _typed(column.getField(field.name), (*path, field.name), field.dataType, analysed, parsed)
            typed = typed.withField(quoted(field.name), inner)
        return typed
    if not isinstance(kind, StringType):
        return column
    text, name = as_text(column, kind), ".".join(path)
    if re.search(rf"cast\({re.escape(name.lower().replace('`', ''))} as (bigint|int|double|float|decimal)", analysed):
        return F.coalesce(text.try_cast("decimal(38,12)"), as_number(text, kind).try_cast("decimal(38,12)"))
    return parsed.get(name, text)
