"""Saying what Spark is working on: as the description of its jobs, and as a bar of their tasks in a terminal."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from py4j.protocol import Py4JError

_DESCRIPTION = "spark.job.description"
_SECONDS_BETWEEN_LOOKS = 0.5
_terminal: TextIO | None = None


def show_on(terminal: TextIO | None) -> None:
    global _terminal
    _terminal = terminal


@contextmanager
def step_named(step: str) -> Iterator[None]:
    """Name the jobs that this thread starts meanwhile. With no Spark running, it does nothing."""
    context = sys.modules["pyspark"].SparkContext._active_spark_context if "pyspark" in sys.modules else None
    if context is None:
        yield
        return
    earlier, is_over = context.getLocalProperty(_DESCRIPTION), threading.Event()
    context.setLocalProperty(_DESCRIPTION, f"recsys-spark: {step}")
    watcher = threading.Thread(target=_watch, args=(context.statusTracker(), step, is_over), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        is_over.set()
        watcher.join()
        # A JVM that has died must not hide the error that says why.
        with suppress(Py4JError, OSError):
            context.setLocalProperty(_DESCRIPTION, earlier)


def _watch(tracker: Any, step: str, is_over: threading.Event) -> None:
    """Spark plans a step's jobs one at a time, so the total grows."""
    if _terminal is None or is_over.wait(_SECONDS_BETWEEN_LOOKS):
        return
    from tqdm import tqdm

    tasks: dict[int, tuple[int, int]] = {}
    layout = "{desc}: {bar} {n}/{total} tasks, {elapsed}"
    with tqdm(desc=step, total=0, file=_terminal, leave=False, bar_format=layout) as bar, suppress(Py4JError, OSError):
        while not is_over.is_set():
            tasks = {stage: (total, total) for stage, (_, total) in tasks.items()}
            for stage in filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds())):
                tasks[stage.stageId] = stage.numCompletedTasks, stage.numTasks
            bar.n, bar.total = (sum(counts[side] for counts in tasks.values()) for side in (0, 1))
            bar.refresh()
            is_over.wait(_SECONDS_BETWEEN_LOOKS)
