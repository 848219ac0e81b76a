"""What a job needs around it: the session, a memory budget and somewhere to put things."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from recsys_spark.spark import host_cache, tasks, transport
from recsys_spark.spark.frames import read_frame
from recsys_spark.spark.session import core_count, machine_memory, runs_locally
from recsys_spark.spark.settings import EngineSettings
from recsys_spark.storage import tables
from recsys_spark.storage.files import file_system, is_local

_CLUSTER_BUDGET = 2048 << 20


class Workspace:
    """`temp_folder` must be readable by the executors. It is deleted on `close`."""

    def __init__(self, spark: SparkSession, settings: EngineSettings, temp_folder: str) -> None:
        self.spark = spark
        self.plan = settings.plan
        self.temp_folder = temp_folder
        self.is_local = runs_locally(spark)
        automatic = machine_memory() // 6 if self.is_local else _CLUSTER_BUDGET
        self.budget = int(settings.memory_mb * 2**20) if settings.memory_mb else automatic
        # Spark itself needs a path with no scheme to be the same folder on every node.
        self.shares_disk = is_local(temp_folder)
        self.has_workers = False
        # The entries of the hosts' caches that are no longer needed. A host deletes them when it next gets a task.
        self.released: list[str] = []
        self._id = uuid.uuid4().hex
        self._numbers: dict[int, DataFrame] = {}
        self._tables: list[str] = []
        self._cached: list[str] = []
        self.may_bypass_jvm = self.plan == "block" and settings.transport == "auto"
        transport.connect(self)

    @property
    def cores(self) -> int:
        """Asked each time, since executors come and go."""
        return core_count(self.spark)

    @property
    def is_relayed(self) -> bool:
        """Whether the JVM reads and writes for the tasks."""
        return transport.is_relayed([self.temp_folder])

    def numbers(self, count: int) -> DataFrame:
        """A partition for each number below `count`. They are kept, since the cluster waits while one is planned."""
        if count not in self._numbers:
            self._numbers[count] = self.spark.range(count, numPartitions=max(count, 1))
        return self._numbers[count]

    def temp_table(self) -> str:
        self._tables.append(f"{self.temp_folder}/{uuid.uuid4().hex}")
        return self._tables[-1]

    def cache_name(self) -> str:
        """A new entry in the cache of each host."""
        self._cached.append(f"{self._id}/{uuid.uuid4().hex}")
        return self._cached[-1]

    def share(self, table: pa.Table) -> DataFrame:
        """A table of the driver's as a DataFrame. Going through a file keeps large ones out of the query plan."""
        path = self.temp_table()
        tables.write_arrow(table, path)
        return read_frame(self.spark, path)

    @contextmanager
    def temporaries(self) -> Iterator[None]:
        """Free the temporary tables and arrays that are made meanwhile. After a failure, that is left to `close`."""
        earlier_tables, earlier_entries = len(self._tables), len(self._cached)
        yield
        for path in self._tables[earlier_tables:]:
            file_system(path).delete(path)
        host_cache.evict(self._cached[earlier_entries:])
        self.released += self._cached[earlier_entries:]
        del self._tables[earlier_tables:], self._cached[earlier_entries:]

    def close(self) -> None:
        host_cache.evict([self._id])
        if self.has_workers and not self.is_local and (self._cached or self.released):
            self.released = [self._id]
            # A session that has failed must not hide the error that says why.
            with suppress(Py4JError, PySparkException, OSError):
                tasks.on_each_core(self, lambda: None)
        file_system(self.temp_folder).delete(self.temp_folder)
