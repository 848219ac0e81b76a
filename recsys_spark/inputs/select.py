"""`input.select`: the user's own query, from the raw rows to one row per event."""

import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.errors import InputError
from recsys_spark.inputs.columns import made_unique
from recsys_spark.inputs.parsing.conditions import sql_fault
from recsys_spark.inputs.settings import InputSettings, TextFormat
from recsys_spark.inputs.side_tables import by_name, read_side_table
from recsys_spark.inputs.table import FAULT, SOURCE, Reader, Table, as_table, quoted, reading
from recsys_spark.spark.session import sql_properties

# Without it, Spark reads the text 0.5 as 0 in `price > 0`, and says nothing.
ANSI = {"spark.sql.ansi.enabled": "true"}


def apply_select(reader: Reader, tables: Sequence[Table], settings: InputSettings) -> Table:
    """One table of the query's rows, and of the raw rows that were too broken for it to see."""
    spark, sources = reader.spark, [source for table in tables for source in table.sources]
    raw = by_name(tables, reader.finder)
    with reading(sources[0].path):
        rows, broken = raw.agg(F.count("*"), F.count(FAULT)).collect()[0]
    views = {"input": raw.where(F.col(FAULT).isNull()).drop(SOURCE, FAULT)}
    for name, path in settings.tables.items():
        views[name] = read_side_table(spark, reader.new_path, path, _side_format(settings), {}, f"input.tables.{name}")
    selected = _query(str(settings.select), views)
    selected = selected.toDF(*made_unique(selected.columns))
    faults = raw.where(F.col(FAULT).isNotNull() if broken else F.lit(False)).select(FAULT)
    number = min(source.number for source in sources)
    both = selected.unionByName(faults, allowMissingColumns=True).withColumn(SOURCE, F.lit(number))
    named = [replace(sources[0], path=f"The result of input.select over {sources[0].path}", format="table")]
    notes = (
        *(note for table in tables for note in table.notes),
        f"rows that input.select was given: {rows - broken:,}",
    )
    return replace(as_table(both, selected.schema, named, F.col(FAULT)), properties=ANSI, notes=notes)


@contextmanager
def running_select(settings: InputSettings) -> Iterator[None]:
    """Turn a value that the query cannot take into a message. A full disk is no fault of the input."""
    try:
        yield
    except (PySparkException, Py4JJavaError, InputError) as error:
        fault = re.search(r"\[\w[\w.]*\] ([^\n]*?) SQLSTATE: 22", str(error.__cause__ or "") + str(error))
        if not (settings.select and fault):
            raise
        raise InputError(
            f"input.select failed: {fault[1][:300]} Cells of text files are text: compare one with a number as "
            "try_cast(price AS DOUBLE) > 0."
        ) from None


def _side_format(settings: InputSettings) -> TextFormat:
    return TextFormat(encoding=settings.encoding, quoting=settings.quoting)


def _query(query: str, views: dict[str, DataFrame]) -> DataFrame:
    """As a subquery, so that it can only read, and its names hide none of the session's views."""
    spark, unique = views["input"].sparkSession, {name: f"recsys_spark_{uuid.uuid4().hex}" for name in views}
    names = ", ".join(f"{quoted(name)} AS (SELECT * FROM {view})" for name, view in unique.items())
    try:
        for name, view in unique.items():
            views[name].createTempView(view)
        with sql_properties(spark, ANSI):
            return spark.sql(f"WITH {names} SELECT * FROM (\n{query.strip().rstrip(';')}\n)")
    except PySparkException as error:
        raise InputError(f"input.select is not a valid query: {sql_fault(error, views['input'])}") from None
    finally:
        for view in unique.values():
            spark.catalog.dropTempView(view)
