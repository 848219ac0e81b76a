"""Timing whole processes."""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil


@dataclass(frozen=True)
class Timing:
    seconds: float
    # What the process printed last, or None if it was stopped at the limit.
    result: Any
    peak_bytes: int
    # Of the first process alone, which for us is the Python driver.
    own_peak_bytes: int
    own_cpu_seconds: float


def time_process(command: Sequence[Any], limit: float | None = None, watch_memory: bool = False) -> Timing:
    """Memory is the sum over the process tree of each one's share of its pages, so shared pages count once."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start, peak, own_peak, own_cpu, looks = time.perf_counter(), 0, 0, 0.0, 0
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=err, start_new_session=True)
        while process.poll() is None and not (limit and time.perf_counter() - start > limit):
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
            with suppress(psutil.Error):
                root, looks = psutil.Process(process.pid), looks + 1
                own_peak, own_cpu = max(own_peak, root.memory_info().rss), sum(root.cpu_times()[:2])
                if watch_memory and looks % 50 == 0:
                    peak = max(peak, sum(one.memory_full_info().pss for one in [root, *root.children(recursive=True)]))
        seconds, status = time.perf_counter() - start, process.poll()
        # A JVM that is still shutting down would slow the next process.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL if status is None else signal.SIGTERM)
        time.sleep(0.5)
        out.seek(0), err.seek(0)
        if status:
            raise RuntimeError(f"{command} failed:\n{err.read()[-3000:]}")
        last = (out.read().strip().splitlines() or [""])[-1]
        result = None if status is None else json.loads(last) if last.startswith("{") else last
        return Timing(seconds, result, peak, own_peak, own_cpu)


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
