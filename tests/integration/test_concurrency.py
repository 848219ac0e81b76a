import json
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from tests.helpers import command, random_log, read_rows

pytestmark = pytest.mark.slow


def test_two_runs_at_once_store_each_row_once(tmp_path):
    log, warehouse = random_log(), tmp_path / "warehouse"
    pq.write_table(log, tmp_path / "log.parquet")
    arguments = ["run", "--input", tmp_path / "log.parquet", "--warehouse", warehouse, "--json"]
    runs = [subprocess.Popen([sys.executable, "-m", "recsys_spark", *arguments], stdout=subprocess.PIPE) for _ in "ab"]
    first, second = (json.loads(run.communicate(timeout=300)[0]) for run in runs)

    assert first["rows_read"] == second["rows_read"] == len(log)
    assert read_rows(first["recommendations"]) == read_rows(second["recommendations"])
    assert len(list((warehouse / "batches").iterdir())) == 1
    assert len(command("runs", "--warehouse", warehouse, "--json").json["runs"]) == 2
    assert command("verify", "--warehouse", warehouse).status == 0
