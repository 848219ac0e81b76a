"""The items nearest in catalogue text."""

from recsys_spark.engine.shape import Background, Scores
from recsys_spark.models.content.text import TextModel, TfIdf
from recsys_spark.models.content.words import read_documents
from recsys_spark.outputs.recommending import Recommending

# Under a limit per category, alternatives are chosen from this many times as many nearest items.
_SPARE_ALTERNATIVES = 20


def write(job: Recommending, path: str) -> None:
    """By the model's own vectors and metric if it is a text model, and by tf-idf cosine otherwise."""
    ids, model, k = job.fitted.ids, job.fitted.model, job.settings.similar.k
    depth = max(_SPARE_ALTERNATIVES * k, 200) if job.candidate_filter.per_category else k
    content = (model if isinstance(model, TextModel) else TfIdf()).model_copy(update={"neighbours": depth})
    documents, weights = read_documents(job.workspace, job.catalogue, ids), job.workspace.temp_table()
    vectors = content.vectors(documents.counts)
    content.write_neighbours(job.workspace, vectors, documents.has_text, weights, job.candidate_filter.eligible)
    job.write_neighbours(Scores(ids, weights, Background.none(len(ids), len(ids))), path)
