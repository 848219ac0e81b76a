"""The usual kNN similarities, which all minimise −Σ c·B + ½ Σ λ·B² and differ only in the penalty λ.

    weight[j, i] = c / (n(i)^a · n(j)^b + shrink)

Fitting takes Σ h² steps over the histories, and keeps `neighbours` rows per item.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from recsys_spark.engine.counts import ItemCounts, PairFormula, Ratio
from recsys_spark.engine.shape import WEIGHTS, Background
from recsys_spark.models.base import CountModel, Model, PopularityWeight
from recsys_spark.models.search_space import DAMPING, NEIGHBOURS, Axis, axis
from recsys_spark.storage import tables

if TYPE_CHECKING:
    from recsys_spark.models.training import Training

CandidateExponent = Annotated[float, Field(ge=0, le=2, description="a. Smaller favours popular items.")]
HistoryExponent = Annotated[float, Field(ge=0, le=2, description="b. Larger plays down popular history items.")]
_SHRINK = axis("shrink", (0.0, 3.0, 10.0, 30.0, 100.0))


class Heuristic(CountModel):
    name: Literal["heuristic"] = "heuristic"
    candidate_exponent: CandidateExponent = 0.5
    history_exponent: HistoryExponent = 0.5
    shrink: float = Field(0.0, ge=0, le=1e15, description="Added to the divisor, to distrust pairs of rare items.")

    search_space: ClassVar[list[Axis]] = [
        axis("candidate_exponent", (0.0, 0.15, 0.3, 0.5, 0.7)),
        axis("history_exponent", (0.25, 0.5, 0.75, 1.0)),
        NEIGHBOURS,
        DAMPING,
        _SHRINK,
    ]

    def formula(self, counts: ItemCounts) -> PairFormula:
        as_candidate, as_history = counts.floored_n**self.candidate_exponent, counts.floored_n**self.history_exponent
        ratio = Ratio(as_candidate, offset=self.shrink / as_history)
        return PairFormula(
            self._weight, {"as_candidate": as_candidate, "as_history": as_history}, ratio, self.most_neighbours
        )

    def _weight(self, _xp: Any, c: Any, j: Any, i: Any) -> Any:
        return c / (i.as_candidate * j.as_history + self.shrink)


class Cosine(Heuristic):
    name: Literal["cosine"] = "cosine"  # type: ignore[assignment]

    search_space: ClassVar[list[Axis]] = [NEIGHBOURS, _SHRINK, DAMPING]


class Conditional(Heuristic):
    name: Literal["conditional"] = "conditional"  # type: ignore[assignment]
    candidate_exponent: CandidateExponent = 0.0
    history_exponent: HistoryExponent = 1.0

    search_space: ClassVar[list[Axis]] = [NEIGHBOURS, _SHRINK, DAMPING]


class Popular(Model):
    """The popularity term alone: the floor that any model should beat."""

    name: Literal["popular"] = "popular"
    popularity_weight: PopularityWeight = 1.0

    search_space: ClassVar[list[Axis]] = [DAMPING]

    idle_settings: ClassVar[tuple[str, ...]] = ("neighbours",)
    has_weights: ClassVar[bool] = False

    def fit(self, training: Training, folder: str) -> Background:
        tables.write_arrow(WEIGHTS.empty_table(), f"{folder}/weights")
        return self.popularity(training.counter.item_counts(self.history_damping))
