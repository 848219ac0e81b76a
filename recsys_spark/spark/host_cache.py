"""Files that the tasks of a host make once, on its own disk, and then all map."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from recsys_spark.storage.scratch import scratch_folder

_folder: Path | None = None


def use_folder(given: Path | None) -> None:
    """In a task. With none given, it is the application's own, which the cluster's manager deletes in the end."""
    global _folder
    _folder = given or Path(min(os.environ["SPARK_LOCAL_DIRS"].split(","))).parent / "recsys-spark"


def folder() -> Path:
    return _folder or scratch_folder(tempfile.gettempdir())


def entry(name: str) -> Path:
    (folder() / name).mkdir(parents=True, exist_ok=True)
    return folder() / name


def evict(names: Iterable[str]) -> None:
    for name in names:
        shutil.rmtree(folder() / name, ignore_errors=True)


def do_once(place: Path, label: str, steps: Sequence[Callable[[], None]]) -> None:
    """Return when each step has been done by some task of this host. Those that come together share the steps out.

    A task can be killed in mid-step, so doing a step again must be harmless.
    """
    if (place / f"{label}.done").exists():
        return
    for waiting in (fcntl.LOCK_NB, 0):
        for number, step in enumerate(steps):
            with (place / f"{label}-{number}.lock").open("ab", buffering=0) as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | waiting)
                except BlockingIOError:
                    continue
                if not os.fstat(lock.fileno()).st_size:
                    step()
                    lock.write(b"done")
    (place / f"{label}.done").touch()
