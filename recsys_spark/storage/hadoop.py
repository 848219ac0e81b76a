"""Any file system that Hadoop knows, reached through Spark's JVM."""

import errno
import io
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from py4j.protocol import Py4JJavaError

from recsys_spark.spark.session import current_session
from recsys_spark.storage.base import FileInfo, FileSystem
from recsys_spark.storage.scratch import scratch_path


class HadoopFileSystem(FileSystem):
    def __init__(self, path: str) -> None:
        spark: Any = current_session()
        self._jvm = spark._jvm
        self._path = self._jvm.org.apache.hadoop.fs.Path
        self._fs = self._path(path).getFileSystem(spark._jsparkSession.sessionState().newHadoopConf())

    def exists(self, path: str) -> bool:
        return self._fs.exists(self._path(path))

    def names(self, folder: str) -> list[str]:
        if not self.exists(folder) or not self._fs.getFileStatus(self._path(folder)).isDirectory():
            return []
        return sorted(status.getPath().getName() for status in self._fs.listStatus(self._path(folder)))

    def qualified(self, path: str) -> str:
        return self._fs.makeQualified(self._path(path)).toString().rstrip("/")

    def walk(self, path: str) -> list[FileInfo]:
        found, listing = [], self._fs.listFiles(self._path(path), True)
        while listing.hasNext():
            status = listing.next()
            found.append(FileInfo(status.getPath().toString(), status.getLen(), status.getModificationTime() * 10**6))
        return sorted(found, key=lambda info: info.path)

    def open(self, path: str) -> BinaryIO:
        try:
            size = self._fs.getFileStatus(self._path(path)).getLen()
            return io.BufferedReader(_Reader(self._fs.open(self._path(path)), size), buffer_size=1 << 18)
        except Py4JJavaError:
            if self.exists(path):
                raise
            raise FileNotFoundError(errno.ENOENT, "No such file", path) from None

    @contextmanager
    def open_whole(self, path: str) -> Iterator[BinaryIO]:
        # Bytes pass from the JVM far sooner through the disk than through its socket.
        copy = scratch_path()
        try:
            self.download(path, copy)
            with copy.open("rb") as stream:
                yield stream
        finally:
            copy.unlink(missing_ok=True)

    def write(self, path: str, content: bytes) -> None:
        _fill(self._fs.create(self._path(path), True), content)

    def create(self, path: str, content: bytes) -> bool:
        if self._fs.getScheme() == "s3a":
            return self._put_if_absent(path, content)
        # HDFS shows a file while it is being written, but its rename is atomic and never overwrites.
        draft = f"{path.rpartition('/')[0]}/.{uuid.uuid4().hex}.draft"
        self.write(draft, content)
        created = not self.exists(path) and self._fs.rename(self._path(draft), self._path(path))
        self.delete(draft)
        return created

    def delete(self, path: str) -> None:
        self._fs.delete(self._path(path), True)

    def upload(self, source: Path, path: str) -> None:
        # On S3, copyFromLocalFile lists the target first and starts a second client.
        reader, writer = self._jvm.java.io.FileInputStream(str(source)), self._fs.create(self._path(path), True)
        self._jvm.org.apache.hadoop.io.IOUtils.copyBytes(reader, writer, 1 << 20, True)
        source.unlink()

    def replace(self, source: Path, path: str) -> None:
        draft = f"{path.rpartition('/')[0]}/.{uuid.uuid4().hex}.draft"
        try:
            self.upload(source, draft)
        except BaseException:
            self.delete(draft)
            raise
        self._fs.delete(self._path(path), False)
        if not self._fs.rename(self._path(draft), self._path(path)):
            raise OSError(f"{draft} could not be renamed to {path}")

    def download(self, path: str, target: Path) -> None:
        self._fs.copyToLocalFile(False, self._path(path), self._path(f"file://{target}"), True)

    def describe(self) -> tuple[str, str, dict[str, str]]:
        # As one text, since a map takes a call to the JVM for each entry.
        found = self._fs.getConf().getValByRegex(r"^(fs\.s3a|fs\.permissions|dfs|hadoop\.(security|rpc))\.")
        properties = json.loads(self._jvm.com.fasterxml.jackson.databind.ObjectMapper().writeValueAsString(found))
        return self._fs.getClass().getSimpleName(), self._fs.getUri().toString(), properties

    def _put_if_absent(self, path: str, content: bytes) -> bool:
        """A rename on S3 is a copy, so rely on a PUT with If-None-Match."""
        builder = self._fs.createFile(self._path(path)).recursive().overwrite(False)
        try:
            _fill(builder.opt("fs.option.create.conditional.overwrite", "true").build(), content)
        except Py4JJavaError:
            if not self.exists(path):
                raise
            # A retried request can fail although its first attempt went through.
            return self.read(path) == content
        return True


def _fill(stream: Any, content: bytes) -> None:
    stream.write(content)
    stream.close()


class _Reader(io.RawIOBase):
    def __init__(self, stream: Any, size: int) -> None:
        self._stream, self._size, self._position = stream, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        self._stream.seek(self._position)
        chunk = self._stream.readNBytes(len(buffer))
        buffer[: len(chunk)] = chunk
        self._position += len(chunk)
        return len(chunk)

    def close(self) -> None:
        if not self.closed:
            self._stream.close()
        super().close()
