import os
import tempfile

import pyarrow.parquet as pq
import pytest

from tests.helpers import random_log
from tests.integration.tools import BIN, BUILD, IVY_SETTINGS


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    """For processes that start their own Spark: small, on loopback, and with no way to fetch a jar."""
    conf = tmp_path_factory.mktemp("conf")
    (conf / "ivysettings.xml").write_text(IVY_SETTINGS)
    properties = {
        "spark.jars.ivy": BUILD / "ivy",
        "spark.jars.ivySettings": conf / "ivysettings.xml",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": 2,
        "spark.databricks.delta.snapshotPartitions": 1,
    }
    (conf / "spark-defaults.conf").write_text("".join(f"{key} {value}\n" for key, value in properties.items()))
    inherited = {
        key: value for key, value in os.environ.items() if not key.startswith(("PYSPARK", "SPARK", "PYTHON", "AWS_"))
    }
    # Killed JVMs leave their temporary files behind.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        yield inherited | {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "SPARK_CONF_DIR": str(conf),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "TMPDIR": temporary,
            # Tiny inputs never repay the optimising compiler.
            "JAVA_TOOL_OPTIONS": f"-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -Djava.io.tmpdir={temporary}",
        }


@pytest.fixture(scope="session")
def logs(tmp_path_factory):
    """Two logs of the same users, whose lists differ."""
    paths = [tmp_path_factory.mktemp("log") / f"day-{seed}.parquet" for seed in (1, 2)]
    for seed, path in enumerate(paths):
        pq.write_table(random_log(seed=seed), path)
    return paths
