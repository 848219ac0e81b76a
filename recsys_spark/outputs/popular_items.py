"""The list that a new user of each segment gets. A null segment stands for all the others."""

from dataclasses import replace

from recsys_spark.engine import plans
from recsys_spark.engine.shape import WEIGHTS
from recsys_spark.outputs.recommending import Recommending
from recsys_spark.rules.fallback import newcomer_histories
from recsys_spark.storage import tables


def write(job: Recommending, path: str) -> None:
    fallback = job.fallback
    requests, lists = job.workspace.temp_table(), job.workspace.temp_table()
    newcomers = newcomer_histories(fallback, job.fitted.ids.type)
    tables.write_arrow(newcomers, requests)
    # Nobody has a history, so the model's weights need not be read.
    unused = replace(job.fitted.scores, weights=job.workspace.temp_table())
    tables.write_arrow(WEIGHTS.empty_table(), unused.weights)
    plans.write_lists(job.workspace, requests, unused, fallback, job.candidate_filter, lists)
    found = tables.read_arrow(lists).sort_by([("user", "ascending"), ("rank", "ascending")])
    segments = newcomers["segment"].take(found["user"])
    tables.write_arrow(found.select(["rank", "item", "score"]).add_column(0, "segment", segments), path)
