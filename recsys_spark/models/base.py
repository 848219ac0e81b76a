"""What every model is: its settings, and a way to fit the one shape of `engine.shape`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from recsys_spark.engine.counts import ItemCounts, PairFormula
from recsys_spark.engine.shape import Background
from recsys_spark.errors import InputError
from recsys_spark.models.search_space import GENERAL, Axis, axis
from recsys_spark.section import Section

if TYPE_CHECKING:
    from recsys_spark.models.knn.peers import Peers
    from recsys_spark.models.training import Training
    from recsys_spark.spark.workspace import Workspace
    from recsys_spark.verification.weights import Sample

# The table of a model whose `weights` also owe something to text: the part of them that comes from users.
ALSO_BOUGHT = "also_bought"
MOST_UNPRUNED = 20_000
Neighbours = Annotated[
    Annotated[int, Field(ge=1)] | Literal["all"], Field(description="Pairs kept per item, or `all` for no pruning.")
]
Damping = Annotated[
    float, Field(ge=0, le=1, description="β: a user with h items counts as h^−β. 0 gives plain counts.")
]
PopularityWeight = Annotated[float, Field(ge=0, le=1e6, description="Multiplies the popularity term, log p(i).")]


class Model(Section):
    name: str
    neighbours: Neighbours = 200
    history_damping: Damping = 0.0
    popularity_weight: PopularityWeight = 0.0
    popularity_scale: Literal["constant", "history"] = Field(
        "constant", description="`history` also multiplies the popularity term by the history's length."
    )

    needs_text: ClassVar[bool] = False
    by_similar_users: ClassVar[bool] = False
    has_weights: ClassVar[bool] = True
    # The settings that every model has, and that this one cannot act on.
    idle_settings: ClassVar[tuple[str, ...]] = ()
    # Most useful first, since a search may run out of trials.
    search_space: ClassVar[list[Axis]] = GENERAL

    @abstractmethod
    def fit(self, training: Training, folder: str) -> Background:
        """Write the table `weights` in `folder`, and return the rest of the score."""

    def find_peers(self, workspace: Workspace, requests: str, others: str | None) -> Peers | None:
        """For a model that scores `requests` by similar users, who may also be among `others`, and not by items."""
        return None

    def check(self, sample: Sample) -> None:
        """Compare a plug-in's stored weights with its formula. Our own models' checks are in `verification`."""
        raise NotImplementedError

    @property
    def most_neighbours(self) -> int | None:
        return None if self.neighbours == "all" else self.neighbours

    def log_prior(self, counts: ItemCounts) -> np.ndarray:
        return np.log(counts.q)

    def popularity(self, counts: ItemCounts) -> Background:
        size = len(counts.ids)
        if not self.popularity_weight:
            return Background.none(size, size)
        # In float32, as scores are, so that items which tie on this term tie in both plans.
        term = (self.popularity_weight * self.log_prior(counts)).astype(np.float32)
        if self.popularity_scale == "constant":
            return Background.per_candidate(term, size)
        return Background.per_pair((counts.users > 0)[:, None], term[:, None])


class CountModel(Model):
    """A model whose weights are a function of the pair count and of each item's own terms."""

    @abstractmethod
    def formula(self, counts: ItemCounts) -> PairFormula: ...

    def fit(self, training: Training, folder: str) -> Background:
        counts = training.counter.item_counts(self.history_damping)
        training.counter.write_pairs(counts, self.formula(counts), f"{folder}/weights")
        return self.popularity(counts)


def space_of(kind: type[Model], fixed: Sequence[str], chosen: Mapping[str, Sequence[Any]] | None) -> list[Axis]:
    """The `chosen` values, or else the usual ones of the settings that are not `fixed`."""
    if chosen:
        return [axis(name, values) for name, values in chosen.items() if name in kind.model_fields]
    free = set(kind.model_fields) - set(fixed)
    return [
        [{name: value for name, value in point.items() if name in free} for point in line] for line in kind.search_space
    ]


def neighbours_among(model: Model, size: int, what: str) -> int:
    """How many neighbours to keep, where nearly every pair could be one."""
    keep = max(min(model.most_neighbours or size, size), 1)
    if keep > MOST_UNPRUNED:
        raise InputError(
            f"{model.name} would keep {keep:,} neighbours for each of {size:,} {what}. "
            f"Set model.neighbours to at most {MOST_UNPRUNED:,}."
        )
    return keep


def pair_count(_xp: Any, c: Any, _j: Any, _i: Any) -> Any:
    """The weight that is the count itself."""
    return c
