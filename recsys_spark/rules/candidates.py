"""A run's candidate filter as it is stored, so that verifying and live scoring follow the rules that the run did."""

import numpy as np
import pyarrow as pa

from recsys_spark.engine.shape import CandidateFilter
from recsys_spark.rules.settings import RulesSettings
from recsys_spark.storage import tables


def write_candidates(candidate_filter: CandidateFilter, folder: str) -> None:
    columns = {
        "item": candidate_filter.items,
        "eligible": candidate_filter.eligible,
        "category": candidate_filter.category,
    }
    tables.write_arrow(pa.table(columns), f"{folder}/candidates")


def read_candidates(folder: str, rules: RulesSettings, k: int) -> CandidateFilter:
    stored = tables.read_arrow(f"{folder}/candidates")
    eligible, category = np.asarray(stored["eligible"]), np.asarray(stored["category"])
    return CandidateFilter(
        stored["item"].combine_chunks(), eligible, category, rules.per_category or 0, rules.repeats, k
    )
