"""Paths, and the file system that each belongs to.

Local paths skip the JVM, so that commands such as `status` answer without starting Spark.
"""

import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from recsys_spark.errors import InputError
from recsys_spark.storage.base import FileSystem
from recsys_spark.storage.local import LocalFileSystem
from recsys_spark.storage.scratch import scratch_path
from recsys_spark.storage.stores import open_directly, store_of

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")
# A password before the host, or a query. In `202?/dt=*` the question mark is a wildcard.
_CREDENTIALS = re.compile(
    r"\w+://([^/@:]*:(?!\d+(/|$))[^@]*@|.*\?[\w.-]+=[^/*?]*$|.*[?&][\w.-]*(sig|token|secret|password|key|cred)\w*=)",
    re.IGNORECASE,
)


def locate(path: str | Path) -> str:
    """The one spelling of a path that a user gave: absolute if local, a URI otherwise."""
    text = str(path)
    if text.startswith("file:"):
        text = re.sub(r"^file:(//(localhost)?)?", "", text)
    if is_local(text):
        return str(Path(text).expanduser().absolute().resolve())
    refuse_credentials(text)
    return text.rstrip("/")


def refuse_credentials(text: str) -> None:
    """Spark prints the paths it opens, so a secret in one could not be kept out of the logs."""
    if _CREDENTIALS.match(text):
        raise InputError(
            f"A {text.split(':')[0]}:// path holds a password or a token. Give credentials as Spark properties instead."
        )


def is_local(path: str) -> bool:
    return not _SCHEME.match(path)


def spark_path(path: str) -> str:
    """For Spark's writers, which would take a bare path to be on the cluster's default file system."""
    return f"file://{path}" if is_local(path) else path


def spark_pattern(path: str) -> str:
    """For Spark's readers, which take every path as a glob."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", spark_path(path))


def copy_folder(source: str, target: str, skip: Collection[str] = ()) -> None:
    """Between any two file systems. `skip` names entries directly inside `source`."""
    reader, writer = file_system(source), file_system(target)
    for name in reader.names(source):
        if name in skip or name.startswith("."):
            continue
        if reader.names(f"{source}/{name}"):
            copy_folder(f"{source}/{name}", f"{target}/{name}")
        else:
            copy = scratch_path()
            reader.download(f"{source}/{name}", copy)
            writer.upload(copy, f"{target}/{name}")


@contextmanager
def open_file(path: str, whole: bool = False) -> Iterator[Any]:
    """A seekable reader, on the driver or in a task. `whole` says that much of the file will be read."""
    if (direct := open_directly(path)) is not None:
        with direct:
            yield direct
        return
    files = file_system(path)
    with files.open_whole(path) if whole else files.open(path) as stream:
        yield stream


def upload(source: Path, path: str) -> None:
    """Move a local file to `path`, on the driver or in a task."""
    store = store_of(path)
    if not store or is_local(path):
        file_system(path).upload(source, path)
        return
    store.make_folder(path.rpartition("/")[0])
    with source.open("rb") as reader, store.create(path) as writer:
        shutil.copyfileobj(reader, writer, 8 << 20)
    source.unlink()


def file_system(path: str) -> FileSystem:
    if is_local(path):
        return LocalFileSystem()
    from recsys_spark.storage.hadoop import HadoopFileSystem

    return HadoopFileSystem(path)
