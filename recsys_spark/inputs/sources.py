"""From the path that a user gave to the files, or the table, that it stands for. A file that is left out is named."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

from recsys_spark.errors import InputError
from recsys_spark.inputs.settings import TextFormat
from recsys_spark.inputs.text_files import open_bytes
from recsys_spark.storage import globs
from recsys_spark.storage.base import FileInfo, FileSystem
from recsys_spark.storage.files import file_system, is_local, locate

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
MARKER = "a marker or checksum"
# Why a file of each name is passed over.
_NOT_DATA = {
    MARKER: r"_success|_(started|committed)_.*|.*(\.(crc|md5|sha256)|_\$folder\$)|thumbs\.db|desktop\.ini|\.ds_store",
    "a document": r"(readme|licen[cs]e|notice|changelog)(\.(txt|html))?|manifest(\.json)?|.*\.(md|rst|pdf|toml)",
    "a temporary file": r"~\$.*|.*(\.(tmp|part|bak|_copying_)|~)",
}
# The data files of these tables include rows that were deleted, replaced or never committed.
_TABLE_MARKS = {
    "Delta": r"/_delta_log/",
    "Hudi": r"/\.hoodie/",
    "Iceberg": r"/metadata/[^/]*\.metadata\.json(\.gz)?$",
}
_STREAM_LOG = "_spark_metadata"
_COMMITS = r"/_commits/\d{10}\.json$"


@dataclass(frozen=True)
class Source:
    """One file, or one whole Delta or catalog table, whose size and time are 0. Its rows carry its `number`."""

    path: str
    format: str
    size: int = 0
    modified_ns: int = 0
    partitions: tuple[tuple[str, str | None], ...] = ()
    number: int = 0
    copy: str | None = None  # The same rows, written so that Spark reads them all.

    @property
    def is_table(self) -> bool:
        return self.format in ("delta", "table")

    @property
    def location(self) -> str:
        return self.copy or self.path


@dataclass
class Listing:
    """What an input path stands for. `passed_over` has the reason for each file or folder that is not read."""

    path: str
    sources: list[Source] = field(default_factory=list)
    passed_over: dict[str, str] = field(default_factory=dict)

    def require_data(self) -> None:
        if not self.sources:
            examples = ", ".join(f"{path} ({why})" for path, why in list(self.passed_over.items())[:3])
            raise InputError(f"{self.path} holds no data files." + (f" Passed over: {examples}." if examples else ""))


def list_input(path: str, text_format: TextFormat, warehouse: str | None = None) -> Listing:
    """The data that a file, folder, glob or `table:` name stands for, sorted by path."""
    if not path.strip():
        raise InputError("The path of an input is empty.")
    if _is_catalog_table(path, text_format):
        name = f"table:{path.removeprefix('table:')}"
        return Listing(name, [Source(name, "table")])
    pattern = source_path(path)
    try:
        listing = _list_files(pattern, text_format, warehouse and source_path(warehouse))
    except OSError as error:
        raise InputError(f"{error.filename or path} cannot be read: {error.strerror or error}.") from None
    listing.require_data()
    listing.sources = [replace(source, number=number) for number, source in enumerate(listing.sources)]
    return listing


def source_path(path: str) -> str:
    """A path as listings spell it."""
    if path.startswith("table:"):
        return path
    located = locate(path)
    return file_system(located).qualified(located)


def is_delta(path: str, text_format: TextFormat) -> bool:
    """Whether reading needs Delta. Remote paths cannot be listed before Spark starts, so only `format` speaks there."""
    if text_format.format == "delta":
        return True
    if _is_catalog_table(path, text_format) or not is_local(folder := locate(path)):
        return False
    files = file_system(folder)
    return any(files.exists(f"{match}/_delta_log") for match in globs.matches(files, folder))


def _is_catalog_table(path: str, text_format: TextFormat) -> bool:
    return text_format.format == "table" or path.startswith("table:")


def _list_files(pattern: str, text_format: TextFormat, warehouse: str | None) -> Listing:
    files, listing = file_system(pattern), Listing(pattern)
    matches = globs.matches(files, pattern)
    if not matches:
        raise InputError(f"No file matches {pattern}.")
    found: dict[str, FileInfo] = {}
    for match in matches:
        if files.names(match) and files.exists(f"{match}/_delta_log"):
            listing.sources.append(Source(match, "delta"))
        elif text_format.format == "delta":
            raise InputError(f"{match} is not a Delta table: it has no _delta_log folder.")
        else:
            found |= {info.path: info for info in files.walk(match)}

    # Names count as hidden, and folders as partitions, only below the part of the path that the user spelt out.
    fixed = globs.fixed_part(files, pattern)
    known = [*found, *_marks_around(files, {match.rpartition("/")[0] for match in matches})]
    warehouses = _roots(known, _COMMITS) | ({warehouse} if warehouse else set())
    _refuse_tables([path for path in known if not _within(path, warehouses)])
    committed = {root: _committed_names(files, root) for root in _roots(known, f"/{_STREAM_LOG}/")}
    for path in sorted(found):
        below = path[len(fixed) :].split("/")[1:]
        if root := _within(path, warehouses):
            listing.passed_over[root] = "a warehouse"
        elif hidden := next((n for n, name in enumerate(below[:-1], 1) if _is_hidden(name)), None):
            listing.passed_over["/".join([fixed, *below[:hidden]])] = "a hidden folder"
        elif below and (why := _why_not_data(below[-1])):
            listing.passed_over[path] = why
        elif (root := _within(path, set(committed))) and path.rpartition("/")[2] not in committed[root]:
            listing.passed_over[path] = "not committed by its stream"
        else:
            listing.sources.append(_file_source(found[path], below[:-1], text_format))
    return listing


def _marks_around(files: FileSystem, folders: set[str]) -> list[str]:
    """A glob, or the path of one partition, can reach into a table without meeting the table's own records."""
    around = set()
    for folder in folders:
        around.add(folder)
        while "=" in (name := folder.rpartition("/")[2]) or name == "data":
            folder = folder.rpartition("/")[0]
            around.add(folder)
    marks = []
    for folder in around:
        # The user may have no right to look above the input.
        with suppress(Exception):
            marks += [
                f"{folder}/{mark}/"
                for mark in ("_delta_log", ".hoodie", _STREAM_LOG)
                if files.exists(f"{folder}/{mark}")
            ]
            marks += [f"{folder}/metadata/{name}" for name in files.names(f"{folder}/metadata")]
    return marks


