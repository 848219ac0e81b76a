"""From the path that a user gave to the files, or the table, that it stands for."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import unquote

from recsys_spark.errors import InputError
from recsys_spark.inputs.settings import TextFormat
from recsys_spark.storage.files import FileInfo, file_system, is_local, locate, spark_path

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_FORMAT_OF_SUFFIX = {
    "csv": "csv",
    "tsv": "csv",
    "json": "json",
    "jsonl": "json",
    "ndjson": "json",
    "parquet": "parquet",
    "pq": "parquet",
    "orc": "orc",
}
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|notice|changelog)([._ -].*)?|manifest(\.json)?|thumbs\.db|desktop\.ini|~\$.*"
    r"|.*(\.(md|rst|pdf|toml|crc|md5|sha256|tmp|part|bak|_copying_)|~|_\$folder\$)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Source:
    """One file, or one whole Delta or catalog table, whose size and time are 0."""

    path: str
    format: str
    size: int = 0
    modified_ns: int = 0
    partitions: tuple[tuple[str, str | None], ...] = ()

    @property
    def is_table(self) -> bool:
        return self.format in ("delta", "table")


def find_sources(path: str, text_format: TextFormat, exclude: str | None = None) -> list[Source]:
    """The data that a file, folder, glob or `table:` name stands for, sorted by path, leaving out `exclude`."""
    if not path.strip():
        raise InputError("The path of an input is empty.")
    if _is_catalog_table(path, text_format):
        return [Source(f"table:{path.removeprefix('table:')}", "table")]
    pattern = locate(path)
    try:
        found = {source.path: source for source in _walk(pattern, text_format, exclude and locate(exclude))}
    except OSError as error:
        raise InputError(f"{error.filename or path} cannot be read: {error.strerror or error}.") from None
    if not found:
        exists = file_system(pattern).exists(pattern)
        raise InputError(f"{path} holds no data files." if exists else f"No file matches {path}.")
    return [found[key] for key in sorted(found)]


def is_delta(path: str, text_format: TextFormat) -> bool:
    """Whether reading needs Delta. Remote paths cannot be listed before Spark starts, so only `format` speaks there."""
    if text_format.format == "delta":
        return True
    if _is_catalog_table(path, text_format) or not is_local(folder := locate(path)):
        return False
    files = file_system(folder)
    return any(files.exists(f"{match}/_delta_log") for match in files.glob(folder))


def table_version(spark: SparkSession, source: Source) -> str | None:
    """A Delta table's id and version. None means that a change could not be noticed."""
    from delta.tables import DeltaTable

    from recsys_spark.inputs.columnar import has_delta, load_table

    if not source.is_table:
        return None
    load_table(spark, source)  # Turns a missing table into a message.
    if source.format == "delta":
        table = DeltaTable.forPath(spark, spark_path(source.path))
    elif has_delta(spark):
        from pyspark.errors import AnalysisException

        try:
            table = DeltaTable.forName(spark, source.path.removeprefix("table:"))
        except AnalysisException:
            return None
    else:
        return None
    return f"{table.detail().collect()[0]['id']}@{table.history(1).collect()[0]['version']}"


def _is_catalog_table(path: str, text_format: TextFormat) -> bool:
    return text_format.format == "table" or path.startswith("table:")


def _walk(pattern: str, text_format: TextFormat, exclude: str | None) -> Iterator[Source]:
    files = file_system(pattern)
    # Names count as hidden, and folders as partitions, only below the part of the path that the user spelt out.
    fixed = pattern if files.exists(pattern) else re.split(r"[*?\[{]", pattern)[0].rpartition("/")[0]
    depth = fixed.rstrip("/").count("/") + 1
    for match in (match.rstrip("/") for match in files.glob(pattern)):
        if files.exists(f"{match}/_delta_log"):
            if not _is_within(match, exclude):
                yield Source(match, "delta")
            continue
        if text_format.format == "delta":
            raise InputError(f"{match} is not a Delta table: it has no _delta_log folder.")
        for info in files.walk(match):
            below = info.path.split("/")[depth:]
            if _is_within(info.path, exclude):
                continue
            if "_delta_log" in below:
                # Its Parquet files include rows that have been deleted or replaced.
                table = info.path.partition("/_delta_log")[0]
                raise InputError(f"{table} is a Delta table. Give its own path, not that of a folder around it.")
            if not (any(map(_is_hidden, below)) or (below and _NOT_DATA.fullmatch(below[-1]))):
                yield _file_source(info, below[:-1], text_format)


def _is_within(path: str, folder: str | None) -> bool:
    return bool(folder) and f"{path}/".startswith(f"{folder}/")


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _file_source(info: FileInfo, folders: list[str], text_format: TextFormat) -> Source:
    name = info.path.rpartition("/")[2]
    if _is_hidden(name) or ":" in name:
        raise InputError(f"Rename {info.path}: Spark reads no file whose name starts with _ or a dot, or has a colon.")
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder[1:])
    partitions = tuple(
        (unquote(key), None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text)) for key, text in pairs
    )
    kind = _format_of(info) if text_format.format == "auto" else text_format.format
    return Source(info.path, kind, info.size, info.modified_ns, partitions)


def _format_of(info: FileInfo) -> str:
    from recsys_spark.inputs.text_files import open_bytes

    suffix = re.sub(r"\.(gz|bz2)$", "", info.path.lower()).rpartition(".")[2]
    if suffix in _FORMAT_OF_SUFFIX:
        return _FORMAT_OF_SUFFIX[suffix]
    with open_bytes(info.path) as stream:
        start = stream.read(256)
    if start.startswith(b"PAR1"):
        return "parquet"
    if re.match(rb"ORC[^ -~]", start):
        return "orc"
    return "json" if re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', start) else "csv"
