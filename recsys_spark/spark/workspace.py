"""What a job needs around it: the session, a memory budget and somewhere to put things."""

import uuid
from pathlib import Path

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from recsys_spark.spark.arrays import MappedArrays
from recsys_spark.spark.session import machine_memory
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
        self.cores = spark.sparkContext.defaultParallelism
        self.is_local = runs_locally(spark)
        automatic = machine_memory() // 6 if self.is_local else _CLUSTER_BUDGET
        self.budget = int(settings.memory_mb * 2**20) if settings.memory_mb else automatic
        # Spark itself needs a path with no scheme to be the same folder on every node.
        self.shares_disk = is_local(temp_folder)
        self.has_workers = False
        self._shipped: list[MappedArrays] = []

    def temp_table(self) -> str:
        return f"{self.temp_folder}/{uuid.uuid4().hex}"

    def share(self, table: pa.Table) -> DataFrame:
        """A table of the driver's as a DataFrame. Going through a file keeps large ones out of the query plan."""
        path = self.temp_table()
        tables.write_arrow(table, path)
        return tables.read_frame(self.spark, path)

    def ship(self, arrays: MappedArrays) -> MappedArrays:
        """Make finished arrays available to tasks. They map those of a disk or a mount in place."""
        if self.is_local or self.shares_disk:
            if not self.is_local:
                arrays.move_to(Path(self.temp_table()))
            self._shipped.append(arrays)
            return arrays
        for file in arrays.files.values():
            self.spark.sparkContext.addFile(Path(file).as_uri())
        return MappedArrays(arrays.files, through_spark=True)

    def release(self, *shipped: MappedArrays) -> None:
        """Free the disk early. Files sent through Spark must stay: every new executor fetches them."""
        for arrays in shipped:
            if arrays in self._shipped:
                self._shipped.remove(arrays)
                arrays.delete()

    def close(self) -> None:
        self.release(*self._shipped)
        file_system(self.temp_folder).delete(self.temp_folder)


def runs_locally(spark: SparkSession) -> bool:
    """Whether tasks run on the driver's machine, and so see its disk."""
    master = str(spark.sparkContext.master)
    return master == "local" or master.startswith("local[")
