import io
import time

from recsys_spark.spark import progress


def test_a_step_names_its_jobs_counts_their_tasks_and_hands_the_session_back(spark, monkeypatch):
    terminal, context = io.StringIO(), spark.sparkContext
    monkeypatch.setattr(progress, "_terminal", terminal)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LOOKS", 0.02)

    def description(_):
        from pyspark import TaskContext

        time.sleep(0.2)
        return TaskContext.get().getLocalProperty("spark.job.description")

    context.setJobDescription("the user's own")
    with progress.step_named("fit"):
        assert context.parallelize(range(5), 5).map(description).collect() == ["recsys-spark: fit"] * 5
    assert context.getLocalProperty("spark.job.description") == "the user's own"
    context.setJobDescription(None)
    assert "fit: " in terminal.getvalue() and "/5 tasks" in terminal.getvalue()
