"""Delta tables that mirror the published run. The commit record is the truth; `mirror` brings them in line with it.

A target is a located path, or `table:` and a name.
"""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from delta.tables import DeltaTable
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.errors import InputError
from recsys_spark.inputs.formats.columnar import has_delta
from recsys_spark.spark.frames import read_frame
from recsys_spark.spark.session import current_session, delta_properties, is_submitted, request_delta, sql_properties
from recsys_spark.storage.files import file_system, locate, spark_path
from recsys_spark.warehouse.erased import MATCH, Erased
from recsys_spark.warehouse.records import State
from recsys_spark.warehouse.store import Warehouse

_OWNER = "recsys-spark.warehouse"
# Statistics would put user ids in the log, and deletion vectors leave rows in place: both out of `forget`'s reach.
_ERASABLE = {"delta.dataSkippingNumIndexedCols": "0", "delta.enableDeletionVectors": "false"}


def prepare() -> None:
    request_delta()
    _require_delta(current_session())


def _require_delta(spark: SparkSession) -> None:
    if has_delta(spark):
        return
    if is_submitted():
        needed = (f"--conf {key}={setting}" for key, setting in delta_properties().items() if "databricks" not in key)
        raise InputError(f"Publishing to Delta needs these arguments to spark-submit: {' '.join(needed)}")
    raise InputError(
        "This warehouse publishes to Delta, and Spark was started before that was known. "
        "Run this again with the publish.delta setting, in --config or --set."
    )


def refuse_foreign(spark: SparkSession, targets: Mapping[str, str], state: State) -> None:
    for target in targets.values():
        _our_table(spark, target, state)


def mirror(warehouse: Warehouse) -> None:
    """Copy the published run to each target, again if another run was published meanwhile."""
    spark, mirrored = current_session(), None
    while (run := (state := warehouse.state()).find(state.published)) and run.lists != mirrored:
        for name, target in state.delta.items():
            frame = read_frame(spark, warehouse.table(run.lists, name))
            if not _our_table(spark, target, state):
                _create(frame, target, state)
            writer = frame.write.format("delta").mode("overwrite").options(overwriteSchema="true", userMetadata=run.id)
            if table_name := _name_of(target):
                writer.saveAsTable(table_name)
            else:
                writer.save(spark_path(target))
            _remove_old_versions(spark, target, state, run.settings["publish"]["keep_runs"])
        mirrored = run.lists


def purge(warehouse: Warehouse) -> None:
    """Delete forgotten users from every table we have written lists to, and its earlier versions with them."""
    spark, state = current_session(), warehouse.state()
    at_once = {
        "spark.databricks.delta.retentionDurationCheck.enabled": "false",
        # Listing one folder would otherwise take 10,000 tasks.
        "spark.sql.sources.parallelPartitionDiscovery.parallelism": "4",
    }
    for target in filter(None, [state.delta.get("recommendations"), *state.former_delta]):
        if table := _our_table(spark, target, state):
            # These are commits too, and readers learn the run from the latest one.
            run_id = table.history(1).collect()[0]["userMetadata"] or ""
            with sql_properties(spark, at_once | {"spark.databricks.delta.commitInfo.userMetadata": run_id}):
                if target in state.former_delta:
                    users = Erased.of(spark, warehouse, state).matched(table.toDF().select("user").distinct(), "user")
                    # A merge, because Delta writes the condition of a delete, ids and all, into its log.
                    erased = users.where(F.col(MATCH).isNotNull()).select(F.col("user").alias("erased"))
                    table.merge(erased, "user = erased").whenMatchedDelete().execute()
                table.vacuum(0)


