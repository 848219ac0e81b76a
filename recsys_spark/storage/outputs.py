"""A single file that a user asked for. It appears whole or not at all, and `-` stands for standard output."""

import codecs
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from recsys_spark.errors import InputError
from recsys_spark.storage.files import file_system, is_local, locate
from recsys_spark.storage.scratch import scratch_path

_STDOUT = ("-", "/dev/stdout")


@dataclass(frozen=True)
class Output:
    """Making one refuses a file that cannot be written now, and not after all the work."""

    name: str
    overwrite: bool
    makes_folder: bool = False

    def __post_init__(self) -> None:
        if self.is_stdout:
            return
        target = locate(self.name)
        files = file_system(target)
        if files.exists(target) and (
            not self.overwrite or [info.path for info in files.walk(target)] != [files.qualified(target)]
        ):
            raise InputError(f"{self.name} exists. Name a new file, or replace a file with --overwrite.")
        if is_local(target) and not (self.makes_folder or os.access(Path(target).parent, os.W_OK | os.X_OK)):
            raise InputError(f"{self.name} cannot be written. Name a file in a folder that exists.")

    @staticmethod
    def if_named(name: str | Path | None, overwrite: bool) -> "Output | None":
        return None if name is None else Output(str(name), overwrite)

    @property
    def is_stdout(self) -> bool:
        return self.name in _STDOUT

    def write(self, text: str) -> None:
        draft = scratch_path()
        draft.write_text(text, encoding="utf-8")
        self.move_in(draft)

    def move_in(self, draft: Path) -> None:
        target = self.name if self.is_stdout else locate(self.name)
        if not self.is_stdout and not Path(target).is_fifo() and not Path(target).is_char_device():
            file_system(target).replace(draft, target)
            return
        with draft.open("rb") as stream:
            if not self.is_stdout:
                with open(target, "wb") as pipe:
                    shutil.copyfileobj(stream, pipe)
            elif hasattr(sys.stdout, "buffer"):
                shutil.copyfileobj(stream, sys.stdout.buffer)
            else:
                shutil.copyfileobj(codecs.getreader("utf-8")(stream), sys.stdout)
        sys.stdout.flush()
        draft.unlink()
