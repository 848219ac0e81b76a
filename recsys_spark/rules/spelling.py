"""Matching the ids of a side table to those of the log."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from recsys_spark.ids import WHOLE_NUMBER


def respell(given: DataFrame, column: str, known: DataFrame) -> DataFrame:
    """Write the ids in `column` as the first column of `known` does, where they differ only by a decimal zero."""
    if given.schema[column].dataType != StringType():
        return given
    spelt = known.select(F.col(known.columns[0]).alias("_known"))
    if all(side.where(F.col(name).contains(".0")).isEmpty() for side, name in ((given, column), (spelt, "_known"))):
        return given
    numbers = spelt.where(F.col("_known").rlike(WHOLE_NUMBER)).groupBy(_number(F.col("_known")).alias("_number"))
    sole = numbers.agg(F.min("_known").alias("_known"), F.max("_known").alias("_other")).where("_known = _other")
    matched = given.join(sole, _number(F.col(column)) == F.col("_number"), "left")
    return matched.withColumn(column, F.coalesce("_known", column)).drop("_known", "_other", "_number")


def _number(text: Column) -> Column:
    return F.regexp_extract(text, WHOLE_NUMBER, 1)
