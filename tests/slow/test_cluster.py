"""A standalone cluster on loopback, running what `make dist` builds, gives the lists of local mode."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pyarrow.parquet as pq
import pytest

from tests.helpers import read_rows, run
from tests.slow.processes import free_port, running, wait_until
from tests.slow.remote import remote_driver
from tests.slow.tools import BIN, ROOT, call

pytestmark = pytest.mark.slow

# Unlike the project's own environment, this one has no link to the checkout.
DRIVER_PYTHON = ROOT / "build" / "environment" / "bin" / "python"


class Cluster:
    def __init__(self, url, folder, workers):
        self.url, self.folder, self.workers = url, folder, workers

    def submit(self, *arguments):
        """Tasks are spread at once, so that even tiny stages use both executors."""
        properties = {
            "spark.pyspark.driver.python": DRIVER_PYTHON,
            "spark.driver.host": "127.0.0.1",
            "spark.locality.wait": 0,
            "spark.scheduler.minRegisteredResourcesRatio": 1,
            "spark.cores.max": 2,
        }
        options = [part for key, value in properties.items() for part in ("--conf", f"{key}={value}")]
        return [BIN / "spark-submit", "--master", self.url, *options, *arguments]

    def kill_busy_executor(self):
        """Whether one was killed. It is frozen first, so that its task cannot end between the look and the kill."""
        for executor in (child for worker in self.workers for child in psutil.Process(worker.pid).children()):
            if _is_busy(executor):
                executor.suspend()
                wait_until(lambda executor=executor: executor.status() == psutil.STATUS_STOPPED)
                if _is_busy(executor):
                    executor.kill()
                    return True
                executor.resume()
        return False


def _is_busy(executor):
    try:
        with open(f"{executor.cwd()}/stderr") as file:
            log = file.read()
    except (psutil.Error, OSError):
        return False
    return log.count("Executor: Running task") > len(re.findall("Executor: (Finished task|Executor .*killed)", log))


@pytest.fixture(scope="module")
def cluster(environment, tmp_path_factory):
    call("make", "dist", cwd=ROOT)
    folder, port = tmp_path_factory.mktemp("cluster"), free_port()
    url, log = f"spark://127.0.0.1:{port}", folder / "cluster.log"
    options = {
        "log": log,
        "cwd": folder,
        "env": environment | {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"},
    }
    with ExitStack() as processes:

        def start(daemon, *arguments):
            launch = [BIN / "spark-class", f"org.apache.spark.deploy.{daemon}", "--host", "127.0.0.1"]
            return processes.enter_context(running(*launch, "--webui-port", 0, *arguments, **options))

        master = start("master.Master", "--port", port)
        wait_until(lambda: "New state: ALIVE" in log.read_text(), master, pause=0.1)
        workers = [start("worker.Worker", "-c", 1, "-m", "2g", "-d", folder / name, url) for name in ("one", "two")]
        wait_until(lambda: log.read_text().count("Successfully registered with master") == 2, master, pause=0.1)
        yield Cluster(url, folder, workers)
    # Each executor unpacked its own environment.
    call("rm", "-rf", folder / "one", folder / "two")


def assert_same_as_local(summary, log, folder, **settings):
    local = run(log, folder / "local", **settings).json
    for table, owner in (("recommendations", "user"), ("similar_items", "item")):
        assert read_rows(summary[table], owner) == read_rows(local[table], owner) != []


def run_and_kill_an_executor(cluster, driver, log, warehouse, **settings):
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(driver.run, log, warehouse, **settings)
        # While the model is being written: by then executors hold shuffle output and shipped files.
        wait_until(lambda: outcome.done() or ((warehouse / "models").exists() and cluster.kill_busy_executor()))
        summary = outcome.result().json
    # The second wording is for a task that had only just been launched.
    assert re.search(r"Lost task .*ExecutorLostFailure|being computed, its executor exited", driver.log.read_text())
    return summary


class TestBlock:
    @pytest.fixture(scope="class")
    @staticmethod
    def driver(cluster, environment, tmp_path_factory):
        shipped = ["--archives", f"{ROOT}/dist/environment.tar.gz#environment"]
        launcher = cluster.submit(*shipped, "--conf", "spark.pyspark.python=./environment/bin/python")
        with remote_driver(tmp_path_factory.mktemp("block"), environment, launcher) as remote:
            yield remote

    def test_with_a_killed_executor(self, spark, cluster, driver, logs, tmp_path):
        summary = run_and_kill_an_executor(cluster, driver, logs[0], tmp_path / "cluster")
        assert_same_as_local(summary, logs[0], tmp_path)

    def test_executors_import_the_shipped_package(self, cluster, driver):
        def on_executors():
            from recsys_spark.spark.session import current_session

            return current_session().sparkContext.range(2).map(lambda _: __import__("recsys_spark").__file__).collect()

        assert all(file.startswith(str(cluster.folder)) for file in driver.call(on_executors))

    def test_with_shuffled_counting_and_sharded_scoring(self, spark, driver, logs, tmp_path):
        summary = driver.run(logs[0], tmp_path / "cluster", engine__memory_mb=0.002).json
        # Histories and weights both take 8 bytes an entry, and neither fits the 2 kB.
        assert 8 * min(summary["interactions"], pq.read_table(f"{summary['model']}/weights").num_rows) > 0.002 * 2**20
        assert_same_as_local(summary, logs[0], tmp_path)

    def test_sparse_ease(self, spark, driver, logs, tmp_path):
        summary = driver.run(logs[0], tmp_path / "cluster", model__name="sparse-ease").json
        assert_same_as_local(summary, logs[0], tmp_path, model__name="sparse-ease")


def test_join_with_no_python_on_the_executors_and_one_killed(spark, cluster, environment, logs, tmp_path):
    launcher = cluster.submit("--py-files", ROOT / "dist" / "recsys_spark.zip", "--conf", "spark.pyspark.python=false")
    with remote_driver(tmp_path, environment, launcher) as driver:
        assert "recsys_spark.zip/" in driver.call(lambda: __import__("recsys_spark").__file__)
        summary = run_and_kill_an_executor(cluster, driver, logs[0], tmp_path / "cluster", engine__plan="join")
    assert_same_as_local(summary, logs[0], tmp_path, engine__plan="join")
