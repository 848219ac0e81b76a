"""Each user's most similar users."""

from recsys_spark.errors import InputError
from recsys_spark.outputs.recommending import Recommending


def write(job: Recommending, path: str) -> None:
    if not job.peers:
        raise InputError(f'Similar users come from model.name = "user-knn", not from {job.fitted.model.name}.')
    job.peers.write_similar_users(path)
