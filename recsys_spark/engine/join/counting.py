"""Counting as a self-join on users, an aggregate and a window."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from recsys_spark.engine.counts import (
    SUM_STEPS,
    TIE_SPLITTER,
    Counter,
    ItemCounts,
    PairFormula,
    PairFunction,
    Terms,
    index_order,
    with_extra_ids,
)
from recsys_spark.engine.join.columns import lookup
from recsys_spark.spark.columns import NAMESPACE
from recsys_spark.spark.frames import read_frame, write_frame
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage import tables

_PAIRS_PER_TASK = 4_000_000
_J, _I = Terms(lambda name: F.col(f"j_{_column(name)}")), Terms(lambda name: F.col(f"i_{_column(name)}"))


def _column(term: str) -> str:
    """Spark ignores case in names, and formulas have both a and A."""
    return term if term.islower() else f"{term}_upper"


class JoinCounter(Counter):
    def __init__(self, workspace: Workspace, histories: str, extra_ids: pa.Array | None) -> None:
        super().__init__(workspace, histories, extra_ids)
        found = {row[0]: row[1] for row in read_frame(workspace.spark, histories).groupBy("counted").count().collect()}
        self.users_by_length = np.array([found.get(length, 0) for length in range(max([1, *found]) + 1)])

    def write_pairs(self, counts: ItemCounts, formula: PairFormula, path: str) -> None:
        pairs = self._pairs(counts, {**formula.terms, **formula.ratio.arrays()})
        if formula.first_items is not None:
            pairs = pairs.where(F.greatest("item", "candidate") < formula.first_items)
        if formula.neighbours:
            ratio = (F.col("c") + _J.ratio_shift) / (_I.ratio_scale + _J.ratio_offset)
            spread = ratio * TIE_SPLITTER
            best_first = Window.partitionBy("item").orderBy(F.col("ratio").desc(), "candidate")
            ranked = pairs.withColumn("ratio", spread - (spread - ratio)).withColumn(
                "rank", F.row_number().over(best_first)
            )
            pairs = ranked.where(F.col("rank") <= formula.neighbours)
        weight = formula.weight(NAMESPACE, F.col("c"), _J, _I).cast("float")
        weights = pairs.select("item", "candidate", weight.alias("weight"), F.col("users").cast("int"))
        write_frame(weights.where(F.col("weight") > 0) if formula.positive_only else weights, path)

    def sum_pairs(self, counts: ItemCounts, value: PairFunction, terms: Mapping[str, np.ndarray]) -> np.ndarray:
        steps = F.rint(value(NAMESPACE, F.col("c"), _J, _I) * SUM_STEPS).cast("long")
        found = self._pairs(counts, terms).groupBy("candidate").agg(F.sum(steps).alias("total")).toArrow()
        totals = np.zeros(len(counts.ids))
        totals[np.asarray(found["candidate"])] = np.asarray(found["total"]) / SUM_STEPS
        return totals

    def _count_items(self, weight_by_length: np.ndarray) -> tuple[pa.Array, np.ndarray, np.ndarray, np.ndarray]:
        histories = self._with_weights(read_frame(self.workspace.spark, self.histories), weight_by_length)
        held = histories.select("counted", "user_weight", F.posexplode("items").alias("position", "id"))

        def total(value: Column | int) -> Column:
            return F.sum(F.when(F.col("position") < F.col("counted"), value).otherwise(0))

        path = self.workspace.temp_table()
        sums = (
            total(1).alias("users"),
            total(F.col("user_weight")).alias("weighted_users"),
            total(F.col("user_weight") * (F.col("counted") - 1)).alias("weighted_pairs"),
        )
        write_frame(held.groupBy("id").agg(*sums), path)
        found = tables.read_arrow(path)
        ids = with_extra_ids(found["id"].combine_chunks(), self.extra_ids)
        users, weighted_users, weighted_pairs = (
            np.pad(np.asarray(found[name]), (0, len(ids) - len(found)))
            for name in ("users", "weighted_users", "weighted_pairs")
        )
        order = index_order(ids, users)
        return ids.take(order), users[order], weighted_users[order], weighted_pairs[order]

    def _counted(self) -> DataFrame:
        histories = read_frame(self.workspace.spark, self.histories).where(F.col("counted") > 0)
        return histories.select("user", "counted", F.slice("items", 1, F.col("counted")).alias("items"))

    def _with_weights(self, histories: DataFrame, weight_by_length: np.ndarray) -> DataFrame:
        lengths = np.arange(len(weight_by_length), dtype=np.int32)
        return histories.join(lookup(self.workspace, counted=lengths, user_weight=weight_by_length), "counted", "inner")

    def _pairs(self, counts: ItemCounts, terms: Mapping[str, np.ndarray]) -> DataFrame:
        """One row per pair that co-occurs: `item`, `candidate`, `c`, `users`, and each side's terms."""
        indices = np.arange(len(counts.ids), dtype=np.int32)
        held = self._counted().where(F.col("counted") > 1).select("user", "counted", F.explode("items").alias("id"))
        indexed = held.join(lookup(self.workspace, id=counts.ids, index=indices), "id", "inner")
        histories = indexed.groupBy("user", "counted").agg(F.collect_list("index").alias("items"))

        # Both sides of the self-join come from one row, so a history travels once per item and not once per pair.
        total_pairs = int(self.users_by_length @ np.arange(len(self.users_by_length), dtype=np.float64) ** 2)
        postings = self._with_weights(histories, counts.weight_by_length).select(
            F.explode("items").alias("item"), "items", "user_weight"
        )
        by_item = postings.repartition(max(self.workspace.cores, total_pairs // _PAIRS_PER_TASK), "item")
        joined = by_item.select("item", "user_weight", F.explode("items").alias("candidate"))
        pairs = (
            joined.where(F.col("item") != F.col("candidate"))
            .groupBy("item", "candidate")
            .agg((F.sum("user_weight") * counts.unit).alias("c"), F.count("*").alias("users"))
        )
        terms = {_column(name): values for name, values in terms.items()}
        per_item = lookup(self.workspace, index=indices, **terms)
        for key, side in (("item", "j"), ("candidate", "i")):
            renamed = per_item.select(
                F.col("index").alias(key), *[F.col(name).alias(f"{side}_{name}") for name in terms]
            )
            pairs = pairs.join(renamed, key, "inner")
        return pairs
