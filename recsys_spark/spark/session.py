"""Starting Spark. A local session is sized from the machine; under spark-submit the user's settings stand."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from recsys_spark.errors import InputError, RecsysError
from recsys_spark.storage.scratch import scratch_folder, scratch_path

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_INSTALL_JAVA = "install it with `apt install openjdk-17-jre-headless` or `brew install openjdk@17`, or set JAVA_HOME."
_LIST_PROPERTIES = ("spark.jars.packages", "spark.sql.extensions")
# These are read when the JVM is launched.
_LAUNCH_PROPERTIES = re.compile(r"spark\.(jars\.packages|driver\.(memory|extra\w+|defaultJavaOptions))")
_requested: dict[str, str] = {}
_silent = False
# Called once `current_session` has started Spark.
after_start: list[Callable[[], None]] = []


def request_properties(properties: Mapping[str, str]) -> None:
    """Ask for Spark properties in the session that `current_session` may later start."""
    for key, setting in properties.items():
        earlier = _requested.get(key, "").split(",") if key in _LIST_PROPERTIES else []
        _requested[key] = ",".join(filter(None, dict.fromkeys([*earlier, *setting.split(",")]))) if earlier else setting


def delta_properties() -> dict[str, str]:
    # Not from the package's metadata, which the pyspark that comes with a cluster lacks.
    from pyspark import __version__ as spark_version

    spark_line = ".".join(spark_version.split(".")[:2])
    return {
        "spark.jars.packages": f"io.delta:delta-spark_{spark_line}_2.13:{version('delta-spark')}",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.databricks.delta.snapshotPartitions": "2",
    }


def request_delta() -> None:
    """Under spark-submit it is too late to add a jar, and the user's settings stand."""
    if not is_submitted():
        request_properties(delta_properties())


def silence_jvm() -> None:
    """Keep the log of a JVM that `current_session` starts off the terminal."""
    global _silent
    _silent = True


def is_submitted() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


def current_session() -> SparkSession:
    """The running session, or a new one."""
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

    if SparkContext._active_spark_context is not None:
        return SparkSession.getActiveSession() or SparkSession.builder.getOrCreate()
    try:
        return _new_session()
    finally:
        for callback in after_start:
            callback()


def _new_session() -> SparkSession:
    from pyspark import SparkConf, SparkContext
    from pyspark.sql import SparkSession

    if is_submitted():
        SparkContext._ensure_initialized()
        submitted = dict(SparkConf().getAll())
        _refuse_launch_properties(submitted)
        return SparkSession.builder.config(map=_requested | _own_local_dirs(submitted | _requested)).getOrCreate()
    _require_java()
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    properties = {**_local_properties(), **_requested}
    if properties["spark.master"].startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    with _jvm_output():
        return SparkSession.builder.config(map=properties | _own_local_dirs(properties)).getOrCreate()


@contextmanager
def sql_properties(spark: SparkSession, properties: Mapping[str, str]) -> Iterator[None]:
    """Set SQL properties for a while, and hand the session back as it was."""
    before = {key: spark.conf.get(key, None) for key in properties}
    for key, setting in properties.items():
        spark.conf.set(key, setting)
    try:
        yield
    finally:
        for key, earlier in before.items():
            if earlier is None:
                spark.conf.unset(key)
            else:
                spark.conf.set(key, earlier)


def runs_locally(spark: SparkSession) -> bool:
    """Whether tasks run on the driver's machine, and so see its disk."""
    master = str(spark.conf.get("spark.master", ""))
    return master == "local" or master.startswith("local[")


def core_count(spark: SparkSession) -> int:
    """Spark Connect does not say, and then jobs are sized by their data alone."""
    return spark.sparkContext.defaultParallelism if hasattr(spark, "_sc") else 1


def machine_memory() -> int:
    """Bytes of memory, within the container's limit if there is one."""
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else "max"
    total = psutil.virtual_memory().total
    return min(total, int(text)) if text.isdigit() else total


@contextmanager
def _jvm_output() -> Iterator[None]:
    """A JVM keeps the output it was started with. None of it may go to stdout, which is for results."""
    saved, log = [os.dup(1), os.dup(2)], scratch_path(".log")
    with log.open("wb") as file:
        os.dup2(file.fileno() if _silent else saved[1], 1)
        os.dup2(1, 2)
    try:
        yield
    except Exception as error:
        causes = re.findall(r"^.*(?:Error|Exception).*$", log.read_text(errors="replace"), re.MULTILINE)
        raise RecsysError(f"Spark did not start. {causes[0] if causes else error}") from error
    finally:
        for number, descriptor in enumerate(saved, 1):
            os.dup2(descriptor, number)
            os.close(descriptor)


def _own_local_dirs(properties: Mapping[str, str]) -> dict[str, Any]:
    """Shuffle files hold user ids. A cluster's manager deletes those of a killed job, and in local mode we must."""
    if not properties.get("spark.master", "").startswith("local"):
        return {}
    parents = os.environ.get("SPARK_LOCAL_DIRS") or properties.get("spark.local.dir") or tempfile.gettempdir()
    folders = ",".join(str(scratch_folder(parent)) for parent in parents.split(","))
    if "SPARK_LOCAL_DIRS" in os.environ:
        os.environ["SPARK_LOCAL_DIRS"] = folders
    return {"spark.local.dir": folders}


def _refuse_launch_properties(submitted: Mapping[str, str]) -> None:
    for key, setting in _requested.items():
        if _LAUNCH_PROPERTIES.fullmatch(key) and not set(setting.split(",")) <= set(submitted.get(key, "").split(",")):
            raise InputError(f"{key} cannot apply once spark-submit has started. Give it to spark-submit with --conf.")


def _local_properties() -> dict[str, str]:
    heap_mb = min(max(machine_memory() // 6 >> 20, 1024), 32 * 1024)
    return {
        "spark.master": "local[*]",
        "spark.app.name": "recsys-spark",
        "spark.driver.memory": f"{heap_mb}m",
        "spark.driver.maxResultSize": "0",
        "spark.driver.defaultJavaOptions": "-XX:+UseParallelGC",
        "spark.ui.enabled": "false",
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
    }


def _require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=f"{home}/bin" if home else None)
    if java is None:
        raise InputError(f"Java 17 or later was not found: {_INSTALL_JAVA}")
    release = Path(java).resolve().parents[1] / "release"
    found = re.search(r'JAVA_VERSION="(\d+)', release.read_text()) if release.exists() else None
    if found and int(found[1]) < 17:
        raise InputError(f"Spark needs Java 17 or later, and {java} is older: {_INSTALL_JAVA}")
