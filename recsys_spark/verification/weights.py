"""Checking a stored model against the formulas, for a sample of its rows or columns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from recsys_spark.models.fitted import Fitted
from recsys_spark.spark import passes
from recsys_spark.verification.counts import Difference, ReferenceCounts
from recsys_spark.verification.formulas import (
    BernoulliFormulas,
    Formulas,
    GivenFormulas,
    MultinomialFormulas,
    PairWeight,
)

if TYPE_CHECKING:
    from recsys_spark.spark.workspace import Workspace


TOLERANCE = 1e-5
# Damped counts carry a relative error near 1e-7, which a logarithm turns into an absolute one.
_LOG_TOLERANCE = 2e-6
NEAR_TIE = 2e-6
_CELLS_AT_ONCE = 50_000_000


@dataclass(frozen=True)
class Sample:
    """A stored model, its counts recomputed, and the history items and candidates to check."""

    fitted: Fitted
    counts: ReferenceCounts
    rows: np.ndarray
    columns: np.ndarray
    workspace: Workspace | None

    @property
    def model(self) -> Any:
        return self.fitted.model

    def stored(self, side: str, items: np.ndarray) -> dict[int, pa.Table]:
        """The stored weights of each of `items`, as `item` or as `candidate`, sorted by the other side."""
        found = passes.rows_with(self.workspace, self.fitted.weights, side, pa.array(items, pa.int32()))
        found = found.sort_by([(side, "ascending"), ("candidate" if side == "item" else "item", "ascending")])
        starts, ends = (np.searchsorted(np.asarray(found[side]), items, edge) for edge in ("left", "right"))
        return {
            item: found.slice(start, end - start) for item, start, end in zip(items.tolist(), starts, ends, strict=True)
        }

    def counted(self, items: np.ndarray) -> Iterator[tuple[int, sp.csr_matrix]]:
        step = rows_at_once(self.counts.size)
        for first in range(0, len(items), step):
            chunk = items[first : first + step]
            yield from zip(chunk.tolist(), self.counts.rows(chunk), strict=True)

    def check_weights(self, weight: PairWeight) -> None:
        """For a count model that keeps each row's largest weights. `weight` gets the pair counts, j, and each i."""
        check_count_model(self, GivenFormulas(self.model, self.counts, weight))

    def require(self, holds: Any, what: str, item: int) -> None:
        if not np.all(holds):
            raise Difference(f"{what} of item {self.fitted.ids[item].as_py()} differ from the formula")


def rows_at_once(items: int) -> int:
    return max(_CELLS_AT_ONCE // items, 64)


def is_valid_cut(nearness: np.ndarray, kept: np.ndarray, size: int | None, worth_keeping: np.ndarray) -> bool:
    """Whether `kept` marks the `size` nearest, up to near-ties, less those that are not worth keeping."""
    size = min(size or len(nearness), len(nearness))
    if not size:
        return True
    nearest = np.argsort(-nearness, kind="stable")[:size]
    cut, slack = nearness[nearest[-1]], NEAR_TIE * abs(nearness[nearest[-1]])
    has_the_clear_ones = kept[(nearness > cut + slack) & worth_keeping].all()
    least = size if worth_keeping[nearness >= cut - slack].all() else 0
    return bool(has_the_clear_ones and (nearness[kept] >= cut - slack).all() and least <= kept.sum() <= size)


def check_popularity(sample: Sample, formulas: Formulas | None = None) -> None:
    """For a model whose whole background is the popularity term."""
    background, popularity = (
        sample.fitted.scores.background,
        (formulas or Formulas(sample.model, sample.counts)).popularity(),
    )
    per_item = sample.model.popularity_scale == "history"
    found = [(background.constants, not per_item), *((background.history[j], per_item) for j in sample.rows[:4])]
    for f, applies in found:
        if not np.allclose(
            background.candidate @ f, popularity * applies, TOLERANCE, _LOG_TOLERANCE * sample.model.popularity_weight
        ):
            raise Difference("the popularity term differs from the formula")


def check_count_model(sample: Sample, formulas: Any) -> None:
    is_bayes = isinstance(formulas, MultinomialFormulas | BernoulliFormulas)
    is_exact = is_bayes and sample.model.neighbours == "all"
    if is_exact:
        _check_constant_terms(sample, formulas)
    else:
        check_popularity(sample, formulas)
    stored, slack = sample.stored("item", sample.rows), _LOG_TOLERANCE * is_bayes
    for j, row in sample.counted(sample.rows):
        others = stored[j].filter(pc.field("candidate") != j) if is_exact else stored[j]
        kept = np.isin(row.indices, np.asarray(others["candidate"]))
        sample.require(kept.sum() == len(others), "the neighbours", j)
        sample.require(np.asarray(others["users"]) == np.rint(row.data.imag[kept]), "the pair counts", j)
        if is_exact:
            _check_exact_row(sample, formulas, j, row, stored[j])
            continue
        expected = formulas.kept_weight(row.data.real, j, row.indices)
        sample.require(np.isclose(np.asarray(others["weight"]), expected[kept], TOLERANCE, slack), "the weights", j)
        nearness = formulas.nearness(row.data.real, j, row.indices)
        sample.require(
            is_valid_cut(nearness, kept, sample.model.most_neighbours, expected > slack), "the neighbours", j
        )


def _check_exact_row(sample: Sample, formulas: Any, j: int, row: sp.csr_matrix, stored: pa.Table) -> None:
    """Weight plus background must be what the formula adds for j, for every candidate."""
    background, everything = sample.fitted.scores.background, np.arange(sample.counts.size)
    present, absent = formulas.present_and_absent(row.toarray()[0].real, j, everything)
    popularity = formulas.popularity() * (sample.model.popularity_scale == "history")
    expected = np.where(everything == j, 0, present - absent) + popularity
    weights = np.zeros(len(everything))
    weights[np.asarray(stored["candidate"])] = np.asarray(stored["weight"])
    size = np.abs(present) + np.abs(absent) + np.abs(popularity) + np.abs(weights)
    found = weights + background.candidate @ background.history[j]
    sample.require(np.abs(found - expected) <= TOLERANCE * size + _LOG_TOLERANCE, "the weights", j)


def _check_constant_terms(sample: Sample, formulas: Any) -> None:
    background = sample.fitted.scores.background
    popularity = formulas.popularity() * (sample.model.popularity_scale == "constant")
    for i, row in sample.counted(sample.columns):
        others = np.setdiff1d(np.flatnonzero(sample.counts.users), [i])
        absent = formulas.present_and_absent(row.toarray()[0].real[others], others, i)[1]
        error = background.candidate[i] @ background.constants - popularity[i] - absent.sum()
        allowed = TOLERANCE * (np.abs(absent).sum() + abs(popularity[i])) + _LOG_TOLERANCE + 1e-9 * len(others)
        sample.require(abs(error) <= allowed, "the constant terms", i)
