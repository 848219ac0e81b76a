"""The local disk."""

import os
import shutil
import uuid
from pathlib import Path
from typing import BinaryIO

from recsys_spark.storage.base import FileInfo, FileSystem


class LocalFileSystem(FileSystem):
    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def names(self, folder: str) -> list[str]:
        return sorted(os.listdir(folder)) if os.path.isdir(folder) else []

    def walk(self, path: str) -> list[FileInfo]:
        if os.path.isdir(path):
            return [info for name in self.names(path) for info in self.walk(f"{path}/{name}")]
        status = os.stat(path)
        # A copy can keep the modification time, but not the change time.
        return [FileInfo(path, status.st_size, status.st_ctime_ns)]

    def open(self, path: str) -> BinaryIO:
        return open(path, "rb")

    def write(self, path: str, content: bytes) -> None:
        os.replace(self._draft(path, content), path)

    def create(self, path: str, content: bytes) -> bool:
        draft = self._draft(path, content)
        try:
            os.link(draft, path)
        except FileExistsError:
            return False
        finally:
            draft.unlink()
        return True

    def delete(self, path: str) -> None:
        if os.path.isdir(path):
            shutil.rmtree(path)
        else:
            Path(path).unlink(missing_ok=True)

    def upload(self, source: Path, path: str) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, path)

    def replace(self, source: Path, path: str) -> None:
        # Between two disks, moving is copying.
        draft = Path(path).with_name(f".{uuid.uuid4().hex}.draft")
        try:
            self.upload(source, str(draft))
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)

    def download(self, path: str, target: Path) -> None:
        shutil.copyfile(path, target)

    def _draft(self, path: str, content: bytes) -> Path:
        draft = Path(path).with_name(f".{uuid.uuid4().hex}.draft")
        draft.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        return draft
