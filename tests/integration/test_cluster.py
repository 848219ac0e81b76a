"""A standalone cluster on loopback, running what `make dist` builds, gives the lists of local mode."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from recsys_spark.models.registry import MODELS
from recsys_spark.outputs.registry import OUTPUTS
from tests.helpers import command, run
from tests.integration import hdfs
from tests.integration.processes import free_port, running, wait_until
from tests.integration.remote import remote_driver
from tests.integration.tools import BIN, ROOT, call

pytestmark = pytest.mark.slow

# Unlike the project's own environment, this one has no link to the checkout.
DRIVER_PYTHON = ROOT / "build" / "environment" / "bin" / "python"
# Spark runs a speculative copy only on another host.
HOSTS = {"one": "127.0.0.1", "two": "127.0.0.2"}
PACKED = [
    "--archives",
    f"{ROOT}/dist/environment.tar.gz#environment",
    "--conf",
    "spark.pyspark.python=./environment/bin/python",
]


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
    with ExitStack() as processes:

        def start(daemon, host, *arguments):
            launch = [BIN / "spark-class", f"org.apache.spark.deploy.{daemon}", "--host", host, "--webui-port", 0]
            own = environment | {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false", "SPARK_LOCAL_IP": host}
            return processes.enter_context(running(*launch, *arguments, log=log, cwd=folder, env=own))

        master = start("master.Master", "127.0.0.1", "--port", port)
        wait_until(lambda: "New state: ALIVE" in log.read_text(), master, pause=0.1)
        workers = [
            start("worker.Worker", host, "-c", 1, "-m", "2g", "-d", folder / name, url) for name, host in HOSTS.items()
        ]
        wait_until(lambda: log.read_text().count("Successfully registered with master") == 2, master, pause=0.1)
        yield Cluster(url, folder, workers)
    # Each executor unpacked its own environment.
    call("rm", "-rf", folder / "one", folder / "two")


def assert_same_as_local(driver, summary, log, folder, **settings):
    local = run(log, folder / "local", **settings).json
    assert summary["lists"] == local["lists"] and summary["lists"]["rows"]
    for table in (name for name in OUTPUTS if name in local):
        assert driver.read_rows(summary[table]) == driver.read_rows(local[table]), table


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
        launcher = cluster.submit(*PACKED, "--driver-class-path", hdfs.class_path())
        with remote_driver(tmp_path_factory.mktemp("block"), environment, launcher) as remote:
            remote.leave_nothing_to_the_driver()
            yield remote

    @pytest.fixture(scope="class")
    @staticmethod
    def root(driver, tmp_path_factory):
        return driver.call(hdfs.starter(tmp_path_factory.mktemp("hdfs")))

    def test_with_a_killed_executor(self, spark, cluster, driver, logs, tmp_path):
        summary = run_and_kill_an_executor(cluster, driver, logs[0], tmp_path / "cluster")
        assert_same_as_local(driver, summary, logs[0], tmp_path)

    def test_executors_import_the_shipped_package(self, cluster, driver):
        def on_executors():
            from recsys_spark.spark.session import current_session

            return current_session().sparkContext.range(2).map(lambda _: __import__("recsys_spark").__file__).collect()

        assert all(file.startswith(str(cluster.folder)) for file in driver.call(on_executors))

    @pytest.mark.parametrize("transport", ["auto", "jvm"])
    def test_with_shuffled_counting_and_sharded_scoring(self, spark, driver, root, logs, tmp_path, transport):
        summary = driver.run(
            logs[0], f"{root}/{tmp_path.name}", engine__memory_mb=0.002, engine__transport=transport
        ).json
        assert 4 * summary["interactions"] > 0.002 * 2**20
        assert_same_as_local(driver, summary, logs[0], tmp_path)

    @pytest.mark.parametrize(
        ("name", "transport"),
        [*((name, "auto") for name in MODELS), *((name, "jvm") for name in ("sparse-ease", "user-knn", "hybrid"))],
    )
    def test_each_model_on_hdfs(self, spark, driver, root, shop, tmp_path, name, transport):
        log, settings = shop.folder / "log.parquet", {"model__name": name}
        if MODELS[name].needs_text:
            settings |= {"items__path": shop.folder / "items.parquet", "items__text": "title"}
        if name in ("multinomial", "hybrid"):
            settings |= {"input__basket": "order", "input__segment": "country"}
        summary = driver.run(log, f"{root}/{tmp_path.name}", engine__transport=transport, **settings).json
        assert summary["notes"][0].endswith("by the tasks" if transport == "auto" else "by the JVM, for the tasks")
        assert_same_as_local(driver, summary, log, tmp_path, **settings)

    def test_evaluate_on_hdfs(self, spark, driver, root, shop):
        arguments = "evaluate", "--input", shop.folder / "log.parquet", "--model", "multinomial", "--model", "user-knn"
        found, local = driver.command(*arguments, "--work-dir", f"{root}/work").json, command(*arguments, "--json").json
        assert found["facts"] == local["facts"]
        assert [one["metrics"] for one in found["results"]] == [one["metrics"] for one in local["results"]]

    def test_hosts_keep_nothing_of_a_finished_run(self, driver, root, logs, environment):
        assert driver.run(logs[0], f"{root}/tidy").status == 0
        caches = list(Path(environment["TMPDIR"]).glob("spark-*/executor-*/recsys-spark"))
        assert caches and not [file for cache in caches for file in cache.rglob("*.npy")]


def test_speculative_tasks_change_nothing(spark, cluster, environment, logs, tmp_path):
    eager = {
        "quantile": 0,
        "multiplier": 0,
        "minTaskRuntime": 0,
        "efficiency.enabled": "false",
        "task.duration.threshold": "1ms",
    }
    options = [part for key, value in eager.items() for part in ("--conf", f"spark.speculation.{key}={value}")]
    launcher = cluster.submit(
        *PACKED, "--conf", "spark.speculation=true", *options, "--driver-class-path", hdfs.class_path()
    )
    with remote_driver(tmp_path, environment, launcher) as driver:
        driver.leave_nothing_to_the_driver()
        summary = driver.run(logs[0], driver.call(hdfs.starter(tmp_path / "hdfs")) + "/warehouse").json
        assert len(re.findall(r"Starting task \d+\.1 ", driver.log.read_text())) > 3
        assert_same_as_local(driver, summary, logs[0], tmp_path)


def test_join_with_no_python_on_the_executors_and_one_killed(spark, cluster, environment, logs, tmp_path):
    launcher = cluster.submit("--py-files", ROOT / "dist" / "recsys_spark.zip", "--conf", "spark.pyspark.python=false")
    with remote_driver(tmp_path, environment, launcher) as driver:
        assert "recsys_spark.zip/" in driver.call(lambda: __import__("recsys_spark").__file__)
        summary = run_and_kill_an_executor(cluster, driver, logs[0], tmp_path / "cluster", engine__plan="join")
        assert_same_as_local(driver, summary, logs[0], tmp_path, engine__plan="join")
