"""Bernoulli naive Bayes: every other item is present or absent, and both are evidence.

    p(j|i) = (c + a_j) / ((1−γ)·c + γ·n(i) + a_j + b_j)
    score = popularity term + Σ over j in the history of log p(j|i) + γ₂ · Σ over the other j ≠ i of log(1 − p(j|i))

From Daniëls, De Pauw and Goethals, "Theoretically Sound Item Similarity Measures for Recommender Systems".
The log-odds option and pruning are ours. The pruned model scores against items that pair up by chance, with the count
e = T(i)·T(j) / ΣT: a dropped pair adds nothing, and the sum over absent items, which to first order depends on T(i)
alone, cancels. Fitting takes Σ h² steps over the histories, and keeps `neighbours` rows per item.
"""

from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, model_validator

from recsys_spark.engine.counts import ItemCounts, PairFormula, PairFunction, Ratio
from recsys_spark.models.bayes.base import NaiveBayes
from recsys_spark.models.search_space import Axis, axis

# For an item that every user has, m = 1 would leave no room for its absence.
LARGEST_SHARE = 1 - 1e-6


class Bernoulli(NaiveBayes):
    name: Literal["bernoulli"] = "bernoulli"
    prior: Literal["uniform", "empirical", "empirical-count", "beta"] = Field(
        "empirical", description="How smoothing is shared between presence and absence."
    )
    alpha: float | None = Field(None, ge=1, le=1e15, description="α of the `beta` prior.")
    beta: float | None = Field(None, ge=1, le=1e15, description="β of the `beta` prior.")
    gamma: float = Field(1.0, ge=0, le=1, description="γ, the weight of absent items in the estimate.")
    score_gamma: float | None = Field(None, ge=0, le=1, description="γ₂, their weight in the score. Unset: γ.")
    log_odds: bool = Field(False, description="Subtract the same score for users who lack the candidate.")

    search_space: ClassVar[list[Axis]] = [
        *NaiveBayes.search_space,
        axis("gamma", (0.1, 0.5, 1.0)),
        axis("log_odds", (False, True)),
    ]

    @model_validator(mode="after")
    def _check_finite(self) -> "Bernoulli":
        if [self.alpha is not None, self.beta is not None] != [self.prior == "beta"] * 2:
            raise ValueError('model.alpha and model.beta go together, and only with model.prior = "beta"')
        no_a, no_b = (self.alpha == 1, self.beta == 1) if self.prior == "beta" else (self.smoothing == 0,) * 2
        remedy = "raise model.alpha and model.beta above 1" if self.prior == "beta" else "raise model.smoothing above 0"
        if no_b and self.gamma == 0:
            raise ValueError(f"with gamma = 0 and no smoothing, every probability is 1: {remedy}")
        if no_a and (self.neighbours == "all" or self.log_odds):
            raise ValueError(f"with no smoothing, a zero count scores −∞: {remedy}")
        if no_b and self.absence_weight:
            raise ValueError(
                f"with no smoothing, an item that always comes with another scores −∞ when absent: {remedy}"
            )
        return self

    @property
    def absence_weight(self) -> float:
        return self.gamma if self.score_gamma is None else self.score_gamma

    def strength(self, counts: ItemCounts) -> float:
        if self.smoothing != "auto":
            return self.smoothing
        total = 32 * float(counts.q @ counts.n)
        if self.prior == "empirical":
            return total
        per_item = total * counts.n.sum() / (counts.U * counts.M)
        # Unpruned, so strong a uniform prior drowns the counts of rare items.
        return per_item / 32 if self.prior == "uniform" and self.neighbours == "all" else per_item

    def log_prior(self, counts: ItemCounts) -> np.ndarray:
        m = _share(counts)
        return np.log(m) - np.log1p(-m) * self.log_odds

    def formula(self, counts: ItemCounts) -> PairFormula:
        s, m, flat = self.strength(counts), _share(counts), np.ones(len(counts.ids))
        a, b = {
            "uniform": (s * flat, s * flat),
            "empirical": (s * m, s * (1 - m)),
            "empirical-count": (s * flat, s * (1 / m - 1)),
            "beta": (((self.alpha or 1) - 1) * flat, ((self.beta or 1) - 1) * flat),
        }[self.prior]
        pull = counts.T / max(counts.T.sum(), 1e-300)
        terms = {"a": a, "b": b, "n": counts.n, "rest": np.maximum(counts.U - counts.n, 0), "T": counts.T, "pull": pull}
        # Neighbours are those with the largest smoothed lift, (c + a_j) / (e + a_j).
        lift = Ratio(counts.T, a, a / np.where(pull > 0, pull, 1))
        return PairFormula(self._pruned, terms, lift, self.most_neighbours, positive_only=True)

    def evidence(self, xp: Any, c: Any, j: Any, i: Any) -> Any:
        present = self._log_probability(xp, c, j, i, present=True)
        return present - self._absent(xp, c, j, i) if self.absence_weight else present

    def absence(self) -> PairFunction | None:
        return self._absent if self.absence_weight else None

    def _pruned(self, xp: Any, c: Any, j: Any, i: Any) -> Any:
        return self.evidence(xp, c, j, i) - self.evidence(xp, xp.minimum(c, i.T * j.pull), j, i)

    def _absent(self, xp: Any, c: Any, j: Any, i: Any) -> Any:
        return self.absence_weight * self._log_probability(xp, c, j, i, present=False)

    def _log_probability(self, xp: Any, c: Any, j: Any, i: Any, present: bool) -> Any:
        """Of j being present or absent given i, less the same given ¬i for log-odds."""

        def given(together: Any, users: Any) -> Any:
            with_j, without_j = together + j.a, self.gamma * xp.maximum(users - together, 0.0) + j.b
            return -xp.log1p(without_j / with_j if present else with_j / without_j)

        if not self.log_odds:
            return given(c, i.n)
        return given(c, i.n) - given(xp.minimum(xp.maximum(j.n - c, 0.0), i.rest), i.rest)


class BasicBayes(Bernoulli):
    """The first derivation: only the items that are present count as evidence."""

    name: Literal["basic-bayes"] = "basic-bayes"  # type: ignore[assignment]
    gamma: float = Field(1.0, ge=1, le=1, description="Fixed.")
    score_gamma: float = Field(0.0, ge=0, le=0, description="Fixed.")

    search_space: ClassVar[list[Axis]] = NaiveBayes.search_space


def _share(counts: ItemCounts) -> np.ndarray:
    return np.minimum(counts.floored_n / counts.U, LARGEST_SHARE)
