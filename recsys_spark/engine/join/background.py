"""Which untouched items could reach a list. That depends only on how many of the best a user may lose."""

import numpy as np
from pyspark.sql import Column
from pyspark.sql import functions as F

from recsys_spark.engine.shape import Background, CandidateFilter


def background_lists(background: Background, candidate_filter: CandidateFilter) -> tuple[np.ndarray, np.ndarray]:
    """Depths and items. Those of depth d are sure to include the best k when fewer than 2^d are taken away."""
    order = background.likely_order(candidate_filter.eligible).astype(np.int32)
    ranks_alike = background.rank <= 1 and (background.history >= 0).all() and (background.constants >= 0).all()
    if not ranks_alike:
        return np.zeros(len(order), np.int32), order
    needed_from = losses_before_needed(order, candidate_filter)
    lists = [order[needed_from < 2**depth] for depth in range(len(order).bit_length() + 1)]
    return np.repeat(np.arange(len(lists), dtype=np.int32), list(map(len, lists))), np.concatenate(lists)


def depth_for(lost: Column, deepest: int) -> Column:
    bit_length = F.when(lost > 0, F.length(F.bin(lost))).otherwise(0)
    return F.least(bit_length, F.lit(deepest))


def losses_before_needed(order: np.ndarray, candidate_filter: CandidateFilter) -> np.ndarray:
    """For each item in `order`, how many others must be lost before it could be in a list."""
    over_limit = np.zeros(len(order), np.int64)
    if candidate_filter.per_category:
        category = candidate_filter.category[order]
        grouped = np.argsort(category, kind="stable")
        over_limit[grouped] = np.arange(len(order)) - np.searchsorted(category[grouped], category[grouped])
        over_limit = np.where(category < 0, 0, np.maximum(over_limit + 1 - candidate_filter.per_category, 0))
    accepted_before = np.cumsum(over_limit == 0) - (over_limit == 0)
    return np.maximum(over_limit, accepted_before + 1 - candidate_filter.k)
