"""EASE's accuracy at kNN's cost: regress each item on its nearest neighbours only.

For a candidate i, N is the `neighbours` items j with the largest c / √(n(j) + 10), and G holds the pair counts:

    (G_NN + diag(l2 · n^p)) b = G_Ni        weight[j, i] = b_j · (n₀(j) / n₀(i))^r

It is ours, and close to SLIM with feature selection. G is exact among the most popular items; elsewhere a count is
used if either item has the other among its `row_width` nearest. The solves are independent and run on the executors,
in `neighbours`³ steps each, so the cost is linear in M.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, model_validator

from recsys_spark.engine.counts import ItemCounts, PairFormula, Ratio
from recsys_spark.engine.shape import Background
from recsys_spark.models.base import Damping, Model, pair_count
from recsys_spark.models.search_space import Axis, Times, axis, multiples

if TYPE_CHECKING:
    from recsys_spark.models.training import Training

NEARNESS_SHRINK = 10


class SparseEase(Model):
    name: Literal["sparse-ease"] = "sparse-ease"
    neighbours: int = Field(150, ge=1, le=2000, description="Items that each candidate is regressed on.")
    history_damping: Damping = 0.5
    l2: Annotated[float, Field(gt=0, le=1e15)] | Literal["auto"] = Field(
        "auto", description="The ridge penalty. `auto` is 10·(Σn² / Σn)^(½ − p)."
    )
    l2_exponent: float = Field(0.0, ge=0, le=1, description="p. Above 0, popular history items are penalised more.")
    rarity_exponent: float = Field(0.1, ge=-1, le=1, description="r. Larger favours rarer candidates.")
    exact_items: int = Field(4000, ge=0, le=20_000, description="The most popular items, among which G is exact.")
    row_width: int = Field(600, ge=1, le=20_000, description="Counts kept per item for the rest of G.")

    search_space: ClassVar[list[Axis]] = [
        # The best penalty moves with its exponent, and takes over the work of the rarity exponent.
        [
            {"l2_exponent": 0.0, "l2": "auto", "rarity_exponent": 0.1},
            {"l2_exponent": 0.5, "l2": Times(3), "rarity_exponent": 0.1},
            {"l2_exponent": 0.5, "l2": Times(5), "rarity_exponent": 0.0},
        ],
        axis("rarity_exponent", (0.0, 0.1, 0.2)),
        multiples("l2", 0.4, 1, 3, 5, 8),
        axis("history_damping", (0.25, 0.5, 0.75)),
        axis("neighbours", (75, 150, 300)),
    ]

    @model_validator(mode="after")
    def _check_width(self) -> SparseEase:
        if self.row_width < self.neighbours:
            raise ValueError("model.row_width must be at least model.neighbours")
        return self

    def strength(self, counts: ItemCounts) -> float:
        """l2, with `auto` worked out."""
        return 10 * float(counts.q @ counts.n) ** (0.5 - self.l2_exponent) if self.l2 == "auto" else self.l2

    def fit(self, training: Training, folder: str) -> Background:
        from recsys_spark.models.ease.local_ridge import write_weights

        counter, workspace = training.counter, training.workspace
        counts = counter.item_counts(self.history_damping)
        scale, head = np.sqrt(counts.n + NEARNESS_SHRINK), min(self.exact_items, counts.M)
        nearest, among_head = workspace.temp_table(), workspace.temp_table()
        counter.write_pairs(counts, PairFormula(pair_count, {}, Ratio(scale), self.row_width), nearest)
        counter.write_pairs(counts, PairFormula(pair_count, {}, Ratio(scale), None, first_items=head), among_head)
        diagonal = counts.n + self.strength(counts) * counts.n**self.l2_exponent
        terms = {"scale": scale, "diagonal": diagonal, "rarity": np.maximum(counts.users, 1.0) ** self.rarity_exponent}
        write_weights(workspace, nearest, among_head, head, self.neighbours, f"{folder}/weights", **terms)
        return self.popularity(counts)
