"""word2vec on histories: a history in time order is a sentence, and items used in like company get like vectors.

From Mikolov, Chen, Corrado and Dean, "Efficient Estimation of Word Representations in Vector Space", 2013. Skip-gram
runs on Spark MLlib, with hierarchical softmax. CBOW runs on the driver, in gensim, with negative sampling. Finding the
neighbours takes M² · `dimensions` steps, which sets the limit on the number of items.
"""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from recsys_spark.engine.shape import Background
from recsys_spark.errors import InputError
from recsys_spark.models.content.vector import VectorModel
from recsys_spark.storage import tables

if TYPE_CHECKING:
    from recsys_spark.models.training import Training

MOST_ITEMS = 500_000


class Word2Vec(VectorModel):
    name: Literal["word2vec"] = "word2vec"
    method: Literal["skip-gram", "cbow"] = Field(
        "skip-gram", description="`cbow` runs on the driver, and needs the extra `.[cbow]`."
    )
    dimensions: int = Field(64, ge=1, le=1000, description="The length of a vector.")
    window: int = Field(10, ge=1, le=1000, description="How many items to each side count as an item's company.")
    epochs: int = Field(5, ge=1, le=1000, description="Passes over the histories.")
    learning_rate: float = Field(0.025, gt=0, le=1, description="The first step size, which then falls.")
    seed: int = Field(0, ge=0, le=2**31 - 1, description="Of the random draws in training.")
    partitions: int = Field(
        1, ge=1, le=1000, description="Tasks or threads that train. More are faster, less accurate and not repeatable."
    )

    def fit(self, training: Training, folder: str) -> Background:
        from recsys_spark.models.content.embedding import embed
        from recsys_spark.models.shared_users import write_with_users

        if self.method == "cbow" and not find_spec("gensim"):
            raise InputError('model.method = "cbow" needs gensim. Install it with: pip install ".[cbow]"')
        workspace, counts = training.workspace, training.counter.item_counts(self.history_damping)
        if counts.M > MOST_ITEMS:
            raise InputError(
                f"word2vec compares every pair of items, and takes at most {MOST_ITEMS:,}, not {counts.M:,}. "
                "Raise history.min_item_users, or use another model."
            )
        members, vectors = embed(self, training, counts.ids)
        if not np.isfinite(vectors).all():
            raise InputError("word2vec diverged. Lower model.learning_rate or model.partitions.")
        starts = np.concatenate([[0], np.cumsum(members)]) * self.dimensions
        stored = pa.LargeListArray.from_arrays(starts, vectors[members].ravel())
        tables.write_arrow(pa.table({"item": counts.ids, "values": stored}), f"{folder}/vectors")

        nearest = workspace.temp_table()
        self.write_neighbours(workspace, vectors, members, nearest)
        write_with_users(workspace, nearest, training.histories, counts, f"{folder}/weights")
        return self.popularity(counts)
