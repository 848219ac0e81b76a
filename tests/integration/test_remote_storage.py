"""Input and warehouse on S3 (moto) and on HDFS (a name node and a data node), both on loopback."""

import re
import subprocess
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from tests.helpers import Outcome, read_rows, run
from tests.integration import hdfs
from tests.integration.delta_reader import delta_rows
from tests.integration.processes import free_port, is_listening, running, wait_until
from tests.integration.remote import as_options, remote_driver
from tests.integration.tools import BIN, DELTA, HADOOP_AWS, HERE, fetch_package, pinned_environment

pytestmark = pytest.mark.slow

BY_TASKS = "the warehouse is read and written by the tasks"
SECRET = "static-test-secret-4f9c1e"


class Bucket:
    """Plain HTTP, so that what is stored is seen without the product's help."""

    def __init__(self, port, folder):
        self.endpoint, self.log, self.config = f"http://127.0.0.1:{port}", folder / "s3.log", folder / "s3.toml"
        self.config.write_text(f"""
            [spark]
            "jars.packages" = "{HADOOP_AWS}"
            "hadoop.fs.s3a.endpoint" = "{self.endpoint}"
            "hadoop.fs.s3a.endpoint.region" = "us-east-1"
            "hadoop.fs.s3a.path.style.access" = true
            "hadoop.fs.s3a.aws.credentials.provider" = "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider"
            "hadoop.fs.s3a.retry.limit" = 2
            "hadoop.fs.s3a.access.key" = "test"
            "hadoop.fs.s3a.secret.key" = "{SECRET}"
        """)

    def request(self, method, path="", content=None):
        # moto wants a key, and checks no signature.
        key = "AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/s3/aws4_request, SignedHeaders=host, Signature=0"
        headers = {"Authorization": key, "Content-Type": "binary/octet-stream"}
        request = Request(f"{self.endpoint}/shop{path}", content, headers, method=method)
        with build_opener(ProxyHandler({})).open(request) as response:
            return response.read()

    def objects(self, prefix):
        keys = re.findall("<Key>(.*?)</Key>", self.request("GET", f"?prefix={prefix}").decode())
        return {key: self.request("GET", f"/{key}") for key in keys if not key.endswith("/")}

    def download(self, uri, folder):
        prefix = uri.removeprefix("s3a://shop/") + "/"
        for key, content in self.objects(prefix).items():
            target = folder / key.removeprefix(prefix)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
        return folder


@pytest.fixture(scope="module")
def bucket(environment, tmp_path_factory):
    for package in (DELTA, HADOOP_AWS):
        fetch_package(package)
    port, python = free_port(), pinned_environment("moto") / "python"
    bucket = Bucket(port, tmp_path_factory.mktemp("s3"))
    with running(python, HERE / "s3_server.py", port, log=bucket.log, env=environment) as server:
        wait_until(lambda: is_listening(port), server, pause=0.1)
        bucket.request("PUT")
        yield bucket


@pytest.fixture(scope="module")
def expected(spark, logs, tmp_path_factory):
    """Each night's lists, from a warehouse on the local disk."""
    warehouse = tmp_path_factory.mktemp("local")
    return [read_rows(run(log, warehouse).json["recommendations"]) for log in logs]


def race(driver, folder, rounds=10, writers=4):
    """Let writers create one file at the same moment, and check that it holds what the only winner wrote."""

    def contend():
        from concurrent.futures import ThreadPoolExecutor
        from threading import Barrier

        from recsys_spark.storage.files import file_system

        files, start = file_system(folder), Barrier(writers)

        def create(path, content):
            start.wait()
            return files.create(path, content)

        contents, results = [bytes([n]) * 100 for n in range(writers)], []
        with ThreadPoolExecutor(writers) as pool:
            for path in (f"{folder}/{n}" for n in range(rounds)):
                created = list(pool.map(create, [path] * writers, contents))
                results.append((created, [content == files.read(path) for content in contents]))
        return results, files.names(folder)

    results, names = driver.call(contend)
    assert all(sum(created) == 1 and created == stored for created, stored in results), results
    assert len(names) == rounds


