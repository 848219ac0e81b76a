"""Opening text files, with a message for each way in which that fails."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from recsys_spark.errors import InputError
from recsys_spark.spark import passes, transport
from recsys_spark.storage.files import is_local, open_file
from recsys_spark.storage.tables import RowGroup

if TYPE_CHECKING:
    from recsys_spark.inputs.sources import Source
    from recsys_spark.spark.workspace import Workspace

Item = TypeVar("Item")
Result = TypeVar("Result")

CHUNK = 1 << 22
# Scanning input comes first, while the workers are still starting, so the driver takes this many times more of it.
_SOONER_ON_DRIVER = 4
_HEAD_LINES = 1000
_HEAD_CHARACTERS = 1 << 21
_NOT_TEXT = {
    b"PK\x03\x04": "is a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "is a spreadsheet. Save it as CSV",
    b"\x1f\x8b": "is compressed with gzip, so its name must end in .gz",
    b"\xfd7zXZ": "is compressed with xz. Unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd. Unpack it, or use gzip",
    b"PAR1\x15": "is Parquet, not text",
}


def is_compressed(path: str) -> bool:
    return path.lower().endswith((".gz", ".bz2"))


def codec_name(encoding: str) -> str:
    """Python's one name for an encoding, which Java knows too."""
    name = codecs.lookup(encoding).name
    java_spelling = {"utf-8-sig": "utf-8", "ascii": "us-ascii", "iso8859-1": "iso-8859-1"}
    return java_spelling.get(name, name.replace("-le", "le").replace("-be", "be"))


def is_wide(encoding: str) -> bool:
    """Whether a line break takes more than one byte, so that Hadoop cannot find lines."""
    return codec_name(encoding).startswith(("utf-16", "utf-32"))


def for_each(read: Callable[[Item], Result], files: Sequence[Item]) -> list[Result]:
    """Threads hide the latency of remote stores, and hashing and scanning leave the interpreter free."""
    with ThreadPoolExecutor(min(4 * (os.cpu_count() or 1), 16)) as pool:
        return list(pool.map(read, files))


def scan_each(workspace: Workspace | None, scan: Callable[[Source], Result], sources: Sequence[Source]) -> list[Result]:
    """As `for_each`, for work that reads whole files. Tasks do it, if there is much and they can reach the files."""
    files = [RowGroup(source.path, number, 0, source.size) for number, source in enumerate(sources)]
    if (
        not workspace
        or passes.is_for_driver(workspace, files, _SOONER_ON_DRIVER)
        or not can_tasks_read(workspace, sources)
    ):
        return for_each(scan, sources)

    def scan_some(run: Sequence[RowGroup]) -> dict[int, Result]:
        return {file.number: scan(sources[file.number]) for file in run}

    found = passes.aggregate(workspace, files, scan_some, passes.joined)
    return [found[number] for number in range(len(sources))]


def can_tasks_read(workspace: Workspace, sources: Sequence[Source]) -> bool:
    transport.connect(workspace, sources[0].path)
    return not (workspace.is_relayed or transport.is_relayed([source.path for source in sources]))


@contextmanager
def open_bytes(path: str, whole: bool = False, unpack: bool = True) -> Iterator[IO[bytes]]:
    """`whole` promises that all of the file will be read."""
    try:
        with open(path, "rb") if is_local(path) else open_file(path, whole) as opened:
            stream = io.BufferedReader(opened, 1 << 20) if isinstance(opened, pa.NativeFile) else opened
            unpacker: Any = {"gz": gzip.open, "bz2": bz2.open}.get(path.lower().rpartition(".")[2])
            yield unpacker(stream) if unpack and unpacker else stream
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def read_head(path: str, encoding: str, encoding_key: str) -> list[str]:
    """The first lines. The last may be cut short."""
    head: list[str] = []
    with _open_encoded(path, encoding, encoding_key, whole=False) as stream:
        text, left = io.TextIOWrapper(stream, encoding), _HEAD_CHARACTERS
        while left and len(head) < _HEAD_LINES and (line := text.readline(left)):
            if head or line.strip("\ufeff \t\r\n"):
                head.append(line if head else line.removeprefix("\ufeff"))
                left -= len(line)
    return head


def read_as_utf8(path: str, encoding: str, encoding_key: str) -> Iterator[bytes]:
    """All of a file in pieces, with no byte-order mark. Spark would read bytes that do not decode as one character."""
    with _open_encoded(path, encoding, encoding_key, whole=True) as stream:
        decoder, is_first = codecs.getincrementaldecoder(encoding)(), True
        is_utf8 = codec_name(encoding) == "utf-8"
        while chunk := stream.read(CHUNK):
            text = decoder.decode(chunk)
            piece = chunk if is_utf8 else text.encode()
            yield piece.removeprefix(codecs.BOM_UTF8) if is_first else piece
            is_first = False
        decoder.decode(b"", final=True)


@contextmanager
def _open_encoded(path: str, encoding: str, encoding_key: str, whole: bool) -> Iterator[IO[bytes]]:
    with open_bytes(path, whole) as stream:
        start = stream.read(8)
        stream.seek(0)
        for mark, problem in _NOT_TEXT.items():
            if start.startswith(mark):
                raise InputError(f"{path} {problem}.")
        try:
            if b"\0" in start and not is_wide(encoding):
                raise UnicodeError
            yield stream
        except UnicodeError:
            raise InputError(
                f"{path} is not {encoding} text. Save it as UTF-8, or give its encoding with {encoding_key}, "
                "such as windows-1252, latin-1 or utf-16."
            ) from None
