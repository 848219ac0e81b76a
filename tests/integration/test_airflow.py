"""Real Airflow, in its own environment, runs the DAG through spark-submit."""

import json
from datetime import datetime, timedelta, timezone

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers import command, random_log
from tests.integration.tools import ROOT, call, pinned_environment

pytestmark = pytest.mark.slow

# `airflow dags test` always supplies a logical date.
WITHOUT_A_DATE = """
from recsys_nightly import dag

assert dag.max_active_runs == 1
assert [task.task_id for task in dag.topological_sort()] == ["ingest", "train", "recommend", "check", "publish"]
run = dag.test(logical_date=None)
assert run.logical_date is None and run.state == "success", run.state
"""


def test_the_dag_runs_with_and_without_a_logical_date(environment, tmp_path):
    airflow, dags, warehouse = pinned_environment("airflow"), ROOT / "conf" / "airflow", tmp_path / "warehouse"
    now = datetime.now(timezone.utc).replace(microsecond=0)
    date, events = now - timedelta(days=3), random_log()
    times = [now - timedelta(hours=1 if row % 5 == 0 else 80) for row in range(len(events))]
    pq.write_table(events.append_column("timestamp", pa.array(times)), tmp_path / "log.parquet")
    (tmp_path / "settings.toml").write_text("recommend.k = 3\n")
    (tmp_path / "spark.conf").write_text("spark.ui.enabled false\nspark.sql.shuffle.partitions 2\n")
    site = {
        "jobs": ROOT / "jobs",
        "input": tmp_path / "log.parquet",
        "warehouse": warehouse,
        "config": tmp_path / "settings.toml",
        "properties_file": tmp_path / "spark.conf",
        "retrain_weekdays": [date.isoweekday()],
    }
    environment = environment | {
        "AIRFLOW_HOME": str(tmp_path / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(dags),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__METRICS__OTEL_ON": "false",
        "AIRFLOW__METRICS__STATSD_ON": "false",
        "AIRFLOW__TRACES__OTEL_ON": "false",
        "AIRFLOW__SENTRY__SENTRY_ON": "false",
        "AIRFLOW_CONN_SPARK_DEFAULT": json.dumps({"conn_type": "spark", "host": "local[2]"}),
        "AIRFLOW_VAR_RECSYS_SPARK": json.dumps(site, default=str),
        "PYTHONPATH": str(dags),
    }
    options = {"env": environment, "cwd": tmp_path}
    call(airflow / "airflow", "db", "migrate", **options)

    call(airflow / "airflow", "dags", "test", "recsys_nightly", date.isoformat(), **options)
    dated = command("status", "--warehouse", warehouse, "--json").json
    assert datetime.fromisoformat(dated["as_of"].replace("Z", "+00:00")) == date
    assert dated["lists"]["rows"] == 3 * dated["lists"]["users"]

    call(airflow / "python", "-c", WITHOUT_A_DATE, **options)
    undated = command("status", "--warehouse", warehouse, "--json").json
    assert datetime.fromisoformat(undated["as_of"].replace("Z", "+00:00")) >= now
    assert undated["run_id"] != dated["run_id"] and undated["interactions"] > dated["interactions"]
    # Not a day for retraining.
    assert undated["model"] == dated["model"]
