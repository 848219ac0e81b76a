"""Which checks each of our models gets. A plug-in brings its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.compute as pc

from recsys_spark.models.fitted import Fitted
from recsys_spark.verification.counts import Difference, ReferenceCounts
from recsys_spark.verification.formulas import (
    BernoulliFormulas,
    HeuristicFormulas,
    MultinomialFormulas,
)
from recsys_spark.verification.ridge import check_ease, check_sparse_ease
from recsys_spark.verification.vectors import check_hybrid, check_vector_model
from recsys_spark.verification.weights import TOLERANCE, Sample, check_count_model, check_popularity, rows_at_once

if TYPE_CHECKING:
    from recsys_spark.spark.workspace import Workspace


def _count_model(kind: Any) -> list[Callable[[Sample], None]]:
    return [lambda sample: check_count_model(sample, kind(sample.model, sample.counts))]


_CHECKS: dict[str, list[Callable[[Sample], None]]] = {
    "multinomial": _count_model(MultinomialFormulas),
    **dict.fromkeys(["bernoulli", "basic-bayes"], _count_model(BernoulliFormulas)),
    **dict.fromkeys(["cosine", "conditional", "heuristic"], _count_model(HeuristicFormulas)),
    "popular": [check_popularity],
    "user-knn": [check_popularity],
    **{name: [check_popularity, check_vector_model] for name in ("tfidf", "bag-of-words", "word2vec")},
    "hybrid": [check_popularity, check_hybrid],
    "ease": [check_popularity, check_ease],
    "sparse-ease": [check_popularity, check_sparse_ease],
}


def check_model(
    workspace: Workspace | None, fitted: Fitted, histories: str, rows: np.ndarray, columns: np.ndarray
) -> None:
    """`rows` and `columns` are sorted."""
    likely = rows[: rows_at_once(len(fitted.ids))]
    counts = ReferenceCounts(workspace, histories, fitted.ids, fitted.model.history_damping, likely)
    _check_items(fitted, counts)
    sample = Sample(fitted, counts, rows[counts.users[rows] > 0], columns, workspace)
    for check in _CHECKS.get(fitted.model.name, [fitted.model.check]):
        check(sample)


def _check_items(fitted: Fitted, counts: ReferenceCounts) -> None:
    for column, expected in (("users", counts.users), ("n", counts.n), ("pair_total", counts.T)):
        wrong = ~np.isclose(
            np.asarray(fitted.items[column]), expected, rtol=0 if column == "users" else TOLERANCE, atol=0
        )
        if wrong.any():
            raise Difference(f"the count `{column}` of item {fitted.ids[int(wrong.argmax())].as_py()} is wrong")
    ids, falls = fitted.ids, np.diff(counts.users)
    if not ((falls < 0) | ((falls == 0) & np.asarray(pc.less(ids[:-1], ids[1:])))).all():
        raise Difference("the items are not in the order that breaks ties")
