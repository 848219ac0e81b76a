"""Each user's list."""

from recsys_spark.engine import plans
from recsys_spark.outputs.recommending import Recommending


def write(job: Recommending, path: str) -> None:
    if job.peers:
        job.peers.write_lists(job.fitted.scores, job.fallback, job.candidate_filter, path)
    else:
        plans.write_lists(job.workspace, job.requests, job.fitted.scores, job.fallback, job.candidate_filter, path)
