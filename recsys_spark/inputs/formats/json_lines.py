"""Arrays, indented objects and objects with nothing between them, as one JSON object on each line.

Spark reads only the first value of a line, and holds a whole array in memory. So such files are written out again.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from recsys_spark.errors import InputError
from recsys_spark.inputs import limits
from recsys_spark.inputs.limits import DEEPEST_NESTING, LONGEST_ROW
from recsys_spark.spark.jit import kernel

_LF, _CR, _SPACE, _TAB, _QUOTE, _BACKSLASH, _COMMA, _OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST = b'\n\r \t"\\,{}[]'
_LONG_ROW, _TOO_DEEP, _CUT_SHORT = range(1, 4)
# What the line that is being written holds so far.
_NOTHING, _OBJECT, _JUNK = range(3)
_STATE = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("depth", "in_text", "is_escaped", "previous", "row_bytes", "line", "holds"),
            "arrays",  # Those around the objects that are still open.
            "glued",  # Whether this object has `}{` in it, and so may have run on over others.
            "differs",
        )
    ]
)


class JsonLines:
    """Iterate for the text. `differs` then says whether Spark would misread the file as it is.

    With `by_line`, a line break ends an object, so that a broken one spoils no other.
    """

    def __init__(self, path: str, pieces: Iterable[bytes], by_line: bool) -> None:
        self._path, self._pieces, self._by_line = path, pieces, by_line
        self._state = np.zeros(1, _STATE)

    @property
    def differs(self) -> bool:
        return bool(self._state["differs"][0])

    def __iter__(self) -> Iterator[np.ndarray]:
        yield from map(self._convert, self._pieces)
        yield self._convert(b"\n")
        if not self._by_line and (self._state["depth"][0] or self._state["arrays"][0]):
            raise InputError(f"{self._path} ends in the middle of a JSON value. Is it still being written?")

    def _convert(self, piece: bytes) -> np.ndarray:
        out = np.empty(2 * len(piece), np.uint8)
        written, fault = _split(np.frombuffer(piece, np.uint8), self._by_line, self._state, out)
        where = f"{self._path}, line {self._state['line'][0] + 1}"
        if fault == _CUT_SHORT:
            raise InputError(f"{where}: a JSON object is broken, and nothing shows where the others on its line begin.")
        if fault:
            raise limits.row_too_long(where) if fault == _LONG_ROW else limits.nested_too_deep(where)
        return out[:written]


@kernel
def _split(text: np.ndarray, by_line: bool, state: np.ndarray, out: np.ndarray) -> tuple[int, int]:
    """Carry `state` over the next bytes of a file. Returns the bytes written to `out`, and the first fault or 0."""
    at, written = state[0], 0
    for byte in text:
        is_break = byte == _LF or byte == _CR
        at.row_bytes += 1
        if at.row_bytes > LONGEST_ROW:
            return written, _LONG_ROW
        if is_break and (by_line or not at.depth):
            if at.depth and at.glued:
                return written, _CUT_SHORT
            at.depth, at.in_text, at.is_escaped, at.row_bytes, at.holds = 0, 0, 0, 0, _NOTHING
        elif at.depth:
            at.glued |= byte == _OPEN and at.previous == _CLOSE
            if at.in_text:
                at.in_text = at.is_escaped or byte != _QUOTE
                at.is_escaped = byte == _BACKSLASH and not at.is_escaped
            else:
                at.in_text = byte == _QUOTE
                at.depth += int(byte == _OPEN or byte == _OPEN_LIST) - int(byte == _CLOSE or byte == _CLOSE_LIST)
        elif (byte == _COMMA or byte == _OPEN_LIST or byte == _CLOSE_LIST) and not (by_line and at.holds == _JUNK):
            at.arrays += int(byte == _OPEN_LIST) - int(byte == _CLOSE_LIST)
            if at.arrays > DEEPEST_NESTING and not by_line:
                return written, _TOO_DEEP
            at.differs, at.holds = 1, _OBJECT if at.holds else _NOTHING
            continue
        elif byte != _SPACE and byte != _TAB:
            if at.holds == _OBJECT or (at.holds == _JUNK and byte == _OPEN):
                out[written], at.differs, at.row_bytes = _LF, 1, 0
                written += 1
            at.depth, at.glued, at.holds = int(byte == _OPEN), 0, _OBJECT if byte == _OPEN else _JUNK
        if at.depth > DEEPEST_NESTING:
            return written, _TOO_DEEP
        at.differs |= is_break and at.depth > 0
        at.line += byte == _LF
        at.previous = at.previous if byte == _SPACE else byte
        out[written] = _SPACE if is_break and at.depth else byte
        written += 1
    return written, 0
