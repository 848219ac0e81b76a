"""Who moves the bytes. This is the engine's one fork: the tasks themselves are the same either way.

Tasks are fastest when they read and write a store themselves. But only the JVM knows all of Hadoop's file systems and
credentials, so where a trial fails it brings each task whole files, and stores the rows that come back.
"""

from __future__ import annotations

import logging
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from recsys_spark.spark import host_cache
from recsys_spark.storage import stores
from recsys_spark.storage.files import file_system, spark_pattern
from recsys_spark.storage.stores import S3, Hdfs, Store
from recsys_spark.storage.tables import RowGroup

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from recsys_spark.spark.workspace import Workspace

RELAY_PROPERTIES = {
    # A file is one row, and Spark would gather thousands of them.
    "spark.sql.execution.arrow.maxRecordsPerBatch": "1",
    # One reader for a task's files, since each reader keeps its buffers until the task ends.
    "spark.sql.files.maxPartitionBytes": str(1 << 50),
    "spark.sql.files.minPartitionNum": "1",
    # From 4.1 on, Spark would make one partition of a union of single partitions.
    "spark.sql.unionOutputPartitioning": "false",
}
# With any of these, what Arrow wrote or the way it went would not be what the site has asked for.
_S3_NEEDS_HADOOP = (
    *("encryption.", "server-side-encryption", "acl.", "create.storage.class", "create.header.", "accesspoint.arn"),
    *("assumed.role.arn", "delegation.token.binding", "security.credential.", "proxy.", "signing-algorithm"),
)
_PLAIN_CREDENTIALS = ("Simple", "Temporary", "EnvironmentVariable", "IAMInstance", "Default", "WebIdentity")
_MOST_RELAYED_TASKS = 256
_TASKS_PER_DELIVERY = 8
_LARGEST_DELIVERY = 256 << 20
_TRIAL_BYTES = 1024
_tried: dict[tuple[str, Store, bool], bool] = {}
logger = logging.getLogger(__name__)


def connect(workspace: Workspace, file: str | None = None) -> None:
    """Let the driver and the tasks reach the workspace's store without the JVM, or read that of `file`, if they can."""
    root = stores.root_of(file or workspace.temp_folder)
    if not root or (file and root == stores.root_of(workspace.temp_folder)):
        return
    store = _like_hadoops(file or workspace.temp_folder) if workspace.may_bypass_jvm else None
    if store and (key := (root, store, file is None)) not in _tried:
        try:
            _tried[key] = _can_read(workspace, store, file) if file else _can_write(workspace, store)
        except Exception as error:
            logger.debug("Tasks cannot reach %s themselves: %s", root, error)
            _tried[key] = False
    if store and _tried[key]:
        stores.reachable[root] = store
    else:
        stores.reachable.pop(root, None)


