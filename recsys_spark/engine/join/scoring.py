"""Scoring as a join of histories with weights, an aggregate and a window.

The join alone would miss items that share no pair with a history. So each history gains a stand-in item, whose weights
of zero bring in enough of the best background items to make the top k exact.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type

from recsys_spark.engine.join.background import background_lists, depth_for
from recsys_spark.engine.join.columns import broadcast_if_small, cut_to_k, dot, factor_columns, lookup
from recsys_spark.engine.shape import FALLBACK, PERSONAL, CandidateFilter, Scores, require_finite
from recsys_spark.spark.frames import read_frame, write_frame
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage import tables

_TERMS_PER_TASK = 1_500_000


def write_lists(
    workspace: Workspace,
    requests: str,
    personal: Scores,
    fallback: Scores,
    candidate_filter: CandidateFilter,
    path: str,
) -> None:
    users = read_frame(workspace.spark, requests)
    sizes = _Sizes.of(workspace, users, personal.keys)
    barring = ["excluded"] if candidate_filter.repeats else ["excluded", "items", "seen"]
    users = users.withColumn("barred", F.concat(*barring))
    ids = lookup(workspace, id=candidate_filter.items, candidate=np.arange(len(candidate_filter.items), dtype=np.int32))

    scoring = _Scoring(workspace, personal, candidate_filter, sizes, ids)
    held = users.select("user", "weights", F.posexplode("items").alias("position", "key"))
    x = F.coalesce(F.get("weights", F.col("position")).cast("double"), F.lit(1.0))
    history = scoring.history(held.select("user", "key", x.alias("x")))
    lists = scoring.top_k(users.join(history, "user", "left_semi") if sizes.strangers else users, history)
    if sizes.strangers:
        scoring, strangers = (
            _Scoring(workspace, fallback, candidate_filter, sizes, ids),
            users.join(history, "user", "left_anti"),
        )
        segments = scoring.history(strangers.select("user", F.col("segment").alias("key"), F.lit(1.0).alias("x")))
        lists = lists.unionByName(scoring.top_k(strangers, segments).withColumn("personal", F.lit(False)))

    source = F.when(F.col("personal"), PERSONAL).otherwise(FALLBACK)
    named = lists.join(ids, "candidate", "inner")
    write_frame(named.select("user", "rank", F.col("id").alias("item"), "score", source.alias("source")), path)


@dataclass
class _Sizes:
    """Facts about the histories, for sizing tasks and fixed-point sums. `strangers` have no known key."""

    entries: int
    strangers: int
    heaviest: float

    @staticmethod
    def of(workspace: Workspace, users: DataFrame, keys: pa.Array) -> "_Sizes":
        held = users.select("user", F.explode("items").alias("key"))
        known = _join_on_ids(held, lookup(workspace, key=keys), "key", keys.type).groupBy("user").count()
        counts = known.agg(F.sum("count"), F.count("*"), F.max("count"))
        everyone = users.agg(F.count("*"), F.max(F.array_max(F.transform("weights", lambda x: F.abs(x)))))
        entries, with_keys, longest, total, strongest = counts.crossJoin(everyone).collect()[0]
        return _Sizes(entries or 0, total - with_keys, max(1.0, (longest or 0) * (strongest or 1.0)))


class _Scoring:
    def __init__(
        self, workspace: Workspace, scores: Scores, candidate_filter: CandidateFilter, sizes: _Sizes, ids: DataFrame
    ) -> None:
        self.workspace, self.scores, self.candidate_filter, self.sizes, self.ids = (
            workspace,
            scores,
            candidate_filter,
            sizes,
            ids,
        )
        self.stored, self.largest, self.negatives = (
            tables.count_rows(scores.weights),
            0.0,
            np.zeros(len(scores.keys), np.int64),
        )
        if self.stored:
            weight = F.coalesce("weight", F.lit(float("nan")))
            rows = read_frame(workspace.spark, scores.weights).groupBy("item")
            item, largest, negatives = map(np.asarray, rows.agg(F.max(F.abs(weight)), F.count_if(weight < 0)).toArrow())
            require_finite(largest)
            self.largest, self.negatives[item] = float(largest.max()), negatives

    def history(self, held: DataFrame) -> DataFrame:
        """The known keys of each user, as `item` indices with their history factors."""
        keys, factors = self.scores.keys, factor_columns("f", self.scores.background.history)
        rows = lookup(
            self.workspace, key=keys, item=np.arange(len(keys), dtype=np.int32), negatives=self.negatives, **factors
        )
        return _join_on_ids(held, rows, "key", keys.type)

    def top_k(self, users: DataFrame, history: DataFrame) -> DataFrame:
        candidate_filter, background = self.candidate_filter, self.scores.background
        terms = self.sizes.entries * self.stored // max(len(self.scores.keys), 1)
        tasks = max(self.workspace.cores, terms // _TERMS_PER_TASK)
        by_user = self._by_user(users, history).repartition(tasks, "user")

        # A negative sum, like a barred item, can push one of the best background items out of the list.
        depths, candidates = background_lists(background, candidate_filter)
        depth = depth_for(F.size("barred") + F.col("negatives"), int(depths.max(initial=0)))
        stand_ins = pa.table(
            {"item": -1 - depths, "candidate": candidates, "weight": np.zeros(len(depths), np.float32)}
        )
        weights = read_frame(self.workspace.spark, self.scores.weights).drop("users")
        weights = weights.unionByName(self.workspace.share(stand_ins))

        # Barred items ride along as rows of their own, so that one aggregate settles everything about a pair.
        barred = _join_on_ids(
            users.select("user", F.explode("barred").alias("id")), self.ids, "id", candidate_filter.items.type
        )
        rows = (
            history.select("user", "item", "x")
            .unionByName(by_user.select("user", (-1 - depth).alias("item"), F.lit(1.0).alias("x")))
            .unionByName(barred.withColumnRenamed("candidate", "barred"), allowMissingColumns=True)
            .repartition(tasks, "user")
        )
        totals = (
            rows.join(broadcast_if_small(weights, 12 * (self.stored + len(depths))), "item", "left")
            .groupBy("user", F.coalesce("candidate", "barred").alias("candidate"))
            .agg(self._sum(F.col("x") * F.col("weight"), self.largest).alias("total"), F.count("barred").alias("bars"))
        )

        columns = {
            "candidate": np.arange(len(candidate_filter.items), dtype=np.int32),
            "category": candidate_filter.category,
        }
        columns |= factor_columns("g", background.candidate)
        eligible = lookup(
            self.workspace, **{name: column[candidate_filter.eligible] for name, column in columns.items()}
        )
        scored = (
            totals.where(F.col("bars") == 0)
            .join(eligible, "candidate", "inner")
            .join(by_user.drop("barred", "negatives").hint("shuffle_hash"), "user", "inner")
            .select(
                "user",
                "candidate",
                "category",
                (F.col("total") != 0).alias("personal"),
                (F.col("total") + dot("f", "g", background.rank)).cast("float").alias("score"),
            )
        )
        return cut_to_k(scored, "user", candidate_filter).select("user", "rank", "candidate", "score", "personal")

    def _by_user(self, users: DataFrame, history: DataFrame) -> DataFrame:
        """`barred`, the factors f, and the most `negatives` that the user's sums can have."""
        background, names = self.scores.background, [f"f{r}" for r in range(self.scores.background.rank)]
        largest = np.abs(background.history).max(axis=0, initial=0)
        sums = [self._sum(F.col("x") * F.col(name), largest[r]).alias(name) for r, name in enumerate(names)]
        summed = history.groupBy("user").agg(F.sum("negatives").alias("negatives"), *sums)
        factors = [
            (F.coalesce(name, F.lit(0.0)) + float(background.constants[r])).alias(name) for r, name in enumerate(names)
        ]
        return users.join(summed, "user", "left").select(
            "user", "barred", F.coalesce("negatives", F.lit(0)).alias("negatives"), *factors
        )

    def _sum(self, term: Column, largest: float) -> Column:
        """In fixed point, so that the order of the rows cannot matter."""
        steps = float(2.0 ** np.floor(61 - np.log2(max(largest, 1e-30) * self.sizes.heaviest)))
        return F.sum((term * steps).cast("long")) / steps


def _join_on_ids(frame: DataFrame, dictionary: DataFrame, column: str, id_type: pa.DataType) -> DataFrame:
    """A model fitted on integer ids can meet histories whose ids have since become text, or the reverse."""
    if frame.schema[column].dataType != from_arrow_type(id_type):
        frame, dictionary = (side.withColumn(column, F.col(column).cast("string")) for side in (frame, dictionary))
    return frame.join(dictionary, column, "inner").drop(column)
