"""Kernels that count pairs.

Histories are packed in one array, each as its length followed by its items. A visit is the position of a history
that holds a given item. Indices are unsigned, which spares numba its check for negative ones.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from recsys_spark.engine.block.jit import inlined, kernel, prefetch
from recsys_spark.engine.counts import TIE_SPLITTER

ONE = uint64(1)
_LOOK_AHEAD = uint64(6)


class Visits(NamedTuple):
    """The histories that hold item `first + r` are at `positions[starts[r]:starts[r + 1]]` in `packed`."""

    packed: np.ndarray
    first: int
    starts: np.ndarray
    positions: np.ndarray


class Pairs(NamedTuple):
    item: np.ndarray
    candidate: np.ndarray
    votes: np.ndarray
    users: np.ndarray


@kernel
def pack(starts: np.ndarray, items: np.ndarray, counted: np.ndarray, packed: np.ndarray, end: int) -> int:
    """Append the counted part of each history at `end`, and return the new end."""
    for user in range(len(counted)):
        if counted[user]:
            packed[end] = counted[user]
            for step in range(counted[user]):
                packed[end + 1 + step] = items[starts[user] + step]
            end += counted[user] + 1
    return end


@kernel
def renumber(packed: np.ndarray, new_index: np.ndarray) -> None:
    position = 0
    while position < len(packed):
        for place in range(position + 1, position + 1 + packed[position]):
            packed[place] = new_index[packed[place]]
        position += packed[position] + 1


@kernel
def sum_by_item(packed: np.ndarray, by_length: np.ndarray, size: int) -> np.ndarray:
    """For each item, the sums over its histories of `by_length[h]` and of `by_length[h]` · (h − 1)."""
    sums = np.zeros((size, 2), np.int64)
    position = 0
    while position < len(packed):
        length = int(packed[position])
        for place in range(position + 1, position + 1 + length):
            sums[packed[place], 0] += by_length[length]
            sums[packed[place], 1] += by_length[length] * (length - 1)
        position += length + 1
    return sums


@kernel
def find_visits(packed: np.ndarray, first: int, starts: np.ndarray, positions: np.ndarray) -> None:
    cursors = starts[:-1].copy()
    position = 0
    while position < len(packed):
        for place in range(position + 1, position + 1 + packed[position]):
            row = packed[place] - first
            if 0 <= row < len(cursors):
                positions[cursors[row]] = position
                cursors[row] += 1
        position += packed[position] + 1


@kernel
def count_rows(
    visits: Visits,
    row: int,
    last: int,
    votes_by_length: np.ndarray,
    item_votes: np.ndarray,
    work: np.ndarray,
    unit: float,
    scale: np.ndarray,
    shift: np.ndarray,
    offset: np.ndarray,
    items: int,
    keep: int,
    cells: np.ndarray,
    touched: np.ndarray,
    out: Pairs,
) -> tuple[int, int]:
    """Count the items from `row` on, keeping each one's `keep` pairs with the largest ratio, until `out` is full.

    Returns the next row and the number of pairs written. `cells` is zero before and after.
    """
    size = len(cells)
    room = min(4 * keep, size) + 1
    ratios, scratch = np.empty(room), np.empty((2, room))
    best, best_cells = np.empty(room, np.uint32), np.empty(room, np.uint64)
    written = 0
    while row < last and written + keep <= len(out.item):
        begin, end = uint64(visits.starts[row - visits.first]), uint64(visits.starts[row - visits.first + 1])
        # A cell holds the votes above the number of users, so that one addition counts both.
        user_bits = _bit_length(end - begin)
        both_fit = user_bits + _bit_length(uint64(item_votes[row])) <= 64
        low_bits, one_user = (uint64(user_bits), ONE) if both_fit else (uint64(0), uint64(0))

        heavy = work[row] > size
        if heavy:
            _add_all(visits, begin, end, votes_by_length, low_bits, one_user, cells)
            found = uint64(size)
        else:
            found = _add_and_list(visits, begin, end, votes_by_length, low_bits, one_user, cells, touched)
        cells[row] = 0

        held, floor = uint64(0), 0.0
        row_shift, row_offset = shift[row], offset[row]
        for place in range(found):
            candidate = uint64(place) if heavy else uint64(touched[place])
            cell = cells[candidate]
            cells[candidate] = 0
            above, below = np.int64(cell >> low_bits) * unit + row_shift, scale[candidate] + row_offset
            if (above >= floor * below) & (cell != 0) & (candidate < items):
                ratios[held], best[held], best_cells[held] = _rounded(above / below), candidate, cell
                held += ONE
                if held == room:
                    floor = _keep_best(ratios, best, best_cells, np.int64(held), keep, scratch) * (1 - 1e-9)
                    held = uint64(keep)
        if held > keep:
            _keep_best(ratios, best, best_cells, np.int64(held), keep, scratch)
            held = uint64(keep)

        if not both_fit:
            _add_all(visits, begin, end, np.zeros_like(votes_by_length), low_bits, ONE, cells)
        for place in range(held):
            out.item[written], out.candidate[written] = row, best[place]
            out.votes[written] = best_cells[place] >> low_bits
            out.users[written] = best_cells[place] & ((ONE << low_bits) - ONE) if both_fit else cells[best[place]]
            written += 1
        if not both_fit:
            cells[:] = 0
        row += 1
    return row, written


@kernel
def _add_all(
    visits: Visits, begin: int, end: int, votes_by_length: np.ndarray, low_bits: int, one_user: int, cells: np.ndarray
) -> None:
    packed, positions = visits.packed, visits.positions
    for visit in range(begin, end):
        position = _next_history(packed, positions, uint64(visit))
        step = uint64(votes_by_length[packed[position]]) << low_bits | one_user
        for place in range(position + ONE, position + ONE + packed[position]):
            cells[packed[place]] += step


@kernel
def _add_and_list(
    visits: Visits,
    begin: int,
    end: int,
    votes_by_length: np.ndarray,
    low_bits: int,
    one_user: int,
    cells: np.ndarray,
    touched: np.ndarray,
) -> uint64:
    packed, positions = visits.packed, visits.positions
    found = uint64(0)
    for visit in range(begin, end):
        position = _next_history(packed, positions, uint64(visit))
        step = uint64(votes_by_length[packed[position]]) << low_bits | one_user
        for place in range(position + ONE, position + ONE + packed[position]):
            candidate = packed[place]
            touched[found] = candidate
            found += uint64(cells[candidate] == 0)
            cells[candidate] += step
    return found


@inlined
def _next_history(packed: np.ndarray, positions: np.ndarray, visit: uint64) -> uint64:
    """Each history is a cache miss, so start fetching a later one."""
    ahead = uint64(positions[min(visit + _LOOK_AHEAD, uint64(len(positions)) - ONE)])
    prefetch(packed, ahead)
    prefetch(packed, ahead + uint64(16))
    return uint64(positions[visit])


@kernel
def _keep_best(
    ratios: np.ndarray, best: np.ndarray, best_cells: np.ndarray, held: int, keep: int, scratch: np.ndarray
) -> float:
    """Move the `keep` largest ratios to the front, ties to the smaller index, and return the least of them."""
    scratch[0, :held] = ratios[:held]
    cut = _kth_largest(scratch, held, keep)
    above, tied = 0, 0
    for place in range(held):
        above += ratios[place] > cut
        scratch[0, tied] = -np.float64(best[place])
        tied += ratios[place] == cut
    last_tied = -_kth_largest(scratch, tied, keep - above)
    kept = uint64(0)
    for place in range(held):
        ratio, candidate = ratios[place], best[place]
        ratios[kept], best[kept], best_cells[kept] = ratio, candidate, best_cells[place]
        kept += uint64((ratio > cut) | ((ratio == cut) & (candidate <= last_tied)))
    return cut


@kernel
def _kth_largest(scratch: np.ndarray, size: Any, k: Any) -> float:
    """Quickselect on `scratch[0, :size]`, with no branch to mispredict."""
    values, other = scratch[0], scratch[1]
    while True:
        a, b, c = values[0], values[size // 2], values[size - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        larger, smaller = uint64(0), uint64(0)
        for place in range(uint64(size)):
            value = values[place]
            values[larger], other[smaller] = value, value
            larger += uint64(value > pivot)
            smaller += uint64(value < pivot)
        at_least = size - np.int64(smaller)
        if k <= np.int64(larger):
            size = np.int64(larger)
        elif k <= at_least:
            return pivot
        else:
            values, other, size, k = other, values, np.int64(smaller), k - at_least


@inlined
def _rounded(ratio: float) -> float:
    spread = ratio * TIE_SPLITTER
    return spread - (spread - ratio)


@kernel
def _bit_length(number: uint64) -> int:
    bits = 0
    while number:
        number >>= ONE
        bits += 1
    return bits
