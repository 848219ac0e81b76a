"""What customers also bought. Only a model that learns from text alone gives its neighbours by text."""

from dataclasses import replace

from recsys_spark.models.base import ALSO_BOUGHT
from recsys_spark.models.content.hybrid import Hybrid
from recsys_spark.outputs.recommending import Recommending
from recsys_spark.spark.frames import read_frame, write_frame
from recsys_spark.storage.files import file_system


def write(job: Recommending, path: str) -> None:
    scores, apart = job.fitted.scores, f"{job.fitted.folder}/{ALSO_BOUGHT}"
    if file_system(apart).exists(apart):
        scores = replace(scores, weights=apart)
    elif isinstance(job.fitted.model, Hybrid):
        # Format 1 kept only the blend.
        shared = read_frame(job.workspace.spark, scores.weights).where("users > 0")
        scores = replace(scores, weights=job.workspace.temp_table())
        write_frame(shared, scores.weights)
    job.write_neighbours(scores, path)
