"""Reading a piece of a CSV file with Arrow, for files on which Arrow and Spark are known to find the same cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from recsys_spark.inputs.limits import LONGEST_ROW

PIECE_BYTES = 16 << 20


@dataclass(frozen=True)
class TidyCsv:
    """Uncompressed UTF-8, with one line for each row and nothing between a quote and its separator."""

    separator: str
    width: int
    not_data: frozenset[tuple[str, ...]]  # Titles and headers. If there are any, each file starts with one.

    def read(self, file: Path, piece: int, positions: Sequence[int]) -> pa.RecordBatch | None:
        """The cells at `positions`, named by them, of the rows that start in this piece of the file.

        None if a line is not a row like the others.
        """
        with file.open("rb") as stream:
            stream.seek(max(piece * PIECE_BYTES - 1, 0))
            skipped = stream.readline(LONGEST_ROW) if piece or self.not_data else b""
            left = (piece + 1) * PIECE_BYTES - stream.tell()
            text = stream.read(left - 1) + stream.readline(LONGEST_ROW) if left > 0 else b""
            is_cut_short = text[-1:] not in b"\n" and stream.read(1)
        if is_cut_short or b"\r" in skipped[:-2] or b"\0" in text:
            return None
        names = [str(position) for position in positions]
        try:
            cells = csv.read_csv(
                pa.BufferReader(text + b"\n"),
                csv.ReadOptions(
                    use_threads=False, block_size=len(text) + 2, column_names=list(map(str, range(self.width)))
                ),
                csv.ParseOptions(delimiter=self.separator),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=names,
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return None
        words = pa.array({row[n] for row in self.not_data for n in positions[:1] if n < len(row)}, pa.string())
        if pc.any(pc.is_in(cells.column(0), words)).as_py():
            return None
        return pa.record_batch({name: cells[name].combine_chunks() for name in names})
