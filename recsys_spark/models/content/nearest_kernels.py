"""Kernels that find each vector's nearest others, exactly.

They compare by closeness: the cosine, or −distance^p. Either is a sum of overlaps over the coordinates that two vectors
share, less the vectors' sizes. Bounds on it only rule pairs out; a kept distance is measured from the differences.

A row's best are kept in a heap of ranked entries, with the worst on top.
"""

from typing import NamedTuple

import numpy as np

from recsys_spark.engine.kernels.ranking import push, ranked, score_of
from recsys_spark.spark.jit import inlined, kernel

LAST_INDEX = 2**31 - 1
COMMON_WORDS = 64
# Margins for rounding a weight to float32, for cancellation between sizes and overlaps, and for underflow.
_ROUNDING, _CANCELLATION, _UNDERFLOW = 1 - 2e-7, 1 - 1e-9, 1e-300
_LEAST_COSINE = 1e-30


class Sparse(NamedTuple):
    """Row i has `words[starts[i]:starts[i + 1]]`, ascending, and words are numbered from the most used.

    Of a row's common words, `common` is the norm and `masks` has a bit for each; `rare` is the size of the rest.
    `order` lists the candidates so that those which common words alone could bring closest come first.
    """

    starts: np.ndarray
    words: np.ndarray
    values: np.ndarray
    posting_starts: np.ndarray
    posting_items: np.ndarray
    posting_values: np.ndarray
    size: np.ndarray
    common: np.ndarray
    masks: np.ndarray
    rare: np.ndarray
    order: np.ndarray


