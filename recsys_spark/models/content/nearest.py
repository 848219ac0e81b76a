"""The exact nearest neighbours of item vectors, found in blocks of items on the executors.

Sparse vectors meet through the postings of their words. The commonest words would make every pair meet, and carry
little weight, so an item defers them: their norm bounds what they can add to any pair, and they are summed only for
the pairs that could then still be kept. Dense vectors are compared pair by pair, in tiles.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from recsys_spark.engine.kernels.ranking import items_and_scores
from recsys_spark.engine.shape import WEIGHTS
from recsys_spark.models.content.nearest_kernels import COMMON_WORDS, Sparse, dense_nearest, sparse_nearest
from recsys_spark.spark.arrays import SharedArrays

if TYPE_CHECKING:
    from recsys_spark.spark.workspace import Workspace

_DEFERRED_SHARE = 0.25
_CELLS_AT_ONCE = 1 << 22
_KEPT_AT_ONCE = 1 << 20
_LEAST_ROWS_PER_TASK, _MOST_ROWS_PER_TASK = 2_000, 25_000


@dataclass(frozen=True)
class NeighbourSearch:
    arrays: SharedArrays
    cosine: bool
    p: float
    keep: int

    @staticmethod
    def prepare(vectors: Any, candidates: np.ndarray, cosine: bool, p: float, keep: int) -> "NeighbourSearch":
        """`vectors` is a dense array, or a sparse matrix with no negative value. `candidates` marks rows."""
        if sp.issparse(vectors):
            return NeighbourSearch(
                SharedArrays.of(None, **_index(vectors, candidates, cosine, p)._asdict()), cosine, p, keep
            )
        vectors = vectors.astype(np.float64)
        if cosine:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300)
        dense = SharedArrays.of(
            None, vectors=vectors, squares=(vectors**2).sum(axis=1), candidates=np.flatnonzero(candidates)
        )
        return NeighbourSearch(dense, cosine, p, keep)

    def weights(self, rows: np.ndarray) -> Iterator[pa.RecordBatch]:
        """The cosine, if positive, or 1 / (1 + distance), for the nearest candidates of each of `rows`."""
        arrays, step = self.arrays.open(), max(_KEPT_AT_ONCE // self.keep, 1)
        for first in range(0, len(rows), step):
            chunk = rows[first : first + step]
            heaps = np.zeros((len(chunk), self.keep), np.int64)
            if "vectors" in arrays:
                self._search_dense(chunk, heaps, **arrays)
            else:
                sparse_nearest(chunk, Sparse(**arrays), _DEFERRED_SHARE, self.cosine, self.p, heaps)
            items = np.repeat(chunk.astype(np.int32), np.count_nonzero(heaps, axis=1))
            yield pa.record_batch([items, *items_and_scores(heaps[heaps > 0]), np.zeros_like(items)], schema=WEIGHTS)

    def write(self, workspace: "Workspace", owners: np.ndarray, path: str) -> None:
        """Write a weights table for the rows that `owners` marks."""
        from recsys_spark.spark.writing import run_tasks

        rows, shipped = np.flatnonzero(owners), replace(self, arrays=SharedArrays.of(workspace, **self.arrays.open()))
        tasks = max(min(4 * workspace.cores, len(rows) // _LEAST_ROWS_PER_TASK), len(rows) // _MOST_ROWS_PER_TASK, 1)
        run_tasks(workspace, np.array_split(rows, tasks), shipped.weights, WEIGHTS, path)

    def _search_dense(
        self, rows: np.ndarray, heaps: np.ndarray, vectors: np.ndarray, squares: np.ndarray, candidates: np.ndarray
    ) -> None:
        step = max(_CELLS_AT_ONCE // len(vectors), 16)
        for first in range(0, len(rows), step):
            tile = slice(first, first + step)
            dots = vectors[rows[tile]] @ vectors.T if self.p == 2 else np.zeros((0, 0))
            dense_nearest(rows[tile], candidates, vectors, squares, dots, self.cosine, self.p, heaps[tile])


def _index(vectors: Any, candidates: np.ndarray, cosine: bool, p: float) -> Sparse:
    rows = sp.csr_matrix(vectors, dtype=np.float64, copy=True)
    rows.eliminate_zeros()
    holders = np.bincount(rows.indices, minlength=rows.shape[1])
    rows = rows[:, np.argsort(-holders, kind="stable")].sorted_indices()
    owners = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))

    def totals(values: np.ndarray) -> np.ndarray:
        return np.bincount(owners, values, rows.shape[0]).astype(np.float64)

    if cosine:
        rows.data /= np.sqrt(totals(rows.data**2))[owners]
    # A power that overflows only loosens the bounds.
    with np.errstate(over="ignore"):
        powers, is_common = rows.data**p, rows.indices < COMMON_WORDS
        common, rare = totals(np.where(is_common, powers, 0)), totals(np.where(is_common, 0, powers))
        size = common + rare
    masks = np.zeros(rows.shape[0], np.uint64)
    np.add.at(masks, owners[is_common], np.uint64(1) << rows.indices[is_common].astype(np.uint64))
    listed = candidates[owners]
    postings = sp.csc_matrix((rows.data[listed], (owners[listed], rows.indices[listed])), rows.shape)
    order = np.argsort(-common if cosine else rare, kind="stable")
    return Sparse(
        rows.indptr.astype(np.int64),
        rows.indices.astype(np.uint32),
        rows.data,
        postings.indptr.astype(np.int64),
        postings.indices.astype(np.uint32),
        postings.data,
        size,
        common ** (1 / p),
        masks,
        rare,
        order[candidates[order]].astype(np.uint32),
    )
