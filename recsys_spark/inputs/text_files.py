"""Opening text files on the driver, with a message for each way in which that fails."""

import bz2
import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO, Any, TypeVar

from recsys_spark.errors import InputError
from recsys_spark.inputs.sources import Source
from recsys_spark.storage.files import file_system, is_local

T = TypeVar("T")

HEAD_LINES = 60
_LONGEST_LINE = 1 << 20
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


def for_each(read: Callable[[Source], T], sources: Sequence[Source]) -> list[T]:
    """Threads hide the latency of remote stores. On a local disk they would only queue for the interpreter."""
    if all(is_local(source.path) for source in sources):
        return [read(source) for source in sources]
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(read, sources))


@contextmanager
def open_bytes(path: str) -> Iterator[IO[bytes]]:
    try:
        with file_system(path).open(path) as stream:
            unpack: Any = {"gz": gzip.open, "bz2": bz2.open}.get(path.lower().rpartition(".")[2])
            yield unpack(stream) if unpack else stream
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


@contextmanager
def open_text(path: str, encoding: str, encoding_key: str) -> Iterator[IO[str]]:
    with open_bytes(path) as stream:
        start = stream.read(8)
        stream.seek(0)
        for mark, problem in _NOT_TEXT.items():
            if start.startswith(mark):
                raise InputError(f"{path} {problem}.")
        try:
            if b"\0" in start and not is_wide(encoding):
                raise UnicodeError
            yield io.TextIOWrapper(stream, encoding)
        except UnicodeError:
            raise InputError(
                f"{path} is not {encoding} text. Save it as UTF-8, or give its encoding with {encoding_key}, "
                "such as windows-1252, latin-1 or utf-16."
            ) from None


def read_head(path: str, encoding: str, encoding_key: str, lines: int = HEAD_LINES) -> list[str]:
    """The first lines that are not blank, and the blank ones among them."""
    head: list[str] = []
    with open_text(path, encoding, encoding_key) as stream:
        while lines and (line := stream.readline(_LONGEST_LINE)):
            head.append(line if head else line.removeprefix("\ufeff"))
            lines -= bool(line.strip())
    return head
