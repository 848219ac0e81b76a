"""CSV and its relatives. Files that share a separator and a header are one scan."""

import re
from collections import defaultdict
from collections.abc import Sequence

from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from recsys_spark.inputs.layout import Layout, Row, find_layout
from recsys_spark.inputs.names import Wanted
from recsys_spark.inputs.settings import TextFormat
from recsys_spark.inputs.sources import Source
from recsys_spark.inputs.survey import survey
from recsys_spark.inputs.table import FAULT, SOURCE, Table, cell, load_files
from recsys_spark.inputs.text_files import codec_name, for_each, is_wide, read_head
from recsys_spark.inputs.values import is_bare

_RAW = "__raw"
_NOISE = '[ \t\r\n\u00a0\u3000\ufeff"]'  # On which Python's and Spark's readers may differ.
# With pruning, Spark counts only the cells that a query uses, and a row with too many or too few looks clean.
_PROPERTIES = {"spark.sql.csv.parser.columnPruning.enabled": "false"}


def read_delimited(
    spark: SparkSession, sources: Sequence[Source], positions: list[int], text_format: TextFormat, wanted: Wanted
) -> list[Table]:
    def peek(source: Source) -> Layout | None:
        head = read_head(source.path, text_format.encoding, wanted.key("encoding"))
        return find_layout(source.path, head, text_format, wanted)

    peeked = for_each(peek, [sources[position] for position in positions])
    layouts = {position: layout for position, layout in zip(positions, peeked, strict=True) if layout}
    separators = {position: layout.separator for position, layout in layouts.items()}
    spanning = survey(spark, sources, separators, text_format.encoding, wanted)
    groups: dict[tuple, dict[int, Layout]] = defaultdict(dict)
    for position, layout in layouts.items():
        multi_line = position in spanning or is_wide(text_format.encoding)
        groups[multi_line, layout.separator, layout.names][position] = layout
    return [_scan(spark, sources, group, text_format.encoding, multi_line=key[0]) for key, group in groups.items()]


def _scan(
    spark: SparkSession, sources: Sequence[Source], layouts: dict[int, Layout], encoding: str, multi_line: bool
) -> Table:
    first, layout = next(iter(layouts.items()))
    cells = [cell(position) for position in range(len(layout.names))]
    schema = StructType([StructField(name, StringType()) for name in (*cells, _RAW)])
    reader = spark.read.format("csv").schema(schema)
    reader = reader.options(
        sep=layout.separator.replace("\\", "\\\\"),
        escape='"',
        encoding=codec_name(encoding),
        multiLine=multi_line,
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
        columnNameOfCorruptRecord=_RAW,
    )
    not_data = {row for each in layouts.values() for row in each.not_data}
    rows = load_files(reader, sources, list(layouts)).where(_is_data(cells, not_data))
    fault = F.when(F.col(_RAW).isNotNull(), f"not {len(cells)} cells separated by {layout.separator!r}")

    def sample(position: int) -> list[str]:
        return [row[position] for each in layouts.values() for row in each.rows if len(row) == len(cells)]

    frame = rows.select(SOURCE, fault.alias(FAULT), *cells)
    return Table(
        frame, layout.names, sources[first].path, sample, dict(_PROPERTIES), is_continental=layout.separator == ";"
    )


def _is_data(cells: list[str], not_data: set[Row]) -> Column:
    """Spark numbers no rows, so titles and headers go by their content. That also drops a header that is repeated."""
    filled = [[text for text in row[: len(cells)] if text] for row in not_data]
    contents = {re.sub(_NOISE, "", "\x1f".join(row)) for row in filled} | {""}
    content = F.btrim(F.regexp_replace(F.concat_ws("\x1f", *cells), _NOISE, ""), F.lit("\x1f"))
    # Joining a row's cells is slow, so most rows are cleared by their first one.
    first = F.coalesce(*cells)
    is_ordinary = is_bare(first) & ~first.contains('"') & ~first.isin(sorted({row[0] for row in filled if row}))
    return F.when(is_ordinary, True).otherwise(~content.isin(sorted(contents)))
