"""Starting, watching and killing real processes."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil

PATIENCE = 240


def wait_until(condition, process=None, pause=0.002):
    """The first true value of `condition()`, which must come before `process` ends."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert process is None or process.poll() is None, f"{process.args} ended with status {process.returncode}"
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def kill_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    return process.wait()


@contextmanager
def running(*arguments, log=None, **options):
    """A process in a group of its own. It is killed on the way out, with all that it started."""
    if log:
        with log.open("ab") as file:
            process = subprocess.Popen(
                list(map(str, arguments)), stdout=file, stderr=file, start_new_session=True, **options
            )
    else:
        process = subprocess.Popen(list(map(str, arguments)), start_new_session=True, **options)
    with process:
        try:
            yield process
        finally:
            if process.poll() is None:
                # Spark's Python workers leave the group.
                for child in psutil.Process(process.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        child.kill()
            kill_group(process)
