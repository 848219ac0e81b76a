"""Which bucket a user is in. Histories and lists have a file for each, so that a lookup opens one file."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FNV_PRIME = np.uint64(0x100000001B3)
_NAME = re.compile(r".*/part-(\d+)-of-(\d+)\.parquet")


def hash_texts(starts: np.ndarray, text: np.ndarray) -> np.ndarray:
    """FNV-1a, from a start of 0. Tasks compile this, and a lookup of a few ids runs it as it is."""
    found = np.zeros(len(starts) - 1, np.uint64)
    for row in range(len(found)):
        total = np.uint64(0)
        for place in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total = (total ^ text[place]) * _FNV_PRIME
        found[row] = total
    return found


def hashes(ids: pa.Array, of_texts: Callable[..., np.ndarray] = hash_texts) -> np.ndarray:
    if not pa.types.is_string(ids.type):
        return np.asarray(ids).astype(np.uint64)
    _, offsets, text = ids.buffers()
    starts = np.frombuffer(offsets, np.int32)[ids.offset : ids.offset + len(ids) + 1]
    with np.errstate(over="ignore"):
        return of_texts(starts, np.frombuffer(text, np.uint8))


def bucket_of(hashed: np.ndarray, buckets: int) -> np.ndarray:
    """Stored tables depend on this and on `hashes`, so neither may change."""
    return ((hashed * _GOLDEN >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32)).view(np.int64)


def part_name(bucket: int, buckets: int) -> str:
    return f"part-{bucket:05d}-of-{buckets:05d}"


def bucket_in_name(file: str) -> tuple[int, int] | None:
    """The file's bucket and the number of buckets, if its table is bucketed."""
    found = _NAME.fullmatch(file)
    return (int(found[1]), int(found[2])) if found else None
