"""The count models' formulas, written a second time on purpose. `j` and `i` are item indices, and `c` their counts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from recsys_spark.verification.counts import ReferenceCounts

PairWeight = Callable[[np.ndarray, int, np.ndarray], np.ndarray]


class Formulas:
    """Models with no likelihood of their own have only the popularity term."""

    def __init__(self, model: Any, counts: ReferenceCounts) -> None:
        self.model, self.counts = model, counts
        self.n = np.where(counts.users > 0, counts.n, counts.n[counts.users > 0].min() / 2)
        self.q = self.n / counts.n.sum()

    def popularity(self) -> np.ndarray:
        return self.model.popularity_weight * np.log(self.q)


class GivenFormulas(Formulas):
    """A plug-in's."""

    def __init__(self, model: Any, counts: ReferenceCounts, weight: PairWeight) -> None:
        super().__init__(model, counts)
        self.kept_weight = self.nearness = weight


class HeuristicFormulas(Formulas):
    def kept_weight(self, c: np.ndarray, j: int, i: np.ndarray) -> np.ndarray:
        return c / (
            self.n[i] ** self.model.candidate_exponent * self.n[j] ** self.model.history_exponent + self.model.shrink
        )

    def nearness(self, c: np.ndarray, j: int, i: np.ndarray) -> np.ndarray:
        return self.kept_weight(c, j, i)


class MultinomialFormulas(Formulas):
    def __init__(self, model: Any, counts: ReferenceCounts) -> None:
        super().__init__(model, counts)
        self.s = model.smoothing
        if self.s == "auto":
            self.s = max(1.0, 64 * np.sum(self.q * counts.T)) / (1 if model.prior == "empirical" else counts.M)

    def nearness(self, c: np.ndarray, j: int, i: np.ndarray) -> np.ndarray:
        """p(j|i)."""
        s, T = self.s, self.counts.T[i]
        if self.model.prior == "uniform":
            return (c + s) / (T + s * self.counts.M)
        if self.model.prior == "empirical":
            return (c + s * self.q[j]) / (T + s)
        return (c + s) / (T + s / self.q[j])

    def kept_weight(self, c: np.ndarray, j: int, i: np.ndarray) -> np.ndarray:
        return np.maximum(np.log(self.nearness(c, j, i) / self.q[j]), 0)

    def present_and_absent(self, c: np.ndarray, j: Any, i: Any) -> tuple[np.ndarray, np.ndarray]:
        return np.log(self.nearness(c, j, i)), np.zeros(len(c))


class BernoulliFormulas(Formulas):
    def __init__(self, model: Any, counts: ReferenceCounts) -> None:
        super().__init__(model, counts)
        self.m = np.minimum(self.n / counts.U, 1 - 1e-6)
        s = model.smoothing
        if s == "auto":
            s = 32 * np.sum(counts.n**2) / counts.n.sum()
            if model.prior != "empirical":
                s *= counts.n.sum() / counts.U / counts.M
            if model.prior == "uniform" and model.neighbours == "all":
                s /= 32
        ones = np.ones(counts.size)
        if model.prior == "uniform":
            self.a, self.b = s * ones, s * ones
        elif model.prior == "empirical":
            self.a, self.b = s * self.m, s * (1 - self.m)
        elif model.prior == "empirical-count":
            self.a, self.b = s * ones, s * (1 / self.m - 1)
        else:
            self.a, self.b = (model.alpha - 1) * ones, (model.beta - 1) * ones

    def popularity(self) -> np.ndarray:
        return self.model.popularity_weight * np.log(self.m / (1 - self.m) if self.model.log_odds else self.m)

    def present_and_absent(self, c: np.ndarray, j: Any, i: Any) -> tuple[np.ndarray, np.ndarray]:
        """What j adds to the score of i when it is in the history, and when it is not."""
        present, absent = self._logs(c, self.counts.n[i], j)
        if self.model.log_odds:
            rest = np.maximum(self.counts.U - self.counts.n[i], 0)
            against = self._logs(np.clip(self.counts.n[j] - c, 0, rest), rest, j)
            present, absent = present - against[0], absent - against[1]
        return present, absent

    def nearness(self, c: np.ndarray, j: int, i: np.ndarray) -> np.ndarray:
        return (c + self.a[j]) / (self._by_chance(j, i) + self.a[j])

    def kept_weight(self, c: np.ndarray, j: int, i: np.ndarray) -> np.ndarray:
        seen, expected = (
            self.present_and_absent(c, j, i),
            self.present_and_absent(np.minimum(c, self._by_chance(j, i)), j, i),
        )
        return (seen[0] - seen[1]) - (expected[0] - expected[1])

    def _by_chance(self, j: int, i: np.ndarray) -> np.ndarray:
        return self.counts.T[i] * self.counts.T[j] / self.counts.T.sum()

    def _logs(self, c: np.ndarray, users: np.ndarray, j: Any) -> tuple[np.ndarray, np.ndarray]:
        gamma = self.model.gamma
        score_gamma = gamma if self.model.score_gamma is None else self.model.score_gamma
        whole = (1 - gamma) * c + gamma * users + self.a[j] + self.b[j]
        absent = (
            score_gamma * np.log((gamma * np.maximum(users - c, 0) + self.b[j]) / whole) if score_gamma else 0 * whole
        )
        return np.log((c + self.a[j]) / whole), absent
