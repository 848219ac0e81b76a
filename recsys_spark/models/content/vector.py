"""What the vector models share: an item's neighbours are the items whose vectors are nearest to its own.

weight[j, i] = the cosine, where it is positive, or 1 / (1 + distance)
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field, model_validator

from recsys_spark.models.base import Model, neighbours_among

if TYPE_CHECKING:
    from recsys_spark.spark.workspace import Workspace

_DEFAULT_P = 3.0


class VectorModel(Model):
    metric: Literal["cosine", "euclidean", "manhattan", "minkowski"] = Field(
        "cosine", description="How vectors are compared. A distance d gives the weight 1 / (1 + d)."
    )
    p: float = Field(_DEFAULT_P, ge=1, le=1e6, description="The order of the `minkowski` distance.")

    @model_validator(mode="after")
    def _check_order(self) -> VectorModel:
        if self.p != _DEFAULT_P and self.metric != "minkowski":
            raise ValueError('model.p needs model.metric = "minkowski"')
        return self

    def write_neighbours(
        self, workspace: Workspace, vectors: Any, members: np.ndarray, path: str, eligible: np.ndarray | bool = True
    ) -> None:
        """`members` marks the items that have a vector. Only the `eligible` ones among them can be neighbours."""
        from recsys_spark.models.content.nearest import NeighbourSearch

        p = {"manhattan": 1.0, "minkowski": self.p}.get(self.metric, 2.0)
        keep = neighbours_among(self, int(members.sum()), "items")
        NeighbourSearch.prepare(vectors, members & eligible, self.metric == "cosine", p, keep).write(
            workspace, members, path
        )
