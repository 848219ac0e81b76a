"""Reading a piece of a CSV file with Arrow, for files on which Arrow and Spark are known to find the same cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from recsys_spark.inputs.limits import LONGEST_ROW
from recsys_spark.inputs.text_files import open_bytes

PIECE_BYTES = 16 << 20


@dataclass(frozen=True)
class Piece:
    """Whole lines of a file. `cells` has a row for each line with the right number of cells, which `is_row` marks."""

    text: bytes
    is_row: np.ndarray
    cells: pa.RecordBatch

    def lines_other_than(self, is_taken: np.ndarray) -> bytes:
        """`is_taken` has an entry for each row of `cells`."""
        is_left = ~self.is_row
        is_left[self.is_row] = ~is_taken
        if not is_left.any():
            return b""
        bounds = np.append(0, np.flatnonzero(np.frombuffer(self.text, np.uint8) == ord("\n")) + 1)
        return b"".join(self.text[bounds[line] : bounds[line + 1]] for line in np.flatnonzero(is_left))


@dataclass(frozen=True)
class TidyCsv:
    """Uncompressed UTF-8, with one line for each row and nothing between a quote and its separator."""

    separator: str
    width: int
    has_header: bool
    not_data: frozenset[tuple[str, ...]]  # Headers and ruled lines.

    def read(self, file: str, piece: int, positions: Sequence[int]) -> Piece | None:
        """The lines that start in this piece of the file, and their cells at `positions`, named by those.

        None if the lines cannot be told apart by their line feeds.
        """
        with open_bytes(file) as stream:
            stream.seek(max(piece * PIECE_BYTES - 1, 0))
            skipped = stream.readline(LONGEST_ROW) if piece or self.has_header else b""
            left = (piece + 1) * PIECE_BYTES - stream.tell()
            text = stream.read(left - 1) + stream.readline(LONGEST_ROW) if left > 0 else b""
            if not text.endswith(b"\n"):
                if text and stream.read(1):
                    return None
                text += b"\n"
        if b"\r" in skipped[:-2] or b"\0" in text:
            return None
        names, broken = [str(position) for position in positions], []

        def set_aside(row: csv.InvalidRow) -> str:
            broken.append(row.number - 1)
            return "skip"

        cells = csv.read_csv(
            pa.BufferReader(text),
            csv.ReadOptions(
                use_threads=False, block_size=len(text) + 1, column_names=list(map(str, range(self.width)))
            ),
            csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False, invalid_row_handler=set_aside),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=names,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        is_row = np.ones(len(cells) + len(broken), bool)
        is_row[broken] = False
        if len(is_row) != np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")):
            return None
        return Piece(text, is_row, pa.record_batch({name: cells[name].combine_chunks() for name in names}))

    def might_be_header(self, cells: pa.RecordBatch) -> np.ndarray:
        position = int(cells.schema.names[0])
        words = pa.array({row[position] for row in self.not_data if position < len(row)}, pa.string())
        return np.asarray(pc.is_in(cells.column(0), words))
