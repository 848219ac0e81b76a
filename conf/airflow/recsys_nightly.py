"""The nightly run as an Airflow 3 DAG. Copy this file to the DAG folder, and describe the site in one variable:

    airflow variables set recsys_spark '{"jobs": "/opt/recsys-spark/jobs", "input": "/logs", "warehouse": "/recs"}'

Optional keys are `config` (a settings file), `properties_file` (for spark-submit) and `retrain_weekdays` (1 is Monday;
on other days the published model is reused). The master comes from the connection `spark_default`.
"""

from datetime import datetime, timedelta, timezone
from typing import Any

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG, Param, Variable, chain

STAGES = ("ingest", "train", "recommend", "check", "publish")
EVERY_DAY = range(1, 8)


class Stage(SparkSubmitOperator):
    """Submits the job that its task id names. A stage commits at its end or not at all, so a retry is safe."""

    def execute(self, context: Any) -> None:
        site = Variable.get("recsys_spark", deserialize_json=True)
        self.application = f"{site['jobs']}/{self.task_id}.py"
        self.properties_file = site.get("properties_file")
        self.application_args = ["--warehouse", site["warehouse"], "--run-id", self._run_id(context)]
        self.application_args += ["--config", site["config"]] if site.get("config") else []
        self.application_args += self._own_arguments(site, context)
        super().execute(context)

    def _run_id(self, context: Any) -> str:
        """A published run is never redone, so clearing `ingest` starts a new one. Clearing a later task resumes it."""
        if self.task_id != "ingest":
            return context["ti"].xcom_pull(task_ids="ingest", key="run_id")
        dag_run = context["dag_run"]
        run_id = f"{dag_run.dag_id}.{dag_run.run_id}.{dag_run.clear_number or 0}"
        context["ti"].xcom_push("run_id", run_id)
        return run_id

    def _own_arguments(self, site: dict[str, Any], context: Any) -> list[str]:
        dag_run, params = context["dag_run"], context["params"]
        # A run that was triggered by hand may have no logical date.
        cutoff = dag_run.logical_date or dag_run.run_after
        if self.task_id == "ingest":
            return ["--input", site["input"], "--as-of", cutoff.isoformat()]
        if self.task_id == "train":
            is_due = params["retrain"] or cutoff.isoweekday() in site.get("retrain_weekdays", EVERY_DAY)
            return [] if is_due else ["--reuse-model"]
        return ["--force"] if params["force"] and self.task_id in ("check", "publish") else []


with DAG(
    "recsys_nightly",
    doc_md=__doc__,
    schedule="0 2 * * *",
    start_date=datetime(2026, 1, 1, tzinfo=timezone.utc),
    catchup=False,
    # A Delta table takes one writer at a time.
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=5)},
    params={
        "retrain": Param(False, type="boolean", description="Fit a model, whatever the weekday."),
        "force": Param(False, type="boolean", description="Publish in spite of signs of a broken night."),
    },
) as dag:
    chain(*(Stage(task_id=stage, name=f"recsys-spark-{stage}") for stage in STAGES))
