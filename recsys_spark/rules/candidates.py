"""A run's selection as it is stored, so that verifying and live scoring follow the rules that the run did."""

import numpy as np
import pyarrow as pa

from recsys_spark.engine.shape import Selection
from recsys_spark.rules.settings import RulesSettings
from recsys_spark.storage import tables


def write_selection(selection: Selection, folder: str) -> None:
    columns = {"item": selection.items, "eligible": selection.eligible, "category": selection.category}
    tables.write_arrow(pa.table(columns), f"{folder}/candidates")


def read_selection(folder: str, rules: RulesSettings, k: int) -> Selection:
    stored = tables.read_arrow(f"{folder}/candidates")
    eligible, category = np.asarray(stored["eligible"]), np.asarray(stored["category"])
    return Selection(stored["item"].combine_chunks(), eligible, category, rules.per_category or 0, rules.repeats, k)
