"""Giving distinct ids the numbers from 0 on, in the order in which they are first met."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.spark.jit import inlined, kernel, lean_kernel, prefetch
from recsys_spark.storage import buckets

_SPREADER = np.uint64(0xD6E8FEB86659FD93)
_LOOK_AHEAD = 16
_hash_texts = kernel(buckets.hash_texts)


def hashes(ids: pa.Array) -> np.ndarray:
    return buckets.hashes(ids, _hash_texts)


def encode(ids: pa.Array | pa.ChunkedArray) -> pa.DictionaryArray:
    """As Arrow's `dictionary_encode`, for ids with no nulls, and twice as fast when there are many.

    Texts are numbered by their hashes. Should two share a hash, the texts decide.
    """
    if isinstance(ids, pa.DictionaryArray):
        return ids
    parts = ids.chunks if isinstance(ids, pa.ChunkedArray) else [ids]
    if len(ids):
        numbers, is_first = _number(np.concatenate([hashes(part) for part in parts]))
        distinct = pa.chunked_array(parts).filter(is_first).combine_chunks()
        own_numbers = np.split(numbers, np.cumsum([len(part) for part in parts])[:-1])
        pairs = zip(parts, own_numbers, strict=True)
        if pa.types.is_integer(ids.type) or all(part.equals(distinct.take(own)) for part, own in pairs):
            return pa.DictionaryArray.from_arrays(numbers, distinct, safe=False)
    return pc.dictionary_encode(pa.chunked_array(parts, ids.type).combine_chunks())


@kernel
def _number(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each key's number, and whether it is met here first. A row of the hash table has a key and its number plus 1."""
    numbers, is_first = np.empty(len(keys), np.int32), np.zeros(len(keys), np.bool_)
    bits, row, found = 12, 0, 0
    table = np.zeros((1 << bits, 2), np.uint64)
    while True:
        row, found = _fill(keys, row, found, table, bits, numbers, is_first)
        if row == len(keys):
            return numbers, is_first
        bits, smaller = bits + 2, table
        table = np.zeros((1 << bits, 2), np.uint64)
        for old in range(len(smaller)):
            if smaller[old, 1]:
                slot = _slot_for(table, bits, smaller[old, 0])
                table[slot, 0], table[slot, 1] = smaller[old, 0], smaller[old, 1]


@lean_kernel
def _fill(
    keys: np.ndarray, row: int, found: int, table: np.ndarray, bits: int, numbers: np.ndarray, is_first: np.ndarray
) -> tuple[int, int]:
    """Go on from `row` until the table is half full."""
    while row < len(keys) and 2 * found < len(table):
        prefetch(table, 2 * _home(keys[min(row + _LOOK_AHEAD, len(keys) - 1)], bits))
        slot = _slot_for(table, bits, keys[row])
        if not table[slot, 1]:
            found += 1
            table[slot, 0], table[slot, 1], is_first[row] = keys[row], found, True
        numbers[row] = np.int64(table[slot, 1]) - 1
        row += 1
    return row, found


@inlined
def _home(key: int, bits: int) -> int:
    """Not by the multiplier of the buckets, since a bucket's users would then crowd one stretch of the table."""
    return int(np.int64((key ^ key >> np.uint64(32)) * _SPREADER >> np.uint64(64 - bits)))


@inlined
def _slot_for(table: np.ndarray, bits: int, key: int) -> int:
    slot = _home(key, bits)
    while table[slot, 1] and table[slot, 0] != key:
        slot = (slot + 1) & (len(table) - 1)
    return slot
