"""Kernels that count pairs.

Histories are packed in one array, each as its length followed by its items. A posting is the position of a history
that holds a given item. Indices are unsigned, which spares numba its check for negative ones.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from recsys_spark.engine.counts import TIE_SPLITTER
from recsys_spark.spark.jit import inlined, kernel, lean_kernel, prefetch

ONE = uint64(1)
_LEADERS = 14
_CHUNK = 4096
# An item's running count lies beside its part of the ratio, so that one cache miss fetches both.
CELL = np.dtype([("count", np.uint64), ("scale", np.float64)], align=True)


class Postings(NamedTuple):
    """The histories that hold item `first + r` are at `positions[starts[r]:starts[r + 1]]` in `packed`."""

    packed: np.ndarray
    first: int
    starts: np.ndarray
    positions: np.ndarray


class Pairs(NamedTuple):
    item: np.ndarray
    candidate: np.ndarray
    weighted: np.ndarray
    users: np.ndarray


class Best(NamedTuple):
    """One row's leading candidates so far."""

    ratios: np.ndarray
    candidates: np.ndarray
    cells: np.ndarray
    scratch: np.ndarray


@kernel
def pack(starts: np.ndarray, items: np.ndarray, counted: np.ndarray, packed: np.ndarray) -> None:
    """Fill `packed` with the counted part of each history."""
    end = 0
    for user in range(len(counted)):
        if counted[user]:
            packed[end] = counted[user]
            for step in range(counted[user]):
                packed[end + 1 + step] = items[starts[user] + step]
            end += counted[user] + 1


@kernel
def deal_histories(
    packed: np.ndarray, begin: int, about: int, block_of: np.ndarray, blocks: int
) -> tuple[int, np.ndarray, np.ndarray]:
    """Copy each of the histories in `about` entries from `begin` on to every block that it touches.

    Returns where those histories end, where each block's copies begin, and the copies.
    """
    ends, copies = np.zeros(blocks + 1, np.int64), packed[:0].copy()
    for is_copying in (False, True):
        latest, cursors, position = np.full(blocks, -1), ends.copy(), begin
        while position < min(begin + about, len(packed)):
            history = packed[position : position + 1 + packed[position]]
            for item in history[1:]:
                if item < len(block_of) and latest[block_of[item]] != position:
                    block = block_of[item]
                    latest[block] = position
                    if is_copying:
                        copies[cursors[block] : cursors[block] + len(history)] = history
                    cursors[block] += len(history)
            position += len(history)
        if not is_copying:
            ends[1:] = np.cumsum(cursors[:-1])
            copies = np.empty(ends[-1], packed.dtype)
    return position, ends, copies


@kernel
def sum_by_item(packed: np.ndarray, by_length: np.ndarray, sums: np.ndarray) -> None:
    """Add, for each item, the sums over its histories of `by_length[h]` and of `by_length[h]` · (h − 1)."""
    position = 0
    while position < len(packed):
        length = int(packed[position])
        for place in range(position + 1, position + 1 + length):
            sums[packed[place], 0] += by_length[length]
            sums[packed[place], 1] += by_length[length] * (length - 1)
        position += length + 1


@kernel
def find_postings(packed: np.ndarray, first: int, starts: np.ndarray, positions: np.ndarray) -> None:
    cursors, width = starts[:-1].copy(), uint64(len(starts) - 1)
    # Few entries are of these items, and no branch could guess which. So they are first gathered without one.
    rows, owners = np.empty(_CHUNK + 1, np.uint32), np.empty(_CHUNK + 1, np.uint32)
    owner = following = uint64(0)
    for begin in range(0, len(packed), _CHUNK):
        found = uint64(0)
        for entry in range(uint64(begin), uint64(min(begin + _CHUNK, len(packed)))):
            place = uint64(entry)
            is_length, row = place == following, uint64(packed[place]) - uint64(first)
            owner = place if is_length else owner
            following = place + ONE + packed[place] if is_length else following
            rows[found], owners[found] = row, owner
            found += uint64((row < width) & (not is_length))
        for entry in range(found):
            positions[cursors[rows[entry]]] = owners[entry]
            cursors[rows[entry]] += 1


@kernel
def count_rows(
    postings: Postings,
    row: int,
    last: int,
    weight_by_length: np.ndarray,
    weighted_users: np.ndarray,
    work: np.ndarray,
    unit: float,
    shift: np.ndarray,
    offset: np.ndarray,
    items: int,
    keep: int,
    cells: np.ndarray,
    touched: np.ndarray,
    out: Pairs,
) -> tuple[int, int]:
    """Count the items from `row` on, keeping each one's `keep` pairs with the largest ratio, until `out` is full.

    Returns the next row and the number of pairs written. The counts in `cells` are zero before and after.
    """
    size, packed = len(cells), postings.packed
    room = min(4 * keep, size) + 1
    best = Best(np.empty(room), np.empty(room, np.uint32), np.empty(room, np.uint64), np.empty(room, np.int64))
    no_weights, written = np.zeros_like(weight_by_length), 0
    while row < last and written + keep <= len(out.item):
        begin, end = postings.starts[row - postings.first], postings.starts[row - postings.first + 1]
        positions, ahead = postings.positions[begin:], work[row] // max(end - begin, 1) * packed.itemsize
        # A cell holds the weighted count above the number of users, so that one addition counts both.
        user_bits = _bit_length(end - begin)
        both_fit = user_bits + _bit_length(weighted_users[row]) <= 64
        low_bits, one_user = (uint64(user_bits), ONE) if both_fit else (uint64(0), uint64(0))
        _add(packed, positions, end - begin, ahead, weight_by_length, low_bits, one_user, cells)
        cells[row]["count"] = 0

        # A heavy row is swept whole; a light one is read back through its own histories.
        found = size if 2 * work[row] > size else _list_items(packed, positions, end - begin, touched)
        held = _collect(cells, touched, found, items, low_bits, unit, shift[row], offset[row], keep, best)

        if not both_fit:
            _add(packed, positions, end - begin, ahead, no_weights, low_bits, ONE, cells)
        for place in range(held):
            candidate, cell = best.candidates[place], best.cells[place]
            out.item[written], out.candidate[written], out.weighted[written] = row, candidate, cell >> low_bits
            out.users[written] = cell & ((ONE << low_bits) - ONE) if both_fit else cells[candidate]["count"]
            written += 1
        if not both_fit:
            for item in range(size):
                cells[item]["count"] = 0
        row += 1
    return row, written


