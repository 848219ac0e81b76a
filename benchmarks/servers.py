"""An S3-compatible server and HDFS on loopback.

Each yields a warehouse's URL and the settings that reach it. They share the machine's cores with the run.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from tests.integration import hdfs as mini_hdfs
from tests.integration.processes import free_port, running, wait_until
from tests.integration.remote import remote_driver
from tests.integration.tools import HADOOP_AWS, fetch_package

_SECRET = "only-for-loopback"


@contextmanager
def s3(minio: Path, folder: Path) -> Iterator[tuple[str, list[str]]]:
    """MinIO, since the tests' stand-in reads a whole object for each range of it that is asked for."""
    port, jars = free_port(), fetch_package(HADOOP_AWS)
    (folder / "data" / "shop").mkdir(parents=True)
    own = {"MINIO_ROOT_USER": "bench", "MINIO_ROOT_PASSWORD": _SECRET, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    command = minio, "server", "--address", f"127.0.0.1:{port}", folder / "data"
    with running(*command, log=folder / "s3.log", env=os.environ | own) as server:
        wait_until(lambda: "API:" in (folder / "s3.log").read_text(), server, pause=0.1)
        options = {
            "endpoint": f"http://127.0.0.1:{port}",
            "endpoint.region": "us-east-1",
            "path.style.access": "true",
            "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
            "access.key": "bench",
            "secret.key": _SECRET,
        }
        settings = [f"spark.hadoop.fs.s3a.{key}={value}" for key, value in options.items()]
        yield "s3a://shop", [*settings, *(f"spark.{side}.extraClassPath={jars}/*" for side in ("driver", "executor"))]


@contextmanager
def hdfs(folder: Path) -> Iterator[tuple[str, list[str]]]:
    with remote_driver(folder, None) as server:
        yield server.call(mini_hdfs.starter(folder / "hdfs")), []
