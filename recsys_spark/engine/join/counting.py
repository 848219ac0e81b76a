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
)
from recsys_spark.engine.join.columns import lookup
from recsys_spark.spark.columns import NAMESPACE
from recsys_spark.storage import tables

_PAIRS_PER_TASK = 4_000_000
_J, _I = Terms(lambda name: F.col(f"j_{_column(name)}")), Terms(lambda name: F.col(f"i_{_column(name)}"))


def _column(term: str) -> str:
    """Spark ignores case in names, and formulas have both a and A."""
    return term if term.islower() else f"{term}_upper"


class JoinCounter(Counter):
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
        tables.write_frame(weights.where(F.col("weight") > 0) if formula.positive_only else weights, path)

    def sum_pairs(self, counts: ItemCounts, value: PairFunction, terms: Mapping[str, np.ndarray]) -> np.ndarray:
        steps = F.rint(value(NAMESPACE, F.col("c"), _J, _I) * SUM_STEPS).cast("long")
        found = self._pairs(counts, terms).groupBy("candidate").agg(F.sum(steps).alias("total")).toArrow()
        totals = np.zeros(len(counts.ids))
        totals[np.asarray(found["candidate"])] = np.asarray(found["total"]) / SUM_STEPS
        return totals

    def _count_items(self, votes_by_length: np.ndarray) -> tuple[pa.Array, np.ndarray, np.ndarray, np.ndarray]:
        histories = self._with_votes(tables.read_frame(self.workspace.spark, self.histories), votes_by_length)
        held = histories.select("counted", "votes", F.posexplode("items").alias("position", "id"))

        def total(value: Column | int) -> Column:
            return F.sum(F.when(F.col("position") < F.col("counted"), value).otherwise(0))

        path = self.workspace.temp_table()
        sums = (
            total(1).alias("users"),
            total(F.col("votes")).alias("votes"),
            total(F.col("votes") * (F.col("counted") - 1)).alias("pair_votes"),
        )
        tables.write_frame(held.groupBy("id").agg(*sums), path)
        found = tables.read_arrow(path)
        ids = self._with_extra_ids(found["id"].combine_chunks())
        users, votes, pair_votes = (
            np.pad(np.asarray(found[name]), (0, len(ids) - len(found))) for name in ("users", "votes", "pair_votes")
        )
        order = index_order(ids, users)
        return ids.take(order), users[order], votes[order], pair_votes[order]

    def _counted(self) -> DataFrame:
        histories = tables.read_frame(self.workspace.spark, self.histories).where(F.col("counted") > 0)
        return histories.select("user", "counted", F.slice("items", 1, F.col("counted")).alias("items"))

    def _with_votes(self, histories: DataFrame, votes_by_length: np.ndarray) -> DataFrame:
        lengths = np.arange(len(votes_by_length), dtype=np.int32)
        return histories.join(lookup(self.workspace, counted=lengths, votes=votes_by_length), "counted", "inner")

    def _pairs(self, counts: ItemCounts, terms: Mapping[str, np.ndarray]) -> DataFrame:
        """One row per pair that co-occurs: `item`, `candidate`, `c`, `users`, and each side's terms."""
        indices = np.arange(len(counts.ids), dtype=np.int32)
        held = self._counted().where(F.col("counted") > 1).select("user", "counted", F.explode("items").alias("id"))
        indexed = held.join(lookup(self.workspace, id=counts.ids, index=indices), "id", "inner")
        histories = indexed.groupBy("user", "counted").agg(F.collect_list("index").alias("items"))

        # Both sides of the self-join come from one row, so a history travels once per item and not once per pair.
        total_pairs = int(self.users_by_length @ np.arange(len(self.users_by_length), dtype=np.float64) ** 2)
        visits = self._with_votes(histories, counts.votes_by_length).select(
            F.explode("items").alias("item"), "items", "votes"
        )
        by_item = visits.repartition(max(self.workspace.cores, total_pairs // _PAIRS_PER_TASK), "item")
        joined = by_item.select("item", "votes", F.explode("items").alias("candidate"))
        pairs = (
            joined.where(F.col("item") != F.col("candidate"))
            .groupBy("item", "candidate")
            .agg((F.sum("votes") * counts.unit).alias("c"), F.count("*").alias("users"))
        )
        terms = {_column(name): values for name, values in terms.items()}
        per_item = lookup(self.workspace, index=indices, **terms)
        for key, side in (("item", "j"), ("candidate", "i")):
            renamed = per_item.select(
                F.col("index").alias(key), *[F.col(name).alias(f"{side}_{name}") for name in terms]
            )
            pairs = pairs.join(renamed, key, "inner")
        return pairs
