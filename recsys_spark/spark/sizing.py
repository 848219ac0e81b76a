"""How many tasks a job gets, and what each reads. Both follow the data, since a cluster may still be growing."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np

Piece = TypeVar("Piece")
_LEAST_PER_TASK = 5_000


def task_count(cores: int, amount: int, per_task: int) -> int:
    """Small jobs are spread over the cores there are, and large ones fill whole waves.

    >>> task_count(4, 100, 10**6), task_count(4, 10**5, 10**6), task_count(4, 5 * 10**6, 10**6)
    (1, 4, 8)
    """
    count = max(-(-amount // per_task), min(cores, amount // _LEAST_PER_TASK), 1)
    return count if count <= cores else -(-count // cores) * cores


def even_bounds(cost: np.ndarray, parts: int) -> list[int]:
    """Edges that cut a sequence into at most `parts` runs of about equal cost."""
    running = np.cumsum(cost)
    parts = min(max(parts, 1), len(cost))
    cuts = np.searchsorted(running - cost / 2, np.arange(1, parts) * (running[-1] / parts))
    return sorted({0, *cuts.tolist(), len(cost)})


def shares(cores: int, pieces: Sequence[Piece], amounts: Sequence[int], per_task: int) -> list[Sequence[Piece]]:
    """For each task, a run of `pieces`. There is always a task."""
    bounds = even_bounds(np.array(amounts), task_count(cores, sum(amounts), per_task)) if pieces else [0, 0]
    return [pieces[first:last] for first, last in pairwise(bounds)]
