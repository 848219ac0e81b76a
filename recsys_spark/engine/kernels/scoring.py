"""Kernels that score histories and keep the exact top k."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from recsys_spark.engine.kernels.ranking import EMPTY, item_of, offer, ranked, score_of
from recsys_spark.spark.jit import inlined, kernel, lean_kernel, prefetch

_LOOK_AHEAD = 3
_LEADERS = 16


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


class Scratch(NamedTuple):
    """`sums` is zero between users."""

    f: np.ndarray
    sums: np.ndarray
    marks: np.ndarray

    @staticmethod
    def make(items: int, rank: int) -> "Scratch":
        return Scratch(np.zeros(rank), np.zeros(items), np.zeros(items, np.int64))


@lean_kernel
def top_k(
    users: np.ndarray,
    histories: Histories,
    barred: Barred,
    shard: Shard,
    factors: Factors,
    category: np.ndarray,
    per_category: int,
    scratch: Scratch,
    stamp: int,
    lists: np.ndarray,
) -> None:
    """Merge one shard's best items into the ranked `lists` of `users`. Each user takes a new stamp above `stamp`."""
    starts, keys, x = histories
    offsets, candidates, weights, order, lowest, highest, least_index = shard
    constants, history_factors, candidate_factors = factors
    f, sums, marks = scratch
    if len(order) == 0:
        return
    leaders = min(_LEADERS, len(order) // 4)
    for user in users:
        stamp += 1
        best, own_barred = lists[user], barred.items[barred.starts[user] : barred.starts[user + 1]]
        for r in range(len(f)):
            f[r] = constants[r]
        for place in range(starts[user], starts[user + 1]):
            _fetch_ahead(shard, keys, place)
            key = keys[place]
            if key >= 0:
                strength = np.float64(x[place]) if len(x) else 1.0
                # A row begins with its best candidates, whose factors will soon be needed.
                for entry in range(uint64(offsets[key]), uint64(min(offsets[key] + _LEADERS, offsets[key + 1]))):
                    prefetch(candidate_factors, candidates[entry] * len(f))
                for r in range(len(f)):
                    f[r] += strength * history_factors[key, r]
                for entry in range(uint64(offsets[key]), uint64(offsets[key + 1])):
                    sums[candidates[entry]] += strength * weights[entry]
        for item in own_barred:
            if item >= 0:
                sums[item] = 0.0

        # With the best of the background out of the way, the bound on the rest is much lower.
        for item in order[:leaders]:
            total, sums[item] = sums[item], 0.0
            if total != 0:
                marks[item] = stamp
                offer(best, ranked(total + _dot(f, candidate_factors, item), item, 1), category, per_category)
        ceiling = _bound(f, lowest, highest, leaders)

        # Rare items come last and have the largest weights, so going backwards raises the bar soonest.
        for place in range(starts[user + 1] - 1, starts[user] - 1, -1):
            key = keys[place]
            hopeless = _hopeless(score_of(best[-1]), ceiling)
            for entry in range(uint64(offsets[max(key, 0)]), uint64(offsets[key + 1])):
                item = candidates[entry]
                total = sums[item]
                sums[item] = 0.0
                if (total > hopeless) | (total < 0):
                    if total < 0:
                        marks[item] = stamp
                    offered = ranked(total + _dot(f, candidate_factors, item), item, 1)
                    if offered > best[-1]:
                        offer(best, offered, category, per_category)
                        hopeless = _hopeless(score_of(best[-1]), ceiling)

        # Items that the history did not touch, until none that is left could enter. One with a positive sum needs no
        # mark unless it is in the list: it has failed with a higher score than it could have here.
        for position in range(len(order)):
            if ranked(_bound(f, lowest, highest, position), least_index[position], 0) < best[-1]:
                break
            if position == 0:
                _mark(marks, stamp, own_barred, best)
            item = order[position]
            if marks[item] != stamp:
                offer(best, ranked(_dot(f, candidate_factors, item), item, 0), category, per_category)


@lean_kernel
def best_neighbours(
    rows: np.ndarray,
    item: np.ndarray,
    candidate: np.ndarray,
    weight: np.ndarray,
    users: np.ndarray,
    history_factors: np.ndarray,
    candidate_factors: np.ndarray,
    eligible: np.ndarray,
    category: np.ndarray,
    per_category: int,
    min_users: int,
    lists: np.ndarray,
    origins: np.ndarray,
) -> None:
    """Offer each weight to the ranked list that `rows` names. `origins` keeps the weight that each entry came from."""
    for entry in range(len(item)):
        row, j, i = rows[entry], item[entry], candidate[entry]
        # No count means that the pair does not come from users, so it gives nothing away.
        if (users[entry] >= min_users or users[entry] == 0) and weight[entry] > 0 and i != j:
            offered = ranked(weight[entry] + _dot(history_factors[j], candidate_factors, i), i, 1)
            if offered > lists[row, -1] and eligible[i]:
                place = offer(lists[row], offered, category, per_category)
                while place >= 0 and lists[row, place] != offered:
                    origins[row, place] = origins[row, place - 1]
                    place -= 1
                if place >= 0:
                    origins[row, place] = entry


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


@inlined
def _fetch_ahead(shard: Shard, keys: np.ndarray, place: int) -> None:
    """Each row of weights is a cache miss, and so is its offset."""
    last = len(keys) - 1
    prefetch(shard.offsets, max(keys[min(place + 3 * _LOOK_AHEAD, last)], 0))
    row = shard.offsets[max(keys[min(place + _LOOK_AHEAD, last)], 0)]
    for line in range(0, 112, 16):
        prefetch(shard.candidates, row + line)
        prefetch(shard.weights, row + line)


@inlined
def _mark(marks: np.ndarray, stamp: int, barred: np.ndarray, best: np.ndarray) -> None:
    for item in barred:
        if item >= 0:
            marks[item] = stamp
    for entry in best:
        if entry != EMPTY:
            marks[item_of(entry)] = stamp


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
    """No positive sum up to this can enter the list. The margin covers rounding, by which one could still tie."""
    return max(worst - ceiling - 2e-7 * (abs(worst) + abs(ceiling)), 0.0)
