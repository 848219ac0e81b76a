"""Kernels that score histories and keep the exact top k."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from recsys_spark.engine.block.jit import inlined, kernel, prefetch

_LOOK_AHEAD = 4


class Histories(NamedTuple):
    """User u has the rows `keys[starts[u]:starts[u + 1]]`, weighted by `x` unless that is empty. -1 is unknown."""

    starts: np.ndarray
    keys: np.ndarray
    x: np.ndarray


class Barred(NamedTuple):
    """Items that each user must not get."""

    starts: np.ndarray
    items: np.ndarray


class Shard(NamedTuple):
    """The weights of a range of candidates, by history item, and those candidates in background order.

    From position p of `order` on, no factor is outside `lowest[p]`..`highest[p]`, and no index below `least_index[p]`.
    """

    offsets: np.ndarray
    candidates: np.ndarray
    weights: np.ndarray
    order: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    least_index: np.ndarray


class Factors(NamedTuple):
    constants: np.ndarray
    history: np.ndarray
    candidate: np.ndarray


class Lists(NamedTuple):
    """Row u holds `sizes[u]` items, best first."""

    sizes: np.ndarray
    items: np.ndarray
    scores: np.ndarray
    personal: np.ndarray

    @staticmethod
    def empty(rows: int, k: int) -> "Lists":
        shape = rows, k
        return Lists(
            np.zeros(rows, np.int32), np.empty(shape, np.int32), np.empty(shape, np.float32), np.empty(shape, np.int32)
        )


@kernel
def top_k(
    users: np.ndarray,
    histories: Histories,
    barred: Barred,
    shard: Shard,
    factors: Factors,
    eligible: np.ndarray,
    category: np.ndarray,
    per_category: int,
    sums: np.ndarray,
    marks: np.ndarray,
    stamp: int,
    lists: Lists,
) -> None:
    """Merge one shard's best items into the lists of `users`.

    `sums` is zero before and after. `marks` holds nothing above `stamp`, and gains one new stamp per user.
    """
    starts, keys, x = histories
    offsets, candidates, weights, order, lowest, highest, least_index = shard
    constants, history_factors, candidate_factors = factors
    sizes, best_items, best_scores, best_personal = lists
    if len(order) == 0:
        return
    k, rank = best_items.shape[1], len(constants)
    f = np.empty(rank)
    for user in users:
        stamp += 1
        for place in range(barred.starts[user], barred.starts[user + 1]):
            if barred.items[place] >= 0:
                marks[barred.items[place]] = stamp

        for r in range(rank):
            f[r] = constants[r]
        for place in range(starts[user], starts[user + 1]):
            ahead = max(keys[min(place + _LOOK_AHEAD, len(keys) - 1)], 0)
            prefetch(offsets, max(keys[min(place + 2 * _LOOK_AHEAD, len(keys) - 1)], 0))
            for line in range(0, 64, 16):
                prefetch(candidates, offsets[ahead] + line)
                prefetch(weights, offsets[ahead] + line)
            key = keys[place]
            if key >= 0:
                strength = np.float64(x[place]) if len(x) else 1.0
                for r in range(rank):
                    f[r] += strength * history_factors[key, r]
                for entry in range(uint64(offsets[key]), uint64(offsets[key + 1])):
                    sums[candidates[entry]] += strength * weights[entry]

        # A positive sum at or below `hopeless` cannot reach the list with any background, nor can that item's
        # background alone, so the item needs no mark.
        ceiling = _bound(f, lowest, highest, 0)
        size = sizes[user]
        worst = best_scores[user, k - 1] if size == k else np.float32(-np.inf)
        hopeless = _hopeless(worst, ceiling)
        for place in range(starts[user], starts[user + 1]):
            key = keys[place]
            if key < 0:
                continue
            for entry in range(uint64(offsets[key]), uint64(offsets[key + 1])):
                item = candidates[entry]
                total = sums[item]
                sums[item] = 0.0
                if (total > hopeless) | (total < 0):
                    score = np.float32(total + _dot(f, candidate_factors, item))
                    if (score >= worst or total < 0) and marks[item] != stamp and eligible[item]:
                        marks[item] = stamp
                        size = offer(
                            best_items, best_scores, best_personal, user, size, item, score, 1, category, per_category
                        )
                        if size == k:
                            worst = best_scores[user, k - 1]
                            hopeless = _hopeless(worst, ceiling)

        # Items that the history did not touch, until none that is left could enter.
        for position in range(len(order)):
            if size == k:
                most, worst = np.float32(_bound(f, lowest, highest, position)), best_scores[user, k - 1]
                if most < worst or (most == worst and least_index[position] > best_items[user, k - 1]):
                    break
            item = order[position]
            if marks[item] != stamp:
                score = np.float32(_dot(f, candidate_factors, item))
                size = offer(best_items, best_scores, best_personal, user, size, item, score, 0, category, per_category)
        sizes[user] = size


@inlined
def offer(
    items: np.ndarray,
    scores: np.ndarray,
    notes: np.ndarray,
    row: int,
    size: int,
    item: int,
    score: float,
    note: int,
    category: np.ndarray,
    per_category: int,
) -> int:
    """Put an item in a sorted list if it belongs there, and return the list's size.

    It takes the place of its category's worst if that is full, which gives the same list in any order of offers.
    """
    place = min(size, items.shape[1] - 1)
    if per_category and category[item] >= 0:
        same, last_same = 0, 0
        for other in range(size):
            if category[items[row, other]] == category[item]:
                same, last_same = same + 1, other
        if same >= per_category:
            place = last_same
    if place == size or score > scores[row, place] or (score == scores[row, place] and item < items[row, place]):
        size += place == size
        while place > 0 and (
            score > scores[row, place - 1] or (score == scores[row, place - 1] and item < items[row, place - 1])
        ):
            items[row, place], scores[row, place], notes[row, place] = (
                items[row, place - 1],
                scores[row, place - 1],
                notes[row, place - 1],
            )
            place -= 1
        items[row, place], scores[row, place], notes[row, place] = item, score, note
    return size


@kernel
def best_neighbours(
    item: np.ndarray,
    candidate: np.ndarray,
    weight: np.ndarray,
    users: np.ndarray,
    min_users: int,
    factors: Factors,
    eligible: np.ndarray,
    category: np.ndarray,
    per_category: int,
    lists: Lists,
) -> None:
    """Merge a batch of weights into each item's list. The lists' last array takes the pair counts."""
    sizes, items, scores, notes = lists
    history, candidate_factors = factors.history, factors.candidate
    k = items.shape[1]
    for entry in range(len(item)):
        j, i = item[entry], candidate[entry]
        # No count means that the pair does not come from users, so it gives nothing away.
        if (users[entry] >= min_users or users[entry] == 0) and weight[entry] > 0 and i != j:
            total = np.float64(weight[entry])
            for r in range(history.shape[1]):
                total += history[j, r] * candidate_factors[i, r]
            score = np.float32(total)
            if (sizes[j] < k or score >= scores[j, k - 1]) and eligible[i]:
                sizes[j] = offer(items, scores, notes, j, sizes[j], i, score, users[entry], category, per_category)


@kernel
def sort_histories(histories: Histories) -> None:
    """A fixed order of addition gives the same last bit on every run."""
    starts, keys, x = histories
    for user in range(len(starts) - 1):
        begin, end = starts[user], starts[user + 1]
        if end - begin > 64:
            order = np.argsort(keys[begin:end])
            keys[begin:end] = keys[begin:end][order]
            if len(x):
                x[begin:end] = x[begin:end][order]
            continue
        for unsorted in range(begin + 1, end):
            place = unsorted
            while place > begin and keys[place - 1] > keys[place]:
                keys[place - 1], keys[place] = keys[place], keys[place - 1]
                if len(x):
                    x[place - 1], x[place] = x[place], x[place - 1]
                place -= 1


@kernel
def count_entries(item: np.ndarray, candidate: np.ndarray, shard_of: np.ndarray, counts: np.ndarray) -> None:
    for entry in range(len(item)):
        shard = shard_of[candidate[entry]]
        if shard >= 0:
            counts[shard, item[entry]] += 1


@kernel
def place_entries(
    item: np.ndarray,
    candidate: np.ndarray,
    weight: np.ndarray,
    shard_of: np.ndarray,
    shard: int,
    cursors: np.ndarray,
    candidates: np.ndarray,
    weights: np.ndarray,
) -> None:
    for entry in range(len(item)):
        if shard_of[candidate[entry]] == shard:
            place = cursors[item[entry]]
            candidates[place], weights[place] = candidate[entry], weight[entry]
            cursors[item[entry]] = place + 1


@inlined
def _dot(f: np.ndarray, candidate_factors: np.ndarray, item: int) -> float:
    total = 0.0
    for r in range(len(f)):
        total += f[r] * candidate_factors[item, r]
    return total


@inlined
def _bound(f: np.ndarray, lowest: np.ndarray, highest: np.ndarray, position: int) -> float:
    total = 0.0
    for r in range(len(f)):
        total += max(f[r] * lowest[position, r], f[r] * highest[position, r])
    return total


@inlined
def _hopeless(worst: float, ceiling: float) -> float:
    """The margin covers rounding to float32, by which a smaller sum could still tie."""
    return max(worst - ceiling - 2e-7 * (abs(worst) + abs(ceiling)), 0.0)
