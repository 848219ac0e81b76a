"""Delta tables that mirror the published run. The commit record is the truth; `mirror` brings them in line with it."""

from collections.abc import Mapping

from delta.tables import DeltaTable
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.errors import InputError
from recsys_spark.inputs.columnar import has_delta
from recsys_spark.session import delta_properties, sql_properties
from recsys_spark.storage import tables
from recsys_spark.storage.files import file_system, spark_path
from recsys_spark.warehouse.batches import is_forgotten
from recsys_spark.warehouse.records import State
from recsys_spark.warehouse.store import Warehouse

_OWNER = "recsys-spark.warehouse"


def refuse_foreign(spark: SparkSession, targets: Mapping[str, str], state: State) -> None:
    for target in targets.values():
        _our_table(spark, target, state)


def mirror(spark: SparkSession, warehouse: Warehouse) -> None:
    """Copy the published run to each target, again if another run was published meanwhile."""
    mirrored = None
    while (run := (state := warehouse.state()).find(state.published)) and run.lists != mirrored:
        for name, target in state.delta.items():
            frame = tables.read_frame(spark, warehouse.table(run.lists, name))
            with sql_properties(spark, {"spark.databricks.delta.commitInfo.userMetadata": run.id}):
                _overwrite(frame, target, state)
        mirrored = run.lists


def purge(spark: SparkSession, state: State) -> None:
    """Delete forgotten users from every table we have written lists to, and its earlier versions with them."""
    for target in filter(None, [state.delta.get("recommendations"), *state.former_delta]):
        if table := _our_table(spark, target, state):
            if target in state.former_delta:
                table.delete(is_forgotten(F.col("user"), state))
            with sql_properties(spark, {"spark.databricks.delta.retentionDurationCheck.enabled": "false"}):
                table.vacuum(0)


def _overwrite(frame: DataFrame, target: str, state: State) -> None:
    # Delta's log would otherwise keep each file's smallest and largest user id, out of the reach of `forget`.
    without_statistics = {"delta.dataSkippingNumIndexedCols": "0"}
    name = target.removeprefix("table:")
    if _our_table(frame.sparkSession, target, state):
        writer = frame.write.format("delta").mode("overwrite").option("overwriteSchema", "true")
        writer.save(spark_path(target)) if name == target else writer.insertInto(name, overwrite=True)
        return
    creator = frame.writeTo("delta.`{}`".format(spark_path(target).replace("`", "``")) if name == target else name)
    for key, setting in {_OWNER: state.id, **without_statistics}.items():
        creator = creator.tableProperty(key, setting)
    creator.using("delta").create()


def _our_table(spark: SparkSession, target: str, state: State) -> DeltaTable | None:
    """None if there is nothing at `target` yet."""
    if not has_delta(spark):
        needed = " ".join(
            f"--conf {key}={setting}" for key, setting in delta_properties().items() if "databricks" not in key
        )
        raise InputError(f"Publishing to Delta needs these arguments to spark-submit: {needed}")
    name = target.removeprefix("table:")
    if name != target:
        if not spark.catalog.tableExists(name):
            return None
        is_delta = ("Provider", "delta") in {
            tuple(row[:2]) for row in spark.sql("DESCRIBE EXTENDED IDENTIFIER(:name)", {"name": name}).collect()
        }
        table = DeltaTable.forName(spark, name) if is_delta else None
    elif DeltaTable.isDeltaTable(spark, spark_path(target)):
        table = DeltaTable.forPath(spark, spark_path(target))
    elif _holds_only_a_failed_write(target):
        return None
    else:
        table = None
    if table is None or table.detail().collect()[0]["properties"].get(_OWNER) != state.id:
        raise InputError(
            f"{name} was not created by this warehouse, so it will not be overwritten. Publish to another."
        )
    return table


def _holds_only_a_failed_write(path: str) -> bool:
    """Nothing at all, or what a first write leaves when it is killed: an empty `_delta_log` beside data files."""
    files = file_system(path)
    return not files.exists(path) or not files.walk(path) or "_delta_log" in files.names(path)
