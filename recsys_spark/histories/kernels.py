"""Kernels that number ids and pairs, so that a bucket of events can be grouped with plain array operations."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.spark.jit import kernel
from recsys_spark.storage import buckets

_hash_texts = kernel(buckets.hash_texts)


def hashes(ids: pa.Array) -> np.ndarray:
    return buckets.hashes(ids, _hash_texts)


def encode(ids: pa.ChunkedArray) -> pa.DictionaryArray:
    """Long texts are numbered sooner by their hashes. Should two share a hash, the texts decide."""
    if pa.types.is_string(ids.type) and len(ids):
        numbers = np.asarray(pc.dictionary_encode(np.concatenate([hashes(part) for part in ids.chunks])).indices)
        # Numbers are given out in rising order, so each rise marks a text's first row.
        texts = ids.filter(np.diff(np.maximum.accumulate(numbers), prepend=-1) > 0).combine_chunks()
        parts = np.split(numbers, np.cumsum([len(part) for part in ids.chunks])[:-1])
        if all(part.equals(texts.take(own)) for part, own in zip(ids.chunks, parts, strict=True)):
            return pa.DictionaryArray.from_arrays(numbers, texts, safe=False)
    return pc.dictionary_encode(ids.combine_chunks())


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
