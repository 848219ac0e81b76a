"""What a job needs around it: the session, a memory budget and somewhere to put things."""

import uuid
from pathlib import Path

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from recsys_spark.engine.settings import EngineSettings
from recsys_spark.engine.shipping import Shipment
from recsys_spark.session import machine_memory
from recsys_spark.storage import tables
from recsys_spark.storage.files import file_system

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
        self._shipped: list[Shipment] = []

    def temp_table(self) -> str:
        return f"{self.temp_folder}/{uuid.uuid4().hex}"

    def share(self, table: pa.Table) -> DataFrame:
        """A table of the driver's as a DataFrame. Going through a file keeps large ones out of the query plan."""
        path = self.temp_table()
        tables.write_arrow(table, path)
        return tables.read_frame(self.spark, path)

    def ship(self, shipment: Shipment) -> Shipment:
        """Make a finished shipment available to tasks."""
        if self.is_local:
            self._shipped.append(shipment)
            return shipment
        for file in shipment.files.values():
            self.spark.sparkContext.addFile(Path(file).as_uri())
        return Shipment(shipment.files, through_spark=True)

    def release(self, *shipments: Shipment) -> None:
        """Free the disk early. Files sent through Spark must stay: every new executor fetches them."""
        for shipment in shipments:
            if shipment in self._shipped:
                self._shipped.remove(shipment)
                shipment.delete()

    def close(self) -> None:
        self.release(*self._shipped)
        file_system(self.temp_folder).delete(self.temp_folder)


def runs_locally(spark: SparkSession) -> bool:
    """Whether tasks run on the driver's machine, and so see its disk."""
    master = str(spark.sparkContext.master)
    return master == "local" or master.startswith("local[")
