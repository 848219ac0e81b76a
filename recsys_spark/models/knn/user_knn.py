"""User kNN: recommend what the most similar users have.

    similarity(u, v) = items that both have / √(h(u) · h(v))        score(u, i) = Σ over u's neighbours v with i of that

The stored model holds nothing about users: neighbours are found when lists are made, by `peers`. That takes Σ n(i)²
steps, and keeps `neighbours` rows per user.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from recsys_spark.engine.shape import WEIGHTS, Background
from recsys_spark.models.base import Damping, Model, Neighbours
from recsys_spark.storage import tables

if TYPE_CHECKING:
    from recsys_spark.models.knn.peers import Peers
    from recsys_spark.models.training import Training
    from recsys_spark.spark.workspace import Workspace


class UserKnn(Model):
    name: Literal["user-knn"] = "user-knn"
    neighbours: Annotated[Neighbours, Field(description="Similar users kept per user, or `all`.")] = 200
    history_damping: Annotated[Damping, Field(description="β: an item with n users counts as n^−β in similarity.")] = (
        0.0
    )
    popularity_scale: Literal["constant"] = Field("constant", description="The popularity term is the same for all.")
    max_item_users: int = Field(
        10_000, ge=2, description="Items with more users play no part in similarity. They are still recommended."
    )

    by_similar_users: ClassVar[bool] = True
    has_weights: ClassVar[bool] = False

    def find_peers(self, workspace: Workspace, requests: str, others: str | None) -> Peers:
        from recsys_spark.models.knn.peers import Peers

        return Peers.find(workspace, self, requests, others)

    def fit(self, training: Training, folder: str) -> Background:
        tables.write_arrow(WEIGHTS.empty_table(), f"{folder}/weights")
        return self.popularity(training.counter.item_counts(self.history_damping))
