import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.integration.processes import running, wait_until
from tests.integration.tools import BIN, call
from tests.nights import days, files_naming

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("stage", "pause"), [("ingest", 0.8), ("fit", 0.3)])
def test_ctrl_c_prints_one_line(site, environment, stage, pause):
    site.write("log.csv", days(0, 9))
    job = [BIN / "recsys-spark", "run", "--input", site.logs, "--warehouse", site.warehouse]
    # A shell that runs the tests in the background has them ignore the signal.
    listens = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.default_int_handler)}
    with running(*job, env=environment, stderr=subprocess.PIPE, text=True, **listens) as process:
        assert f"{stage} ...\n" in iter(process.stderr.readline, "")
        time.sleep(pause)
        os.killpg(process.pid, signal.SIGINT)
        lines = [line for line in process.stderr if not line.endswith(" ...\n")]
        assert (process.wait(60), lines) == (130, ["error: Interrupted.\n"])


def test_forget_removes_the_shuffle_files_of_a_killed_run(site, environment, tmp_path):
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    options = f"{environment['JAVA_TOOL_OPTIONS']} -Djava.io.tmpdir={temporary}"
    environment = environment | {"TMPDIR": str(temporary), "JAVA_TOOL_OPTIONS": options}
    site.write("log.csv", [*days(0, 9), ("zz-secret", "i1", "2026-01-02")])
    where = ["--input", site.logs, "--warehouse", site.warehouse]
    job = [BIN / "recsys-spark", "run", *where, "--set", "engine.plan=join", "--set", "spark.shuffle.compress=false"]
    with running(*job, env=environment, stderr=subprocess.PIPE, text=True) as process:
        assert "fit ...\n" in iter(process.stderr.readline, "")
        children = psutil.Process(process.pid).children(recursive=True)
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        process.kill()
    wait_until(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))

    def shuffled():
        return [file for file in Path(temporary).rglob("shuffle*") if b"zz-secret" in file.read_bytes()]

    assert shuffled()
    call(BIN / "recsys-spark", "forget", "--warehouse", site.warehouse, "--user", "zz-secret", env=environment)
    assert shuffled() == files_naming(site.warehouse, "zz-secret") == []