@kernel
def sparse_nearest(rows: np.ndarray, space: Sparse, share: float, cosine: bool, p: float, heaps: np.ndarray) -> None:
    """Fill a zeroed heap for each of `rows`. A row defers its commonest words, up to `share` of its norm."""
    starts, words, values, posting_starts, posting_items, posting_values, size, common, masks, rare, order = space
    sums, touched = np.zeros(len(size)), np.empty(len(size) + 1, np.uint32)
    deferred, gaps = np.zeros(COMMON_WORDS), np.empty(2 * np.diff(starts).max())
    by_byte = np.zeros((COMMON_WORDS // 8, 256))
    for row in range(len(rows)):
        j, heap = rows[row], heaps[row]
        own = slice(starts[j], starts[j + 1])
        first, mass = _defer(words[own], values[own], size[j] * share**p, p, deferred, by_byte)
        found = np.uint64(0)
        # Rarest first, so that the likeliest neighbours raise the bar early.
        for entry in range(starts[j + 1] - 1, starts[j] + first - 1, -1):
            word, value = words[entry], values[entry]
            for place in range(np.uint64(posting_starts[word]), np.uint64(posting_starts[word + 1])):
                other = posting_items[place]
                touched[found] = other
                found += np.uint64(sums[other] == 0)
                sums[other] += abs(_overlap(value, posting_values[place], cosine, p)) + _UNDERFLOW

        # Those that the postings met, then others for as long as the deferred words alone could be enough.
        bar, own_size, norm, met = _bar(0, cosine, p), size[j], _root(mass, p), np.int64(found)
        for step in range(met + len(order)):
            if step < met:
                i = touched[step]
            else:
                i = order[step - met]
                most = norm * common[i] if cosine else mass + _UNDERFLOW - (own_size + rare[i]) * _CANCELLATION
                if most < bar:
                    break
                if sums[i] != 0:
                    continue
            closeness = sums[i] if cosine else sums[i] + _UNDERFLOW - (own_size + size[i]) * _CANCELLATION
            if closeness + _overlap(norm, common[i], cosine, p) < bar or i == j:
                continue
            shared = 0.0
            for byte in range(COMMON_WORDS // 8):
                shared += by_byte[byte, masks[i] >> np.uint64(8 * byte) & np.uint64(255)]
            if closeness + _overlap(_root(shared, p), common[i], cosine, p) < bar:
                continue
            for entry in range(starts[i], starts[i + 1]):
                if words[entry] >= COMMON_WORDS:
                    break
                closeness += _overlap(deferred[words[entry]], values[entry], cosine, p)
            if closeness < bar:
                continue
            weight = closeness if cosine else _nearness(gaps, _sparse_gaps(starts, words, values, j, i, gaps), p)
            push(heap, ranked(weight, i, 0))
            bar = _bar(heap[0], cosine, p)
        for step in range(met):
            sums[touched[step]] = 0


@kernel
def _defer(
    words: np.ndarray, values: np.ndarray, most: float, p: float, deferred: np.ndarray, by_byte: np.ndarray
) -> tuple[int, float]:
    """Take a row's first words while their size is below `most`, and return their number and size.

    `deferred` gets their values, and `by_byte` the size of those that each byte of a mask could name.
    """
    count, mass = 0, 0.0
    deferred[:] = 0
    while count < len(words) and words[count] < COMMON_WORDS and mass + values[count] ** p < most:
        deferred[words[count]] = values[count]
        count, mass = count + 1, mass + values[count] ** p
    for word in range(COMMON_WORDS):
        sizes, bit, power = by_byte[word // 8], 1 << word % 8, deferred[word] ** p
        for lower in range(bit):
            sizes[bit + lower] = sizes[lower] + power
    return count, mass


@kernel
def dense_nearest(
    rows: np.ndarray,
    candidates: np.ndarray,
    vectors: np.ndarray,
    squares: np.ndarray,
    dots: np.ndarray,
    cosine: bool,
    p: float,
    heaps: np.ndarray,
) -> None:
    """`dots` holds the products of `rows` with all the vectors, and is read only when p is 2."""
    gaps = np.empty(vectors.shape[1])
    for row in range(len(rows)):
        j, heap, bar = rows[row], heaps[row], _bar(0, cosine, p)
        for i in candidates:
            closeness = 0.0
            if p == 2:
                closeness = dots[row, i] if cosine else 2 * dots[row, i] - (squares[j] + squares[i]) * _CANCELLATION
            if closeness < bar or i == j:
                continue
            weight = closeness
            if not cosine:
                for place in range(len(gaps)):
                    gaps[place] = abs(vectors[j, place] - vectors[i, place])
                weight = _nearness(gaps, len(gaps), p)
            key = ranked(weight, i, 0)
            if key > heap[0]:
                push(heap, key)
                bar = _bar(heap[0], cosine, p)


@inlined
def _overlap(a: float, b: float, cosine: bool, p: float) -> float:
    """What sharing a coordinate adds to closeness. On the norms of two parts, it bounds what those parts add."""
    if cosine:
        return a * b
    if p == 2:
        return 2 * a * b
    if p == 1:
        return 2 * min(a, b)
    return a**p + b**p - abs(a - b) ** p


@inlined
def _root(size: float, p: float) -> float:
    if p == 2:
        return np.sqrt(size)
    return size if p == 1 else size ** (1 / p)


@inlined
def _bar(worst: int, cosine: bool, p: float) -> float:
    """The closeness below which nothing can enter a heap that has `worst` on top."""
    weight = float(score_of(worst)) * _ROUNDING
    if cosine:
        return max(weight, _LEAST_COSINE)
    return -((1 / weight - 1) ** p) if worst else -np.inf


@kernel
def _sparse_gaps(starts: np.ndarray, words: np.ndarray, values: np.ndarray, j: int, i: int, gaps: np.ndarray) -> int:
    """Fill `gaps` with the differences between two rows, and return how many there are."""
    left, right, count = starts[j], starts[i], 0
    while left < starts[j + 1] or right < starts[i + 1]:
        one = words[left] if left < starts[j + 1] else LAST_INDEX
        other = words[right] if right < starts[i + 1] else LAST_INDEX
        gaps[count] = abs((values[left] if one <= other else 0.0) - (values[right] if other <= one else 0.0))
        left, right, count = left + (one <= other), right + (other <= one), count + 1
    return count


@kernel
def _nearness(gaps: np.ndarray, count: int, p: float) -> float:
    """1 / (1 + distance)."""
    total = 0.0
    if p == 1 or p == 2:
        for place in range(count):
            total += gaps[place] if p == 1 else gaps[place] * gaps[place]
        return 1 / (1 + _root(total, p))
    # In units of the largest gap, so that no power overflows.
    largest = max(gaps[:count].max(), _UNDERFLOW) if count else 0.0
    for place in range(count):
        total += (gaps[place] / largest) ** p
    return 1 / (1 + largest * total ** (1 / p))
