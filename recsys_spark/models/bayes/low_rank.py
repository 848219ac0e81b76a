"""A smooth function of two items' counts as a few factors, by cross approximation. Time and memory are linear in M."""

from collections.abc import Callable

import numpy as np

from recsys_spark.engine.shape import Background

_TOLERANCE = 1e-10
_SAMPLES = 300


def factorise(
    value: Callable[[np.ndarray, np.ndarray], np.ndarray],
    is_history: np.ndarray,
    j_count: np.ndarray,
    i_count: np.ndarray,
) -> Background:
    """Factors for `value(j, i)`, which varies smoothly with `j_count[j]` and `i_count[i]`.

    The first two hold a term per j and a term per i, which is often all there is and gives scoring a tight bound.
    """
    everything, known = np.arange(len(is_history)), np.flatnonzero(is_history)
    rows, columns = known[_spread(j_count[known])], _spread(i_count)
    middle_j, middle_i = rows[len(rows) // 2], columns[len(columns) // 2]

    def grid(j: np.ndarray, i: np.ndarray) -> np.ndarray:
        return value(j[:, None], i[None, :]) + np.zeros((len(j), len(i)))

    history = np.column_stack([grid(everything, np.array([middle_i])), np.ones(len(everything))])
    per_candidate = grid(np.array([middle_j]), everything)[0]
    candidate = np.column_stack([np.ones(len(everything)), per_candidate - per_candidate[middle_i]])

    exact = grid(rows, columns)
    residual = exact - history[rows] @ candidate[columns].T
    for _ in range(min(residual.shape)):
        row, column = np.unravel_index(np.abs(residual).argmax(), residual.shape)
        if abs(residual[row, column]) <= _TOLERANCE * np.abs(exact).max():
            break
        left = grid(everything, columns[[column]])[:, 0] - history @ candidate[columns[column]]
        right = (grid(rows[[row]], everything)[0] - candidate @ history[rows[row]]) / residual[row, column]
        residual -= np.outer(left[rows], right[columns])
        history, candidate = np.column_stack([history, left]), np.column_stack([candidate, right])
    return Background.per_pair(history * is_history[:, None], candidate)


def _spread(counts: np.ndarray) -> np.ndarray:
    """Items that cover the distinct counts: the largest, where the function bends most, and a range of the rest."""
    distinct, first = np.unique(counts, return_index=True)
    by_rank = np.linspace(0, len(distinct) - 1, _SAMPLES).astype(int)
    scale = np.log1p(distinct - distinct[0])
    by_size = np.searchsorted(scale, np.linspace(0, scale[-1], _SAMPLES)).clip(max=len(distinct) - 1)
    return first[np.unique(np.concatenate([by_rank, by_size, np.arange(len(distinct))[-_SAMPLES:]]))]
