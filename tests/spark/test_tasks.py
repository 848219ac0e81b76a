"""What tasks do for a large table gives what the driver does for a small one, whoever moves the bytes."""

import os
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recsys_spark
from recsys_spark.errors import InputError
from recsys_spark.evaluation.study import Study
from recsys_spark.spark import arrays, host_cache, passes, tasks
from recsys_spark.spark.settings import EngineSettings
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage import tables
from tests.helpers import command, random_log, read_rows, run


@pytest.fixture
def workspace(spark, tmp_path):
    with closing(Workspace(spark, EngineSettings(), str(tmp_path / "temp"))) as workspace:
        yield workspace


@pytest.mark.slow
@pytest.mark.parametrize(("where", "model"), [("disk", "sparse-ease"), ("relayed", "multinomial")])
def test_a_run_is_the_same_with_nothing_left_to_the_driver(spark, tmp_path, remote, monkeypatch, where, model):
    log = random_log(3000, 200)
    log = pa.table({"user": log["user"].cast(pa.string()), "item": log["item"], "country": np.asarray(log["user"]) % 3})
    pq.write_table(log, tmp_path / "log.parquet")
    settings = {"model__name": model, "model__neighbours": 20, "input__segment": "country"}
    expected = run(tmp_path / "log.parquet", tmp_path / "small", **settings).json

    monkeypatch.setattr(passes, "MOST_BYTES_ON_DRIVER", 0)
    monkeypatch.setattr(arrays, "MOST_BYTES_WITH_TASKS", 0)
    found = run(tmp_path / "log.parquet", f"{remote if where == 'relayed' else tmp_path}/large", **settings).json
    assert found["lists"] == expected["lists"]
    for table, owner in (("recommendations", "user"), ("similar_items", "item"), ("popular_items", "segment")):
        assert read_rows(found[table].replace(remote, str(tmp_path)), owner) == read_rows(expected[table], owner) != []


def test_the_results_of_many_tasks_are_merged_before_they_reach_the_driver(workspace):
    driver = os.getpid()

    def merge(parts):
        assert os.getpid() != driver or len(parts) == 1
        return sorted(number for part in parts for number in part)

    scan = tasks.Scan.of_tasks(workspace, range(15), lambda number: iter([number]))
    assert tasks.reduce(workspace, scan, list, merge) == list(range(15))


def test_relayed_files_are_spread_over_the_cores(spark, remote):
    for number in range(4):
        tables.write_arrow(pa.table({"n": [number] * 10_000}), f"{remote}/table", f"part-{number}")
    with closing(Workspace(spark, EngineSettings(), f"{remote}/temp")) as workspace:
        scan = tasks.Scan.of_tables(workspace, [f"{remote}/table"], ["n"])
        found = tasks.collect(workspace, scan, lambda batches: [batch["n"][0].as_py() for batch in batches])
    assert found == [[0, 1], [2, 3]]


def test_bad_input_that_a_task_finds_is_reported_as_such(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(passes, "MOST_BYTES_ON_DRIVER", 0)
    (tmp_path / "log.csv").write_text('user,item\nu1,a\nu2,"b\nu3,c\n')
    outcome = run(tmp_path / "log.csv", tmp_path / "warehouse")
    assert outcome.status == InputError.exit_status and "line 3: a quote opens a cell and never closes" in outcome.err


@pytest.mark.parametrize("kind", [pa.int64(), pa.string()])
def test_a_user_is_found_by_opening_one_file_of_each_table(spark, tmp_path, monkeypatch, kind):
    log = random_log(3000, 50)
    pq.write_table(log.set_column(0, "user", log["user"].cast(kind)), tmp_path / "log.parquet")
    lists = run(tmp_path / "log.parquet", tmp_path / "warehouse").json["recommendations"]
    files, read, scan = tables.part_files(lists), set(), tables.scan_groups
    assert len(files) > 1

    def watched(groups, *others, **options):
        read.update(group.file for group in groups)
        return scan(groups, *others, **options)

    monkeypatch.setattr(tables, "scan_groups", watched)
    for file in files:
        read.clear()
        own = pq.read_table(file).slice(0, 10).to_pydict()
        shown = command("show", "--warehouse", tmp_path / "warehouse", "--user", own["user"][0], "--json").json
        assert [row["item"] for row in shown["recommendations"]] == own["item"]
        assert read & set(files) == {file}


def test_a_step_that_was_cut_short_is_done_again_and_the_others_are_not(tmp_path):
    done, is_killed = [], [True]

    def second():
        if is_killed.pop():
            raise KeyboardInterrupt
        done.append(2)

    steps = [lambda: done.append(1), second]
    with pytest.raises(KeyboardInterrupt):
        host_cache.do_once(tmp_path, "fill", steps)
    is_killed.append(False)
    for _ in range(2):
        host_cache.do_once(tmp_path, "fill", steps)
    assert done == [1, 2]


def test_a_search_frees_each_trials_files(spark, tmp_path, monkeypatch):
    held, try_model = [], Study._try

    def watched(study, *arguments):
        seconds = try_model(study, *arguments)
        files = [*Path(study.workspace.temp_folder).rglob("*.parquet"), *host_cache.folder().rglob("*.npy")]
        held.append(len([file for file in files if "trial=" not in str(file)]))
        return seconds

    monkeypatch.setattr(Study, "_try", watched)
    recsys_spark.tune(random_log(), ["sparse-ease"], trials=3, work_dir=tmp_path)
    assert held == [held[0]] * 3
