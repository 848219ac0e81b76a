"""Top-k recommendations on Spark, from naive Bayes item similarity."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from recsys_spark.errors import InputError, RecsysError, RefusedError

if TYPE_CHECKING:
    from recsys_spark.api import Recommender, fit, load
    from recsys_spark.evaluation.api import evaluate, tune
    from recsys_spark.live import LiveScorer

__all__ = ["InputError", "LiveScorer", "Recommender", "RecsysError", "RefusedError", "evaluate", "fit", "load", "tune"]

# Imported on first use, so that the command line starts quickly and live scoring needs no Spark.
_HOMES = {
    "LiveScorer": "live",
    "Recommender": "api",
    "fit": "api",
    "load": "api",
    "evaluate": "evaluation.api",
    "tune": "evaluation.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
