"""Scoring as a join of histories with weights, an aggregate and a window.

The join alone would miss items that share no pair with a history, so each user also gets enough of the best
background items to make the top k exact.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type

from recsys_spark.engine.join.columns import broadcast_if_small, cut_to_k, dot, factor_columns, lookup
from recsys_spark.engine.shape import FALLBACK, PERSONAL, Background, Scores, Selection, require_finite
from recsys_spark.engine.workspace import Workspace
from recsys_spark.storage import tables

_TERMS_PER_TASK = 3_000_000
_DEPTH_STEP = 2


def write_lists(
    workspace: Workspace, requests: str, personal: Scores, fallback: Scores, selection: Selection, path: str
) -> None:
    users = tables.read_frame(workspace.spark, requests)
    key_column = "keys" if "keys" in users.columns else "items"
    sizes = _Sizes(requests, key_column)
    barred = [F.col("excluded")] if selection.repeats else [F.col("excluded"), F.col("items"), F.col("seen")]
    users = users.withColumn("barred", F.concat(*barred))

    held = users.select("user", "weights", F.posexplode(key_column).alias("position", "key"))
    x = F.coalesce(F.get("weights", F.col("position")).cast("double"), F.lit(1.0))
    history = _Indexed(workspace, personal, selection, sizes).history(held.select("user", "key", x.alias("x")))
    known = history.select("user").distinct()
    strangers = users.join(known, "user", "left_anti")
    by_segment = _Indexed(workspace, fallback, selection, sizes)
    segments = by_segment.history(strangers.select("user", F.col("segment").alias("key"), F.lit(1.0).alias("x")))

    lists = _Indexed(workspace, personal, selection, sizes).top_k(users.join(known, "user", "left_semi"), history)
    popular = by_segment.top_k(strangers, segments).withColumn("personal", F.lit(False))
    ids = lookup(workspace, candidate=np.arange(len(selection.items), dtype=np.int32), item=selection.items)
    source = F.when(F.col("personal"), PERSONAL).otherwise(FALLBACK)
    named = lists.unionByName(popular).join(ids, "candidate", "inner")
    tables.write_frame(named.select("user", "rank", "item", "score", source.alias("source")), path)


class _Sizes:
    """Bounds on the histories, for sizing tasks and fixed-point sums."""

    def __init__(self, requests: str, key_column: str) -> None:
        self.entries, self.heaviest = 0, 1.0
        for batch in tables.scan(requests, [key_column, "weights"]):
            lengths = pc.list_value_length(batch[key_column])
            strongest = pc.max(pc.abs(batch["weights"].flatten())).as_py() or 1.0
            self.entries += pc.sum(lengths).as_py() or 0
            self.heaviest = max(self.heaviest, (pc.max(lengths).as_py() or 0) * strongest)


class _Indexed:
    def __init__(self, workspace: Workspace, scores: Scores, selection: Selection, sizes: _Sizes) -> None:
        self.workspace, self.scores, self.selection, self.sizes = workspace, scores, selection, sizes
        self.background = scores.background

    def history(self, held: DataFrame) -> DataFrame:
        """The known keys of each user, as `item` indices with their history factors."""
        keys = self.scores.keys
        factors = factor_columns("f", self.background.history)
        rows = lookup(self.workspace, key=keys, item=np.arange(len(keys), dtype=np.int32), **factors)
        return _join_on_ids(held, rows, "key", keys.type)

    def top_k(self, users: DataFrame, history: DataFrame) -> DataFrame:
        selection, rank = self.selection, self.background.rank
        weights, stored = (
            tables.read_frame(self.workspace.spark, self.scores.weights),
            tables.count_rows(self.scores.weights),
        )
        least, most = _weight_range(self.scores.weights)
        terms = self.sizes.entries * stored // max(len(self.scores.keys), 1)
        tasks = max(self.workspace.cores, terms // _TERMS_PER_TASK)
        history = history.repartition(tasks, "user")

        totals = [
            self._sum(F.col("x") * F.col(f"f{r}"), np.abs(self.background.history[:, r]).max(initial=0)).alias(f"f{r}")
            for r in range(rank)
        ]
        by_user = users.select("user", "barred").repartition(tasks, "user")
        by_user = by_user.join(history.groupBy("user").agg(F.count("*"), *totals), "user", "left").select(
            "user",
            "barred",
            *[
                (F.coalesce(f"f{r}", F.lit(0.0)) + float(self.background.constants[r])).alias(f"f{r}")
                for r in range(rank)
            ],
        )
        touched = (
            history.join(broadcast_if_small(weights, 12 * stored), "item", "inner")
            .groupBy("user", "candidate")
            .agg(self._sum(F.col("x") * F.col("weight"), max(-least, most)).alias("total"))
        )
        # A negative sum, like a barred item, can push one of the best background items out of the list.
        lost = F.size("barred")
        if least < 0:
            negative = touched.where(F.col("total") < 0).groupBy("user").agg(F.count("*").alias("negative"))
            by_user, lost = by_user.join(negative, "user", "left"), lost + F.coalesce("negative", F.lit(0))
        untouched = self._background_candidates(by_user, lost).join(touched, ["user", "candidate"], "left_anti")
        candidates = touched.unionByName(untouched.withColumn("total", F.lit(0.0)))

        indices = np.arange(len(selection.items), dtype=np.int32)
        factors = factor_columns("g", self.background.candidate)
        columns = {"candidate": indices, "category": selection.category, **factors}
        eligible = lookup(self.workspace, **{name: column[selection.eligible] for name, column in columns.items()})
        ids = lookup(self.workspace, id=selection.items, candidate=indices)
        barred = _join_on_ids(by_user.select("user", F.explode("barred").alias("id")), ids, "id", selection.items.type)
        scored = (
            candidates.join(eligible, "candidate", "inner")
            .join(barred.hint("shuffle_hash"), ["user", "candidate"], "left_anti")
            .join(by_user.drop("barred").hint("shuffle_hash"), "user", "inner")
            .withColumn("score", (F.col("total") + dot("f", "g", rank)).cast("float"))
        )
        ranked = cut_to_k(scored, "user", selection)
        return ranked.select("user", "rank", "candidate", "score", (F.col("total") != 0).alias("personal"))

    def _sum(self, term: Column, largest: float) -> Column:
        """In fixed point, so that the order of the rows cannot matter."""
        steps = 2.0 ** np.floor(61 - np.log2(max(largest, 1e-30) * self.sizes.heaviest))
        return F.sum((term * float(steps)).cast("long")) / float(steps)

    def _background_candidates(self, users: DataFrame, lost: Column) -> DataFrame:
        """For each user, items that are sure to include the best k once `lost` of them are taken away."""
        order = self.background.likely_order(self.selection.eligible).astype(np.int32)
        if not _has_one_order(self.background):
            return users.select("user").crossJoin(lookup(self.workspace, candidate=order))
        needed_from = _losses_before_needed(order, self.selection)
        deepest = int(np.ceil(np.log(len(order) + 1) / np.log(_DEPTH_STEP)))
        lists = [order[needed_from <= _DEPTH_STEP**depth] for depth in range(deepest + 1)]
        depths = np.repeat(np.arange(deepest + 1), [len(items) for items in lists])
        depth = F.least(F.ceil(F.log(float(_DEPTH_STEP), lost + 0.5)), F.lit(deepest))
        by_depth = users.select("user", F.greatest(depth, F.lit(0)).alias("depth"))
        return by_depth.join(
            lookup(self.workspace, depth=depths, candidate=np.concatenate(lists)), "depth", "inner"
        ).drop("depth")


def _has_one_order(background: Background) -> bool:
    """Whether every user ranks the untouched items alike."""
    return background.rank <= 1 and bool((background.history >= 0).all() and (background.constants >= 0).all())


def _losses_before_needed(order: np.ndarray, selection: Selection) -> np.ndarray:
    """For each item in `order`, how many others must be lost before it could be in a list."""
    over_limit = np.zeros(len(order), np.int64)
    if selection.per_category:
        category = selection.category[order]
        grouped = np.argsort(category, kind="stable")
        over_limit[grouped] = np.arange(len(order)) - np.searchsorted(category[grouped], category[grouped])
        over_limit = np.where(category < 0, 0, np.maximum(over_limit + 1 - selection.per_category, 0))
    accepted_before = np.cumsum(over_limit == 0) - (over_limit == 0)
    return np.maximum(over_limit, accepted_before + 1 - selection.k)


def _weight_range(weights: str) -> tuple[float, float]:
    least, most = 0.0, 0.0
    for batch in tables.scan(weights, ["weight"]):
        values = batch["weight"].to_numpy(zero_copy_only=False)
        require_finite(values)
        least, most = min(least, float(values.min(initial=0))), max(most, float(values.max(initial=0)))
    return least, most


def _join_on_ids(frame: DataFrame, dictionary: DataFrame, column: str, id_type: pa.DataType) -> DataFrame:
    """A model fitted on integer ids can meet histories whose ids have since become text, or the reverse."""
    given = frame.schema[column].dataType
    if given != from_arrow_type(id_type):
        frame, dictionary = (side.withColumn(column, F.col(column).cast("string")) for side in (frame, dictionary))
    return frame.join(dictionary, column, "inner").drop(column)