def task_frame(
    workspace: Workspace, own_files: Sequence[Sequence[str]], shared_files: Sequence[str]
) -> tuple[DataFrame, int]:
    """A frame that starts a task for each of `own_files`, for `receive` to read; and its number of partitions."""
    spark, tasks = workspace.spark, len(own_files)
    if not is_relayed([*shared_files, *(file for files in own_files for file in files)]):
        return workspace.numbers(tasks), max(tasks, 1)
    # Each partition gets a copy of all that is shared, so it must have enough work to repay that.
    most = max(workspace.cores, min(tasks // _TASKS_PER_DELIVERY if shared_files else tasks, _MOST_RELAYED_TASKS))
    count, partitions = min(tasks, most), []
    for part in range(count):
        # Neighbours share their own files. Those that have none are better mixed, which evens their work out.
        numbers = (
            range(tasks * part // count, tasks * (part + 1) // count) if any(own_files) else range(part, tasks, count)
        )
        files = dict.fromkeys([*shared_files, *(file for number in numbers for file in own_files[number])])
        starts = spark.range(numbers.start, numbers.stop, numbers.step, numPartitions=1)
        partitions.append(_after_files(spark, [file for file in files if is_relayed([file])], starts))
    return _union(partitions), len(partitions)


def is_relayed(files: Sequence[str]) -> bool:
    return not all(map(stores.store_of, files))


def is_too_large(groups: Sequence[RowGroup]) -> bool:
    """Whether the JVM would have to hold a file of these that is far larger than the ones we write today."""
    sizes = Counter[str]()
    for group in groups:
        sizes[group.file] += group.size
    return is_relayed([file for file, size in sizes.items() if size > _LARGEST_DELIVERY])


def receive(batches: Iterator[pa.RecordBatch]) -> list[int]:
    """The numbers of a partition's tasks. Their files can then be opened, until `discard`."""
    numbers = []
    for batch in batches:
        for row, number in enumerate(batch["id"].to_pylist()):
            if number is not None:
                numbers.append(number)
                continue
            copy = host_cache.entry("") / uuid.uuid4().hex
            stores.delivered[stores.below_root(batch["path"][row].as_py())] = copy
            copy.write_bytes(batch["content"][row].as_buffer())
    return numbers


def discard() -> None:
    while stores.delivered:
        stores.delivered.popitem()[1].unlink(missing_ok=True)


def _after_files(spark: SparkSession, files: list[str], starts: DataFrame) -> DataFrame:
    rows = starts.selectExpr("id", "string(null) AS path", "binary(null) AS content")
    if files:
        contents = spark.read.format("binaryFile").load(list(map(spark_pattern, files)))
        rows = contents.selectExpr("bigint(null) AS id", "path", "content").union(rows)
    return rows.coalesce(1)


def _union(frames: Sequence[DataFrame]) -> DataFrame:
    """By halves, since Spark analyses the whole plan again at each step."""
    half = len(frames) // 2
    return _union(frames[:half]).union(_union(frames[half:])) if half else frames[0]


def _like_hadoops(path: str) -> Store | None:
    """A store that is set up as Hadoop's own client is."""
    kind, url, properties = file_system(path).describe()
    makers: dict[str, Callable[[str, Mapping[str, str]], Store | None]] = {
        "S3AFileSystem": _s3,
        "DistributedFileSystem": _hdfs,
    }
    return makers[kind](url, properties) if kind in makers else None


def _s3(url: str, properties: Mapping[str, str]) -> Store | None:
    given = {key.removeprefix("fs.s3a."): text.strip() for key, text in properties.items() if text.strip()}
    providers = [name.strip().rpartition(".")[2] for name in given.get("aws.credentials.provider", "").split(",")]
    if any(key.startswith((*_S3_NEEDS_HADOOP, "hadoop.security.credential.provider.path")) for key in given):
        return None
    if not all(name.startswith(_PLAIN_CREDENTIALS) for name in providers if name):
        return None
    endpoint = given.get("endpoint")
    options = {
        "access_key": given.get("access.key"),
        "secret_key": given.get("secret.key"),
        "session_token": given.get("session.token"),
        "region": given.get("endpoint.region", "us-east-1" if endpoint else None),
        "endpoint_override": endpoint,
        "scheme": "http" if given.get("connection.ssl.enabled") == "false" else None,
        "force_virtual_addressing": bool(endpoint) and given.get("path.style.access") != "true",
    }
    return S3(tuple((key, value) for key, value in options.items() if value))


def _hdfs(url: str, properties: Mapping[str, str]) -> Store | None:
    if properties.get("fs.permissions.umask-mode", "022") != "022":
        return None
    wanted = ("dfs.", "hadoop.security.authentication", "hadoop.rpc.protection")
    return Hdfs(url, tuple(sorted((key, text) for key, text in properties.items() if key.startswith(wanted))))


def _can_read(workspace: Workspace, store: Store, file: str) -> bool:
    def start() -> bytes:
        with store.open(file) as stream:
            return stream.read(_TRIAL_BYTES)

    with file_system(file).open(file) as stream:
        return _in_a_task(workspace, start) == start() == stream.read(_TRIAL_BYTES)


def _can_write(workspace: Workspace, store: Store) -> bool:
    """Whether a task, and then the driver, can pass on what the JVM has written, and the JVM can read it back."""
    folder, token = workspace.temp_table(), uuid.uuid4().bytes
    files, first, second, third = file_system(folder), *(f"{folder}/part-{n}.arrow" for n in range(3))

    def copy() -> bytes:
        with store.open(first) as source, store.create(second) as target:
            target.write(source.read())
        return token

    files.write(first, token)
    try:
        _in_a_task(workspace, copy)
        store.move(second, third)
        return files.read(third) == token
    finally:
        files.delete(folder)


def _in_a_task(workspace: Workspace, work: Callable[[], bytes]) -> bytes:
    """An error is returned, since Spark would try the task again and hold the failures against the executor."""

    def run(_: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        try:
            yield pa.record_batch({"result": [work()], "error": [""]})
        except Exception as error:
            yield pa.record_batch({"result": [b""], "error": [repr(error)]})

    result, error = (
        workspace.spark.range(1, numPartitions=1).mapInArrow(run, "result binary, error string").collect()[0]
    )
    if error:
        raise OSError(error)
    return bytes(result)
