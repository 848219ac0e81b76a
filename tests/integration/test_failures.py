"""A stage that is killed, or cannot write, changes nothing that readers see, and running it again repairs it."""

import resource
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.helpers import command, read_rows, run
from tests.integration.processes import kill_group, running, wait_until
from tests.integration.tools import BIN

pytestmark = pytest.mark.slow

STAGES = ["ingest", "train", "recommend", "check", "publish"]
# What a stage has written by the time it is killed. The last two write only their commit.
PROGRESS = {"ingest": "batches/*/**/*.parquet", "train": "models/*/weights", "recommend": "runs/*/recommendations"}


def arguments(stage, log, warehouse):
    return [stage, "--warehouse", warehouse, "--run-id", "second", *(["--input", log] if stage == "ingest" else [])]


def run_stages(stages, log, warehouse):
    for stage in stages:
        outcome = command(*arguments(stage, log, warehouse))
        assert outcome.status == 0, outcome.err


def seen_by_readers(warehouse):
    status = command("status", "--warehouse", warehouse, "--json").json
    tables = read_rows(status["recommendations"]), read_rows(status["similar_items"], "item")
    return status["run_id"], status["rows_read"], tables


def statuses(warehouse):
    return [found["status"] for found in command("runs", "--warehouse", warehouse, "--json").json["runs"]]


@pytest.fixture(scope="module")
def night(spark, logs, tmp_path_factory):
    """An undisturbed second night: the warehouse as it was before each stage, and at the end."""
    folder = tmp_path_factory.mktemp("night")
    assert run(logs[0], folder / "end", "--run-id", "first").json["published"]
    for stage in STAGES:
        shutil.copytree(folder / "end", folder / stage)
        run_stages([stage], logs[1], folder / "end")
    assert seen_by_readers(folder / "end")[2] != seen_by_readers(folder / "ingest")[2]
    return folder


def assert_unharmed(night, stage, log, warehouse):
    assert seen_by_readers(warehouse) == seen_by_readers(night / "ingest")
    run_stages(STAGES[STAGES.index(stage) :], log, warehouse)
    assert seen_by_readers(warehouse) == seen_by_readers(night / "end")


def kill_during(stage, log, warehouse, environment):
    before = set(warehouse.rglob("*"))
    job = [BIN / "recsys-spark", *arguments(stage, log, warehouse)]
    with running(*job, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        if stage in PROGRESS:

            def has_written():
                # Spark's temporary folders come and go during the search.
                with suppress(FileNotFoundError):
                    return set(warehouse.glob(PROGRESS[stage])) - before

            wait_until(has_written, process)
        else:
            assert process.stderr.readline().decode() == f"{stage} ...\n"
        return kill_group(process)


@pytest.mark.parametrize("stage", STAGES)
def test_sigkill(stage, night, logs, environment, tmp_path):
    # On a busy machine a short stage can commit before the signal arrives, which would prove nothing.
    for attempt in range(20):
        warehouse = shutil.copytree(night / stage, tmp_path / f"attempt-{attempt}")
        status = kill_during(stage, logs[1], warehouse, environment)
        if statuses(warehouse) == statuses(night / stage):
            break
    assert status == -signal.SIGKILL
    assert_unharmed(night, stage, logs[1], warehouse)


@contextmanager
def full_disk(spark):
    """Spark and its Python workers can write no file beyond its first kilobyte."""

    def limit(size):
        jvm = psutil.Process(spark.sparkContext._gateway.proc.pid)
        for process in [jvm, *jvm.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))

    limit(1024)
    try:
        yield
    finally:
        limit(psutil.RLIM_INFINITY)


@pytest.mark.parametrize("stage", ["ingest", "train", "recommend"])
def test_failed_table_write(stage, spark, night, logs, tmp_path):
    warehouse = shutil.copytree(night / stage, tmp_path / "warehouse")
    with full_disk(spark):
        outcome = command(*arguments(stage, logs[1], warehouse))
    assert outcome.status == 1 and "File too large" in outcome.err, outcome.err
    assert_unharmed(night, stage, logs[1], warehouse)


def test_failed_commit(night, logs, environment, tmp_path):
    warehouse = shutil.copytree(night / "publish", tmp_path / "warehouse")
    job = [BIN / "recsys-spark", *arguments("publish", logs[1], warehouse)]
    failed = subprocess.run(
        job,
        env=environment | {"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024)),
        capture_output=True,
        text=True,
    )
    assert failed.returncode == 1 and "File too large" in failed.stderr, failed.stderr
    assert_unharmed(night, "publish", logs[1], warehouse)
