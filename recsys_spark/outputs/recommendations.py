"""Each user's list."""

from recsys_spark.engine import plans
from recsys_spark.outputs.recommending import Recommending


def write(job: Recommending, path: str) -> None:
    requests, scores = (job.peers.requests, job.peers.scores) if job.peers else (job.requests, job.fitted.scores)
    plans.write_lists(job.workspace, requests, scores, job.fallback, job.candidate_filter, path)
