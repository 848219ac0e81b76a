"""Telling inputs apart by what they hold, whatever they are called."""

import hashlib
import json
import re
import uuid
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from recsys_spark.inputs import limits
from recsys_spark.inputs.formats.columnar import table_version
from recsys_spark.inputs.formats.text_files import CHUNK, open_bytes
from recsys_spark.inputs.sources import Source

AN_EXPORT = "an export of recommendations"
_EXPORT_HEADER = re.compile(
    r"(user|item|segment),(rank,\w+,score(,\w+)?|(item|similar|similar_user)_1(,\w+_\d+)*|\w+,scores(,\w+)?)"
)


def digest(spark: SparkSession, source: Source, unpack: bool = True) -> str:
    """Of a file's decompressed bytes and its partition values, or of a table's version if it has one."""
    if source.is_table:
        return digest_of(f"{source.path} {table_version(spark, source) or uuid.uuid4()}")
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
