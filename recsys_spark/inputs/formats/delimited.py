"""CSV and its relatives. Files that share a separator and a header are one scan."""

import re
from collections import defaultdict
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from recsys_spark.inputs.formats.layout import Layout, Row, find_layout
from recsys_spark.inputs.formats.quotes import Quotes, check_quotes
from recsys_spark.inputs.formats.tidy_csv import TidyCsv
from recsys_spark.inputs.parsing.values import is_bare
from recsys_spark.inputs.sources import Source
from recsys_spark.inputs.table import FAULT, SAMPLE_ROWS, SOURCE, Field, Reader, Table, cell, load_files
from recsys_spark.inputs.text_files import codec_name, is_compressed, is_wide, read_head, scan_each

_RAW = "__raw"
_NOISE = '[ \t\r\n\u00a0\u3000\ufeff"]'  # On which Python's and Spark's readers may differ.
# With pruning, Spark counts only the cells that a query uses, and a row with too many or too few looks clean.
_PROPERTIES = {"spark.sql.csv.parser.columnPruning.enabled": "false"}
_QUOTING = {"backslash": {"escape": "\\"}, "none": {"quote": "", "escape": ""}}


def read_delimited(reader: Reader, sources: Sequence[Source]) -> list[Table]:
    text_format, finder, rows_each = reader.text_format, reader.finder, max(10 * SAMPLE_ROWS // len(sources), 60)

    def examine(source: Source) -> tuple[Layout, Quotes] | None:
        head = read_head(source.path, text_format.encoding, finder.key("encoding"))
        layout = find_layout(source.path, head[:rows_each], text_format, finder)
        return (
            (layout, check_quotes(text_format, finder, source.path, layout.separator, len(layout.names)))
            if layout
            else None
        )

    groups: dict[tuple, dict[Source, tuple[Layout, Quotes]]] = defaultdict(dict)
    for source, found in zip(sources, scan_each(reader.workspace, examine, sources), strict=True):
        if found:
            layout, quotes = found
            groups[quotes.spanning > 0 or is_wide(text_format.encoding), layout.separator, layout.names][source] = found
    return [_scan(reader, group, multi_line=key[0]) for key, group in groups.items()]


def _scan(reader: Reader, files: dict[Source, tuple[Layout, Quotes]], multi_line: bool) -> Table:
    layouts = [layout for layout, _ in files.values()]
    separator, names = layouts[0].separator, layouts[0].names
    cells = [cell(position) for position in range(len(names))]
    schema = StructType([StructField(name, StringType()) for name in (*cells, _RAW)])
    scan = reader.spark.read.format("csv").schema(schema)
    scan = scan.options(
        sep=separator.replace("\\", "\\\\"),
        encoding=codec_name(reader.text_format.encoding),
        multiLine=multi_line,
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
        columnNameOfCorruptRecord=_RAW,
        **_QUOTING.get(str(reader.text_format.quoting), {"escape": '"'}),
    )
    is_data = _is_data(cells, {row for each in layouts for row in each.not_data})
    fault = F.when(F.col(_RAW).isNotNull(), f"not {len(cells)} cells separated by {separator!r}")

    def rows_of(sources: Sequence[Source]) -> DataFrame:
        return load_files(scan, sources).where(is_data).select(SOURCE, fault.alias(FAULT), *cells)

    first_rows = [row for each in layouts for row in each.rows if len(row) == len(cells)]
    counted = {
        "title lines above a header, which are no rows": sum(each.titles for each in layouts),
        "rows with a quoted cell that runs over lines which look like rows": sum(
            quotes.like_several for _, quotes in files.values()
        ),
    }
    return Table(
        rows_of(list(files)),
        [Field(name, StringType(), position) for position, name in enumerate(names)],
        list(files),
        peek=lambda position: [row[position] for row in first_rows] if position < len(cells) else None,
        properties=dict(_PROPERTIES),
        is_continental=separator == ";",
        notes=tuple(f"{what}: {count:,}" for what, count in counted.items() if count),
        tidy_csv=_as_tidy(reader, files),
        rescan=rows_of,
    )


def _as_tidy(reader: Reader, files: dict[Source, tuple[Layout, Quotes]]) -> TidyCsv | None:
    layouts = [layout for layout, _ in files.values()]
    separator, text_format = layouts[0].separator, reader.text_format
    if (
        codec_name(text_format.encoding) != "utf-8"
        or text_format.quoting in _QUOTING
        or separator not in (",", ";", "\t", "|")
        or any(is_compressed(source.path) for source in files)
        or any(quotes.spanning or not quotes.are_tidy for _, quotes in files.values())
        or any(layout.titles for layout in layouts)
        or len({layout.has_header for layout in layouts}) > 1
    ):
        return None
    not_data = frozenset(row for layout in layouts for row in layout.not_data)
    return TidyCsv(separator, len(layouts[0].names), layouts[0].has_header, not_data)


def _is_data(cells: list[str], not_data: set[Row]) -> Column:
    """Spark numbers no rows, so titles and headers go by their content. That also drops a header that is repeated."""
    filled = [[text for text in row[: len(cells)] if text] for row in not_data]
    contents = {re.sub(_NOISE, "", "\x1f".join(row)) for row in filled} | {""}
    content = F.btrim(F.regexp_replace(F.concat_ws("\x1f", *cells), _NOISE, ""), F.lit("\x1f"))
    # Joining a row's cells is slow, so most rows are cleared by their first one.
    first = F.coalesce(*cells)
    is_ordinary = is_bare(first) & ~first.contains('"') & ~first.isin(sorted({row[0] for row in filled if row}))
    return F.when(is_ordinary, True).otherwise(~content.isin(sorted(contents)))
