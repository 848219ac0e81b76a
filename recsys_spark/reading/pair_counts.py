"""The whole tables of item counts and pair counts, which a normal run never stores."""

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from recsys_spark.engine import plans
from recsys_spark.engine.counts import PairFormula, Ratio
from recsys_spark.engine.join.columns import lookup
from recsys_spark.models.base import pair_count
from recsys_spark.spark.frames import read_frame, write_frame
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage import tables


def write_counts(workspace: Workspace, histories: str, damping: float, folder: str) -> None:
    """Write `items` and `pairs`, which has each pair in both orders. `users` is plain; the other counts are damped."""
    counter, indexed = plans.counter(workspace, histories), workspace.temp_table()
    counts = counter.item_counts(damping)
    counter.write_pairs(counts, PairFormula(pair_count, {}, Ratio(counts.floored_n), None), indexed)
    indices = np.arange(len(counts.ids), dtype=np.int32)
    named = (
        read_frame(workspace.spark, indexed)
        .join(lookup(workspace, item=indices, id=counts.ids), "item", "inner")
        .join(lookup(workspace, candidate=indices, other=counts.ids), "candidate", "inner")
    )
    write_frame(
        named.select(F.col("id").alias("item"), "other", "users", F.col("weight").alias("c")), f"{folder}/pairs"
    )
    tables.write_arrow(
        pa.table({"item": counts.ids, "users": counts.users, "n": counts.n, "pair_total": counts.T}), f"{folder}/items"
    )
