"""Reading and writing files without the JVM, which is the only way that a task has.

A disk or a mount can always be reached. Other stores are added by `spark.transport`, once a task has tried them.
"""

import os
import posixpath
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa

_ROOT = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:(//[^/]*)?(?=/|$)")


class Store(ABC):
    """Paths are as `files.locate` spells them."""

    @abstractmethod
    def open(self, path: str) -> Any:
        """A seekable reader."""

    @abstractmethod
    def create(self, path: str) -> Any:
        """A writer of a new file, in a folder that has been made."""

    @abstractmethod
    def make_folder(self, path: str) -> None: ...

    @abstractmethod
    def move(self, source: str, target: str) -> None: ...


@dataclass(frozen=True)
class Disk(Store):
    def open(self, path: str) -> Any:
        return pa.OSFile(path)

    def create(self, path: str) -> Any:
        return open(path, "xb")

    def make_folder(self, path: str) -> None:
        os.makedirs(path)

    def move(self, source: str, target: str) -> None:
        os.rename(source, target)


@dataclass(frozen=True, repr=False)
class S3(Store):
    """`options` are those of Arrow's `S3FileSystem`, and can hold keys."""

    options: tuple[tuple[str, Any], ...]

    def open(self, path: str) -> Any:
        return _s3_client(self).open_input_file(path.partition("://")[2])

    def create(self, path: str) -> Any:
        return _s3_client(self).open_output_stream(path.partition("://")[2], compression=None)

    def make_folder(self, path: str) -> None:
        """S3 has no folders."""

    def move(self, source: str, target: str) -> None:
        # The source goes with the folder of drafts.
        _s3_client(self).copy_file(source.partition("://")[2], target.partition("://")[2])


@dataclass(frozen=True)
class Hdfs(Store):
    url: str
    properties: tuple[tuple[str, str], ...]

    def open(self, path: str) -> Any:
        return pa.PythonFile(_hdfs_client(self).read(below_root(path)), "r")

    def create(self, path: str) -> Any:
        from hdfs_native import WriteOptions

        return _hdfs_client(self).create(below_root(path), WriteOptions(create_parent=False))

    def make_folder(self, path: str) -> None:
        _hdfs_client(self).mkdirs(below_root(path), create_parent=True)

    def move(self, source: str, target: str) -> None:
        _hdfs_client(self).rename(below_root(source), below_root(target))


# By the scheme and authority of their paths.
reachable: dict[str, Store] = {"": Disk()}
# The copies that the JVM has brought to this task, by their paths below the root.
delivered: dict[str, Path] = {}


def root_of(path: str) -> str:
    """The scheme and authority, which a local path lacks.

    >>> root_of("s3a://shop/logs"), root_of("hdfs:///logs"), root_of("/logs")
    ('s3a://shop', 'hdfs://', '')
    """
    found = _ROOT.match(path)
    return found[0] if found else ""


def below_root(path: str) -> str:
    return posixpath.normpath(path.removeprefix(root_of(path)))


def store_of(path: str) -> Store | None:
    return reachable.get(root_of(path))


def open_directly(path: str) -> Any | None:
    """A seekable reader, or None if only the JVM can reach the file."""
    if store := store_of(path):
        return store.open(path)
    copy = delivered.get(below_root(path))
    return copy and pa.OSFile(str(copy))


@cache
def _s3_client(store: S3) -> Any:
    from pyarrow.fs import S3FileSystem

    return S3FileSystem(**dict(store.options))


@cache
def _hdfs_client(store: Hdfs) -> Any:
    from hdfs_native import Client

    return Client(store.url, dict(store.properties))
