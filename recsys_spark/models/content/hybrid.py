"""`multinomial` blended with `tfidf`, leaning on text where either item has little history.

    weight[j, i] = W[j, i] + content_weight · top(W) / top(S) · k / (k + min(n₀(i), n₀(j))) · S[j, i]

W holds the pruned multinomial weights, S the tf-idf cosines and n₀ the plain user counts. top(A) is the mean of the
largest entry of each row that has one, so the ratio puts S on the scale of W. It is ours, and costs both fits and a
shuffle of their weights.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from recsys_spark.engine.shape import Background
from recsys_spark.models.base import ALSO_BOUGHT
from recsys_spark.models.bayes.multinomial import Multinomial
from recsys_spark.models.content.text import TfIdf
from recsys_spark.models.search_space import GENERAL, Axis
from recsys_spark.spark import passes
from recsys_spark.storage import tables

if TYPE_CHECKING:
    from recsys_spark.models.training import Training
    from recsys_spark.spark.workspace import Workspace


class Hybrid(Multinomial):
    name: Literal["hybrid"] = "hybrid"  # type: ignore[assignment]
    content_weight: float = Field(0.5, gt=0, le=1e3, description="How much text counts for an item with no users.")
    content_half_users: float = Field(10.0, gt=0, le=1e9, description="k. With this many users, text counts half.")

    search_space: ClassVar[list[Axis]] = GENERAL

    needs_text: ClassVar[bool] = True

    def fit(self, training: Training, folder: str) -> Background:
        workspace, counts = training.workspace, training.counter.item_counts(self.history_damping)
        pairs, text = f"{folder}/{ALSO_BOUGHT}", workspace.temp_table()
        content = TfIdf(neighbours=self.neighbours, history_damping=self.history_damping)
        content.write_tables(training, f"{folder}/vectors", text)
        training.counter.write_pairs(counts, self.formula(counts), pairs)

        best = {
            "pairs": _row_maxima(workspace, pairs, len(counts.ids)),
            "text": _row_maxima(workspace, text, len(counts.ids)),
        }
        tables.write_arrow(pa.table(best), f"{folder}/best_weights")
        tops = [maxima[maxima > 0].mean() for maxima in best.values() if maxima.any()]
        scale = self.content_weight * (tops[0] / tops[1] if len(tops) == 2 else 1.0)
        lean = scale * self.content_half_users / (self.content_half_users + counts.users)
        self._blend(workspace, pairs, text, lean, f"{folder}/weights")
        return self.popularity(counts)

    def _blend(self, workspace: Workspace, pairs: str, text: str, lean: np.ndarray, path: str) -> None:
        """A pair keeps its number of users, which is 0 if it comes from text alone."""
        from pyspark.sql import Window
        from pyspark.sql import functions as F

        from recsys_spark.engine.join.columns import lookup
        from recsys_spark.spark.frames import read_frame, write_frame

        leans = lookup(workspace, index=np.arange(len(lean), dtype=np.int32), lean=lean)
        leaning = (
            read_frame(workspace.spark, text)
            .join(leans.toDF("item", "j_lean"), "item", "inner")
            .join(leans.toDF("candidate", "i_lean"), "candidate", "inner")
            .select("item", "candidate", (F.col("weight") * F.greatest("j_lean", "i_lean")).alias("weight"), "users")
        )
        both = leaning.unionByName(read_frame(workspace.spark, pairs)).repartition("item")
        blended = both.groupBy("item", "candidate").agg(
            F.sum("weight").cast("float").alias("weight"), F.max("users").alias("users")
        )
        if self.most_neighbours:
            rank = F.row_number().over(Window.partitionBy("item").orderBy(F.col("weight").desc(), "candidate"))
            blended = blended.withColumn("rank", rank).where(F.col("rank") <= self.most_neighbours).drop("rank")
        write_frame(blended, path)


def _row_maxima(workspace: Workspace, weights: str, size: int) -> np.ndarray:
    def of_groups(groups: list[tables.RowGroup]) -> np.ndarray:
        maxima = np.zeros(size, np.float32)
        for batch in tables.scan_groups(groups, ["item", "weight"]):
            np.maximum.at(maxima, np.asarray(batch["item"]), np.asarray(batch["weight"]))
        return maxima

    return passes.aggregate(workspace, tables.row_groups(weights), of_groups, np.maximum.reduce).astype(np.float64)
