"""Counts recomputed with scipy. Each task takes some of the histories, so memory follows the rows asked for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from recsys_spark.engine.shape import indices_of, list_starts
from recsys_spark.errors import RecsysError
from recsys_spark.spark import passes
from recsys_spark.storage import tables
from recsys_spark.storage.tables import RowGroup

if TYPE_CHECKING:
    from recsys_spark.spark.workspace import Workspace


class Difference(RecsysError):
    """What is stored is not what the formulas give."""


class ReferenceCounts:
    """The pair counts of the `likely` items are taken in the same pass as the counts of all items."""

    def __init__(
        self, workspace: Workspace | None, histories: str, ids: pa.Array, damping: float, likely: np.ndarray
    ) -> None:
        self.size, self._damping, self._ids = len(ids), damping, ids
        self._workspace, self._groups, self._likely = workspace, tables.row_groups(histories), likely
        sums, unscaled_U, self._likely_rows = self._count(likely)
        self.users = sums[:, 0]
        self._scale = self.users.sum() / sums[:, 1].sum()
        self.n, self.T, self.U = sums[:, 1] * self._scale, sums[:, 2] * self._scale, unscaled_U * self._scale
        self.M = np.count_nonzero(self.users)

    def rows(self, items: np.ndarray) -> sp.csr_matrix:
        """The pair counts of `items`, with no diagonal: damped in the real part, plain in the imaginary part."""
        is_known = np.isin(items, self._likely).all()
        total = self._likely_rows[self._likely.searchsorted(items)] if is_known else self._count(items)[2]
        total.data = total.data.real * self._scale + 1j * total.data.imag
        total.data[total.indices == np.repeat(items, np.diff(total.indptr))] = 0
        total.eliminate_zeros()
        total.sort_indices()
        return total

    def gram_times(self, vector: np.ndarray) -> np.ndarray:
        return self._scale * sum(X.T @ (v * (X @ vector)) for X, v in self._in_memory)

    @cached_property
    def _in_memory(self) -> list[tuple[sp.csr_matrix, np.ndarray]]:
        """Only for `ease`, which runs on the driver too. A solve reads the histories dozens of times."""
        return [(X.astype(np.int8), v) for X, _, v in matrices(self._groups, self._ids, self._damping)]

    def _count(self, items: np.ndarray) -> tuple[np.ndarray, float, sp.csr_matrix]:
        work = partial(_count, self._damping, items)
        return passes.aggregate(self._workspace, self._groups, work, passes.summed, ids=self._ids)


def matrices(
    groups: Sequence[RowGroup], ids: pa.Array, damping: float
) -> Iterator[tuple[sp.csr_matrix, np.ndarray, np.ndarray]]:
    """For each batch of histories: the matrix of their counted items, their lengths, and their damped weights."""
    for batch in tables.scan_groups(groups, ["items", "counted"], encoded=True):
        starts, counted = list_starts(batch["items"]), np.asarray(batch["counted"])
        items, h = indices_of(batch["items"].flatten(), ids), counted[counted > 0]
        if (items < 0).any():
            raise Difference("an item of the histories is missing from the model's dictionary")
        if counted.sum() < len(items):
            items = items[np.arange(len(items)) < np.repeat(starts[:-1] + counted, np.diff(starts))]
        X = sp.csr_matrix((np.ones(len(items)), items, np.append(0, np.cumsum(h)).astype(np.int32)), (len(h), len(ids)))
        yield X, h, h.astype(float) ** -damping


def _count(damping: float, items: np.ndarray, groups: Sequence[RowGroup], ids: pa.Array) -> tuple[Any, ...]:
    sums, U, rows = np.zeros((len(ids), 3)), 0.0, sp.csr_matrix((len(items), len(ids)), dtype=complex)
    for X, h, v in matrices(groups, ids, damping):
        sums += X.T @ np.column_stack([np.ones(len(h)), v, v * (h - 1)])
        U += v.sum()
        holders = X[:, items].tocsr()
        relevant = np.flatnonzero(np.diff(holders.indptr))
        rows += (holders[relevant].T @ sp.diags(v[relevant] + 1j)).tocsr() @ X[relevant]
    return sums, U, rows
