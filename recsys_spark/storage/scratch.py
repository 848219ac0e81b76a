"""This process's temporary folder on the local disk."""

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
    return _folder() / f"{uuid.uuid4().hex}{suffix}"


@cache
def _folder() -> Path:
    _remove_abandoned()
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    # Held until the process ends, however it ends. The name appears only once the lock is taken.
    fcntl.flock(os.open(folder / "claim", os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX)
    (folder / "claim").rename(folder / "lock")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _remove_abandoned() -> None:
    """Killed runs would otherwise fill the disk."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError), (folder / "lock").open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
