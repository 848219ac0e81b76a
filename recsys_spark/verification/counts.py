"""Counts recomputed with scipy. Histories stream through, so memory follows the rows asked for."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from recsys_spark.engine.shape import indices_of, list_starts
from recsys_spark.spark.arrays import MappedArrays
from recsys_spark.storage import tables


class Difference(Exception):
    """What is stored is not what the formulas give."""


class ReferenceCounts:
    def __init__(self, histories: str, ids: pa.Array, damping: float) -> None:
        self.size, self._damping = len(ids), damping
        self._parts = [
            _counted_part(batch, ids) for batch in tables.scan(histories, ["items", "counted"], encoded=True)
        ]
        sums, unscaled_U = np.zeros((self.size, 3)), 0.0
        for X, h, v in self._batches():
            sums += X.T @ np.column_stack([np.ones(len(h)), v, v * (h - 1)])
            unscaled_U += v.sum()
        self.users = sums[:, 0]
        self._scale = self.users.sum() / sums[:, 1].sum()
        self.n, self.T, self.U = sums[:, 1] * self._scale, sums[:, 2] * self._scale, unscaled_U * self._scale
        self.M = np.count_nonzero(self.users)

    def rows(self, items: np.ndarray) -> sp.csr_matrix:
        """The pair counts of `items`, with no diagonal: damped in the real part, plain in the imaginary part."""
        total = sp.csr_matrix((len(items), self.size), dtype=complex)
        for X, _, v in self._batches():
            holders = X[:, items].tocsr()
            relevant = np.flatnonzero(np.diff(holders.indptr))
            total += (holders[relevant].T @ sp.diags(v[relevant] * self._scale + 1j)).tocsr() @ X[relevant]
        total -= sp.csr_matrix(
            total.multiply(sp.csr_matrix((np.ones(len(items)), (np.arange(len(items)), items)), total.shape))
        )
        total.eliminate_zeros()
        total.sort_indices()
        return total

    def gram_times(self, vector: np.ndarray) -> np.ndarray:
        return self._scale * sum(X.T @ (v * (X @ vector)) for X, _, v in self._batches())

    def close(self) -> None:
        for part in self._parts:
            part.delete()

    def _batches(self) -> Iterator[tuple[sp.csr_matrix, np.ndarray, np.ndarray]]:
        for part in self._parts:
            arrays = part.open()
            h = np.diff(arrays["starts"])
            X = sp.csr_matrix((np.ones(len(arrays["items"])), arrays["items"], arrays["starts"]), (len(h), self.size))
            yield X, h, h.astype(float) ** -self._damping


def _counted_part(batch: pa.RecordBatch, ids: pa.Array) -> MappedArrays:
    starts, counted = list_starts(batch["items"]), np.asarray(batch["counted"])
    items = indices_of(batch["items"].flatten(), ids)
    if (items < 0).any():
        raise Difference("an item of the histories is missing from the model's dictionary")
    if counted.sum() < len(items):
        items = items[np.arange(len(items)) < np.repeat(starts[:-1] + counted, np.diff(starts))]
    return MappedArrays().add(
        items=items, starts=np.concatenate([[0], np.cumsum(counted[counted > 0])]).astype(np.int32)
    )
