"""Saying what Spark is working on: as the description of its jobs, and as a bar of their tasks in a terminal."""

import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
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
def job_name(step: str) -> Iterator[Any]:
    """Name the jobs that this thread starts meanwhile, and yield the SparkContext. With none, it does nothing."""
    context = sys.modules["pyspark"].SparkContext._active_spark_context if "pyspark" in sys.modules else None
    if context is None:
        yield None
        return
    earlier = context.getLocalProperty(_DESCRIPTION)
    context.setLocalProperty(_DESCRIPTION, f"recsys-spark: {step}")
    try:
        yield context
    finally:
        # A JVM that has died must not hide the error that says why.
        with suppress(Py4JError, OSError):
            context.setLocalProperty(_DESCRIPTION, earlier)


@contextmanager
def step_named(step: str) -> Iterator[None]:
    """As `job_name`, with a bar of the jobs' tasks."""
    with job_name(step) as context, ThreadPoolExecutor(1) as watcher:
        is_over = threading.Event()
        if context:
            watcher.submit(_watch, context.statusTracker(), step, is_over)
        try:
            yield
        finally:
            is_over.set()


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
