"""Numbering pairs, so that a bucket of events can be grouped with plain array operations."""

import numpy as np

from recsys_spark.spark.jit import kernel


@kernel
def number_pairs(users: np.ndarray, items: np.ndarray, user_count: int, item_count: int) -> tuple[np.ndarray, ...]:
    """Each event's pair, and each pair's user and item. The pairs of one user are consecutive."""
    ends = np.zeros(user_count + 1, np.int32)
    for user in users:
        ends[user + 1] += 1
    ends = np.cumsum(ends).astype(np.int32)
    by_user = np.empty(len(users), np.int32)
    for event in range(len(users)):
        by_user[ends[users[event]]] = event
        ends[users[event]] += 1

    pair_of, pair_user, pair_item = np.empty_like(by_user), np.empty_like(by_user), np.empty_like(by_user)
    latest, pairs, begin = np.full(item_count, -1, np.int32), 0, 0
    for user in range(user_count):
        first = pairs
        for event in by_user[begin : ends[user]]:
            item = items[event]
            if latest[item] < first:
                latest[item], pair_user[pairs], pair_item[pairs] = pairs, user, item
                pairs += 1
            pair_of[event] = latest[item]
        begin = ends[user]
    return pair_of, pair_user[:pairs], pair_item[:pairs]
