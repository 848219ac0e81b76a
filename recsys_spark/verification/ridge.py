"""Checking `ease` and `sparse-ease`, a candidate's regression at a time."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, cg

from recsys_spark.models.ease.dense import MOST_ITEMS_IN_FLOAT64
from recsys_spark.verification.weights import NEAR_TIE, TOLERANCE, Sample, is_valid_cut

# Each costs a solve, or the counts of all its neighbours.
_COLUMNS_PER_SOLVE = 8


def check_ease(sample: Sample) -> None:
    counts, l2 = sample.counts, sample.model.l2
    system = LinearOperator((counts.size,) * 2, lambda vector: counts.gram_times(vector) + l2 * vector, dtype=float)
    # Rounding in an inverse grows with the matrix's condition, of which this is an upper bound.
    condition = (counts.n + counts.T).max() / l2 + 1
    is_rounded = counts.M > MOST_ITEMS_IN_FLOAT64 or sample.model.history_damping
    for i, stored in sample.stored("candidate", _some_columns(sample)).items():
        unit = (np.arange(counts.size) == i).astype(float)
        inverse = cg(system, unit, rtol=1e-10, M=sp.diags(1 / (counts.n + l2)))[0]
        expected, found = -inverse / inverse[i] + unit, np.zeros(counts.size)
        rows = np.asarray(stored["item"])
        found[rows] = np.asarray(stored["weight"])
        compared = slice(None) if sample.model.neighbours == "all" else rows
        allowed = (TOLERANCE + min(1e-7 * condition, 0.05) * bool(is_rounded)) * np.abs(expected).max() + 1e-8
        sample.require(np.abs(found - expected)[compared] <= allowed, "the weights", i)


def check_sparse_ease(sample: Sample) -> None:
    counts, model = sample.counts, sample.model
    l2 = 10 * (np.sum(counts.n**2) / counts.n.sum()) ** (0.5 - model.l2_exponent) if model.l2 == "auto" else model.l2
    columns = _some_columns(sample)
    stored = sample.stored("candidate", columns)
    for i, row in sample.counted(columns):
        members = np.asarray(stored[i]["item"])
        kept, nearness = np.isin(row.indices, members), row.data.real / np.sqrt(counts.n[row.indices] + 10)
        is_valid = kept.sum() == len(members) and is_valid_cut(nearness, kept, model.neighbours, nearness > 0)
        sample.require(is_valid, "the neighbours", i)
        if not len(members):
            continue
        sure, possible = _cut_gram(sample, members)
        system = sure + np.diag(counts.n[members] + l2 * counts.n[members] ** model.l2_exponent)
        b = np.asarray(stored[i]["weight"]) * (counts.users[i] / counts.users[members]) ** model.rarity_exponent
        target = row.data.real[kept]
        allowed = TOLERANCE * (np.abs(system) @ np.abs(b) + target) + (possible - sure) @ np.abs(b)
        sample.require(np.abs(system @ b - target) <= allowed, "the weights", i)


def _some_columns(sample: Sample) -> np.ndarray:
    return sample.columns[:: max(min(_COLUMNS_PER_SOLVE, len(sample.columns) // 2), 1)]


def _cut_gram(sample: Sample, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The counts among `members` that the cut surely keeps, and those that it may keep, given near-ties."""
    width, n = sample.model.row_width, sample.counts.n
    sure, possible = np.zeros((2, len(members), len(members)))
    for place, (j, row) in enumerate(sample.counted(members)):
        nearness = row.data.real / np.sqrt(n[row.indices] + 10)
        cut = np.partition(nearness, -width)[-width] if len(nearness) > width else 0.0
        c = row[:, members].toarray()[0].real
        among, is_exact = c / np.sqrt(n[members] + 10), np.maximum(members, j) < sample.model.exact_items
        sure[place] = c * (is_exact | (among > cut * (1 + NEAR_TIE)))
        possible[place] = c * (is_exact | (among >= cut * (1 - NEAR_TIE)))
    return np.maximum(sure, sure.T), np.maximum(possible, possible.T)
