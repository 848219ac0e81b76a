"""Seeded logs of sizes that no public set has. They are for speed and memory, and say nothing about accuracy.

python benchmarks/logs.py shop-20m FOLDER
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

_EVENTS_PER_FILE = 5_000_000
_ITEMS_PER_TASTE, _TASTES_PER_USER, _SHARE_IN_TASTE = 500, 3, 0.6
_START, _DAYS = np.datetime64("2026-01-01", "s"), 180


@dataclass(frozen=True)
class Shape:
    users: int
    items: int
    mean_length: int
    spread: float  # Of the logarithm of a history's length.


SHAPES = {
    "dense-2m": Shape(14_000, 10_000, 144, 1.0),
    "dense-20m": Shape(138_000, 27_000, 144, 1.0),  # As MovieLens 20M.
    "shop-2m": Shape(200_000, 50_000, 10, 1.1),
    "shop-20m": Shape(2_000_000, 500_000, 10, 1.1),
    "shop-200m": Shape(20_000_000, 2_000_000, 10, 1.1),
}


def write_log(shape: Shape, folder: Path) -> None:
    rng, step = np.random.default_rng(0), _EVENTS_PER_FILE // shape.mean_length
    id_of_rank = rng.permutation(shape.items)
    folder.mkdir(parents=True)
    for first in range(0, shape.users, step):
        user, rank = _choices(rng, shape, min(step, shape.users - first))
        times = _START + rng.integers(0, _DAYS * 86_400, len(user))
        instants = pa.array(times.astype("datetime64[us]"), pa.timestamp("us", "UTC"))
        events = pa.table({"user": first + user, "item": id_of_rank[rank], "timestamp": instants})
        file = folder / f"part-{first // step:04d}.parquet"
        pq.write_table(events.take(rng.permutation(len(user))), file, 1_000_000, compression="zstd")


def _choices(rng: np.random.Generator, shape: Shape, users: int) -> tuple[np.ndarray, np.ndarray]:
    """Each event's user, and its item's rank by popularity. Taste t holds the ranks t, t + tastes, and so on."""
    lengths = rng.lognormal(np.log(shape.mean_length) - shape.spread**2 / 2, shape.spread, users)
    user = np.arange(users).repeat(lengths.round().clip(1, shape.items // 3).astype(int))
    events, tastes = len(user), shape.items // _ITEMS_PER_TASTE
    liked = _zipf(rng, (users, _TASTES_PER_USER), tastes, 5)
    taste = liked[user, rng.integers(0, _TASTES_PER_USER, events)]
    of_taste = taste + tastes * _zipf(rng, events, _ITEMS_PER_TASTE, 10)
    return user, np.where(rng.random(events) < _SHARE_IN_TASTE, of_taste, _zipf(rng, events, shape.items, 30))


def _zipf(rng: np.random.Generator, size: int | tuple[int, int], ranks: int, flatness: int) -> np.ndarray:
    """Ranks r with a chance in proportion to 1 / (r + flatness)."""
    return (flatness * ((ranks + flatness) / flatness) ** rng.random(size) - flatness).astype(np.int64)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    write_log(SHAPES[options.shape], options.folder)