@lean_kernel
def _add(
    packed: np.ndarray,
    positions: np.ndarray,
    histories: int,
    history_bytes: int,
    weight_by_length: np.ndarray,
    low_bits: int,
    one_user: int,
    cells: np.ndarray,
) -> None:
    # Waiting for histories to arrive from memory would take as long as counting them, so fetch later ones early.
    lines, per_line = min(history_bytes // 64 + 2, 14), 64 // packed.itemsize
    look_ahead = 3 if lines > 4 else 8
    for history in range(histories):
        later = positions[min(history + look_ahead, len(positions) - 1)]
        for line in range(lines):
            prefetch(packed, later + line * per_line)
        position = uint64(positions[history])
        step = uint64(weight_by_length[packed[position]]) << low_bits | one_user
        for place in range(position + ONE, position + ONE + packed[position]):
            cells[packed[place]]["count"] += step


@lean_kernel
def _list_items(packed: np.ndarray, positions: np.ndarray, histories: int, touched: np.ndarray) -> int:
    found = uint64(0)
    for history in range(histories):
        position = uint64(positions[history])
        for place in range(position + ONE, position + ONE + packed[position]):
            touched[found] = packed[place]
            found += ONE
    return int(np.int64(found))


@lean_kernel
def _collect(
    cells: np.ndarray,
    touched: np.ndarray,
    found: int,
    items: int,
    low_bits: int,
    unit: float,
    shift: float,
    offset: float,
    keep: int,
    best: Best,
) -> int:
    """Empty the cells, leaving the `keep` with the largest ratio in `best`. Returns how many there are."""
    is_sweep, held, floor = found == len(cells), 0, 0.0
    for place in range(uint64(found)):
        candidate = uint64(place) if is_sweep else uint64(touched[place])
        cell = cells[candidate]["count"]
        cells[candidate]["count"] = 0
        above, below = np.int64(cell >> low_bits) * unit + shift, cells[candidate]["scale"] + offset
        if (above >= floor * below) & (cell != 0) & (candidate < uint64(items)):
            best.ratios[held], best.candidates[held], best.cells[held] = _rounded(above / below), candidate, cell
            held += 1
            if held == len(best.ratios):
                held, floor = keep, _keep_best(best, held, keep) * (1 - 1e-9)
    if held > keep:
        _keep_best(best, held, keep)
    held = min(held, keep)
    if held > 2 * _LEADERS:
        _lead_with_best(best, held)
    return held


@lean_kernel
def _lead_with_best(best: Best, held: int) -> None:
    """Scoring meets a row in this order, and has less to do once it has seen the best."""
    ratios, candidates, cells, _ = best
    bits, front = ratios.view(np.int64), 0
    cut = _kth_largest(bits[:held], _LEADERS)[0]
    for place in range(held):
        if bits[place] >= cut:
            candidates[front], candidates[place] = candidates[place], candidates[front]
            cells[front], cells[place] = cells[place], cells[front]
            front += 1


@lean_kernel
def _keep_best(best: Best, held: int, keep: int) -> float:
    """Move the `keep` largest ratios to the front, ties to the smaller index, and return the least of them."""
    ratios, candidates, cells, scratch = best
    # Positive floats sort as their bits do.
    bits = ratios.view(np.int64)
    cut, at_least = _kth_largest(bits[:held], keep)
    last_tied = 1 << 32
    if at_least > keep:
        tied = 0
        for place in range(held):
            if bits[place] == cut:
                scratch[tied] = -np.int64(candidates[place])
                tied += 1
        last_tied = -_kth_largest(scratch[:tied], keep - at_least + tied)[0]
    kept = uint64(0)
    for place in range(held):
        ratio, candidate = bits[place], candidates[place]
        bits[kept], candidates[kept], cells[kept] = ratio, candidate, cells[place]
        kept += uint64((ratio > cut) | ((ratio == cut) & (candidate <= last_tied)))
    scratch[0] = cut
    return scratch.view(np.float64)[0]


@lean_kernel
def _kth_largest(values: np.ndarray, k: int) -> tuple[int, int]:
    """The k-th largest value, and how many are at least that. Bisects with passes that only count, which vectorise."""
    low, high, at_least = values[0], values[0], len(values)
    for place in range(len(values)):
        low, high = min(low, values[place]), max(high, values[place])
    while low < high and at_least > k:
        middle, above = low + (high - low) // 2, 0
        next_up, next_down = high, low
        for place in range(len(values)):
            value = values[place]
            above += value > middle
            next_up = min(next_up, value if value > middle else high)
            next_down = max(next_down, low if value > middle else value)
        if above >= k:
            low, at_least = next_up, above
        else:
            high = next_down
    return low, at_least


@inlined
def _rounded(ratio: float) -> float:
    spread = ratio * TIE_SPLITTER
    return spread - (spread - ratio)


@kernel
def _bit_length(number: int) -> int:
    bits = 0
    while number:
        number >>= 1
        bits += 1
    return bits