def _roots(paths: list[str], mark: str) -> set[str]:
    return {path[: found.start()] for path in paths if (found := re.search(mark, path))}


def _within(path: str, folders: set[str]) -> str | None:
    return next((folder for folder in folders if path.startswith(f"{folder}/")), None)


def _refuse_tables(paths: list[str]) -> None:
    for kind, mark in _TABLE_MARKS.items():
        if roots := _roots(paths, mark):
            way = "Give its own path" if kind == "Delta" else "Put it in Spark's catalog, and give it as table:NAME"
            article = "an" if kind == "Iceberg" else "a"
            raise InputError(
                f"{min(roots)} is {article} {kind} table, whose files also hold rows that were deleted or never "
                f"committed. {way}."
            )


def _committed_names(files: FileSystem, root: str) -> set[str]:
    """The files that a Structured Streaming sink has committed. Each name holds a UUID, so it survives a move."""
    logs = [name for name in files.names(f"{root}/{_STREAM_LOG}") if re.fullmatch(r"\d+(\.compact)?", name)]
    lines = (line for name in logs for line in files.read(f"{root}/{_STREAM_LOG}/{name}").splitlines()[1:])
    try:
        return {unquote(json.loads(line)["path"].rpartition("/")[2]) for line in lines}
    except (ValueError, KeyError):
        raise InputError(f"{root}/{_STREAM_LOG} cannot be read, so nothing says which files are committed.") from None


def _why_not_data(name: str) -> str | None:
    known = (why for why, pattern in _NOT_DATA.items() if re.fullmatch(pattern, name, re.IGNORECASE))
    return next(known, "a hidden file" if _is_hidden(name) else None)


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
