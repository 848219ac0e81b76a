"""An S3-compatible server and HDFS on loopback, as the integration tests start them.

Each yields a warehouse's URL and the settings that reach it. They share the machine's cores with the run.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

sys.path.append(str(Path(__file__).parents[1]))

from tests.integration import hdfs as mini_hdfs
from tests.integration.processes import free_port, is_listening, running, wait_until
from tests.integration.remote import remote_driver
from tests.integration.tools import HADOOP_AWS, HERE, fetch_package, pinned_environment


@contextmanager
def s3(folder: Path) -> Iterator[tuple[str, list[str]]]:
    port, jars = free_port(), fetch_package(HADOOP_AWS)
    with running(pinned_environment("moto") / "python", HERE / "s3_server.py", port, log=folder / "s3.log") as server:
        wait_until(lambda: is_listening(port), server, pause=0.1)
        build_opener(ProxyHandler({})).open(Request(f"http://127.0.0.1:{port}/shop", method="PUT")).close()
        options = {
            "endpoint": f"http://127.0.0.1:{port}",
            "endpoint.region": "us-east-1",
            "path.style.access": "true",
            "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
            "access.key": "bench",
            "secret.key": "bench",
        }
        settings = [f"spark.hadoop.fs.s3a.{key}={value}" for key, value in options.items()]
        yield "s3a://shop", [*settings, *(f"spark.{side}.extraClassPath={jars}/*" for side in ("driver", "executor"))]


@contextmanager
def hdfs(folder: Path) -> Iterator[tuple[str, list[str]]]:
    with remote_driver(folder, None) as server:
        yield server.call(mini_hdfs.starter(folder / "hdfs")), []
