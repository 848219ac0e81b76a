"""Related items: those bought in the same basket. It is the usual count, with baskets in the place of users.

score = baskets that have both / √(baskets(i) · baskets(j))
"""

from dataclasses import replace
from typing import Any

import numpy as np
from pyspark.sql import functions as F

from recsys_spark.engine import plans
from recsys_spark.engine.counts import PairFormula, Ratio
from recsys_spark.engine.shape import Background, Scores, indices_of, similar_schema
from recsys_spark.errors import InputError
from recsys_spark.histories.build import write_histories
from recsys_spark.histories.log import Log
from recsys_spark.histories.settings import HistorySettings
from recsys_spark.models.shared_users import write_with_users
from recsys_spark.outputs.recommending import Recommending
from recsys_spark.rules.eligibility import category_numbers
from recsys_spark.settings.sections import Settings
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage import tables


def write(job: Recommending, path: str) -> None:
    if not job.settings.input.basket:
        raise InputError("Related items need baskets. Name the column in input.basket.")
    workspace, settings, log, candidate_filter = job.workspace, job.settings, job.log(), job.for_items()
    baskets, least = workspace.temp_table(), settings.similar.min_users
    if not (log.has("basket") and _write_baskets(workspace, settings, log, baskets)):
        tables.write_arrow(similar_schema(candidate_filter.items.type).empty_table(), path)
        return
    counter = plans.counter(workspace, baskets)
    counts = counter.item_counts()
    size, places = len(counts.ids), indices_of(counts.ids, candidate_filter.items)
    eligible = candidate_filter.eligible[places] & (places >= 0)
    group = -1.0 - np.arange(size)
    if job.catalogue and settings.similar.related_across_categories:
        categories = category_numbers(job.catalogue, candidate_filter.items)
        group = np.where((places >= 0) & (categories[places] >= 0), categories[places], group)

    def weight(xp: Any, c: Any, j: Any, i: Any) -> Any:
        """0 for a pair that cannot be shown. Nothing else is pruned, so no rule can empty a list that has more."""
        is_frequent, is_other = xp.minimum(xp.maximum(c - (least - 1), 0), 1), xp.minimum((j.group - i.group) ** 2, 1)
        return c / (j.root * i.root) * is_frequent * is_other * i.eligible

    terms = {"root": np.sqrt(counts.floored_n), "group": group, "eligible": eligible.astype(np.float64)}
    by_baskets, by_users = workspace.temp_table(), workspace.temp_table()
    counter.write_pairs(counts, PairFormula(weight, terms, Ratio(terms["root"]), None, positive_only=True), by_baskets)
    # One customer's repeated order must not pass for many customers'.
    write_with_users(workspace, by_baskets, baskets, counts, by_users, owner="segment")
    rules = replace(candidate_filter, items=counts.ids, eligible=eligible, category=candidate_filter.category[places])
    plans.write_similar(workspace, Scores(counts.ids, by_users, Background.none(size, size)), rules, least, path)


def _write_baskets(workspace: Workspace, settings: Settings, log: Log, path: str) -> int:
    """A table of histories under the feedback rules, with a basket as its `user` and the buyer as its `segment`."""
    buyer = F.col("user").cast("string")
    # Some tills number each customer's orders from 1.
    basket = F.concat_ws(":", F.length(buyer), buyer, F.col("basket"))
    events = log.events.where(F.col("basket").isNotNull()).withColumn("segment", buyer).withColumn("user", basket)
    history = HistorySettings(window_days=settings.history.window_days, max_items=settings.history.max_items)
    return write_histories(workspace, replace(log, events=events), settings.feedback, history, path).interactions
