"""Every model by name: our own, and those that installed packages offer as entry points."""

from importlib.metadata import entry_points

from recsys_spark.errors import InputError
from recsys_spark.models.base import Model
from recsys_spark.models.bayes.bernoulli import BasicBayes, Bernoulli
from recsys_spark.models.bayes.multinomial import Multinomial
from recsys_spark.models.content.hybrid import Hybrid
from recsys_spark.models.content.text import BagOfWords, TfIdf
from recsys_spark.models.content.word2vec import Word2Vec
from recsys_spark.models.ease.dense import Ease
from recsys_spark.models.ease.sparse import SparseEase
from recsys_spark.models.knn.heuristic import Conditional, Cosine, Heuristic, Popular
from recsys_spark.models.knn.user_knn import UserKnn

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
_PLUG_INS = "recsys_spark.models"


def model_names() -> list[str]:
    return list(dict.fromkeys([*MODELS, *sorted(entry_points(group=_PLUG_INS).names)]))


def find_model(name: str) -> type[Model] | None:
    """A plug-in is imported only when it is asked for, so a broken one stops nothing else."""
    if name in MODELS:
        return MODELS[name]
    offers = {offer.value: offer for offer in entry_points(group=_PLUG_INS, name=name)}
    if len(offers) > 1:
        raise InputError(
            f"Several packages offer the model {name}: {', '.join(sorted(offers))}. Uninstall all but one."
        )
    for source, offer in offers.items():
        try:
            kind = offer.load()
        except Exception as error:
            raise InputError(f"The model {name} cannot be loaded from {source}: {error!r}") from error
        if not (isinstance(kind, type) and issubclass(kind, Model) and kind.model_fields["name"].default == name):
            raise InputError(f"{source} must be a subclass of Model whose `name` is {name!r}.")
        if kind.check is Model.check:
            raise InputError(f"{source} needs a method `check`, since no lists are published unchecked.")
        return kind
    return None
