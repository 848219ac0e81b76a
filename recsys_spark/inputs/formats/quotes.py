"""Checks of a delimited file that Spark's reader does not make: its limits, and that no quote swallows rows.

They also find the files with line breaks inside quotes. Only those need Spark's multi-line reader, which gives a file
to one core.
"""

from dataclasses import dataclass

import numpy as np

from recsys_spark.errors import InputError, setting_line
from recsys_spark.inputs import limits
from recsys_spark.inputs.columns import ColumnFinder
from recsys_spark.inputs.limits import LONGEST_CELL, LONGEST_ROW, MOST_COLUMNS
from recsys_spark.inputs.settings import TextFormat
from recsys_spark.inputs.text_files import read_as_utf8
from recsys_spark.spark.jit import kernel

_LF, _CR, _QUOTE, _BACKSLASH, _SPACE, _TAB = b'\n\r"\\ \t'
# Where in a cell the scan is.
_START, _PLAIN, _QUOTED, _ESCAPED, _AFTER_QUOTE, _CLOSED = range(6)
_NEVER_CLOSES, _LONG_CELL, _LONG_ROW, _WIDE_ROW = range(1, 5)
_STATE = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("place", "previous", "matched", "cell_bytes", "row_bytes", "cells", "line"),
            "opened",  # The line on which the latest quoted cell began.
            "row_began",
            "marks",  # The separators on this line, were the cell that spans lines not quoted.
            "quoted_marks",
            "unlike_rows",  # Whether a line of this row could not be a row itself.
            *("spanning", "swallowing", "first_swallowing"),
            "loose_quotes",  # Those with something between them and their separator.
        )
    ]
)


@dataclass(frozen=True)
class Quotes:
    """What a file's quotes are like."""

    spanning: int  # Rows that take several lines.
    like_several: int  # Those among them of which every line could be a row itself.
    are_tidy: bool  # Whether every quoted cell starts and ends with its quotes.


def check_quotes(text_format: TextFormat, finder: ColumnFinder, path: str, separator: str, width: int) -> Quotes:
    key = finder.key("quoting")
    state = np.zeros(1, _STATE)
    state["line"] = state["row_began"] = 1
    options = (
        np.frombuffer(separator.encode(), np.uint8),
        text_format.quoting != "none",
        text_format.quoting == "backslash",
    )

    def scan(piece: bytes) -> int:
        return _scan(np.frombuffer(piece, np.uint8), *options, width, state)

    pieces = read_as_utf8(path, text_format.encoding, finder.key("encoding"))
    fault = next(filter(None, map(scan, pieces)), 0) or scan(b"\n")
    found = state[0]
    if fault == _NEVER_CLOSES or (not fault and found["place"] == _QUOTED):
        raise InputError(
            f"{path}, line {found['opened']}: a quote opens a cell and never closes. Close it or remove it; a quote "
            f'inside a quoted cell is written twice, as in "12"" vinyl". If it is written \\", set {key} to '
            f'"backslash". If this file quotes nothing:{setting_line(key, "none")}'
        )
    where = f"{path}, line {found['row_began']}"
    if fault == _LONG_CELL:
        cause = ", or a quote never closes," if found["line"] > found["row_began"] else ""
        raise limits.past_limit(where, f"a cell{cause} is longer than {LONGEST_CELL >> 20} MiB")
    if fault:
        raise limits.row_too_long(where) if fault == _LONG_ROW else limits.too_many_columns(where)
    # Among many cells with line breaks, one can look like rows by chance.
    if text_format.quoting is None and 2 * found["swallowing"] >= found["spanning"] > 0:
        raise InputError(
            f"{path}, line {found['first_swallowing']}: a quote opens a cell that runs on over lines which look like "
            f'rows, and would swallow them. If the cell really spans lines, set {key} to "double". If this file '
            f"quotes nothing:{setting_line(key, 'none')}"
        )
    return Quotes(int(found["spanning"]), int(found["swallowing"]), not found["loose_quotes"])


@kernel
def _scan(text: np.ndarray, separator: np.ndarray, quotes: bool, backslash: bool, width: int, state: np.ndarray) -> int:
    """Carry `state` over the next bytes of a file, and return the first fault or 0."""
    at = state[0]
    place, previous, matched, cell_bytes, fault = at.place, at.previous, at.matched, at.cell_bytes, 0
    for byte in text:
        cell_bytes += 1
        is_break = byte == _LF or byte == _CR
        before, previous = previous, byte
        if not (is_break or byte == _QUOTE or byte == separator[matched] or byte == separator[0] or byte == _BACKSLASH):
            matched = 0
            if place == _PLAIN or place == _QUOTED:
                continue
        if byte == _LF and before == _CR:
            continue
        matched = matched + 1 if byte == separator[matched] else int(byte == separator[0])
        is_mark = matched == len(separator)
        matched = 0 if is_mark else matched

        if place == _QUOTED or place == _ESCAPED:
            at.quoted_marks += is_mark
            if is_break:
                at.unlike_rows |= at.marks + at.quoted_marks != width - 1
                at.line, at.marks, at.quoted_marks = at.line + 1, 0, 0
            is_special = place == _QUOTED and (byte == _QUOTE or (backslash and byte == _BACKSLASH))
            place = (_AFTER_QUOTE if byte == _QUOTE else _ESCAPED) if is_special else _QUOTED
        elif is_mark or is_break:
            spans_lines = place >= _AFTER_QUOTE and at.opened < at.line
            at.marks += is_mark + at.quoted_marks * spans_lines
            at.row_bytes, at.cells = at.row_bytes + cell_bytes, at.cells + 1
            if cell_bytes > LONGEST_CELL or at.row_bytes > LONGEST_ROW or at.cells > MOST_COLUMNS:
                break
            place, cell_bytes = _START, 0
            if is_break:
                if at.row_began < at.line:
                    at.spanning += 1
                    if at.marks == width - 1 and not at.unlike_rows:
                        at.swallowing += 1
                        at.first_swallowing = at.first_swallowing or at.row_began
                at.line += 1
                at.row_began, at.row_bytes, at.cells, at.marks, at.unlike_rows = at.line, 0, 0, 0, 0
        elif byte == _QUOTE and quotes and (place == _START or place == _AFTER_QUOTE):
            if place == _START:
                at.opened, at.quoted_marks = at.line, 0
                at.loose_quotes += (before == _SPACE or before == _TAB) and before != separator[-1]
            place = _QUOTED
        elif byte == _SPACE or byte == _TAB or (matched and place != _START):
            place = _CLOSED if place == _AFTER_QUOTE else place
        elif place >= _AFTER_QUOTE and at.opened < at.line:
            fault = _NEVER_CLOSES
            break
        else:
            at.loose_quotes += place >= _AFTER_QUOTE
            place = _PLAIN
    at.place, at.previous, at.matched, at.cell_bytes = place, previous, matched, cell_bytes
    if cell_bytes > LONGEST_CELL:
        return _LONG_CELL
    return _LONG_ROW if at.row_bytes > LONGEST_ROW else _WIDE_ROW if at.cells > MOST_COLUMNS else fault
