"""Ranked lists as rows of integers, best first.

An entry holds a float32 score, then the item's index reversed, then a flag. So one comparison applies both the order
and the tie rule, and inserting needs no branch.
"""

from typing import NamedTuple

import numpy as np

from recsys_spark.spark.jit import bits_of, float_of, inlined, lean_kernel

_LAST_INDEX = 2**31 - 1
# Below every entry with a finite score; its own is minus infinity.
EMPTY = (-0x7F800001) << 32


class Lists(NamedTuple):
    """Row u holds `sizes[u]` items, best first."""

    sizes: np.ndarray
    items: np.ndarray
    scores: np.ndarray
    personal: np.ndarray

    @staticmethod
    def unpack(entries: np.ndarray) -> "Lists":
        kinds = np.int32, np.float32, np.int32
        lists = Lists(np.zeros(len(entries), np.int32), *(np.zeros(entries.shape, kind) for kind in kinds))
        _unpack(entries, lists)
        return lists


def empty_entries(rows: int, k: int) -> np.ndarray:
    return np.full((rows, k), EMPTY, np.int64)


def items_and_scores(entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lists = Lists.unpack(entries.reshape(1, -1))
    return lists.items[0], lists.scores[0]


@inlined
def ranked(score: float, item: int, flag: int) -> int:
    # Adding zero turns −0 into 0.
    return _in_order(bits_of(np.float32(score) + np.float32(0))) << 32 | (_LAST_INDEX - item) << 1 | flag


@inlined
def score_of(entry: int) -> float:
    return float_of(np.int32(_in_order(entry >> 32)))


@inlined
def item_of(entry: int) -> int:
    return _LAST_INDEX - (entry >> 1 & _LAST_INDEX)


@inlined
def offer(best: np.ndarray, entry: int, category: np.ndarray, per_category: int) -> int:
    """Put an entry in a list if it belongs there. Returns the place of the one that it pushed out, or -1.

    That is the worst of its category if the category is full, which gives the same list in any order of offers.
    """
    last = len(best) - 1
    if per_category and category[item_of(entry)] >= 0:
        same = 0
        for place in range(len(best)):
            if best[place] != EMPTY and category[item_of(best[place])] == category[item_of(entry)]:
                same += 1
                last = place if same == per_category else last
    enters = entry > best[last]
    for place in range(np.uint64(last + 1)):
        best[place], entry = max(best[place], entry), min(best[place], entry)
    return last if enters else -1


@inlined
def push(heap: np.ndarray, entry: int) -> None:
    """As `offer`, for lists of hundreds with no categories. They are kept as a heap, with the worst on top."""
    if entry > heap[0]:
        place, child = 0, 1
        while child < len(heap):
            child += child + 1 < len(heap) and heap[child + 1] < heap[child]
            if heap[child] >= entry:
                break
            heap[place] = heap[child]
            place, child = child, 2 * child + 1
        heap[place] = entry


@inlined
def _in_order(bits: int) -> int:
    """A float's bits as an integer that sorts as the float does, and back."""
    return bits ^ (bits >> 31 & _LAST_INDEX)


@lean_kernel
def _unpack(entries: np.ndarray, lists: Lists) -> None:
    for row in range(len(entries)):
        for place in range(entries.shape[1]):
            entry = entries[row, place]
            lists.sizes[row] += entry != EMPTY
            lists.items[row, place], lists.scores[row, place] = item_of(entry), score_of(entry)
            lists.personal[row, place] = entry & 1
