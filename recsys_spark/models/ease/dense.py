"""EASE: the ridge regression of each item on all the others, in closed form.

    P = (XᵀX + l2·I)⁻¹        weight[j, i] = −P[j, i] / P[i, i], with a zero diagonal

From Steck, "Embarrassingly Shallow Autoencoders for Sparse Data", 2019. It runs on the driver, in M³ steps and 4·M²
bytes, so it stops being sensible at a few tens of thousands of items. `sparse-ease` has no such limit.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from recsys_spark.engine.counts import ItemCounts, PairFormula, Ratio
from recsys_spark.engine.shape import NOBODY, WEIGHTS, Background
from recsys_spark.errors import InputError
from recsys_spark.models.base import Model, Neighbours, pair_count
from recsys_spark.models.ease.symmetric import full_rows, invert_in_place
from recsys_spark.models.search_space import DAMPING, Axis, axis
from recsys_spark.spark.session import machine_memory
from recsys_spark.storage import tables
from recsys_spark.storage.files import file_system

if TYPE_CHECKING:
    from recsys_spark.models.training import Training

MOST_ITEMS_IN_FLOAT64 = 8_000
_MOST_ITEMS = 60_000
_WEIGHTS_PER_FILE = 1 << 24


class Ease(Model):
    name: Literal["ease"] = "ease"
    neighbours: Neighbours = "all"
    l2: float = Field(200.0, gt=0, le=1e15, description="The ridge penalty.")

    search_space: ClassVar[list[Axis]] = [axis("l2", (20.0, 60.0, 200.0, 600.0, 2000.0)), DAMPING]

    def fit(self, training: Training, folder: str) -> Background:
        counts = training.counter.item_counts(self.history_damping)
        _refuse_if_too_large(counts.M)
        pairs = training.workspace.temp_table()
        training.counter.write_pairs(counts, PairFormula(pair_count, {}, Ratio(counts.floored_n), None), pairs)
        inverse = self._inverse(counts, pairs)
        file_system(pairs).delete(pairs)

        diagonal, step = inverse.diagonal().copy(), max(_WEIGHTS_PER_FILE // counts.M, 1)
        for first in range(0, counts.M, step):
            rows = np.arange(first, min(first + step, counts.M), dtype=np.int32)
            weights = (full_rows(inverse, first, first + len(rows)) / -diagonal).astype(np.float32, copy=False)
            weights[rows - first, rows] = 0
            users = full_rows(inverse.T, first, first + len(rows))
            tables.write_arrow(self._kept(rows, weights, users), f"{folder}/weights", f"part-{first // step:05d}")
        return self.popularity(counts)

    def _inverse(self, counts: ItemCounts, pairs: str) -> np.ndarray:
        """−P in the upper triangle, since the sign cancels in the weights, and each pair's users in the lower one.

        Items with users come first in the index, so they are 0 to M − 1.
        """
        gram = np.zeros((counts.M, counts.M), np.float64 if counts.M <= MOST_ITEMS_IN_FLOAT64 else np.float32)
        for batch in tables.scan(pairs, WEIGHTS.names):
            j, i, c, users = map(np.asarray, batch.columns)
            gram[j, i] = np.where(j < i, c, users)
        np.fill_diagonal(gram, counts.n[: counts.M] + self.l2)
        try:
            invert_in_place(gram)
        except np.linalg.LinAlgError:
            raise InputError(f"model.l2 = {self.l2:g} is too small to make the pair counts invertible.") from None
        return gram

    def _kept(self, rows: np.ndarray, weights: np.ndarray, users: np.ndarray) -> pa.Table:
        if self.most_neighbours and self.most_neighbours < weights.shape[1]:
            weakest = np.argsort(-np.abs(weights), axis=1, kind="stable")[:, self.most_neighbours :]
            np.put_along_axis(weights, weakest, 0, axis=1)
        kept = weights != 0
        candidates = np.broadcast_to(np.arange(weights.shape[1], dtype=np.int32), weights.shape)[kept]
        shared = users[kept].astype(np.int32)
        shared[shared == 0] = NOBODY
        columns = [np.repeat(rows, kept.sum(axis=1)), candidates, weights[kept], shared]
        return pa.table(columns, schema=WEIGHTS)


def _refuse_if_too_large(items: int) -> None:
    needed, memory = 4 * items**2, machine_memory()
    if needed > memory * 0.6 or items > _MOST_ITEMS:
        raise InputError(
            f"ease on {items:,} items needs a {needed / 1e9:,.0f} GB matrix on the driver, which has "
            f'{memory / 1e9:,.0f} GB, and takes at most {_MOST_ITEMS:,} items. Use model.name = "sparse-ease".'
        )
