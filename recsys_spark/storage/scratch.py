"""This process's temporary folders on the local disk. They can hold user ids, so none outlives its process for long."""

import atexit
import fcntl
import os
import shutil
import tempfile
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

_PREFIX = "recsys-spark-scratch-"


def scratch_path(suffix: str = "") -> Path:
    """A new name in a folder that goes when the process ends."""
    return scratch_folder(tempfile.gettempdir()) / f"{uuid.uuid4().hex}{suffix}"


@cache
def scratch_folder(parent: str) -> Path:
    """This process's own folder in `parent`."""
    remove_abandoned(parent)
    os.makedirs(parent, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    # Held until the process ends, however it ends. The name appears only once the lock is taken.
    fcntl.flock(os.open(folder / "claim", os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX)
    (folder / "claim").rename(folder / "lock")
    atexit.register(_remove, folder)
    return folder


def remove_abandoned(parent: str | None = None) -> None:
    """Delete what killed processes left in `parent`, by default the temporary folder."""
    for folder in Path(parent or tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError), (folder / "lock").open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove(folder)


def _remove(folder: Path) -> None:
    """The lock goes last, so that a folder which Spark still writes to is found again later."""
    with suppress(OSError):
        for entry in folder.iterdir():
            if entry.is_dir():
                shutil.rmtree(entry, ignore_errors=True)
            elif entry.name != "lock":
                entry.unlink(missing_ok=True)
        if os.listdir(folder) == ["lock"]:
            shutil.rmtree(folder)
