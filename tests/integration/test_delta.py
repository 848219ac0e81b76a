"""Delta as input and as the publishing target."""

import json
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.helpers import command, random_log, read_rows
from tests.integration.delta_reader import delta_rows, last_run_id
from tests.integration.processes import kill_group, running, wait_until
from tests.integration.remote import remote_driver
from tests.integration.tools import BIN, DELTA, ROOT, call, fetch_package
from tests.nights import files_naming

pytestmark = pytest.mark.slow

DELTA_ARGUMENTS = [
    *("--packages", DELTA),
    *("--conf", "spark.sql.extensions=io.delta.sql.DeltaSparkSessionExtension"),
    *("--conf", "spark.sql.catalog.spark_catalog=org.apache.spark.sql.delta.catalog.DeltaCatalog"),
]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    fetch_package(DELTA)
    return tmp_path_factory.mktemp("delta")


@pytest.fixture(scope="module")
def driver(home, environment):
    """Started by plain Python, so the first command of each test must make the product ask for Delta's jars."""
    with remote_driver(home, environment) as remote:
        yield remote


def assert_mirrors(table, summary, name="recommendations", owner="user"):
    assert delta_rows(table, owner) == read_rows(summary[name], owner) != []
    assert last_run_id(table) == summary["run_id"]


def test_input_is_read_again_and_tables_follow_publish_and_rollback(driver, tmp_path):
    source, warehouse, lists, similar = (tmp_path / name for name in ("source", "warehouse", "my lists", "similar"))
    targets = {"publish__delta": lists, "publish__delta_similar": similar}
    write_deltalake(source, random_log(seed=1))
    first = driver.run(source, warehouse, **targets).json
    assert_mirrors(lists, first)
    assert_mirrors(similar, first, "similar_items", "item")

    write_deltalake(source, random_log(seed=2), mode="overwrite")
    assert "input.on_change" in driver.run(source, warehouse, **targets).err
    second = driver.run(source, warehouse, input__on_change="replace", **targets).json
    assert (first["rows_read"], second["rows_read"]) == (len(random_log(seed=1)), len(random_log(seed=2)))
    assert read_rows(second["recommendations"]) != read_rows(first["recommendations"])
    assert_mirrors(lists, second)

    # As if Delta's retention had passed: its own copy of the first run is gone.
    assert DeltaTable(lists).vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False)
    assert driver.command("rollback", "--warehouse", warehouse).json["run_id"] == first["run_id"]
    assert_mirrors(lists, first)
    assert_mirrors(similar, first, "similar_items", "item")


def test_tables_by_name_survive_a_lost_catalog_and_a_new_id_type(driver, home, environment, logs, tmp_path):
    warehouse, folder = tmp_path / "warehouse", home / "spark-warehouse"
    targets = {"publish__delta": "lists", "publish__delta_similar": "default.similar"}
    first = driver.run(logs[0], warehouse, **targets).json
    second = driver.run(logs[0], warehouse, input__user_type="text", **targets).json
    assert_mirrors(folder / "lists", second)
    assert driver.sql("SELECT DISTINCT typeof(user) AS type FROM lists") == [{"type": "string"}]

    # A new process: its catalog is empty, and only the warehouse's record says that Delta is needed.
    call(BIN / "recsys-spark", "rollback", "--warehouse", warehouse, env=environment, cwd=home)
    assert_mirrors(folder / "lists", first)
    assert_mirrors(folder / "similar", first, "similar_items", "item")


def test_a_table_keeps_only_the_files_of_its_last_writes(driver, logs, tmp_path):
    warehouse, lists, sizes = tmp_path / "warehouse", tmp_path / "lists", []
    for _ in range(5):
        summary = driver.run(logs[0], warehouse, "--reuse-model", publish__delta=lists, publish__keep_runs=2).json
        sizes.append(len(list(lists.glob("*.parquet"))))
    assert sizes == [sizes[0], *[2 * sizes[0]] * 4]
    assert_mirrors(lists, summary)
    assert (
        len(DeltaTable(lists, version=DeltaTable(lists).version() - 1).to_pyarrow_table()) == summary["lists"]["rows"]
    )


def test_what_others_made_is_not_overwritten(driver, logs, tmp_path):
    table, folder, unfinished = tmp_path / "table", tmp_path / "folder", tmp_path / "unfinished"
    write_deltalake(table, random_log())
    for path in (folder, unfinished / "_delta_log"):
        path.mkdir(parents=True)
    for path in (folder, unfinished):
        pq.write_table(random_log(), path / "part-0.parquet")
    before = sorted(tmp_path.rglob("*"))

    def assert_refused(target):
        outcome = driver.run(logs[0], tmp_path / "warehouse", publish__delta=target)
        assert outcome.status == 2 and "was not created by this warehouse" in outcome.err, outcome.err

    for target in (table, folder, unfinished):
        assert_refused(target)
    driver.sql(f"CREATE TABLE their_delta USING delta LOCATION '{table}'")
    driver.sql(f"CREATE TABLE their_parquet USING parquet LOCATION '{folder}'")
    for target in ("their_delta", "their_parquet"):
        assert_refused(target)
    assert sorted(tmp_path.rglob("*")) == before


def test_forget_leaves_no_trace_in_present_or_former_tables(driver, tmp_path):
    log, warehouse, former, present = (tmp_path / name for name in ("log.parquet", "warehouse", "former", "present"))
    events = random_log()
    # The greatest id, which file statistics would hold.
    users = ["zz-secret" if user == 7 else f"u{user}" for user in events["user"].to_pylist()]
    pq.write_table(pa.table({"user": users, "item": events["item"]}), log)
    for target in (former, present):
        assert driver.run(log, warehouse, "--reuse-model", publish__delta=target).json["published"]
        assert files_naming(target, "zz-secret")

    assert driver.command("forget", "--warehouse", warehouse, "--user", "zz-secret").json["rows"]
    assert files_naming(former, "zz-secret") == files_naming(present, "zz-secret") == []
    summary = command("status", "--warehouse", warehouse, "--json").json
    assert_mirrors(present, summary)
    assert delta_rows(former) == delta_rows(present)


def test_spark_submit_retries_a_first_write_that_was_killed(driver, environment, logs, tmp_path):
    warehouse, lists, source = tmp_path / "warehouse", tmp_path / "lists", tmp_path / "source"
    write_deltalake(source, random_log())
    run = ["--warehouse", warehouse, "--run-id", "night"]
    assert driver.command("ingest", "--input", source, *run, publish__delta=lists).status == 0
    for stage in ("train", "recommend", "check"):
        assert driver.command(stage, *run).status == 0
    submit, job = [BIN / "spark-submit", "--master", "local[2]"], [ROOT / "jobs" / "publish.py", *run, "--json"]
    options = {"env": environment, "cwd": tmp_path}

    without_jars = subprocess.run([*submit, *job], capture_output=True, text=True, **options)
    assert without_jars.returncode == 2 and f"spark.jars.packages={DELTA}" in without_jars.stdout
    assert command("runs", "--warehouse", warehouse, "--json").json["published"] is None

    with running(*submit, *DELTA_ARGUMENTS, *job, log=tmp_path / "killed.log", **options) as process:
        wait_until(lambda: list(lists.glob("*.parquet")), process)
        kill_group(process)
    assert delta_rows(lists) in ([], read_rows(command("status", *run, "--json").json["recommendations"]))

    assert_mirrors(lists, json.loads(call(*submit, *DELTA_ARGUMENTS, *job, **options).splitlines()[-1]))
