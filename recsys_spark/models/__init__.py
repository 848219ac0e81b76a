"""Every model, by name. Importing this starts neither Spark nor numba."""

from recsys_spark.models.base import Model
from recsys_spark.models.bernoulli import BasicBayes, Bernoulli
from recsys_spark.models.ease import Ease
from recsys_spark.models.heuristic import Conditional, Cosine, Heuristic, Popular
from recsys_spark.models.hybrid import Hybrid
from recsys_spark.models.multinomial import Multinomial
from recsys_spark.models.sparse_ease import SparseEase
from recsys_spark.models.text import BagOfWords, TfIdf
from recsys_spark.models.user_knn import UserKnn
from recsys_spark.models.word2vec import Word2Vec

_KINDS: tuple[type[Model], ...] = (
    Multinomial,
    Bernoulli,
    BasicBayes,
    Cosine,
    Conditional,
    Heuristic,
    Popular,
    Ease,
    SparseEase,
    UserKnn,
    TfIdf,
    BagOfWords,
    Word2Vec,
    Hybrid,
)
MODELS: dict[str, type[Model]] = {kind.model_fields["name"].default: kind for kind in _KINDS}
