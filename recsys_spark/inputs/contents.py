"""Telling inputs apart by what they hold, whatever they are called."""

import hashlib
import json
import re
import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from recsys_spark.inputs import limits
from recsys_spark.inputs.formats.columnar import table_version
from recsys_spark.inputs.sources import Source
from recsys_spark.inputs.text_files import CHUNK, open_bytes, scan_each
from recsys_spark.spark.workspace import Workspace

AN_EXPORT = "an export of recommendations"
_EXPORT_HEADER = re.compile(
    r"(user|item|segment),(rank,\w+,score(,\w+)?|(item|similar|similar_user)_1(,\w+_\d+)*|\w+,scores(,\w+)?)"
)


def digests_of(workspace: Workspace, sources: Sequence[Source], unpack: bool = True) -> dict[Source, str]:
    """Of each file's decompressed bytes and its partition values, or of a table's version if it has one."""
    files, tables = ([one for one in sources if one.is_table == is_table] for is_table in (False, True))
    of_tables = {one: digest_of(f"{one.path} {table_version(workspace.spark, one) or uuid.uuid4()}") for one in tables}
    return of_tables | dict(zip(files, scan_each(workspace, partial(_digest, unpack), files), strict=True))


def _digest(unpack: bool, source: Source) -> str:
    content, unbroken = hashlib.sha256(), 0
    row_ends = {"csv": (b"\n", b"\r"), "json": (b"}",)}.get(source.format) if unpack else None
    with open_bytes(source.path, whole=True, unpack=unpack) as stream:
        while chunk := stream.read(CHUNK):
            content.update(chunk)
            # A small archive can hold a line of any length. The reader's own check is exact, but comes later.
            unbroken = unbroken + len(chunk) if row_ends and not any(end in chunk for end in row_ends) else 0
            if unbroken > 4 * limits.LONGEST_ROW:
                raise limits.row_too_long(source.path)
    return digest_of(f"{content.hexdigest()} {source.partitions}")


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:32]


def is_export(source: Source) -> bool:
    """Whether `export` wrote the file. Its lists, read as events, would recommend themselves."""
    if source.format not in ("csv", "json", "parquet"):
        return False
    # What is wrong with a file is for its reader to say.
    with open_bytes(source.path) as stream, suppress(ValueError, TypeError, RecursionError, OSError, pa.ArrowException):
        if source.format == "parquet":
            names = pq.read_schema(stream).names
        else:
            line = stream.readline(1 << 20).decode("utf-8-sig").strip()
            names = list(json.loads(line)) if source.format == "json" else re.split("[,;\t]", line.replace('"', ""))
        return bool(_EXPORT_HEADER.fullmatch(",".join(names)))
    return False
