"""Bringing a warehouse of format 1 up to date, in one commit. Its runs and models need no change."""

import json
from collections import defaultdict

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.inputs.columns import OPTIONAL_ROLES
from recsys_spark.inputs.memory import Memory
from recsys_spark.inputs.parsing.rows import without_stray_text
from recsys_spark.inputs.settings import InputSettings
from recsys_spark.spark.frames import read_frame
from recsys_spark.storage.version import FORMAT
from recsys_spark.warehouse.batches import settle_id_types
from recsys_spark.warehouse.erased import INTEGER, TEXT
from recsys_spark.warehouse.forget import erase_everywhere
from recsys_spark.warehouse.ledger import Content, Seen, path_key
from recsys_spark.warehouse.records import Batch, State
from recsys_spark.warehouse.revision import Revision, revise
from recsys_spark.warehouse.store import Warehouse


def migrate(spark: SparkSession, warehouse: Warehouse) -> None:
    """Whatever reads or changes the stored rows calls this first."""
    if warehouse.state().format < FORMAT:
        revise(spark, warehouse, _from_format_1)


def _from_format_1(revision: Revision) -> None:
    state, ledger, warehouse = revision.base, revision.ledger, revision.warehouse
    if state.format == FORMAT:
        return
    old = json.loads(warehouse.files.read(warehouse.at(str(state.ledger), "ledger.json")))
    settings = InputSettings(**state.runs[-1].settings["input"]) if state.runs else InputSettings()
    record = warehouse.record()
    usable = [
        batch
        for batch, stored in zip(state.batches, record["batches"], strict=True)
        if batch.rows > sum(stored["rejected"].values())
    ]
    filled = [set(stored["filled"]) for stored in record["batches"] if stored["rows"]]
    columns: dict[str, list[str]] = {role: [name] for role, name in old["columns"].items()}
    for role, name in (entry for run in state.runs for entry in run.columns.items()):
        if name not in columns.setdefault(role, []):
            columns[role].append(name)
    ledger.memory = Memory(
        columns=columns,
        optional=[role for role in OPTIONAL_ROLES if role in columns and not all(role in own for own in filled)],
        id_types=settle_id_types(usable, settings, {}),
        date_order=old["date_order"],
    )

    keys = {seen["digest"]: path_key(path, state) for path, seen in old["seen"].items()}
    ledger.seen = {path_key(path, state): Seen(path=path, **seen) for path, seen in old["seen"].items()}
    ledger.withdrawn, ledger.has_packed_digests = dict.fromkeys(old["withdrawn"]), True
    # Format 1 numbered the sources of each batch from 0.
    first_number = {}
    for batch in state.batches:
        first_number[batch.path] = ledger.next_number
        for digest, held in old["held"].items():
            if held["batch"] == batch.path:
                number, origin = first_number[batch.path] + held["number"], keys.get(digest, "")
                ledger.contents[digest] = Content(
                    number=number, origin=origin, reading=held["reading"], files={origin: digest}
                )
                ledger.next_number = max(ledger.next_number, number + 1)

    if state.forgotten:
        revision.erase(
            dict.fromkeys(state.forgotten, TEXT if ledger.memory.id_types.get("user") == "string" else INTEGER)
        )
    alike, revision.batches = defaultdict(list), []
    for batch in state.batches:
        alike[batch.user_type, batch.item_type].append(batch)
    for batches in alike.values():
        rows = _renumbered(revision, batches, first_number).withColumn("refunded", F.lit(None).cast("double"))
        revision.store(without_stray_text(rows), revision.batches, sum(batch.rows for batch in batches))

    def finish(latest: State) -> None:
        latest.format, latest.forgotten = FORMAT, []

    if state.forgotten:
        # Format 1 missed some spellings of an id, and ids in paths.
        erase_everywhere(revision, also=finish)
    else:
        revision.commit(finish)


def _renumbered(revision: Revision, batches: list[Batch], first_number: dict[str, int]) -> DataFrame:
    spark, paths = revision.spark, [revision.warehouse.at(batch.path) for batch in batches]
    rows = read_frame(spark, *paths)
    firsts = " ".join(f"{batch.path.rpartition('/')[2]}={first_number[batch.path]}" for batch in batches)
    folder = F.substring_index(F.substring_index(F.input_file_name(), "/", -2), "/", 1)
    return rows.withColumn(
        "source", F.col("source") + F.str_to_map(F.lit(firsts), F.lit(" "), F.lit("="))[folder].cast("int")
    )