def test_s3(bucket, expected, environment, logs, tmp_path):
    environment = environment | {"AWS_EC2_METADATA_DISABLED": "true"}
    warehouse, delta = "s3a://shop/warehouse", {"publish__delta": "s3a://shop/lists"}
    where, outcomes = ["--warehouse", warehouse, "--config", bucket.config], []

    def assert_published(summary, night):
        folder = tmp_path / f"step-{len(outcomes)}"
        assert read_rows(bucket.download(summary["recommendations"], folder / "parquet")) == expected[night]
        assert delta_rows(bucket.download(delta["publish__delta"], folder / "delta")) == expected[night]

    with remote_driver(tmp_path, environment) as driver:

        def command(*arguments, **settings):
            outcomes.append(driver.command(*arguments, *where, **settings))
            return outcomes[-1].json

        driver.leave_nothing_to_the_driver()
        bucket.request("PUT", "/logs/1.parquet", logs[0].read_bytes())
        first = command("run", "--input", "s3a://shop/logs", **delta)
        assert_published(first, 0)
        assert BY_TASKS in first["notes"]
        assert command("status")["run_id"] == first["run_id"]
        assert command("verify")["users"] == 25

        bucket.request("PUT", "/logs/2.parquet", logs[1].read_bytes())
        second = command("run", "--input", "s3a://shop/logs/*.parquet", **delta)
        assert second["notes"][1].startswith("1 of 2 files were new")
        assert_published(second, 1)

        race(driver, "s3a://shop/race")
        # The server, and not a look beforehand, turned the losers away.
        assert re.search(r"PUT /shop/race/.* 412 ", bucket.log.read_text())

    def in_new_process(*arguments):
        job = [BIN / "recsys-spark", *arguments, *where, "--json", "--verbose"]
        done = subprocess.run(job, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=240)
        outcomes.append(Outcome(done.returncode, done.stdout, done.stderr))
        return outcomes[-1]

    unprepared = in_new_process("rollback")
    assert unprepared.status == 2 and "with the publish.delta setting" in unprepared.err
    restored = in_new_process("rollback", *as_options(delta)).json
    assert restored["run_id"] == first["run_id"]
    assert_published(restored, 0)

    assert all(SECRET.encode() not in content for content in bucket.objects("").values())
    assert SECRET not in driver.log.read_text() + "".join(outcome.out + outcome.err for outcome in outcomes)


def test_hdfs(expected, environment, logs, tmp_path):
    log, copy = str(logs[0]), str(tmp_path / "copy")

    def put_log(root):
        from recsys_spark.spark.session import current_session
        from recsys_spark.storage.files import file_system

        with open(log, "rb") as file:
            file_system(root).write(f"{root}/logs/1.parquet", file.read())
        current_session().conf.set("fs.defaultFS", root)

    with remote_driver(tmp_path, environment) as driver:
        root = driver.call(hdfs.starter(tmp_path / "hdfs"))
        driver.call(lambda: put_log(root))
        summary = driver.run(f"{root}/logs", f"{root}/warehouse").json
        lists = summary["recommendations"]
        assert BY_TASKS in summary["notes"]
        driver.sql(f"INSERT OVERWRITE DIRECTORY 'file://{copy}' USING parquet SELECT * FROM parquet.`{lists}`")
        assert read_rows(copy) == expected[0]
        race(driver, f"{root}/race")

        # With no name node in the paths, and the warehouse among the input.
        inside = "hdfs:///logs/warehouse"
        nights = [driver.command("ingest", "--input", "hdfs:///logs", "--warehouse", inside).json for _ in range(2)]
        assert nights[0]["rows_read"] == nights[1]["rows_read"]
        withdrawn = driver.command("withdraw", "--warehouse", inside, "hdfs:///logs/1.parquet").json
        assert withdrawn["rows"] == nights[0]["rows_read"]
