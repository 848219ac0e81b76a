"""Writing a run's table as one file for people and other systems. It streams, in bounded memory."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from recsys_spark.errors import InputError
from recsys_spark.storage import tables
from recsys_spark.storage.outputs import Output
from recsys_spark.storage.scratch import scratch_path

FORMATS = {"csv": "csv", "jsonl": "jsonl", "json": "jsonl", "ndjson": "jsonl", "parquet": "parquet"}
_ROWS_PER_SORT = 20_000_000
_ROWS_PER_WRITE = 1 << 18


def export(table: str, output: Output, file_format: str | None, wide: bool) -> int:
    """The table's first column owns the rows, and its third is the item listed. Returns the rows written."""
    file_format = file_format or ("csv" if output.is_stdout else FORMATS.get(output.name.rpartition(".")[2].lower()))
    if not file_format:
        raise InputError("End --output in .csv, .jsonl or .parquet, or give --format.")
    width = (
        max((pc.max(batch["rank"]).as_py() or 0 for batch in tables.scan(table, ["rank"])), default=0) if wide else 0
    )
    parts = (
        _one_row_each(part, width if file_format == "csv" else None) if wide else part for part in _sorted_parts(table)
    )
    draft = scratch_path()
    rows = {"csv": _write_csv, "jsonl": _write_json_lines, "parquet": _write_parquet}[file_format](parts, draft)
    output.move_in(draft)
    return rows


def _sorted_parts(table: str) -> Iterator[pa.Table]:
    """All of an owner's rows come together, in rank order. A large table takes a pass for each share of its owners."""
    schema = pa.schema([field.with_nullable(True) for field in tables.read_schema(table)])
    owner, shares = schema.names[0], -(-max(tables.count_rows(table), 1) // _ROWS_PER_SORT)
    for share in range(shares):
        batches = (batch.cast(schema) for batch in tables.scan(table))
        if shares > 1:
            batches = (batch.filter(_hashes(batch[owner]) % np.uint64(shares) == share) for batch in batches)
        yield pa.Table.from_batches(batches, schema).sort_by([(owner, "ascending"), ("rank", "ascending")])


def _hashes(ids: pa.Array) -> np.ndarray:
    from recsys_spark.engine.kernels.numbering import hashes

    return hashes(ids)


def _one_row_each(rows: pa.Table, width: int | None) -> pa.Table:
    """A list for each column or, given a `width`, a column for each rank's item."""
    owner, _, listed, *_ = rows.column_names
    # Not by rank: the first of a user's similar users may have been erased.
    numbers = np.asarray(pc.dictionary_encode(rows[owner].combine_chunks(), null_encoding="encode").indices)
    starts = np.append(np.flatnonzero(np.diff(numbers, prepend=-1)), len(rows))
    columns = {owner: rows[owner].take(starts[:-1])}
    if width is None:
        for name in rows.column_names[2:]:
            plural = name if name.endswith("s") or name == "similar" else f"{name}s"
            columns[plural] = pa.ListArray.from_arrays(starts, rows[name].combine_chunks())
    for place in range(width or 0):
        columns[f"{listed}_{place + 1}"] = rows[listed].take(
            pa.array(starts[:-1] + place, mask=np.diff(starts) <= place)
        )
    return pa.table(columns)


def _write_csv(parts: Iterator[pa.Table], file: Path) -> int:
    rows = 0
    with file.open("wb") as stream:
        for number, part in enumerate(parts):
            safe = pa.table([_as_inert_text(column) for column in part.columns], part.column_names)
            pyarrow.csv.write_csv(safe, stream, pyarrow.csv.WriteOptions(include_header=number == 0))
            rows += len(part)
    return rows


def _as_inert_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A spreadsheet would run a cell that starts like a formula. A leading apostrophe keeps it text."""
    if not pa.types.is_string(column.type):
        return column
    return pc.replace_substring_regex(column, r"^([\t\r\n]|\s*[=+\-@＝＋－＠])", r"'\1")


def _write_json_lines(parts: Iterator[pa.Table], file: Path) -> int:
    rows = 0
    with file.open("w", encoding="utf-8") as stream:
        for batch in (batch for part in parts for batch in part.to_batches(_ROWS_PER_WRITE)):
            if len(batch):
                stream.write(
                    batch.to_pandas().to_json(orient="records", lines=True, force_ascii=False, double_precision=15)
                )
            rows += len(batch)
    return rows


def _write_parquet(parts: Iterator[pa.Table], file: Path) -> int:
    first = next(parts)
    rows = len(first)
    with pq.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for part in parts:
            writer.write_table(part)
            rows += len(part)
    return rows
