"""What the naive Bayes models share: unpruned scores that equal the formula, from a sparse table.

Smoothing gives every pair a value, but only pairs that co-occur get a row, holding their value minus the value at
c = 0. That zero-count value is a smooth function of the two items' own counts, and goes to the background in a few
factors. Unpruned models cost a row per co-occurring pair, so they suit catalogues of up to some 30,000 items.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from recsys_spark.engine.counts import ItemCounts, PairFunction, Terms
from recsys_spark.engine.shape import WEIGHTS, Background
from recsys_spark.models.base import CountModel, Damping, PopularityWeight
from recsys_spark.models.bayes.low_rank import factorise
from recsys_spark.models.search_space import Axis, axis, multiples
from recsys_spark.storage import tables

if TYPE_CHECKING:
    from recsys_spark.models.training import Training

Smoothing = Annotated[
    Annotated[float, Field(ge=0, le=1e15)] | Literal["auto"],
    Field(description="s, the strength of the prior. `auto` sizes it from the counts."),
]


class NaiveBayes(CountModel):
    """`formula` gives the pruned model; `evidence` and `absence` give the exact one."""

    smoothing: Smoothing = "auto"
    history_damping: Damping = 1.0
    popularity_weight: PopularityWeight = 0.01

    search_space: ClassVar[list[Axis]] = [
        multiples("smoothing", 1 / 16, 1 / 4, 1, 4, 16),
        axis("history_damping", (0.5, 0.75, 1.0)),
        axis("popularity_weight", (0.0, 0.003, 0.01, 0.03, 0.1)),
        axis("prior", ("empirical", "uniform", "empirical-count")),
        axis("neighbours", (50, 100, 200, 400)),
    ]

    @abstractmethod
    def strength(self, counts: ItemCounts) -> float:
        """The smoothing s, with `auto` worked out."""

    @abstractmethod
    def evidence(self, xp: Any, c: Any, j: Any, i: Any) -> Any:
        """What having j in the history adds to the score of i."""

    def absence(self) -> PairFunction | None:
        """What every j ≠ i adds to the score of i, whatever the history, if anything."""
        return None

    def fit(self, training: Training, folder: str) -> Background:
        if self.neighbours != "all":
            return super().fit(training, folder)
        counts = training.counter.item_counts(self.history_damping)
        formula = self.formula(counts)
        unpruned = replace(formula, weight=_above_zero_count(self.evidence), positive_only=False)
        training.counter.write_pairs(counts, unpruned, f"{folder}/weights")

        def at_zero_count(function: PairFunction) -> Background:
            def value(j: np.ndarray, i: np.ndarray) -> np.ndarray:
                return function(np, 0.0, Terms.at(formula.terms, j), Terms.at(formula.terms, i))

            return factorise(value, counts.users > 0, counts.n, formula.ratio.scale)

        never_together = at_zero_count(self.evidence)
        _cancel_own_terms(never_together, counts, f"{folder}/weights")
        background = never_together + self.popularity(counts)
        if absence := self.absence():
            absent = at_zero_count(absence)
            others = absent.candidate @ absent.history.sum(axis=0) - _diagonal(absent)
            others += training.counter.sum_pairs(counts, _above_zero_count(absence), formula.terms)
            background += Background.per_candidate(others, len(others))
        return background


def _above_zero_count(function: PairFunction) -> PairFunction:
    return lambda xp, c, j, i: function(xp, c, j, i) - function(xp, c * 0, j, i)


def _diagonal(background: Background) -> np.ndarray:
    return np.einsum("ir,ir->i", background.history, background.candidate)


def _cancel_own_terms(background: Background, counts: ItemCounts, weights: str) -> None:
    """An item is no evidence for or against itself. This only matters when repeats are allowed."""
    items = np.flatnonzero(counts.users).astype(np.int32)
    columns = [items, items, -_diagonal(background)[items].astype(np.float32), counts.users[items].astype(np.int32)]
    tables.write_arrow(pa.table(columns, schema=WEIGHTS), weights, "part-own")
