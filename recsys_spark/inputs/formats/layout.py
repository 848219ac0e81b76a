"""The separator, header and title rows of a delimited file, worked out from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from recsys_spark.errors import InputError
from recsys_spark.inputs.columns import IDS, ColumnFinder, Header, plain
from recsys_spark.inputs.limits import MOST_COLUMNS, past_limit, too_many_columns
from recsys_spark.inputs.settings import TextFormat

Row = tuple[str, ...]

_SEPARATORS = (",", ";", "\t", "|", "::")
_STAND_IN = "\x1f"  # Python's reader takes separators of one character only.
_RULE = re.compile(r"[-=_]{3,}|")
_QUOTING: dict[str, dict[str, Any]] = {"backslash": {"escapechar": "\\"}, "none": {"quoting": csv.QUOTE_NONE}}
_HEADER_WITHIN = 60  # Lines.
_MOST_TITLES_LIKE_ROWS = 2


@dataclass(frozen=True)
class Layout:
    separator: str
    names: Row  # One for each cell of a data row.
    not_data: tuple[Row, ...]  # Titles, the header and ruled lines.
    rows: tuple[Row, ...]  # The first data rows.
    titles: int = 0
    has_header: bool = False


def find_layout(path: str, head: list[str], text_format: TextFormat, finder: ColumnFinder) -> Layout | None:
    """None for a file that holds nothing."""
    if not any(line.strip(' \t\n,;|"') for line in head):
        return None
    declared = re.fullmatch(r'"?sep=(.)"?\s*', head[0])  # Excel's hint.
    given = text_format.separator or (declared and declared[1])
    text = "".join(head)
    separators = [given] if given else [mark for mark in _SEPARATORS if mark in text] or [","]
    readings = {separator: _split(path, head, separator, text_format.quoting) for separator in separators}
    if text_format.columns:
        return _named_by_settings(path, readings, text_format.columns, finder)
    headers = {separator: _header_position(rows, finder) for separator, rows in readings.items()}
    layouts = [_below(mark, readings[mark], position) for mark, position in headers.items() if position is not None]
    if layouts and not finder.ids:
        return max(
            layouts, key=lambda layout: (sum(len(row) == len(layout.names) for row in layout.rows), len(layout.names))
        )
    if layouts:
        return _refuse_rows_above_header(path, max(layouts, key=lambda layout: len(layout.names)), finder)
    separator = max(readings, key=lambda mark: _usual_width(readings[mark]))
    rows = [row for row in readings[separator] if any(row)]
    width = _usual_width(rows)
    if width > MOST_COLUMNS:
        raise too_many_columns(path)
    if width == 1 and list(finder.roles.values()) == [None]:
        return Layout(separator, tuple(finder.roles), (), tuple(rows))
    if not finder.ids:
        return _below(separator, rows, 0)
    if width == 1 and len(finder.ids) > 1:
        raise InputError(f"{path} seems to have one column. Give its separator with {finder.key('separator')}.")
    # No header was recognised. Choosing columns from the likeliest one will say what is missing.
    full = [row for row in rows if len(row) >= width] or rows or [("",)]
    likeliest = max(full[:10], key=lambda row: sum(map(bool, row)))
    finder.choose(Header(likeliest), path)
    raise InputError(f"{path}: the header does not fit the rows below it. Check {finder.key('separator')}.")


def _refuse_rows_above_header(path: str, layout: Layout, finder: ColumnFinder) -> Layout:
    like_rows = [row for row in layout.not_data[: layout.titles] if len(row) == len(layout.names) > 1 and all(row)]
    if len(like_rows) > _MOST_TITLES_LIKE_ROWS:
        raise InputError(
            f"{path} has {len(like_rows)} lines that look like rows above its header. Move the header to the top, "
            f"or name every column with {finder.key('columns')}."
        )
    return layout


def _split(path: str, head: list[str], separator: str, quoting: str | None) -> list[Row]:
    mark = separator if len(separator) == 1 else _STAND_IN
    lines = (line.replace("\0", "\ufffd").replace(separator, mark) for line in head)
    rows: list[Row] = []
    try:
        for row in csv.reader(lines, delimiter=mark, skipinitialspace=mark != " ", **_QUOTING.get(str(quoting), {})):
            rows.append(tuple(cell.replace(mark, separator).strip() for cell in row))
    except csv.Error:
        # A cell too long for Python's reader ends the sample; Spark has no such limit.
        if not rows:
            raise past_limit(
                path, f"a name in the first line is longer than {csv.field_size_limit() >> 10} KiB"
            ) from None
    return rows


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row) for row in rows if any(row))
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _header_position(rows: list[Row], finder: ColumnFinder) -> int | None:
    if not finder.ids:
        # With no name to go by, it is the first row that is as full as a header would be.
        width = _usual_width(rows)
        named = [sum(map(bool, row)) if len(row) >= width - 1 else 0 for row in rows[:_HEADER_WITHIN]]
        return next((position for position, cells in enumerate(named) if cells >= max(max(named) - 1, 2)), None)
    for position, row in enumerate(rows[:_HEADER_WITHIN]):
        if len(row) > MOST_COLUMNS or not finder.is_header(row):
            continue
        if len(finder.ids) > 1:
            return position
        # With one name to go by, a title such as "Product" or an id such as "sku" could pass for the header.
        below = rows[position + 1 :]
        is_title = any(len(other) > len(row) and finder.is_header(other) for other in below[:5])
        follows_ids = len(row) == 1 and position > 0 and all(len(r) == 1 and " " not in r[0] for r in rows[:position])
        if not is_title and not follows_ids:
            return position
    return None


def _below(separator: str, rows: list[Row], position: int, names: Row | None = None) -> Layout:
    """The layout of a file whose header is at `position`, or -1 if it has none."""
    names = names or rows[position]
    filled = [row for row in rows[position + 1 :] if any(row)]
    ruled = [row for row in filled if len(row) > 1 and all(map(_RULE.fullmatch, row))]
    data = [row for row in filled if row not in ruled]
    # Some programs end every row, or only the header, with a separator. On a few rows, it is a sign of shifted cells.
    width = _usual_width(data) if data else len(names)
    if width > len(names) and not any(any(row[len(names) :]) for row in data):
        names += ("",) * (width - len(names))
    elif not any(names[width:]):
        names = names[:width]
    above = [row for row in rows[: position + 1] if any(row)]
    return Layout(separator, names, (*above, *ruled), tuple(data), max(len(above) - 1, 0), has_header=bool(above))


def _named_by_settings(path: str, readings: dict[str, list[Row]], names: Row, finder: ColumnFinder) -> Layout:
    layouts = []
    for separator, rows in readings.items():
        # A header may be there after all. It is no event, and if it has the same names, it knows their order.
        position = _header_position(rows, finder) if finder.ids else None
        if position is None:
            position = _header_position(rows, ColumnFinder(dict.fromkeys(finder.ids or IDS), ""))
        if position is None and list(map(plain, rows[0])) == list(map(plain, names)):
            position = 0
        is_own = position is not None and sorted(map(plain, rows[position])) == sorted(map(plain, names))
        layout = _below(separator, rows, -1 if position is None else position, None if is_own else names)
        if layout.titles > _MOST_TITLES_LIKE_ROWS and position is not None:
            above = [row for row in rows[:position] if len(row) != len(names)]
            layout = _below(separator, [*above, *rows[position:]], len(above), layout.names)
        if _usual_width(list(layout.rows or layout.not_data)) == len(layout.names):
            layouts.append(layout)
    if len(layouts) == 1 or (layouts and len(names) == 1):
        return layouts[0]
    if layouts:
        rivals = " or ".join(repr(layout.separator) for layout in layouts)
        raise InputError(f"{path}: the separator could be {rivals}. Choose with {finder.key('separator')}.")
    width = max(map(_usual_width, readings.values()))
    raise InputError(
        f"{path} has {width} cells in a row, but {finder.key('columns')} names {len(names)}. "
        f"Name every column, and check {finder.key('separator')}."
    )
