"""Multinomial naive Bayes: a history is a bag of draws from the candidate's distribution over other items.

    p(j|i) = (c + a_j) / (T(i) + A_j)        score = popularity term + Σ over j in the history of log p(j|i)

From Daniëls, De Pauw and Goethals, "Theoretically Sound Item Similarity Measures for Recommender Systems".
Pruning is ours. A dropped pair is taken to be independent, not unseen, so a kept one weighs max(0, log(p(j|i) / q(j))).
Fitting takes Σ h² steps over the histories, and keeps `neighbours` rows per item.
"""

from typing import Any, Literal

import numpy as np
from pydantic import Field, model_validator

from recsys_spark.engine.counts import ItemCounts, PairFormula, Ratio
from recsys_spark.models.bayes.base import NaiveBayes


class Multinomial(NaiveBayes):
    name: Literal["multinomial"] = "multinomial"
    prior: Literal["uniform", "empirical", "empirical-count"] = Field(
        "empirical", description="How smoothing is shared out among the items."
    )

    @model_validator(mode="after")
    def _check_finite(self) -> "Multinomial":
        if self.smoothing == 0 and self.neighbours == "all":
            raise ValueError("with no smoothing, a pair that never co-occurs scores −∞: raise model.smoothing above 0")
        return self

    def strength(self, counts: ItemCounts) -> float:
        if self.smoothing != "auto":
            return self.smoothing
        total = max(64 * float(counts.q @ counts.T), 1.0)
        return total if self.prior == "empirical" else total / counts.M

    def formula(self, counts: ItemCounts) -> PairFormula:
        s, q, flat = self.strength(counts), counts.q, np.ones(len(counts.ids))
        a, A = {
            "uniform": (s * flat, s * counts.M * flat),
            "empirical": (s * q, s * flat),
            "empirical-count": (s * flat, s / q),
        }[self.prior]
        terms = {"a": a, "A": A, "q": q, "T": counts.T}
        return PairFormula(self._pruned, terms, Ratio(counts.T, a, A), self.most_neighbours, positive_only=True)

    def evidence(self, xp: Any, c: Any, j: Any, i: Any) -> Any:
        return xp.log(_likelihood(c, j, i))

    def _pruned(self, xp: Any, c: Any, j: Any, i: Any) -> Any:
        return xp.log(_likelihood(c, j, i) / j.q)


def _likelihood(c: Any, j: Any, i: Any) -> Any:
    return (c + j.a) / (i.T + j.A)
