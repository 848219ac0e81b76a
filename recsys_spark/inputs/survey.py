"""Checks of text files that Spark's readers do not make: that the bytes decode, and that every quote closes.

The survey also finds the files with line breaks inside quotes. Only those need Spark's multi-line reader, which gives
a file to one core. Small inputs are read on the driver. For large ones, a Spark job first picks out the suspect files.
"""

import re
from collections.abc import Mapping, Sequence

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from recsys_spark.errors import InputError
from recsys_spark.inputs.names import Wanted
from recsys_spark.inputs.sources import Source
from recsys_spark.inputs.table import SOURCE, load_files, reading
from recsys_spark.inputs.text_files import codec_name, for_each, is_compressed, is_wide, open_bytes, open_text
from recsys_spark.storage.files import is_local

_DRIVER_BYTES = 1 << 30
_CHUNK = 1 << 22


def survey(
    spark: SparkSession, sources: Sequence[Source], separators: Mapping[int, str], encoding: str, wanted: Wanted
) -> set[int]:
    """Check the files whose positions are the keys of `separators` ("" for JSON); return those that span lines."""
    suspects = list(separators)
    if not is_wide(encoding) and _is_large([sources[position] for position in suspects], any(separators.values())):
        suspects = _find_suspects(spark, sources, separators, encoding)
    separator_of = {sources[position]: separators[position] for position in suspects}
    spans = for_each(
        lambda source: _spans_lines(source.path, separator_of[source], encoding, wanted.key("encoding")),
        [sources[position] for position in suspects],
    )
    return {position for position, found in zip(suspects, spans, strict=True) if found}


def _is_large(sources: Sequence[Source], minds_quotes: bool) -> bool:
    """Whether the driver would need more than a few seconds. The factors are rough costs per byte."""
    cost = sum(s.size * (8 if is_compressed(s.path) else 1) * (1 if is_local(s.path) else 64) for s in sources)
    # Python passes quickly over lines with no quote, and slowly over the others.
    if minds_quotes and _DRIVER_BYTES / 16 < cost <= _DRIVER_BYTES:
        with open_bytes(max(sources, key=lambda source: source.size).path) as stream:
            start = stream.read(1 << 16)
        return start.count(b'"') > start.count(b"\n") / 2
    return cost > _DRIVER_BYTES


def _find_suspects(
    spark: SparkSession, sources: Sequence[Source], separators: Mapping[int, str], encoding: str
) -> list[int]:
    line = F.col("value")
    suspect = ~F.is_valid_utf8(line) if codec_name(encoding) == "utf-8" else F.lit(False)
    if marks := "".join(sorted({f"\\x{{{ord(mark[-1]):x}}}" for mark in separators.values() if mark})):
        left_open = f'"(?<![^{marks} \\t]")(?:[^"]++|"")*+$'
        suspect |= line.contains('"') & line.rlike(left_open)
    with reading(sources[next(iter(separators))].path):
        lines = load_files(spark.read.format("text"), sources, list(separators))
        return sorted(row[0] for row in lines.where(suspect).select(SOURCE).distinct().collect())


def _spans_lines(path: str, separator: str, encoding: str, encoding_key: str) -> bool:
    mark = re.escape(separator)
    quoted = re.compile(f'(?:^\ufeff?|{mark})[ \\t]*"[^"]*("?)')
    closing = re.compile(f'[^"]*"[ \\t]*(?={mark}|$)')
    spans, opened_at, lines_before = False, 0, 0
    with open_text(path, encoding, encoding_key) as stream:
        while chunk := stream.read(_CHUNK):
            if not separator:
                continue
            chunk += stream.readline()
            # A doubled quote neither opens a cell nor closes one.
            lines = chunk.replace('""', "").split("\n") if '"' in chunk else []
            for number, line in [(n, line) for n, line in enumerate(lines, lines_before + 1) if '"' in line]:
                start = 0
                if opened_at:
                    if not (closed := closing.match(line)):
                        raise _never_closes(path, opened_at)
                    spans, start = True, closed.end()
                opened_at = number if "" in quoted.findall(line, start) else 0
            lines_before += chunk.count("\n")
    if opened_at:
        raise _never_closes(path, opened_at)
    return spans


def _never_closes(path: str, line: int) -> InputError:
    return InputError(
        f"{path}, line {line}: a quote opens a cell and never closes. "
        'Close it or remove it; a quote inside a quoted cell is written twice, as in "12"" vinyl".'
    )