def _remove_old_versions(spark: SparkSession, target: str, state: State, keep: int) -> None:
    """Each night writes the whole table again. Delta's own vacuum counts in hours, and this counts in writes.

    A file that is older than the commit before the kept ones belongs to none of them, nor to a write in progress.
    """
    table = _our_table(spark, target, state)
    assert table
    writes = table.history().where(F.col("operationMetrics.numOutputRows").isNotNull()).orderBy(F.desc("version"))
    times = writes.select(F.unix_millis("timestamp")).take(keep + 1)
    if len(times) <= keep:
        return
    folder = locate(unquote(table.detail().collect()[0]["location"]))
    current, files = {path.rpartition("/")[2] for path in table.toDF().inputFiles()}, file_system(folder)
    for info in files.walk(folder):
        parent, _, name = info.path.rpartition("/")
        is_data = parent == files.qualified(folder) and re.fullmatch(r"\.?part-.*\.parquet(\.crc)?", name)
        if (
            is_data
            and name.strip(".").removesuffix(".crc") not in current
            and info.modified_ns <= (times[keep][0] + 1) * 10**6
        ):
            files.delete(info.path)


def _name_of(target: str) -> str | None:
    return target.removeprefix("table:") if target.startswith("table:") else None


def _create(like: DataFrame, target: str, state: State) -> None:
    """Empty, so that a killed job never leaves data files that no commit marks as ours."""
    name = _name_of(target) or "delta.`{}`".format(spark_path(target).replace("`", "``"))
    properties = ", ".join(f"'{key}' = '{setting}'" for key, setting in {_OWNER: state.id, **_ERASABLE}.items())
    like.sparkSession.sql(f"CREATE TABLE {name} ({like.schema.toDDL()}) USING delta TBLPROPERTIES ({properties})")


def _our_table(spark: SparkSession, target: str, state: State) -> DeltaTable | None:
    """None if there is nothing at `target` yet."""
    _require_delta(spark)
    name = _name_of(target)
    if name and spark.catalog.tableExists(name):
        # Delta's parser does not bind parameters in names. `tableExists` has refused anything but a name.
        described = spark.sql(f"DESCRIBE EXTENDED {name}").collect()
        is_delta = any(tuple(row[:2]) == ("Provider", "delta") for row in described)
        return _owned(DeltaTable.forName(spark, name) if is_delta else None, name, state)
    path = _default_path(spark, name) if name else target
    if path is None:
        return None
    if not DeltaTable.isDeltaTable(spark, spark_path(path)):
        return None if _is_vacant(path) else _owned(None, path, state)
    table = _owned(DeltaTable.forPath(spark, spark_path(path)), path, state)
    if name:
        # The name was lost: Spark's default catalog ends with its process, and a job can die before it registers one.
        spark.catalog.createTable(name, spark_path(path), "delta")
    return table


def _owned(table: DeltaTable | None, where: str, state: State) -> DeltaTable:
    if table is None or table.detail().collect()[0]["properties"].get(_OWNER) != state.id:
        raise InputError(
            f"{where} was not created by this warehouse, so it will not be overwritten. Publish to another."
        )
    return table


def _default_path(spark: Any, name: str) -> str | None:
    """Where Spark's own catalog would put a new table. None for other catalogs, which choose for themselves."""
    internals = spark._jsparkSession.sessionState()
    parts = spark._jvm.scala.jdk.javaapi.CollectionConverters.asJava(
        internals.sqlParser().parseMultipartIdentifier(name)
    )
    *catalog, database, table = [spark.catalog.currentDatabase(), *parts][-max(len(parts), 2) :]
    if (catalog or [spark.catalog.currentCatalog()]) != ["spark_catalog"]:
        return None
    if not spark.catalog.databaseExists(database):
        raise InputError(f"There is no database {database} to create the table {name} in.")
    return locate(f"{spark.catalog.getDatabase(database).locationUri}/{table.lower()}")


def _is_vacant(path: str) -> bool:
    """Nothing at all, or only the drafts of a first commit that never landed."""
    files = file_system(path)
    return not files.exists(path) or all("/_delta_log/." in info.path for info in files.walk(path))
