"""What the driver needs of a file system."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO


@dataclass(frozen=True)
class FileInfo:
    path: str
    size: int
    modified_ns: int


class FileSystem(ABC):
    """Every path is one that `locate` returned, or lies below one."""

    @abstractmethod
    def exists(self, path: str) -> bool: ...

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """The sorted names directly inside a folder; none if it is missing."""

    def qualified(self, path: str) -> str:
        """The spelling that listings use, in which `hdfs:///logs` has its name node."""
        return path

    @abstractmethod
    def walk(self, path: str) -> list[FileInfo]:
        """A file, or every file below a folder, sorted by path."""

    @abstractmethod
    def open(self, path: str) -> BinaryIO:
        """A seekable reader."""

    @abstractmethod
    def write(self, path: str, content: bytes) -> None: ...

    @abstractmethod
    def create(self, path: str, content: bytes) -> bool:
        """Make a file appear whole, unless it exists. Of several callers, one gets True."""

    @abstractmethod
    def delete(self, path: str) -> None:
        """Remove a file or a whole folder, if it is there."""

    @abstractmethod
    def upload(self, source: Path, path: str) -> None:
        """Move a local file to `path`."""

    @abstractmethod
    def replace(self, source: Path, path: str) -> None:
        """As `upload`, but a file that is at `path` stays whole if this fails."""

    @abstractmethod
    def download(self, path: str, target: Path) -> None: ...

    def describe(self) -> tuple[str, str, dict[str, str]]:
        """Hadoop's class for this file system, its URL, and the properties that it was set up with."""
        return "", "", {}

    def read(self, path: str) -> bytes:
        with self.open(path) as stream:
            return stream.read()

    @contextmanager
    def open_whole(self, path: str) -> Iterator[BinaryIO]:
        """A reader for one pass over all of a file, which can be much faster than `open`."""
        with self.open(path) as stream:
            yield stream
